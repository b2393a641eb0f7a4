//! `leanburn history`.

use std::process::ExitCode;

use super::output::{aligned, say};
use super::results::Results;
use crate::decisions::batch_size::{self, Context};
use crate::decisions::cost::CostModel;
use crate::decisions::savings::baseline;
use crate::history::{History, StoredJob};
use crate::report::{SIMULATED, quality, run_row};
use crate::types::record::{RunRecord, samples_seen};
use crate::types::text::count;
use crate::{EnergySource, Outcome, Result};

#[derive(clap::Args)]
#[command(after_help = "Example: leanburn history --job cifar10 --last 5")]
pub struct Args {
    #[command(flatten)]
    results: Results,

    /// How many of the latest runs to list for each
    #[arg(long, value_name = "N", default_value_t = 20)]
    last: usize,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let history = args.results.history()?;
    let jobs = args.results.chosen(history.jobs()?)?;
    if jobs.is_empty() {
        say("No job has run yet.");
    }
    let all = history.stored_jobs()?;
    let chosen = all.iter().filter(|one| jobs.contains(&one.series.job));
    for (index, stored) in chosen.enumerate() {
        if index > 0 {
            say("");
        }
        show(&history, stored, args.last)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn show(
    history: &History,
    StoredJob { series, job, has_prober }: &StoredJob,
    last: usize,
) -> Result<()> {
    let mut runs = Vec::new();
    history.refresh(series, &mut runs)?;
    let mut interrupted = Vec::new();
    for run in &mut runs {
        if history.has_died(run)? {
            interrupted.push(run.number);
            run.outcome = Some(Outcome::Abandoned);
        }
    }
    let Some(latest) = runs.last() else { return Ok(()) };
    let aim = if series.goal.is_none() { ", with no target" } else { "" };
    let (probes, models) =
        (runs.iter().filter(|run| run.is_probe).count(), baseline::models(&runs).len());
    say(format_args!("{} {}{aim}", series.job, quality::subject(latest)));
    say(format_args!(
        "{} from {} and {}",
        count(models, "model"),
        count(runs.len() - probes, "run"),
        count(probes, "probe")
    ));
    if latest.energy_source == EnergySource::Simulated {
        say(SIMULATED);
    }
    let header = [
        "run",
        "started",
        "batch size",
        "limit",
        "epochs",
        "outcome",
        "energy",
        "time",
        "final metric",
    ]
    .map(String::from)
    .to_vec();
    let columns = header.len();
    let shown = &runs[runs.len().saturating_sub(last)..];
    say("");
    let row = |run: &RunRecord| {
        let mut cells = run_row(run)[..columns].to_vec();
        if interrupted.contains(&run.number) {
            cells[5] = "interrupted".to_owned();
        }
        cells
    };
    aligned(&[header].into_iter().chain(shown.iter().map(row)).collect::<Vec<_>>())
        .lines()
        .for_each(say);
    if !interrupted.is_empty() {
        say("The next start abandons an interrupted run, unless it resumes.");
    }
    if shown.len() < runs.len() {
        say(format_args!("Earlier ones are left out. --last {} shows all.", runs.len()));
    }
    if !job.varies_size() {
        return Ok(());
    }

    let cost_model = CostModel { eta: job.eta, top_power: latest.top_power };
    let recurrence = history.next_numbers(&series.job)?.recurrence;
    job.check()?;
    let context = Context {
        job,
        cost_model,
        runs: &runs,
        recurrence,
        may_probe: *has_prober && job.samples.or(samples_seen(&runs)).is_some(),
    };
    let plan = batch_size::plan(&context)?;
    let action = if plan.is_probe { "a probe of batch size" } else { "batch size" };
    say("");
    say(format_args!("Next, by the {} policy: {action} {}.", job.policy, plan.batch_size));
    say(format_args!("Why: {}.", plan.reason));
    Ok(())
}
