//! The report's answer in words and figures: what was chosen, and what that has saved.

use std::collections::BTreeMap;

use serde::Serialize;

use super::rates::Rates;
use super::wording::{self, NOT_SHOWN};
use super::{choices, quality};
use crate::decisions::savings::findings::{Findings, Payback};
use crate::decisions::savings::summary::Recipe;
use crate::types::record::{Outcome, RunRecord};
use crate::types::setting::MICRO_BATCH_SIZE;
use crate::types::text::{count, duration, energy, figure, printable};
use crate::types::units::{Joules, Seconds, Usage};

#[derive(Serialize)]
pub struct Verdict {
    pub headline: String,
    /// A label and a sentence each.
    pub points: Vec<(String, String)>,
}

/// One line of the table of figures.
#[derive(Serialize)]
pub struct Figures {
    pub label: String,
    pub is_estimate: bool,
    pub cells: Vec<String>,
    pub joules: Option<f64>,
    pub seconds: Option<f64>,
}

pub fn of(findings: &Findings, rates: Rates) -> Verdict {
    let summary = &findings.summary;
    let probes = findings.runs.len() - summary.runs;
    let work = match probes {
        0 => count(summary.runs, "run"),
        _ => format!("{} and {}", count(summary.runs, "run"), count(probes, "probe")),
    };
    let spent = (
        "Spent",
        format!("{} in {work}{}.", both(summary.spent), worth(summary.spent.energy, rates)),
    );
    if summary.models == 0 {
        let remedy = match findings.latest().is_untrained() {
            true => "No training step was seen. docs/launcher.md says which scripts show theirs.",
            false => {
                "The runs' outcomes and logs say why. If they ran out of epochs, allow more \
                      or ease the target."
            }
        };
        let points = vec![
            ("Outcomes".into(), format!("{}. {remedy}", outcomes(&findings.runs))),
            (spent.0.into(), spent.1),
        ];
        return Verdict {
            headline: "No run has given a model yet, so nothing is chosen or saved.".into(),
            points,
        };
    }

    // A script that was given no batch size has the size 1.
    let has_size = findings.runs.iter().any(|run| run.batch_size > 1);
    let [tuned, untuned] = [[&summary.tuned, &summary.untuned], [&summary.untuned, &summary.tuned]]
        .map(|[one, other]| recipe(one, other, has_size));
    let headline = match tuned == untuned {
        true => format!("Chosen: {tuned}, the same as without tuning."),
        false => format!("Chosen: {tuned}, in place of {untuned}."),
    };
    let now = match (summary.tuned.per_model, summary.per_model_change) {
        (Some(now), Some(change)) if tuned != untuned && change.saving().holds_zero() => {
            format!("about {}, with {NOT_SHOWN} ({}).", both(now), wording::intervals(change))
        }
        (Some(now), Some(change)) if tuned != untuned => {
            format!(
                "about {}: {} than not tuning ({}).",
                both(now),
                wording::change(change),
                wording::intervals(change)
            )
        }
        (Some(now), _) => format!("about {} (estimated).", both(now)),
        (None, _) => {
            "unknown, since no run at this size has been measured whole and undisturbed.".to_owned()
        }
    };
    // What it saved and how sure that is come first.
    let tie = wording::tie(summary.tuned.batch_size, &summary.ties);
    let points = [
        ("So far", Some(net(findings, rates))),
        ("Next model", Some(now)),
        ("Tie", tie),
        ("Less sure", guessed_baseline(findings)),
        ("Not applied", unapplied(findings)),
        ("Quality", quality::point(findings)),
        (spent.0, Some(spent.1)),
        ("Why", why(findings)),
    ];
    let points = points.into_iter().filter_map(|(label, text)| Some((label.to_owned(), text?)));
    let settings = summary
        .choices
        .iter()
        .map(|choice| (choices::title(choice), choices::sentence(choice, &summary.choices)));
    Verdict { headline, points: points.chain(settings).collect() }
}

/// What the measurements favour and the next run will not do by itself.
fn unapplied(findings: &Findings) -> Option<String> {
    let (tuned, latest) = (&findings.summary.tuned, findings.latest());
    let of_limit = findings.unapplied_change().map(|(limit, change)| {
        let (words, intervals) = (wording::change(change), wording::intervals(change));
        format!(
            "the windows favour {limit:.0}, for {words} ({intervals}), but the latest run stayed at the \
             original limit. Train with --power-control tune, and with permission to set the limit."
        )
    });
    let is_pinned = latest.series.goal.is_none() && latest.outcome == Some(Outcome::Completed);
    let of_size = (is_pinned && tuned.batch_size != latest.start_size).then(|| {
        format!(
            "a job with no target keeps its starting size. Give --batch-size {}.",
            tuned.batch_size
        )
    });
    joined([of_limit, of_size], " Also, ")
}

