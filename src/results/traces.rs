//! Reads recorded training runs in the CSV format of Zeus's traces.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::sheet::{Row, Sheet};
use crate::types::error::{Error, Result};
use crate::types::recording::{RecordedRun, RecordedSize, Recording};
use crate::types::target::Target;
use crate::types::units::{Seconds, Usage, Watts};

/// With this many, the rows that are kept take about 50 MB.
const MOST_ROWS_OF_A_TASK: usize = 100_000;

/// Which of the traces' tasks to read. What is left out must be the only one there.
#[doc(hidden)]
pub struct Selection<'a> {
    pub dataset: Option<&'a str>,
    pub optimizer: Option<&'a str>,
    pub target: Option<f64>,
    /// Otherwise the order in which the runs passed their targets decides.
    pub lower_is_better: bool,
}

/// One run's targets, each with the epoch at which it was first reached.
type Passes = Vec<(f64, Option<usize>)>;

#[doc(hidden)]
pub fn read(train_path: &Path, power_path: &Path, selection: &Selection) -> Result<Recording> {
    let names = ["dataset", "optimizer"];
    let train = Sheet::read(
        train_path,
        &["dataset", "optimizer", "run"],
        &["batch_size", "target_metric", "target_epoch"],
    )?;
    let power = Sheet::read(
        power_path,
        &names,
        &["batch_size", "power_limit", "time_per_epoch", "average_power"],
    )?;

    let mut task = Vec::new();
    for (column, wanted) in names.into_iter().zip([selection.dataset, selection.optimizer]) {
        let mut known = BTreeSet::new();
        for row in train.rows().filter(|row| is_of(&task, row)) {
            known.insert(name_in(&row, column)?);
            check_count(&row, known.len(), &format!("values of {column}"))?;
        }
        task.push((column, choose(train_path, column, wanted.map(str::to_lowercase), known)?));
    }
    let (runs, network) = runs_by_size(train.rows().filter(|row| is_of(&task, row)))?;
    let all_runs = || runs.values().flatten();
    let known = all_runs().flatten().map(|&(target, _)| spelt(target)).collect();
    let value = choose(train_path, "target", selection.target.map(spelt), known)?
        .parse()
        .unwrap_or(f64::NAN);
    let target = Target { value, lower_is_better: selection.lower_is_better || falls(all_runs()) };

    // Where the power trace has the same network among others, the others' rows are left out.
    let with_network = [&task[..], &[("network", network.clone())]].concat();
    if !network.is_empty() && power.rows().any(|row| is_of(&with_network, &row)) {
        task = with_network;
    }
    let (top_power, mut epochs) = epochs_by_size(&power, &task)?;
    let size = |(&batch_size, runs): (&usize, &Vec<Passes>)| {
        let runs: Vec<RecordedRun> =
            runs.iter().filter_map(|passes| run_to(target, passes)).collect();
        Some(RecordedSize {
            batch_size,
            epochs: epochs.remove(&batch_size).filter(|_| !runs.is_empty())?,
            runs,
        })
    };
    let sizes: Vec<RecordedSize> = runs.iter().filter_map(size).collect();
    if sizes.is_empty() {
        return Err(Error::input(format!(
            "{} has no row for a batch size that {} has for {} with {}. Give traces of the same \
             task.",
            power_path.display(),
            train_path.display(),
            task[0].1,
            task[1].1
        )));
    }
    Ok(Recording { target, top_power, sizes: sizes.into() })
}

fn is_of(task: &[(&str, String)], row: &Row) -> bool {
    task.iter().all(|(column, name)| row.text(column).to_lowercase() == *name)
}

fn check_count(row: &Row, count: usize, what: &str) -> Result<()> {
    if count <= MOST_ROWS_OF_A_TASK {
        return Ok(());
    }
    Err(row.fault(&format!(
        "there are over {MOST_ROWS_OF_A_TASK} {what}. Keep only the rows that you need"
    )))
}

fn choose(
    path: &Path,
    what: &str,
    wanted: Option<String>,
    mut known: BTreeSet<String>,
) -> Result<String> {
    let listed = known.iter().take(30).cloned().collect::<Vec<_>>().join(", ");
    let cause = match wanted {
        _ if known.is_empty() => {
            return Err(Error::input(format!(
                "{} has no rows. Give a trace with runs in it.",
                path.display()
            )));
        }
        Some(wanted) if known.contains(wanted.trim()) => return Ok(wanted.trim().to_owned()),
        Some(wanted) => format!("has no {what} {wanted:?}"),
        None if known.len() == 1 => return Ok(known.pop_first().unwrap_or_default()),
        None => format!("has more than one {what}"),
    };
    Err(Error::input(format!("{} {cause}. Give --{what} one of: {listed}.", path.display())))
}

/// A target as text, with the last digits that arithmetic leaves rounded away.
fn spelt(target: f64) -> String {
    format!("{target:.9e}").parse().unwrap_or(target).to_string()
}

