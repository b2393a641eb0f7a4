//! Reads a job's records back from its CSV files, as a colleague may have sent them. Only the
//! columns that every release has written first are needed, and only `runs.csv`.

use std::collections::BTreeSet;
use std::path::Path;

use super::sheet::{Row, Sheet};
use crate::decisions::savings::limit_curve::LimitCurve;
use crate::types::column::{Domain, Form};
use crate::types::error::{Error, Result};
use crate::types::event::Value;
use crate::types::reason::Reason;
use crate::types::record::{
    EnergySource, EpochRecord, LogRecord, Records, RunRecord, Series, WindowRecord,
};
use crate::types::tables::Table;
use crate::types::units::{Seconds, Usage};

pub const RUNS_FILE: &str = "runs.csv";
/// Far above any real figure, and low enough that sums of them stay finite.
const LARGEST_FIGURE: f64 = 1e15;
/// With more, the model of the sizes would take long to fit.
const MOST_SIZES: usize = 256;
const UNKNOWN: Usage = Usage { time: Seconds(0.0), energy: None };

#[doc(hidden)]
pub fn read(folder: &Path, job: &str) -> Result<Records> {
    let numeric = ["run", "batch_size", "power_limit_w", "epochs", "time_s", "energy_j", "cost"];
    let sheet = Sheet::read(&folder.join(RUNS_FILE), &["outcome", "energy_source"], &numeric)?;
    let runs = in_order(&sheet, |row| run(row, job), |run| run.number)?;
    let mut sizes: Vec<usize> = runs
        .iter()
        .flat_map(|run| [run.batch_size, run.start_size])
        .filter(|&size| size > 0)
        .collect();
    sizes.sort_unstable();
    sizes.dedup();
    if sizes.len() > MOST_SIZES {
        return Err(Error::input(format!(
            "{} has over {MOST_SIZES} batch sizes. Keep only the rows that you need.",
            folder.join(RUNS_FILE).display()
        )));
    }
    let run_of = |row: &Row| -> Result<_> {
        let number = row.number("run")? as u64;
        Ok(match runs.binary_search_by_key(&number, |run| run.number).map(|place| &runs[place]) {
            Ok(run) => (run.batch_size, run.energy_source),
            // Its rows come before its own does, so it may have been in progress.
            Err(_) => (1, EnergySource::None),
        })
    };
    let optional = |name: &str, numeric: &[&str]| {
        Some(folder.join(name))
            .filter(|path| path.exists())
            .map(|path| Sheet::read(&path, &[], numeric))
            .transpose()
    };
    let epochs =
        match optional("epochs.csv", &["run", "epoch", "steps", "time_s", "energy_j", "metric"])? {
            Some(sheet) => in_order(
                &sheet,
                |row| epoch(row, run_of(row)?.1),
                |epoch| (epoch.run, epoch.epoch),
            )?,
            None => Vec::new(),
        };
    let numeric = [
        "run",
        "epoch",
        "first_step",
        "warmup_steps",
        "profile_steps",
        "power_limit_w",
        "time_s",
        "energy_j",
    ];
    let windows = match optional("windows.csv", &numeric)? {
        Some(sheet) => in_order(
            &sheet,
            |row| window(row, run_of(row)?),
            |window| (window.run, window.epoch, window.first_step),
        )?,
        None => Vec::new(),
    };
    let mut records = Records { job: job.to_owned(), runs, epochs, windows, ..Records::default() };
    infer_missing_columns(&sheet, &mut records);
    Ok(records)
}

/// Adds the logs of the runs from before format 3, which only the job's own file holds.
pub fn add_earlier_logs(folder: &Path, records: &mut Records) -> Result<()> {
    let earlier: BTreeSet<u64> = records
        .runs
        .iter()
        .filter(|run| run.gpus.is_none() && run.logged.is_none())
        .map(|run| run.number)
        .collect();
    let path = super::tables::LOGS.path(folder, "csv");
    if earlier.is_empty() || !path.exists() {
        return Ok(());
    }
    let sheet =
        Sheet::read(&path, &["name"], &["run", "epoch", "step", "time_s", "energy_j", "value"])?;
    let mut logs: Vec<_> =
        sheet.rows().map(|row| fill(LogRecord::blank(), &row, &["run"])).collect::<Result<_>>()?;
    logs.retain(|log| earlier.contains(&log.run));
    records.logs.splice(..0, logs);
    Ok(())
}

/// A row that is there twice counts once, unless the two differ.
fn in_order<T: PartialEq, Key: Ord>(
    sheet: &Sheet,
    read: impl Fn(&Row) -> Result<T>,
    key: fn(&T) -> Key,
) -> Result<Vec<T>> {
    let mut rows: Vec<(T, usize)> =
        sheet.rows().map(|row| Ok((read(&row)?, row.line()))).collect::<Result<_>>()?;
    rows.sort_by_key(|(record, _)| key(record));
    rows.dedup_by(|a, b| a.0 == b.0);
    if let Some([(_, first), (_, second)]) =
        rows.array_windows().find(|[a, b]| key(&a.0) == key(&b.0))
    {
        return Err(sheet.fault(*second, &format!(
            "it has the same numbers as line {first}, and other figures. Remove one, or report each \
             job's files apart")));
    }
    Ok(rows.into_iter().map(|(record, _)| record).collect())
}

