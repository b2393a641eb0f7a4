//! `leanburn replay`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use rayon::prelude::*;

use super::output::{aligned, say};
use crate::replay::{Replay, exact};
use crate::results::tables;
use crate::results::traces::{self, Selection};
use crate::types::record::RunRecord;
use crate::types::recording::Recording;
use crate::types::text::amounts;
use crate::{Error, Event, Job, Outcome, Policy, Result, Usage};

const COLUMNS: [&str; 8] = [
    "seed",
    "recurrence",
    "batch_size",
    "power_limit_w",
    "epochs",
    "reached",
    "time_s",
    "energy_j",
];
const MOST_RECURRENCES_IN_ALL: u64 = 200_000;
const DEMO_SIZES: [usize; 7] = [16, 32, 64, 128, 256, 512, 1024];
const DEMO_START: usize = 32;

#[derive(clap::Args)]
#[command(after_help = "With no traces named, it replays a small simulated one.\n\nExample: \
                        leanburn replay --train-trace summary_train.csv --power-trace \
                        summary_power_v100.csv \\\n    --dataset cifar100 --target 0.6 \
                        --batch-size 1024")]
pub struct Args {
    /// The epochs that recorded runs took to reach their targets
    #[arg(long, value_name = "FILE", requires = "power_trace")]
    train_trace: Option<PathBuf>,

    /// The time and power of an epoch at each batch size and limit
    #[arg(long, value_name = "FILE", requires = "train_trace")]
    power_trace: Option<PathBuf>,

    /// Which dataset, if the traces have several
    #[arg(long, value_name = "NAME", requires = "train_trace")]
    dataset: Option<String>,

    /// Which optimizer, if the dataset has several
    #[arg(long, value_name = "NAME", requires = "train_trace")]
    optimizer: Option<String>,

    /// Which target, if the dataset has several
    #[arg(long, value_name = "X", requires = "train_trace", allow_negative_numbers = true)]
    target: Option<f64>,

    /// The metric falls towards the target. Without this, the trace shows which way it goes
    #[arg(long, requires = "train_trace")]
    lower_is_better: bool,

    /// The most epochs that a run may take
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    max_epochs: u16,

    /// The batch size to start at. The default is the middle one
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,

    /// The weight of energy against time, from 0 (time alone) to 1 (energy alone)
    #[arg(long, value_name = "X", default_value_t = 0.5, allow_negative_numbers = true)]
    eta: f64,

    /// leanburn, zeus or fixed. The table shows all three by default, and CSV the first
    #[arg(long, value_name = "NAME")]
    policy: Option<Policy>,

    /// Do not let the policy probe
    #[arg(long)]
    no_probes: bool,

    /// How many models to train
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    recurrences: u16,

    /// How many times to replay it all, with the seeds from 0 up
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    seeds: u64,

    /// A comparison to read, or one row for each run and probe
    #[arg(long, default_value = "table")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.seeds * u64::from(args.recurrences) > MOST_RECURRENCES_IN_ALL {
        return Err(Error::input(format!(
            "--seeds times --recurrences is over {MOST_RECURRENCES_IN_ALL}. Lower one of them."
        )));
    }
    if args.policy == Some(Policy::Sweep) {
        return Err(Error::input(
            "a sweep chooses nothing, so it cannot be replayed. Use leanburn, zeus or fixed.",
        ));
    }
    let mut job = Job::new("replay").max_epochs(args.max_epochs.into()).eta(args.eta);
    job.start = args.batch_size;
    let (recording, origin) = match args.train_trace.as_ref().zip(args.power_trace.as_ref()) {
        Some((train, power)) => {
            let (dataset, optimizer) = (args.dataset.as_deref(), args.optimizer.as_deref());
            let selection = Selection {
                dataset,
                optimizer,
                target: args.target,
                lower_is_better: args.lower_is_better,
            };
            (
                traces::read(train, power, &selection)?,
                "Replayed from recorded traces: nothing was measured here.",
            )
        }
        None => {
            job.start = job.start.or(Some(DEMO_START));
            (
                exact::task(&DEMO_SIZES, |size| Some(12 + size / 32)),
                "Replayed from a SIMULATED trace: no figure here was measured.",
            )
        }
    };
    let replay = |policy: Policy| {
        let one = |seed| {
            let mut replay =
                Replay::new(&recording, job.clone().policy(policy).seed(seed), !args.no_probes)?;
            replay.recur(args.recurrences.into()).map(|()| replay)
        };
        (0..args.seeds)
            .into_par_iter()
            .map(one)
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<Vec<Replay>>>()
    };
    if args.format == Format::Csv {
        if args.train_trace.is_none() {
            let _ = writeln!(std::io::stderr(), "{origin}");
        }
        print_rows(&replay(args.policy.unwrap_or_default())?);
        return Ok(ExitCode::SUCCESS);
    }
    let policies = args
        .policy
        .map_or(vec![Policy::Leanburn, Policy::Zeus, Policy::Fixed], |policy| vec![policy]);
    let mut results: Vec<(Policy, Result<Vec<Replay>>)> =
        policies.into_iter().map(|policy| (policy, replay(policy))).collect();
    if results.iter().all(|(_, result)| result.is_err()) {
        results.swap_remove(0).1?;
    }
    say(origin);
    print_comparison(args, &recording, &results);
    Ok(ExitCode::SUCCESS)
}