fn name_in(row: &Row, column: &str) -> Result<String> {
    match row.text(column) {
        "" => Err(row.no_value(column)),
        name => Ok(name.to_lowercase()),
    }
}

/// The runs, in an order that does not depend on that of the rows. Their network comes too, if all have the same.
fn runs_by_size<'a>(
    rows: impl Iterator<Item = Row<'a>>,
) -> Result<(BTreeMap<usize, Vec<Passes>>, String)> {
    let mut by_name: BTreeMap<(usize, [String; 3]), Vec<Passes>> = BTreeMap::new();
    let mut seen: BTreeMap<(usize, [String; 3], String), usize> = BTreeMap::new();
    for (row, count) in rows.zip(1..) {
        let row = &row;
        check_count(row, count, "rows of this dataset and optimizer")?;
        let (size, target) = (whole(row, "batch_size")?, row.number("target_metric")?);
        let epoch = match row.number_or_none("target_epoch")? {
            None => None,
            // Met before any training, which a live run sees at its first report.
            Some(0.0) => Some(1),
            Some(_) => Some(whole(row, "target_epoch")?),
        };
        let name =
            ["network", "learning_rate", "run"].map(|column| row.text(column).to_lowercase());
        // Runs may share a name. A target that comes again then belongs to the next of them.
        let repeats = seen.entry((size, name.clone(), spelt(target))).or_default();
        let runs = by_name.entry((size, name)).or_default();
        runs.resize(runs.len().max(*repeats + 1), Vec::new());
        runs[*repeats].push((target, epoch));
        *repeats += 1;
    }
    let mut networks: BTreeSet<String> =
        by_name.keys().map(|(_, [network, ..])| network.clone()).collect();
    let network = networks.pop_first().filter(|_| networks.is_empty()).unwrap_or_default();
    let mut by_size: BTreeMap<usize, Vec<Passes>> = BTreeMap::new();
    by_name.into_iter().for_each(|((size, _), runs)| by_size.entry(size).or_default().extend(runs));
    for runs in by_size.values_mut() {
        runs.iter_mut().for_each(|passes| passes.sort_by(|a, b| a.0.total_cmp(&b.0)));
        runs.sort_by_cached_key(|passes| passes.iter().map(|pass| pass.1).collect::<Vec<_>>());
    }
    Ok((by_size, network))
}

/// Whether runs pass their higher targets first, as with an error rate.
fn falls<'a>(runs: impl Iterator<Item = &'a Passes>) -> bool {
    let when = |pass: &(f64, Option<usize>)| pass.1.unwrap_or(usize::MAX);
    let votes = runs
        .flat_map(|passes| passes.windows(2))
        .map(|pair| when(&pair[0]).cmp(&when(&pair[1])) as i64);
    votes.sum::<i64>() > 0
}

fn run_to(target: Target, passes: &Passes) -> Option<RecordedRun> {
    let &(_, epochs) = passes.iter().find(|pass| spelt(pass.0) == spelt(target.value))?;
    let lesser = passes.iter().filter(|pass| !target.is_met_by(pass.0));
    Some(RecordedRun {
        epochs,
        milestones: lesser.filter_map(|&(metric, epoch)| Some((epoch?, metric))).collect(),
    })
}

type EpochsBySize = BTreeMap<usize, Vec<(Watts, Usage)>>;

/// An epoch's usage by size and limit, with the highest limit in the whole file.
fn epochs_by_size(power: &Sheet, task: &[(&str, String)]) -> Result<(Watts, EpochsBySize)> {
    let (mut top_power, mut by_size) = (0.0_f64, EpochsBySize::new());
    let mut count = 0;
    for row in power.rows() {
        let row = &row;
        let limit = positive(row, "power_limit")?;
        top_power = top_power.max(limit);
        let names: Vec<String> =
            task.iter().map(|(column, _)| name_in(row, column)).collect::<Result<_>>()?;
        if names.iter().eq(task.iter().map(|(_, name)| name)) {
            count += 1;
            check_count(row, count, "rows of this dataset and optimizer")?;
            let usage = Usage::at(
                Watts(positive(row, "average_power")?),
                Seconds(positive(row, "time_per_epoch")?),
            );
            let epochs = by_size.entry(whole(row, "batch_size")?).or_default();
            // A limit that was measured again takes its later figures.
            epochs.retain(|(known, _)| known.0 != limit);
            epochs.insert(
                epochs.partition_point(|(known, _)| known.0 < limit),
                (Watts(limit), usage),
            );
        }
    }
    Ok((Watts(top_power), by_size))
}

fn positive(row: &Row, column: &str) -> Result<f64> {
    let number = row.number(column)?;
    if (1e-9..1e12).contains(&number) {
        Ok(number)
    } else {
        Err(row.fault(&format!("{column} is {number}. Give a value above 0 and below 10^12")))
    }
}

fn whole(row: &Row, column: &str) -> Result<usize> {
    let number = positive(row, column)?;
    if number.fract() == 0.0 {
        Ok(number as usize)
    } else {
        Err(row.fault(&format!("{column} is {number}. Give a whole number")))
    }
}
