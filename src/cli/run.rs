//! `leanburn run`.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use clap::parser::ValueSource;

use super::flags::{Flags, one_of};
use super::output::{complain, say, warn};
use crate::launcher::child::{self, Ended};
use crate::launcher::parent::Parent;
use crate::launcher::placeholders::{self, BATCH_SIZE, LEARNING_RATE, LOCAL_BATCH_SIZE};
use crate::launcher::script::Script;
use crate::launcher::{Launcher, ScriptEnd};
use crate::launcher::{input, nodes};
use crate::types::job::check_name;
use crate::types::metric;
use crate::types::text::printable;
use crate::{Error, Job, LrScaling, Outcome, Policy, Result, Tuner};

const LONGEST_METRIC: usize = 200;

#[derive(clap::Args)]
#[command(after_help = "\
In the command's arguments, {batch_size}, {local_batch_size}, {learning_rate} and {seed} are filled in, but not \
${seed} or {{seed}}. A PyTorch training is tuned as it is, and a Python script can `import leanburn` with nothing installed.

The defaults are the script's name as --job, --gpu auto, --max-epochs 100, --eta 0.5, \
--policy leanburn, --recurrences 1 and --seed 0.

Example:
  leanburn run --target 0.9 --batch-size 128 --recurrences 5 \\
    -- python3 train.py --batch-size {batch_size}")]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,

    /// The name under which the training logs or prints the metric of its goal
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,

    /// The metric rises as the model improves, where its name does not show that
    #[arg(long, conflicts_with = "leanburn_lower_is_better")]
    higher_is_better: bool,

    /// The learning rate that suits --batch-size, for {learning_rate}
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    learning_rate: Option<f64>,

    /// How the learning rate follows the batch size
    #[arg(long, value_name = "RULE", default_value_t, ignore_case = true, value_parser = one_of::<LrScaling>(LrScaling::NAMES))]
    lr_scaling: LrScaling,

    /// Let the policy measure a batch size by a short launch, which is killed after about a second of steps
    #[arg(long)]
    probes: bool,

    /// Only measure a Python training that does not use leanburn itself
    #[arg(long)]
    no_attach: bool,

    /// For the Python package: serve the process that started this one, for one run or for as many as it takes
    #[arg(long, hide = true, value_parser = ["once", "again"], conflicts_with_all = ["command", "probes"], requires = "parent")]
    for_parent: Option<String>,

    /// For the Python package: the id of that process
    #[arg(long, hide = true, requires = "for_parent")]
    parent: Option<u32>,

    /// For the Python package: a line on standard input describes the other nodes
    #[arg(long, hide = true, requires = "for_parent")]
    other_nodes: bool,

    /// Carry on with the run that was interrupted, for a script that loads its own checkpoint
    #[arg(long)]
    resume: bool,

    /// The training command and its arguments
    #[arg(required_unless_present = "for_parent", trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl Args {
    /// The job that the flags and the command describe, if they make sense together.
    pub fn job(&self) -> Result<Job> {
        let uses = |name| placeholders::has(&self.command, name);
        if uses(LEARNING_RATE)
            && !self.learning_rate.is_some_and(|rate| rate.is_finite() && rate > 0.0)
        {
            return Err(Error::input(format!(
                "the command has {LEARNING_RATE}. Give --learning-rate the one that suits \
                 --batch-size, above 0."
            )));
        }
        if self.learning_rate.is_some() && !uses(LEARNING_RATE) {
            return Err(Error::input(format!(
                "--learning-rate only fills in {LEARNING_RATE}, which the command lacks. Add it \
                 there, or leave the flag out and call `run.learning_rate` in the script."
            )));
        }
        let of_size = [BATCH_SIZE, LOCAL_BATCH_SIZE].into_iter().find(|name| uses(name));
        if let Some(name) = of_size.filter(|_| !self.flags.has_batch_size()) {
            return Err(Error::input(format!(
                "the command has {name}. Give --batch-size the one that you train with."
            )));
        }
        if let Some(slip) = ["{batch-size}", "{local-batch-size}", "{learning-rate}"]
            .into_iter()
            .find(|slip| uses(slip))
        {
            return Err(Error::input(format!(
                "the command has {slip}. Write it as {}.",
                slip.replace('-', "_")
            )));
        }
        let mut job =
            self.flags.apply(Job::new(self.default_name()).lr_scaling(self.lr_scaling))?;
        if !self.flags.has_batch_size() {
            if job.micro_batch_size.is_some() {
                return Err(Error::input(
                    "--micro-batch-size is a part of the batch. Give --batch-size the samples of a \
                     whole step.",
                ));
            }
            job = job.batch_sizes([1]);
            job.takes_scripts_size = true;
        }
        if self.probes && job.target.is_none() {
            return Err(Error::input(
                "--probes serves the search for a target. Add --target, or leave the flag out.",
            ));
        }
        if uses(LOCAL_BATCH_SIZE)
            && let Some(part) = job.micro_batch_size.take()
        {
            job.parts = (job.starting_size() / part.max(1)).max(1);
        }
        job.stated_direction =
            [(self.flags.lower_is_better(), true), (self.higher_is_better, false)]
                .into_iter()
                .find_map(|(is_given, falls)| is_given.then_some(falls));
        if let Some(name) = &self.metric {
            if name.trim().is_empty() || name.len() > LONGEST_METRIC || printable(name) != *name {
                return Err(Error::input(format!(
                    "--metric is {name:?}. Give the name that stands before the number, in up to {LONGEST_METRIC} bytes."
                )));
            }
            let falls = metric::falls(name, job.stated_direction, None);
            let falls = if job.has_goal() {
                falls.map_err(|doubt| Error::input(doubt + "."))?
            } else {
                false
            };
            job = job.with_metric(name, falls);
        }
        job.has_one_try = self.for_parent.as_deref() == Some("once");
        job.check().map(|()| job)
    }

    /// The script's name, or else the program's.
    fn default_name(&self) -> String {
        let paths = || self.command.iter().map(Path::new);
        let script = paths()
            .find(|path| path.extension().is_some_and(|ending| ending == "py" || ending == "sh"));
        let module =
            self.command.windows(2).find(|pair| pair[0] == "-m").map(|pair| pair[1].as_os_str());
        let name =
            script.and_then(Path::file_stem).or(module).or_else(|| paths().next()?.file_name());
        name.and_then(|name| name.to_str())
            .filter(|name| check_name(name).is_ok())
            .unwrap_or("script")
            .to_owned()
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let is_invited = Rc::new(Cell::new(false));
    match train(args, Rc::clone(&is_invited)) {
        // The script raises this. After any other end it trains by itself.
        Err(error)
            if args.parent.is_some()
                && !is_invited.get()
                && (error.is_invalid_input() || error.is_storage()) =>
        {
            say(serde_json::json!({ "refusal": error.to_string() }));
            Ok(ExitCode::FAILURE)
        }
        // By now the limit is back, and all is saved.
        ended => Ok(ended?.as_ref().map_or(ExitCode::SUCCESS, exit_as)),
    }
}

