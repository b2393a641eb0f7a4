//! The quality of the models, to stand beside their cost.

use crate::decisions::savings::findings::Findings;
use crate::decisions::savings::summary::Summary;
use crate::types::goal::Goal;
use crate::types::reading::Hardware;
use crate::types::record::{Outcome, RunRecord};
use crate::types::text::{count, figure, printable};

/// The most runs that a sentence names.
const RUNS_NAMED: usize = 5;

/// "on NVIDIA A40 x1, to a metric of at least 0.9".
pub fn subject(run @ RunRecord { series, metric, task, .. }: &RunRecord) -> String {
    let hardware = match series.hardware.as_str() {
        Hardware::UNMETERED => "with no energy meter".to_owned(),
        _ => format!("on {}", run.hardware()),
    };
    let hardware = task.as_ref().map_or(String::new(), |task| printable(task) + ", ") + &hardware;
    let name = metric.as_ref().map_or(String::new(), |name| format!(", by {}", printable(name)));
    match series.goal {
        Goal::None => hardware,
        Goal::Target(target) => format!("{hardware}, to a metric of {target}{name}"),
        schedule => format!("{hardware}, on a {schedule}{name}"),
    }
}

/// The mean final metric of a size's models.
pub fn final_metric(summary: &Summary, batch_size: usize) -> Option<String> {
    summary.final_metrics.get(&batch_size).map(|&(mean, _)| figure(mean, 4))
}

pub fn point(findings: &Findings) -> Option<String> {
    let (summary, latest) = (&findings.summary, findings.latest());
    let at = |size: usize| {
        let models = match summary.final_metrics.get(&size)?.1 {
            1 => "one model".to_owned(),
            many => format!("the mean of {many} models"),
        };
        Some(format!("{} at batch size {size} ({models})", final_metric(summary, size)?))
    };
    let (tuned, untuned) = (summary.tuned.batch_size, summary.untuned.batch_size);
    let name = summary.metric.as_deref().map_or("metric".into(), printable);
    let mut text = match at(untuned).filter(|_| tuned != untuned) {
        Some(untuned) => format!("the final {name} is {}, against {untuned}.", at(tuned)?),
        None if summary.final_metrics.len() == 1 && (tuned == 1 || summary.models == 1) => {
            format!("the final {name} is {}.", final_metric(summary, tuned)?)
        }
        None => format!("the final {name} is {}.", at(tuned)?),
    };
    if let Some(tolerance) = latest.tolerance {
        text += &format!(" The tolerance is {}.", figure(tolerance, 4));
        if summary.sizes_compared == 1 && summary.models > 2 {
            text += " No other size has been tried, and `leanburn history` says why.";
        }
        text.extend(shortfalls(summary).map(|sentence| format!(" {sentence}")));
    } else if latest.outcome == Some(Outcome::Reached)
        && !latest.has_taken_all_steps()
        && (latest.is_by_steps() || latest.epochs < latest.max_epochs)
    {
        text += " A target stops a decaying learning rate part of the way. To train the whole schedule \
                 for less, use --tolerance.";
    } else if latest.series.goal.is_none() && summary.sizes_compared > 1 {
        text += " A sweep chooses by cost alone. To keep the quality, use --tolerance.";
    }
    Some(text)
}

pub fn shortfalls(summary: &Summary) -> Option<String> {
    let sentence = |all: &[u64], what: &str| {
        let latest: Vec<String> = all[all.len().saturating_sub(RUNS_NAMED)..]
            .iter()
            .map(|run| format!("run {run}"))
            .collect();
        let more = if all.len() > RUNS_NAMED { " and earlier ones" } else { "" };
        (!all.is_empty())
            .then(|| format!("{} {what}: {}{more}.", count(all.len(), "model"), latest.join(", ")))
    };
    let below = sentence(&summary.below_tolerance, "ended below the tolerance");
    let in_doubt = sentence(
        &summary.in_doubt,
        "may be below the tolerance, since the starting size did better at its next check",
    );
    below.into_iter().chain(in_doubt).reduce(|first, second| first + " " + &second)
}
