//! A section's verdict as data. `docs/results.md` lists the fields.

use serde_json::{Value, json};

use super::advice::{self, Advice};
use super::breakdown::Breakdown;
use super::choices;
use super::rates::Rates;
use crate::decisions::savings::findings::Findings;
use crate::decisions::savings::interval::Interval;
use crate::decisions::savings::summary::{Recipe, Summary};
use crate::types::units::Usage;

pub fn of(findings: &Findings, rates: Rates) -> Value {
    let breakdown = Breakdown::of_latest(findings);
    let (summary, series) = (&findings.summary, &findings.latest().series);
    json!({
        "job": findings.records.job,
        "hardware": series.hardware,
        "task": findings.latest().task,
        "target": (!series.goal.is_none()).then(|| series.goal.to_string()),
        "tolerance": findings.latest().tolerance,
        "runs_below_tolerance": summary.below_tolerance,
        "energy_source": summary.source.name(),
        "models": summary.models,
        "runs": summary.runs,
        "chosen": (summary.models > 0).then(|| configuration(summary, &summary.tuned)),
        "untuned": configuration(summary, &summary.untuned),
        "settings": Vec::from_iter(summary.choices.iter().map(choices::json)),
        "tied_batch_sizes": summary.ties,
        "spent": usage(Some(summary.spent)),
        "energy_covers": super::source_of(summary.source),
        "emissions_g": rates.grams(summary.spent.energy),
        "electricity_cost": rates.money(summary.spent.energy),
        "rates": rates.json(),
        "breakdown": breakdown.as_ref().map(Breakdown::json),
        "advice": Vec::from_iter(advice::of(findings, breakdown.as_ref()).iter().map(Advice::json)),
        "net_energy_change": interval(summary.net_energy_change()),
        "net_time_change": interval(summary.net_time_change()),
        "model_energy_change": interval(summary.per_model_change.and_then(|change| change.energy)),
        "model_time_change": interval(summary.per_model_change.map(|change| change.time)),
    })
}

fn configuration(summary: &Summary, one: &Recipe) -> Value {
    let limit = one.limit.map(|limit| limit.0);
    let metric = summary.final_metrics.get(&one.batch_size).map(|&(mean, _)| mean);
    json!({"batch_size": one.batch_size, "micro_batch_size": one.values.micro_batch_size(), "settings": one.values, "power_limit_w": limit, "per_model": usage(one.per_model), "final_metric": metric})
}

fn usage(usage: Option<Usage>) -> Value {
    usage.map(|usage| json!({"time_s": usage.time.0, "energy_j": usage.energy.map(|energy| energy.0)})).into()
}

fn interval(interval: Option<Interval>) -> Value {
    interval
        .map(|one| json!({"estimate": one.estimate(), "low": one.low(), "high": one.high()}))
        .into()
}