fn print_rows(replays: &[Replay]) {
    for (seed, replay) in replays.iter().enumerate() {
        let row = |run: &RunRecord| {
            run.event().with("seed", seed).with("reached", run.outcome == Some(Outcome::Reached))
        };
        let rows: Vec<Event> = replay.runs().iter().map(row).collect();
        super::output::print(&tables::csv(&COLUMNS, seed == 0, rows).unwrap_or_default());
    }
}

fn print_comparison(args: &Args, recording: &Recording, results: &[(Policy, Result<Vec<Replay>>)]) {
    let sizes: Vec<String> =
        recording.sizes.iter().map(|size| size.batch_size.to_string()).collect();
    let best = results.iter().find_map(|(_, replays)| replays.as_ref().ok()?.first()?.best());
    say(format_args!(
        "Batch sizes {}; the best is {}.",
        sizes.join(", "),
        best.map_or(0, |best| best.0)
    ));
    say(format_args!(
        "Totals for {} recurrences, as means over {} seeds.",
        args.recurrences, args.seeds
    ));
    let mut rows = vec![
        ["policy", "wasted runs", "energy", "time", "runs", "missed", "probes", "ends at"]
            .map(String::from)
            .to_vec(),
    ];
    for (policy, replays) in results {
        let figures = replays.as_ref().map_or_else(
            |_| vec!["never reaches the target".to_owned()],
            |replays| figures(replays),
        );
        rows.push([vec![policy.to_string()], figures].concat());
    }
    say("");
    aligned(&rows).lines().for_each(say);
    say("");
    say("Wasted runs: the total cost, in runs at the best batch size and limit, less the \
         recurrences.");
    say("That yardstick pays for all epochs of a run that fails, so stopping early can take it \
         below 0.");
}

fn figures(replays: &[Replay]) -> Vec<String> {
    let share = 1.0 / replays.len() as f64;
    let runs = || replays.iter().flat_map(Replay::runs);
    let count = |counts: fn(&RunRecord) -> bool| {
        format!("{:.1}", share * runs().filter(|run| counts(run)).count() as f64)
    };
    let [energy, time] = amounts(Some(Usage::total(runs().map(|run| run.usage)).scaled(share)));
    let mut endings: BTreeMap<usize, usize> = BTreeMap::new();
    replays
        .iter()
        .filter_map(|replay| replay.runs().last())
        .for_each(|run| *endings.entry(run.batch_size).or_default() += 1);
    let commonest = endings.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(size, _)| size);
    vec![
        format!("{:.2}", share * replays.iter().map(Replay::regret).sum::<f64>()),
        energy,
        time,
        count(|run| !run.is_probe),
        count(|run| !run.is_probe && run.outcome != Some(Outcome::Reached)),
        count(|run| run.is_probe),
        commonest.to_string(),
    ]
}