/// Returns how the command has ended, if that was badly.
fn train(args: &Args, is_invited: Rc<Cell<bool>>) -> Result<Option<Ended>> {
    let parent = args.parent.map(Parent);
    // Until there is a run, there is nothing to put in order.
    let starting = parent.map(Parent::exit_with_it);
    let mut job = args.job()?;
    if parent.is_none() && job.varies_size() && input::is_piped() {
        warn(
            "the batch size is not tuned, since a second launch would not get what is piped into the command. \
             Redirect a file in its place, or /dev/null.",
        );
        job.policy = Policy::Fixed;
    }
    if let Some(Err(missing)) = args.command.first().map(|program| child::check_exists(program)) {
        return Ok(Some(missing));
    }
    let script = Script {
        command: args.command.clone(),
        learning_rate: args.learning_rate.unwrap_or(1.0),
        has_batch_size: args.flags.has_batch_size(),
        attaches: !args.no_attach,
        metric: args.metric.clone(),
    };
    if parent.is_none() && nodes::has_others(&args.command) {
        return run_on_a_node(args, &script, &job);
    }
    let has_budget = job.budget.is_some();
    // `leanburn.train` returns the closest model, as the Rust library does.
    let takes_closest = has_budget && args.for_parent.as_deref() == Some("again");
    let other_nodes = args
        .other_nodes
        .then(|| {
            serde_json::from_str(
                &std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default(),
            )
        })
        .transpose()
        .map_err(|error| {
            Error::input(format!(
                "the other nodes are not understood: {error}. Install the same leanburn on each."
            ))
        })?;
    let mut tuner = args
        .flags
        .open_as_is(job.clone())?
        .for_script(args.probes, other_nodes.unwrap_or_default());
    if args.resume {
        tuner = tuner.resume();
    }
    let invite = move |invitation| {
        is_invited.set(true);
        say(invitation);
    };
    let (mut launcher, mut launches) = match parent {
        Some(parent) => (Launcher::for_parent(script, parent, invite)?, 1),
        None => (Launcher::open(script)?, args.flags.recurrences().unwrap_or(1)),
    };
    drop(starting);
    // Only a job that chooses its size has a use for what a trainer has told.
    let recall = |launcher: &Launcher, tuner: &Tuner| {
        let earlier = (job.varies_size() && parent.is_none()).then(|| tuner.latest_described());
        launcher.recall(job.clone(), earlier.flatten().as_ref())
    };
    tuner.set_job(recall(&launcher, &tuner));
    while launches > 0 && parent.is_none_or(Parent::is_alive) {
        if let Err(cancelled) = launcher.check_cancelled() {
            return Ok(Some(cancelled));
        }
        let trained = tuner.train(|run| launcher.launch(run));
        // The script knows of its own failures, and of signals.
        let refusal = trained.as_ref().err().filter(|error| error.training_error().is_none());
        let known = recall(&launcher, &tuner);
        let must_reach = known.target.filter(|_| job.policy != Policy::Sweep);
        let name = known.metric.clone().unwrap_or("metric".into());
        match launcher.next_job(&known, refusal.map(ToString::to_string)) {
            Ok(Some(next)) => {
                tuner.set_job(next);
                continue;
            }
            Err(ended) if trained.is_ok() => return Ok(Some(ended)),
            _ => launches -= 1,
        }
        tuner.set_job(known);
        match (trained, must_reach) {
            (Ok(ScriptEnd::Followed(None)), Some(target)) => {
                return Err(Error::not_reached(format!(
                    "the script ended before it reported a {name} of {target}. Train for longer, \
                     report the metric after each evaluation, or leave the target out."
                )));
            }
            (Ok(ScriptEnd::Followed(Some(outcome))), Some(target))
                if outcome != Outcome::Reached && !takes_closest =>
            {
                sum_up(&tuner);
                let bound =
                    if has_budget { "the budget" } else { "its maximum of epochs or steps" };
                return Err(Error::not_reached(format!(
                    "no run reached a {name} of {target} within {bound}. Raise it, or ease the target."
                )));
            }
            (Ok(_), _) => {}
            (Err(error), _) if error.is_target_not_reached() => {
                sum_up(&tuner);
                return Err(error);
            }
            (Err(error), _) => {
                return error
                    .training_error()
                    .and_then(|cause| cause.downcast_ref::<Ended>().cloned())
                    .map(Some)
                    .ok_or(error);
            }
        }
    }
    if tuner.summary().is_some() {
        sum_up(&tuner);
    } else {
        warn("no training step was seen, so nothing was changed and the run is no model.");
    }
    Ok(None)
}

