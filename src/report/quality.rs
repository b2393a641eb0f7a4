//! The quality of the models, to stand beside their cost.

use crate::tuning::savings::findings::Findings;
use crate::tuning::savings::summary::Summary;
use crate::types::record::{Outcome, Series};
use crate::types::text::{count, figure};

/// The most runs that a sentence names.
const RUNS_NAMED: usize = 5;

/// ", to a metric of at least 0.9", or nothing for a job with no goal.
pub fn goal(series: &Series) -> String {
    match series.parsed_target() {
        Some(target) => format!(", to a metric of {target}"),
        None if series.is_schedule() => format!(", on a {}", series.target),
        None => String::new(),
    }
}

/// The mean final metric of a size's models.
pub fn final_metric(summary: &Summary, batch_size: usize) -> Option<String> {
    summary.final_metrics.get(&batch_size).map(|&(mean, _)| figure(mean, 4))
}

pub fn point(findings: &Findings) -> Option<String> {
    let (summary, latest) = (&findings.summary, findings.latest());
    let at = |size: usize| {
        let models = count(summary.final_metrics.get(&size)?.1, "model");
        Some(format!("{} at batch size {size} (its last {models})", final_metric(summary, size)?))
    };
    let (tuned, untuned) = (summary.tuned.batch_size, summary.untuned.batch_size);
    let mut text = match at(untuned).filter(|_| tuned != untuned) {
        Some(untuned) => format!("the final metric is {}, against {untuned}.", at(tuned)?),
        None if summary.final_metrics.len() == 1 && tuned == 1 => {
            format!("the final metric is {}.", final_metric(summary, tuned)?)
        }
        None => format!("the final metric is {}.", at(tuned)?),
    };
    if let Some(tolerance) = latest.tolerance {
        text += &format!(" The tolerance is {}.", figure(tolerance, 4));
        text.extend(shortfalls(summary).map(|sentence| format!(" {sentence}")));
    } else if latest.outcome == Some(Outcome::Reached)
        && !latest.has_taken_all_steps()
        && (latest.is_by_steps() || latest.epochs < latest.max_epochs)
    {
        text += " A target stops a decaying learning rate part of the way. To train the whole schedule \
                 for less, use --tolerance.";
    } else if latest.series.target.is_empty() && summary.sizes_compared > 1 {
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
