//! `leanburn history`. It only reads.

use std::path::PathBuf;
use std::process::ExitCode;

use super::command::{aligned, say};
use crate::data::record::RunRecord;
use crate::data::text::count;
use crate::decide::cost::CostModel;
use crate::decide::policy::{self, Question};
use crate::driver::summary::amounts;
use crate::edge::history::{Access, FILE_NAME, History, Settings};
use crate::{EnergySource, Error, Outcome, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of results
    #[arg(long, value_name = "PATH", default_value = "results")]
    dir: PathBuf,

    /// Show this job alone
    #[arg(long, value_name = "NAME")]
    job: Option<String>,

    /// How many of the latest runs to list for each
    #[arg(long, value_name = "N", default_value_t = 20)]
    last: usize,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if !args.dir.join(FILE_NAME).is_file() {
        let dir = args.dir.display();
        return Err(Error::input(format!(
            "there is no {FILE_NAME} in {dir}. Train a job first, or give its folder with --dir."
        )));
    }
    let history = History::open(&args.dir, Access::Read)?;
    let all = history.settings()?;
    let chosen: Vec<&Settings> = all
        .iter()
        .filter(|one| args.job.as_ref().is_none_or(|job| *job == one.series.job))
        .collect();
    if all.is_empty() {
        say("No job has run yet.");
    } else if let (Some(job), []) = (&args.job, &chosen[..]) {
        let mut names: Vec<&str> = all.iter().map(|one| one.series.job.as_str()).collect();
        names.dedup();
        return Err(Error::input(format!(
            "there is no job {job:?}. Give --job one of: {}.",
            names.join(", ")
        )));
    }
    for (index, settings) in chosen.into_iter().enumerate() {
        if index > 0 {
            say("");
        }
        show(&history, settings, args.last)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn show(
    history: &History,
    Settings { series, job, has_prober }: &Settings,
    last: usize,
) -> Result<()> {
    let mut runs = history.series(series)?;
    runs.iter_mut()
        .filter(|run| history.has_died(run))
        .for_each(|run| run.outcome = Some(Outcome::Abandoned));
    let Some(latest) = runs.last() else { return Ok(()) };
    let aim =
        job.target.map_or("with no target".to_owned(), |target| format!("to a metric of {target}"));
    let (probes, models) = (
        runs.iter().filter(|run| run.is_probe).count(),
        runs.iter().filter(|run| run.gave_a_model()).count(),
    );
    say(format_args!("{} on {}, {aim}", series.job, series.hardware));
    say(format_args!(
        "{} from {} and {}",
        count(models, "model"),
        count(runs.len() - probes, "run"),
        count(probes, "probe")
    ));
    if latest.energy_source == EnergySource::Simulated {
        say("SIMULATED GPU: no time or energy here was measured.");
    }
    let header = ["run", "started", "batch size", "limit", "epochs", "outcome", "energy", "time"]
        .map(String::from)
        .to_vec();
    let shown = &runs[runs.len().saturating_sub(last)..];
    say("");
    aligned(&[header].into_iter().chain(shown.iter().map(row)).collect::<Vec<_>>())
        .lines()
        .for_each(say);
    if shown.len() < runs.len() {
        say(format_args!("Earlier ones are left out. --last {} shows all.", runs.len()));
    }

    let cost_model = CostModel { eta: job.eta, top_power: latest.top_power };
    let recurrence = history.next_numbers(&series.job)?.recurrence;
    job.check()?;
    let question = Question { job, cost_model, runs: &runs, recurrence, may_probe: *has_prober };
    let plan = policy::plan(&question)?;
    let action = if plan.is_probe { "a probe of batch size" } else { "batch size" };
    say("");
    say(format_args!("Next, by the {} policy: {action} {}.", job.policy, plan.batch_size));
    say(format_args!("Why: {}.", plan.reason));
    Ok(())
}

fn row(run: &RunRecord) -> Vec<String> {
    let [energy, time] = amounts(Some(run.usage));
    let outcome = match run.outcome {
        Some(Outcome::Completed) if run.is_probe => "probe".to_owned(),
        Some(outcome) if run.is_probe => format!("probe: {outcome}"),
        Some(outcome) => outcome.to_string(),
        None => "running".to_owned(),
    };
    let limit = run.power_limit.map_or("-".to_owned(), |limit| format!("{limit:.0}"));
    let [number, size, epochs] =
        [run.number as usize, run.batch_size, run.epochs].map(|number| number.to_string());
    vec![number, run.started_at.clone(), size, limit, epochs, outcome, energy, time]
}
