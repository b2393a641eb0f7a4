//! Reads a job's records back from its CSV files, as a colleague may have sent them. Only the
//! columns that every release has written first are needed, and only `runs.csv`.

use std::path::Path;
use std::str::FromStr;

use super::sheet::{Row, Sheet};
use crate::data::error::{Error, Result};
use crate::data::record::{EnergySource, EpochRecord, Records, RunRecord, Series, WindowRecord};
use crate::data::target::Target;
use crate::data::units::{Joules, Seconds, Usage, Watts};
use crate::decide::findings::limits::LimitCurve;

pub const RUNS_FILE: &str = "runs.csv";
/// Far above any real figure, and low enough that sums of them stay finite.
const LARGEST_FIGURE: f64 = 1e15;
/// With more, the model of the sizes would take long to fit.
const MOST_SIZES: usize = 256;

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
    let run_of = |row: Row| {
        let number = whole(row, "run")? as u64;
        Ok(match runs.binary_search_by_key(&number, |run| run.number).map(|place| &runs[place]) {
            Ok(run) => Facts { number, batch_size: run.batch_size, source: run.energy_source },
            // Its rows come before its own does, so it may have been in progress.
            Err(_) => Facts { number, batch_size: 1, source: EnergySource::None },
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
            Some(sheet) => {
                in_order(&sheet, |row| epoch(row, run_of(row)?), |epoch| (epoch.run, epoch.epoch))?
            }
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
    let mut records =
        Records { job: job.to_owned(), runs, epochs, windows, is_baseline_guessed: false };
    infer_missing_columns(&sheet, &mut records);
    Ok(records)
}

/// What an epoch or a window takes from its run, where its own row does not say.
#[derive(Clone, Copy)]
struct Facts {
    number: u64,
    batch_size: usize,
    source: EnergySource,
}

/// A row that is there twice counts once, unless the two differ.
fn in_order<T: PartialEq, Key: Ord>(
    sheet: &Sheet,
    read: impl Fn(Row) -> Result<T>,
    key: fn(&T) -> Key,
) -> Result<Vec<T>> {
    let mut rows: Vec<(T, Row)> =
        sheet.rows().map(|row| Ok((read(row)?, row))).collect::<Result<_>>()?;
    rows.sort_by_key(|(record, _)| key(record));
    rows.dedup_by(|a, b| a.0 == b.0);
    if let Some([(_, first), (_, second)]) =
        rows.array_windows().find(|[a, b]| key(&a.0) == key(&b.0))
    {
        return Err(second.fault(&format!(
            "it has the same numbers as line {}, and other figures. Remove one, or report each \
             job's files apart",
            first.line()
        )));
    }
    Ok(rows.into_iter().map(|(record, _)| record).collect())
}

fn run(row: Row, job: &str) -> Result<RunRecord> {
    let target = match row.plain_text("target").to_lowercase().replace(',', ".") {
        text if text.is_empty() => text,
        text => Target::parse(&text)
            .ok_or_else(|| {
                row.fault(&format!("target is {text:?}. Write it as in \"at least 0.9\""))
            })?
            .to_string(),
    };
    let hardware = Some(row.plain_text("hardware"))
        .filter(|name| !name.is_empty())
        .unwrap_or("unnamed hardware");
    let (number, batch_size) = (whole(row, "run")? as u64, whole(row, "batch_size")?);
    // 0 until it is inferred.
    let start_size = whole_or_none(row, "start_batch_size")?.unwrap_or(0);
    let eta = amount(row, "eta")?.unwrap_or(0.5);
    if batch_size == 0 || eta > 1.0 {
        return Err(row.fault("a batch size is 0, or eta is over 1. Correct it"));
    }
    let epochs = whole(row, "epochs")?;
    Ok(RunRecord {
        number,
        recurrence: whole_or_none(row, "recurrence")?.map_or(number, |number| number as u64),
        is_probe: row.text("kind").eq_ignore_ascii_case("probe"),
        start_size,
        // A spreadsheet may have taken the list for one number.
        candidates: Some(
            row.text("candidates").split_whitespace().flat_map(str::parse).collect::<Vec<usize>>(),
        )
        .filter(|sizes| sizes.contains(&batch_size))
        .unwrap_or_default(),
        start_up: usage_or_none(row, "start_up_time_s", "start_up_energy_j")?,
        max_epochs: whole_or_none(row, "max_epochs")?.unwrap_or(100).max(epochs),
        reason: row.plain_text("reason").to_owned(),
        started_at: row.plain_text("started_at").to_owned(),
        eta,
        max_slowdown: amount(row, "max_slowdown")?,
        top_power: power(row, "top_power_w")?,
        found_limit: power(row, "found_limit_w")?,
        energy_source: named(row, "energy_source")?.unwrap_or(EnergySource::None),
        outcome: Some(named(row, "outcome")?.ok_or_else(|| row.no_value("outcome"))?),
        power_limit: power(row, "power_limit_w")?,
        epochs,
        usage: usage(row)?,
        cost: amount(row, "cost")?,
        epoch_usage: usage_or_none(row, "epoch_time_s", "epoch_energy_j")?,
        untuned_epoch_usage: usage_or_none(row, "untuned_epoch_time_s", "untuned_epoch_energy_j")?,
        samples: whole_or_none(row, "samples")?.filter(|&samples| samples > 0),
        is_sound: whole_or_none(row, "sound")? != Some(0),
        warnings: row.text("warnings").split_whitespace().map(str::to_lowercase).collect(),
        ..RunRecord::new(
            Series { job: job.to_owned(), hardware: hardware.to_owned(), target },
            batch_size,
        )
    })
}

fn epoch(row: Row, run: Facts) -> Result<EpochRecord> {
    let usage = usage(row)?;
    Ok(EpochRecord {
        run: run.number,
        epoch: whole(row, "epoch")?,
        steps: whole(row, "steps")?,
        usage,
        steps_usage: usage_or_none(row, "steps_time_s", "steps_energy_j")?.unwrap_or(usage),
        metric: row.number_or_none("metric")?,
        data_wait: amount(row, "data_wait_s")?.map(Seconds),
        power_limit: power(row, "power_limit_w")?,
        energy_source: named(row, "energy_source")?.unwrap_or(run.source),
        device_energy: Vec::new(),
    })
}

fn window(row: Row, run: Facts) -> Result<WindowRecord> {
    let profile_steps = whole(row, "profile_steps")?;
    Ok(WindowRecord {
        epoch: whole(row, "epoch")?,
        first_step: whole(row, "first_step")?,
        warmup_steps: whole(row, "warmup_steps")?,
        profile_steps,
        power_limit: power(row, "power_limit_w")?,
        start: amount(row, "start_s")?.map(Seconds),
        usage: usage(row)?,
        samples: whole_or_none(row, "samples")?
            .unwrap_or(profile_steps.saturating_mul(run.batch_size)),
        weight: amount(row, "weight")?.unwrap_or(1.0),
        disturbance: named(row, "disturbance")?,
        energy_source: named(row, "energy_source")?.unwrap_or(run.source),
        generation: whole_or_none(row, "generation")?.unwrap_or(0) as u64,
        ..WindowRecord::blank(run.number, run.batch_size)
    })
}

/// Works out what a file with columns cut away no longer says.
fn infer_missing_columns(sheet: &Sheet, records: &mut Records) {
    let limits = records
        .runs
        .iter()
        .map(|run| run.power_limit)
        .chain(records.windows.iter().map(|window| window.power_limit));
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

fn amount(row: Row, column: &str) -> Result<Option<f64>> {
    match row.number_or_none(column)? {
        Some(number) if !(0.0..LARGEST_FIGURE).contains(&number) => {
            Err(row.fault(&format!("{column} is {number}. Give a value from 0 to 10^15")))
        }
        number => Ok(number),
    }
}

fn whole_or_none(row: Row, column: &str) -> Result<Option<usize>> {
    match amount(row, column)? {
        Some(number) if number.fract() != 0.0 => {
            Err(row.fault(&format!("{column} is {number}. Give a whole number")))
        }
        number => Ok(number.map(|number| number as usize)),
    }
}

fn whole(row: Row, column: &str) -> Result<usize> {
    whole_or_none(row, column)?.ok_or_else(|| row.no_value(column))
}

fn power(row: Row, column: &str) -> Result<Option<Watts>> {
    Ok(amount(row, column)?.filter(|&watts| watts > 0.0).map(Watts))
}

fn usage(row: Row) -> Result<Usage> {
    usage_or_none(row, "time_s", "energy_j")?.ok_or_else(|| row.no_value("time_s"))
}

fn usage_or_none(row: Row, time: &str, energy: &str) -> Result<Option<Usage>> {
    let energy = amount(row, energy)?.map(Joules);
    Ok(amount(row, time)?.map(|time| Usage { time: Seconds(time), energy }))
}

fn named<T: FromStr<Err = Error>>(row: Row, column: &str) -> Result<Option<T>> {
    let name = Some(row.text(column)).filter(|name| !name.is_empty());
    let parse = |name: &str| {
        name.replace(' ', "_")
            .parse()
            .map_err(|error: Error| row.fault(error.to_string().trim_end_matches('.')))
    };
    name.map(parse).transpose()
}
