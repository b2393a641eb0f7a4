//! What each plot of the report shows.

use serde::Serialize;

use super::chart::{
    self, Axis, BLUE, GREEN, GREY, Layer, ORANGE, OTHERS, Picture, Point, Scale, Shape,
};
use super::timeline;
use crate::decisions::savings::findings::Findings;
use crate::decisions::savings::summary::Recipe;
use crate::types::record::{Outcome, RunRecord, WindowRecord};
use crate::types::text::{Unit, figure};
use crate::types::units::Usage;

#[derive(Serialize)]
pub struct Plot {
    pub title: &'static str,
    /// What it shows, or why it is missing.
    pub caption: String,
    pub picture: Option<Picture>,
}

impl Plot {
    pub fn new(title: &'static str, drawn: Option<(Picture, String)>, why_not: &str) -> Plot {
        let (picture, caption) = drawn.unzip();
        Plot { title, caption: caption.unwrap_or_else(|| why_not.to_owned()), picture }
    }
}

pub fn all(findings: &Findings) -> Vec<Plot> {
    vec![
        Plot::new(
            "Energy against time",
            trade_off(findings),
            "It needs a finished model, with its epochs and its energy.",
        ),
        Plot::new(
            "Net saving",
            net_saving(findings),
            "It needs a model, and figures for the starting batch size.",
        ),
        Plot::new(
            "Cost by power limit",
            by_limit(findings),
            "Fewer than two limits have been measured.",
        ),
        Plot::new("Cost by batch size", by_size(findings), "No training run has a cost."),
        Plot::new(
            if findings.has_energy() { "Metric against energy" } else { "Metric against time" },
            progress(findings),
            "No run has reported a metric.",
        ),
        Plot::new(
            "Timeline of a run",
            timeline::draw(findings),
            "It needs a run with epochs and their energy.",
        ),
    ]
}

fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, |most, value| most.max(value.abs()))
}

/// The unit that suits these amounts, and what they are amounts of.
fn unit_of_amounts(findings: &Findings, most: f64) -> (Unit, &'static str) {
    if findings.has_energy() {
        (Unit::of_energy(most), "energy")
    } else {
        (Unit::of_time(most), "time")
    }
}

fn trade_off(findings: &Findings) -> Option<(Picture, String)> {
    let raw = |one: &Recipe| Some((one.per_model?.time.0, one.per_model?.energy?.0));
    let mut all: Vec<Point> = findings.recipes().iter().filter_map(raw).collect();
    all.first()?;
    all.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let mut least = f64::MAX;
    let front: Vec<Point> = all
        .iter()
        .copied()
        .filter(|point| {
            point.1 < least && {
                least = point.1;
                true
            }
        })
        .collect();
    let (time, energy) = (
        Unit::of_time(largest(all.iter().map(|point| point.0))),
        Unit::of_energy(largest(all.iter().map(|point| point.1))),
    );
    let scaled = |(x, y): Point| (time.of(x), energy.of(y));
    let layers = vec![
        Layer::new("a batch size and limit", Shape::Dots, GREY, all.into_iter().map(scaled)),
        Layer::new("Pareto front", Shape::Line, BLUE, front.into_iter().map(scaled)),
        Layer::new("not tuned", Shape::Mark, ORANGE, raw(&findings.summary.untuned).map(scaled)),
        Layer::new("chosen", Shape::Mark, GREEN, raw(&findings.summary.tuned).map(scaled)),
    ];
    let (x, y) = (
        Axis::new(time.label("time"), Scale::Fitted),
        Axis::new(energy.label("energy"), Scale::Fitted),
    );
    Some((
        chart::draw(&x, &y, layers)?,
        "Estimated for one model. Nothing is both quicker and leaner than a point on the front."
            .into(),
    ))
}

fn net_saving(findings: &Findings) -> Option<(Picture, String)> {
    let savings = findings.net_savings();
    let (first, last) = (savings.first()?.0 as f64 - 1.0, savings.last()?.0 as f64);
    let (unit, what) = unit_of_amounts(findings, largest(savings.iter().map(|saving| saving.1)));
    let line = savings.iter().map(|&(run, saved)| (run as f64, unit.of(saved)));
    let layers = vec![
        Layer::new("not tuned", Shape::Line, ORANGE, [(first, 0.0), (last, 0.0)]),
        Layer::new("tuned", Shape::Line, GREEN, [(first, 0.0)].into_iter().chain(line)),
    ];
    let y = Axis::new(unit.label(&format!("{what} saved")), Scale::Fitted);
    let caption = "Estimated. Each model earns what it would have taken untuned, and every run \
                   and probe is paid for.";
    Some((chart::draw(&Axis::new("run", Scale::Whole), &y, layers)?, caption.into()))
}