/// Reads the row's cells into `record`, whose own values stand for cells that are empty or missing.
fn fill<R: Table>(mut record: R, row: &Row, needed: &[&str]) -> Result<R> {
    for (column, name) in R::columns().iter().filter_map(|column| Some((column, column.name?))) {
        let value = match column.domain {
            Domain::Text => {
                Some(row.plain_text(name)).filter(|text| !text.is_empty()).map(Value::from)
            }
            domain => number(row, name, domain)?,
        };
        if value.is_some() {
            let fault = |error: Error| row.fault(error.to_string().trim_end_matches('.'));
            (column.set)(&mut record, value, Form::Shown).map_err(fault)?;
        } else if needed.contains(&name) {
            return Err(row.no_value(name));
        }
    }
    Ok(record)
}

fn number(row: &Row, column: &str, domain: Domain) -> Result<Option<Value>> {
    let Some(number) = row.number_or_none(column)? else { return Ok(None) };
    let refuse = |wanted| Err(row.fault(&format!("{column} is {number}. Give {wanted}")));
    match domain {
        Domain::Real => Ok(Some(number.into())),
        _ if !(0.0..LARGEST_FIGURE).contains(&number) => refuse("a value from 0 to 10^15"),
        Domain::Count if number.fract() != 0.0 => refuse("a whole number"),
        Domain::Count => Ok(Some((number as i64).into())),
        Domain::Power if number == 0.0 => Ok(None),
        _ => Ok(Some(number.into())),
    }
}

fn run(row: &Row, job: &str) -> Result<RunRecord> {
    let series = Series {
        job: job.to_owned(),
        hardware: "unnamed hardware".to_owned(),
        ..Series::default()
    };
    // The starting size is 0 until it is inferred.
    let blank = RunRecord {
        eta: 0.5,
        max_epochs: 100,
        usage: UNKNOWN,
        recurrence: u64::MAX,
        ..RunRecord::new(series, 0)
    };
    let has_size = row.plain_text("reason") != Reason::UnknownSize.to_string();
    let needed = ["batch_size", "run", "epochs", "outcome", "time_s"];
    let mut run =
        fill(RunRecord { batch_size: 1, ..blank }, row, &needed[usize::from(!has_size)..])?;
    if run.batch_size == 0 || run.eta > 1.0 {
        return Err(row.fault("a batch size is 0, or eta is over 1. Correct it"));
    }
    // A spreadsheet may have taken the list for one number.
    if !run.candidates.contains(&run.batch_size) {
        run.candidates.clear();
    }
    if run.recurrence == u64::MAX {
        run.recurrence = run.number;
    }
    run.max_epochs = run.max_epochs.max(run.epochs);
    run.samples = run.samples.filter(|&samples| samples > 0);
    Ok(run)
}

fn epoch(row: &Row, energy_source: EnergySource) -> Result<EpochRecord> {
    let blank = EpochRecord {
        usage: UNKNOWN,
        steps_usage: UNKNOWN,
        energy_source,
        ..EpochRecord::blank(0)
    };
    let epoch = fill(blank, row, &["run", "epoch", "steps", "time_s"])?;
    let steps_usage = if epoch.steps_usage == UNKNOWN { epoch.usage } else { epoch.steps_usage };
    Ok(EpochRecord { steps_usage, ..epoch })
}

fn window(row: &Row, (batch_size, energy_source): (usize, EnergySource)) -> Result<WindowRecord> {
    let blank =
        WindowRecord { usage: UNKNOWN, energy_source, ..WindowRecord::blank(0, batch_size) };
    let needed = ["run", "epoch", "first_step", "warmup_steps", "profile_steps", "time_s"];
    let mut window = fill(blank, row, &needed)?;
    if window.samples == 0 {
        window.samples = window.profile_steps.saturating_mul(batch_size);
    }
    Ok(window)
}

/// Works out what a file with columns cut away no longer says.
fn infer_missing_columns(sheet: &Sheet, records: &mut Records) {
    let limits = records
        .runs
        .iter()
        .map(|run| run.power_limit)
        .chain(records.windows.iter().map(|window| window.configuration.limit));
    let highest = limits.flatten().max_by(|a, b| a.0.total_cmp(&b.0));
    let first_size = records.runs.iter().find(|run| run.epochs > 0).map(|run| run.batch_size);
    let named_start = records.runs.iter().map(|run| run.start_size).find(|&size| size > 0);
    let lacks = |column| !sheet.has(column);
    for run in &mut records.runs {
        if lacks("kind") {
            run.is_probe = run.epochs == 0 && run.gave_a_model() && first_size.is_some();
        }
        records.is_baseline_guessed |=
            run.start_size == 0 || (lacks("found_limit_w") && run.power_limit.is_some());
        if run.start_size == 0 {
            run.start_size = named_start.or(first_size).unwrap_or(run.batch_size);
        }
        if lacks("found_limit_w") {
            run.found_limit = run.power_limit.and(highest);
        }
        if lacks("top_power_w") {
            run.top_power = run.found_limit.filter(|_| run.usage.energy.is_some());
        }
        if let (true, Some(cost), Some(energy), Some(top_power)) =
            (lacks("eta"), run.cost, run.usage.energy, run.top_power)
        {
            let at_top = (top_power * run.usage.time).0;
            let eta = (100.0 * (at_top - cost) / (at_top - energy.0)).round() / 100.0;
            run.eta = if (0.0..=1.0).contains(&eta) { eta } else { run.eta };
        }
        if lacks("epoch_time_s") && run.epochs > 0 {
            run.epoch_usage = Some(run.usage.scaled(1.0 / run.epochs as f64));
        }
    }
    if lacks("untuned_epoch_time_s") {
        let start = records.runs.last().map_or(0, |run| run.start_size);
        let Some(curve) = LimitCurve::of(records, &records.runs, start) else { return };
        let untuned = curve.epoch_at(curve.run.found_limit);
        records
            .runs
            .iter_mut()
            .filter(|run| run.number == curve.run.number)
            .for_each(|run| run.untuned_epoch_usage = untuned);
    }
}