fn guessed_baseline(findings: &Findings) -> Option<String> {
    let size = findings.summary.untuned.batch_size;
    findings.records.is_baseline_guessed.then(|| {
        format!(
            "the files lack start_batch_size or found_limit_w, so not tuning is guessed to be \
             batch size {size} at the highest limit seen. `leanburn export` writes them whole."
        )
    })
}

fn joined(parts: [Option<String>; 2], joint: &str) -> Option<String> {
    parts.into_iter().flatten().reduce(|first, second| first + joint + &second)
}

/// What the choice rests on, or `None` if there was nothing to choose from.
fn why(findings: &Findings) -> Option<String> {
    let sizes = findings.summary.sizes_compared;
    let curve = findings.curves.get(&findings.summary.tuned.batch_size);
    let limits = curve.map_or(0, |curve| curve.limits.len());
    let cost = match findings.has_energy() {
        true => format!("cost (eta = {})", figure(findings.cost_model.eta, 3)),
        false => "time".to_owned(),
    };
    let again = if sizes > 1 { "cost".to_owned() } else { cost.clone() };
    let aim = findings.latest().max_slowdown.map_or(again, |factor| {
        format!("energy within a slowdown of {}%", figure(100.0 * (factor - 1.0), 3))
    });
    let of_size = (sizes > 1).then(|| {
        let among =
            if findings.latest().tolerance.is_some() { " within the tolerance" } else { "" };
        format!(
            "of {sizes} sizes tried, this one has the lowest expected {cost} for a model{among}"
        )
    });
    let of_limit = (limits > 1 && findings.unapplied().is_none()).then(|| {
        match curve.is_some_and(|curve| curve.run.power_limit == curve.run.found_limit) {
            true => format!("of {limits} limits measured, the original one was kept"),
            false => format!("of {limits} limits measured, this one has the lowest {aim}"),
        }
    });
    joined([of_size, of_limit], "; ").map(|text| text + ".")
}

fn net(findings: &Findings, rates: Rates) -> String {
    let summary = &findings.summary;
    let (Some(payback), Some(baseline), Some(change)) =
        (findings.payback(), summary.untuned_total, summary.net)
    else {
        return format!(
            "unknown, until batch size {} has given a model to compare with. One run with \
             --policy fixed does that.",
            summary.untuned.batch_size
        );
    };
    let spent = summary.spent;
    let over = format!(
        "{} over {}, with all profiling, probes and stopped runs ({})",
        wording::change(change),
        count(summary.models, "model"),
        wording::intervals(change)
    );
    let gap = baseline
        .energy
        .zip(spent.energy)
        .filter(|_| findings.has_energy())
        .map(|(before, now)| Joules((before - now).0.abs()));
    let size = gap.map_or(duration(Seconds((baseline.time - spent.time).0.abs())), energy)
        + &worth(gap, rates);
    match payback {
        Payback::Even => "nothing has been changed yet, so nothing is saved or lost.".to_owned(),
        Payback::NotShown => format!(
            "{NOT_SHOWN} over {} ({}).",
            count(summary.models, "model"),
            wording::intervals(change)
        ),
        Payback::Paid if summary.tuned.is(&summary.untuned) => {
            format!("{over}. Tuning has saved {size}, in the time that it spent at other settings.")
        }
        Payback::Paid => format!("{over}. Tuning has saved {size}."),
        Payback::AfterModels(models) => {
            format!(
                "{over}. Tuning has not paid yet: it is {size} behind, and should pay after about \
                 {}.",
                count(models as usize, "more model")
            )
        }
        Payback::Never => format!(
            "{over}. Tuning has not paid: it is {size} behind, and will not catch up unless it \
             finds a better choice."
        ),
    }
}

pub fn columns(rates: Rates) -> Vec<&'static str> {
    let optional = [rates.price.map(|_| "money"), rates.carbon_intensity.map(|_| "CO₂")];
    ["energy", "time", "kWh"].into_iter().chain(optional.into_iter().flatten()).collect()
}