fn run_on_a_node(args: &Args, script: &Script, job: &Job) -> Result<Option<Ended>> {
    if placeholders::has(&args.command, LOCAL_BATCH_SIZE) && job.parts <= 1 {
        return Err(Error::input(format!(
            "on several nodes, {LOCAL_BATCH_SIZE} has to be known before the launch. Give it as --micro-batch-size."
        )));
    }
    if placeholders::has(&args.command, placeholders::SEED) {
        return Err(Error::input(
            "on several nodes, {seed} has to be known before the launch. Write a number in its place, such as the scheduler's id of the job.",
        ));
    }
    if args.flags.recurrences() > Some(1) {
        warn(
            "one model is trained, since each node launches its own command. Start the job again for the next.",
        );
    }
    if job.varies_size() {
        warn(
            "the batch size is not tuned, since each node launches its own command. To tune it, call `leanburn.train` in the script.",
        );
    }
    let mut keywords = keywords_given();
    keywords.retain(|name, _| {
        !["learning_rate", "probes", "recurrences", "repeat"].contains(&name.as_str())
    });
    keywords.extend((job.parts > 1).then(|| ("micro_batch_size".into(), false.into())));
    keywords.extend(job.varies_size().then(|| ("policy".into(), "fixed".into())));
    // The script may change its working folder.
    let dir = std::path::absolute(args.flags.results_folder())
        .unwrap_or_else(|_| args.flags.results_folder().to_owned());
    keywords.extend([
        ("job".into(), job.name.as_str().into()),
        ("dir".into(), dir.to_string_lossy().into()),
    ]);
    Ok(nodes::run(script, job, keywords))
}

/// The flags that this process was given, as the Python package's keywords.
fn keywords_given() -> serde_json::Map<String, serde_json::Value> {
    let parser = <Args as clap::Args>::augment_args(clap::Command::new("run"));
    let Ok(given) = parser.clone().try_get_matches_from(std::env::args_os().skip(1)) else {
        return Default::default();
    };
    let keyword = |flag: &clap::Arg| {
        let id = flag.get_id().as_str();
        (given.value_source(id)? == ValueSource::CommandLine).then_some(())?;
        let values = Vec::from_iter(given.get_raw(id)?.map(OsStr::to_string_lossy));
        let value =
            if flag.get_action().takes_values() { values.join(",").into() } else { true.into() };
        Some((flag.get_long()?.replace('-', "_"), value))
    };
    parser.get_arguments().filter_map(keyword).collect()
}

pub fn exit_as(ended: &Ended) -> ExitCode {
    complain(ended);
    child::end_alike(ended.code, ended.signal)
}

/// On standard error, since standard output is the script's.
fn sum_up(tuner: &Tuner) {
    let mut errors = std::io::stderr();
    if let Some(summary) = tuner.summary() {
        let _ = writeln!(errors, "{summary}");
    }
    // The history's own warning has said why there can be no report.
    if !tuner.is_recorded() {
        return;
    }
    match tuner.report() {
        Ok((report, path)) => {
            report.advice().iter().for_each(|line| _ = writeln!(errors, "{line}"));
            let _ = writeln!(errors, "Report: {}", printable(&path.display().to_string()));
        }
        Err(error) => warn(format_args!("there is no report: {error}")),
    }
}