fn by_limit(findings: &Findings) -> Option<(Picture, String)> {
    let chosen = &findings.summary.tuned;
    let curve = findings.curves.get(&chosen.batch_size)?;
    let fit = curve.fit.as_ref().filter(|fit| fit.space.limits.len() > 1)?;
    let (objective, surface) = (curve.objective(findings.cost_model.eta), &fit.surface);
    let line = |deviations: f64| {
        fit.space.limits.iter().enumerate().map(move |(index, limit)| {
            let (point, cost) = (fit.chosen.at_limit(index), |point| {
                objective.cost(surface, surface.effect(point))
            });
            let shift = deviations * objective.deviation(surface, point, fit.chosen);
            (limit.0, 100.0 * cost(point) / cost(fit.chosen) * shift.exp())
        })
    };
    let cost = |windows: &mut dyn Iterator<Item = &WindowRecord>| {
        let (usage, work) = windows.fold((Usage::ZERO, 0.0), |(usage, work), window| {
            (usage.plus(window.usage), work + window.amount())
        });
        Some(findings.cost_model.of(usage)? / work)
    };
    let is_found = |window: &&WindowRecord| window.configuration.limit == curve.run.found_limit;
    let clean = || curve.windows.iter().filter(|window| window.weight > 0.0);
    let at_found = cost(&mut clean().filter(is_found))?;
    let reading = |window: &WindowRecord| {
        Some((window.configuration.limit?.0, 100.0 * cost(&mut [window].into_iter())? / at_found))
    };
    let layers = vec![
        Layer::new("95% band", Shape::Area, BLUE, line(2.0).chain(line(-2.0).rev())),
        Layer::new("fitted", Shape::Line, BLUE, line(0.0)),
        Layer::new("a window", Shape::Dots, GREY, clean().filter_map(reading)),
        Layer::new(
            "chosen",
            Shape::Mark,
            GREEN,
            line(0.0).filter(|point| chosen.limit.is_some_and(|limit| limit.0 == point.0)),
        ),
    ];
    let (x, y) =
        (Axis::new("power limit (W)", Scale::Fitted), Axis::new("cost (%)", Scale::Fitted));
    let caption = format!(
        "The cost of a sample at batch size {}, where {:.0} is 100%.",
        chosen.batch_size, fit.space.limits[0]
    );
    Some((chart::draw(&x, &y, layers)?, caption))
}

fn by_size(findings: &Findings) -> Option<(Picture, String)> {
    let cost_model = findings.cost_model;
    let costs = |wanted: fn(&RunRecord) -> bool| -> Vec<Point> {
        let runs = findings.runs.iter().filter(|run| !run.is_probe && wanted(run));
        runs.filter_map(|run| Some((run.batch_size as f64, cost_model.of(run.usage)?))).collect()
    };
    let (models, short) = (
        costs(RunRecord::gave_a_model),
        costs(|run| run.has_missed() || run.outcome == Some(Outcome::StoppedEarly)),
    );
    let most = largest(models.iter().chain(&short).map(|point| point.1));
    let unit =
        if cost_model.top_power.is_some() { Unit::of_energy(most) } else { Unit::of_time(most) };
    let scaled = |(size, cost): Point| (size, unit.of(cost));
    let estimate =
        |one: &Recipe| Some(scaled((one.batch_size as f64, cost_model.of(one.per_model?)?)));
    let layers = vec![
        Layer::new("not tuned", Shape::Mark, ORANGE, estimate(&findings.summary.untuned)),
        Layer::new("chosen", Shape::Mark, GREEN, estimate(&findings.summary.tuned)),
        Layer::new("gave a model", Shape::Dots, BLUE, models.into_iter().map(scaled)),
        Layer::new("fell short", Shape::Rings, GREY, short.into_iter().map(scaled)),
    ];
    let caption = match cost_model.top_power {
        Some(_) => format!(
            "Each run's cost, which weighs energy against time by eta = {}. The large marks are \
             estimated.",
            figure(cost_model.eta, 3)
        ),
        None => "Each run's cost, which is its time. The large marks are estimated.".to_owned(),
    };
    Some((
        chart::draw(
            &Axis::new("batch size", Scale::Doublings),
            &Axis::new(unit.label("cost"), Scale::FromZero),
            layers,
        )?,
        caption,
    ))
}

fn progress(findings: &Findings) -> Option<(Picture, String)> {
    let curve = |run: &RunRecord| {
        let mut spent = 0.0;
        let points = findings.records.epochs_of(run).iter().filter_map(|epoch| {
            spent += findings.amount(epoch.usage)?;
            Some((spent, epoch.metric?))
        });
        points.collect::<Vec<Point>>()
    };
    let (chosen, start) = (findings.summary.tuned.batch_size, findings.summary.untuned.batch_size);
    let others = findings.curves.keys().copied().filter(|size| ![chosen, start].contains(size));
    let sizes = [(chosen, GREEN)]
        .into_iter()
        .chain((start != chosen).then_some((start, ORANGE)))
        .chain(others.zip(OTHERS));
    let latest_at = |(size, colour)| {
        let runs = findings.runs.iter().rev().filter(|run| run.batch_size == size);
        Some((size, colour, runs.map(curve).find(|points| !points.is_empty())?))
    };
    let mut curves: Vec<_> = sizes.filter_map(latest_at).collect();
    curves.first()?;
    curves.sort_by_key(|curve| curve.0);
    let most = largest(curves.iter().flat_map(|curve| &curve.2).map(|point| point.0));
    let (unit, what) = unit_of_amounts(findings, most);
    let target = findings
        .latest()
        .series
        .goal
        .target()
        .into_iter()
        .flat_map(|target| [(0.0, target.value), (unit.of(most), target.value)]);
    let mut layers = vec![Layer::new("target", Shape::Line, GREY, target)];
    for (size, colour, points) in curves {
        let scaled = points.iter().map(|&(spent, metric)| (unit.of(spent), metric));
        layers.push(Layer::new(format!("batch {size}"), Shape::Line, colour, scaled.clone()));
        layers.push(Layer::new(
            "",
            Shape::Dots,
            colour,
            scaled.rev().take(if points.len() > 30 { 1 } else { 30 }),
        ));
    }
    let caption =
        format!("The metric against the {what} spent, in the latest run at up to six sizes.");
    Some((
        chart::draw(
            &Axis::new(unit.label(what), Scale::FromZero),
            &Axis::new("metric", Scale::Fitted),
            layers,
        )?,
        caption,
    ))
}