pub fn figures(findings: &Findings, rates: Rates) -> Vec<Figures> {
    let summary = &findings.summary;
    let line = |label: String, is_estimate, usage: Option<Usage>| {
        let joules = usage.and_then(|usage| usage.energy);
        let mut cells = vec![
            joules.map(energy),
            usage.map(|usage| duration(usage.time)),
            joules.map(|joules| figure(kilowatt_hours(joules), 3)),
        ];
        cells.extend(rates.price.map(|_| rates.money(joules).map(money)));
        cells.extend(rates.carbon_intensity.map(|_| rates.grams(joules).map(carbon)));
        let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "–".to_owned())).collect();
        Figures {
            label,
            is_estimate,
            cells,
            joules: joules.map(|joules| joules.0),
            seconds: usage.map(|usage| usage.time.0),
        }
    };
    let part = |label: &str, belongs: fn(&RunRecord) -> bool| {
        let usages: Vec<Usage> = findings
            .runs
            .iter()
            .filter(|run| belongs(run) && run.usage.time.0 > 0.0)
            .map(RunRecord::spent)
            .collect();
        let energy = usages.iter().filter_map(|usage| usage.energy).reduce(|sum, part| sum + part);
        (!usages.is_empty()).then(|| {
            line(format!("of which {label}"), false, Some(Usage { energy, ..Usage::total(usages) }))
        })
    };
    let mut lines = Vec::new();
    if summary.models > 0 {
        lines.push(line("One model, not tuned".into(), true, summary.untuned.per_model));
        lines.push(line("One model, tuned".into(), true, summary.tuned.per_model));
        lines.push(line("All models, not tuned".into(), true, summary.untuned_total));
    }
    lines.push(line("Spent in total".into(), false, Some(summary.spent)));
    lines.extend(part("probes", |run| run.is_probe));
    lines.extend(part("runs with no model", |run| !run.is_probe && !run.gave_a_model()));
    lines
}

/// Settings that `other` has at the same value are left out, since each has a line of its own.
fn recipe(one: &Recipe, other: &Recipe, has_size: bool) -> String {
    let parts = one
        .values
        .micro_batch_size()
        .map_or(String::new(), |size| format!(" in micro-batches of {size}"));
    let others = one
        .values
        .iter()
        .filter(|&(name, label)| name != MICRO_BATCH_SIZE && other.values.get(name) != Some(label));
    let others = Vec::from_iter(others.map(|(name, label)| printable(&format!("{name} {label}"))))
        .join(", ");
    let with = if others.is_empty() { String::new() } else { format!(" with {others}") };
    match one.limit {
        Some(limit) if !has_size => format!("a limit of {limit:.0}{with}"),
        None if !has_size && others.is_empty() => "no change".to_owned(),
        None if !has_size => others,
        Some(limit) => format!("batch size {}{parts} at {limit:.0}{with}", one.batch_size),
        None => format!("batch size {}{parts}{with}", one.batch_size),
    }
}

fn both(usage: Usage) -> String {
    match usage.energy {
        Some(joules) if usage.time.0 > 0.0 => {
            format!("{} and {}", energy(joules), duration(usage.time))
        }
        _ => duration(usage.time),
    }
}

/// " (2 kWh, 0.60 in money, 800 g of CO₂)".
fn worth(joules: Option<Joules>, rates: Rates) -> String {
    let Some(joules) = joules.filter(|joules| joules.0 > 0.0) else { return String::new() };
    let mut parts = vec![format!("{} kWh", figure(kilowatt_hours(joules), 3))];
    parts.extend(rates.money(Some(joules)).map(|amount| format!("{} in money", money(amount))));
    parts.extend(rates.grams(Some(joules)).map(|grams| format!("{} of CO₂", carbon(grams))));
    format!(" ({})", parts.join(", "))
}

fn kilowatt_hours(joules: Joules) -> f64 {
    joules / Joules::KWH
}

fn money(amount: f64) -> String {
    if amount < 0.1 { figure(amount, 2) } else { format!("{amount:.2}") }
}

fn carbon(grams: f64) -> String {
    if grams < 1e3 {
        format!("{} g", figure(grams, 3))
    } else {
        format!("{} kg", figure(grams / 1e3, 3))
    }
}

/// "2 failed, 1 out of memory".
fn outcomes(runs: &[RunRecord]) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for outcome in runs.iter().filter(|run| !run.is_probe).filter_map(|run| run.outcome) {
        *counts.entry(outcome.name()).or_default() += 1;
    }
    let parts: Vec<String> =
        counts.iter().map(|(name, runs)| format!("{runs} {}", name.replace('_', " "))).collect();
    if parts.is_empty() { "only probes so far".to_owned() } else { parts.join(", ") }
}
