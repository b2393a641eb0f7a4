//! The plot of one run's draw, limit and windows over time.

use super::chart::{self, Axis, BLUE, GREEN, GREY, Layer, ORANGE, Picture, Point, Scale, Shape};
use crate::decisions::savings::findings::Findings;
use crate::types::record::{RunRecord, WindowRecord};
use crate::types::text::Unit;
use crate::types::units::{Usage, Watts};

/// A window is too narrow to see in a long run, so the plot ends after this many.
const WINDOWS_SHOWN: usize = 80;

pub fn draw(findings: &Findings) -> Option<(Picture, String)> {
    let records = findings.records;
    // The run that did the most profiling at the chosen size is the one that explains the choice.
    let interest = |run: &&RunRecord| {
        let windows = records.windows_of(run).len();
        (windows > 0 && run.batch_size == findings.summary.tuned.batch_size, windows)
    };
    let has_draw =
        |run: &&RunRecord| records.epochs_of(run).iter().any(|epoch| epoch.usage.power().is_some());
    let run = findings.runs.iter().filter(has_draw).max_by_key(interest)?;
    let draw_of = |usage: Usage| usage.power().map(|power| power.0 / run.devices() as f64);

    let (mut began, mut draw, mut limit) = (0.0, Vec::new(), Vec::new());
    let (mut spans, mut readings) = (Vec::new(), Vec::new());
    let level = |from: f64, to: f64, watts: Option<f64>| {
        watts.into_iter().flat_map(move |watts| [(from, watts), (to, watts)])
    };
    let watts = |limit: Option<Watts>| limit.map(|limit| limit.0);
    for epoch in records.epochs_of(run) {
        let (ended, mut at) = (began + epoch.usage.time.0, began);
        let resting = watts(epoch.power_limit.or(run.power_limit));
        for window in records.windows_of(run).iter().filter(|window| window.epoch == epoch.epoch) {
            let (warm_up, from, to) =
                times_of(window, began, epoch.usage.time.0 / epoch.steps.max(1) as f64);
            // A window that follows another at once finds that one's limit.
            let is_next = warm_up - at < to - from;
            let before = limit.last().filter(|_| is_next).map_or(
                resting.filter(|_| !spans.is_empty()).or(watts(run.found_limit)),
                |point: &Point| Some(point.1),
            );
            limit.extend(level(at, warm_up.max(at), before).chain(level(
                warm_up.max(at),
                to,
                watts(window.configuration.limit),
            )));
            spans.push((from, to));
            readings.extend(draw_of(window.usage).map(|draw| ((from + to) / 2.0, draw)));
            at = to;
        }
        limit.extend(level(at, ended.max(at), resting));
        draw.extend(level(began, ended, draw_of(epoch.usage)));
        began = ended;
    }
    let end = spans.get(WINDOWS_SHOWN).map_or(began, |span: &Point| began.min(span.0));
    spans.truncate(WINDOWS_SHOWN);
    readings.truncate(WINDOWS_SHOWN);
    let unit = Unit::of_time(end);
    let shown = |points: Vec<Point>| {
        let count =
            points.iter().position(|point| point.0 > end).map_or(points.len(), |past| past + 1);
        points.into_iter().take(count).map(move |(time, watts)| (unit.of(time.min(end)), watts))
    };
    let layers = vec![
        Layer::new(
            "window",
            Shape::Spans,
            GREY,
            spans.into_iter().map(|(from, to)| (unit.of(from), unit.of(to))),
        ),
        Layer::new("limit", Shape::Line, ORANGE, shown(limit)),
        Layer::new("draw in an epoch", Shape::Line, BLUE, shown(draw)),
        Layer::new("draw in a window", Shape::Dots, GREEN, shown(readings)),
    ];
    let part = if end < began { "The start of run" } else { "Run" };
    let caption = format!(
        "{part} {}, at batch size {}. The draw is a mean, for one device.",
        run.number, run.batch_size
    );
    Some((
        chart::draw(
            &Axis::new(unit.label("time"), Scale::FromZero),
            &Axis::new("power (W)", Scale::FromZero),
            layers,
        )?,
        caption,
    ))
}

/// When a window's warm-up began, and when its profile began and ended.
fn times_of(window: &WindowRecord, epoch_began: f64, mean_step: f64) -> (f64, f64, f64) {
    let by_steps = epoch_began + mean_step * (window.first_step + window.warmup_steps) as f64;
    let (from, time) = (window.start.map_or(by_steps, |start| start.0), window.usage.time.0);
    (
        from - time * window.warmup_steps as f64 / window.profile_steps.max(1) as f64,
        from,
        from + time,
    )
}
