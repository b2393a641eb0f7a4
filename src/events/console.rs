//! Shows progress on standard error: a bar on a terminal, and a line for each run and warning.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::bus::{Events, HandlerId};
use crate::types::event::{Event, Value, names};
use crate::types::setting::Values;
use crate::types::text::{count, printable};

/// The step that the loop is at. The bar reads it, so that a step need not send an event.
#[derive(Debug, Default)]
pub struct StepCount {
    pub done: AtomicUsize,
    pub total: AtomicUsize,
    /// What the user has counted, such as tokens.
    pub work: AtomicU64,
    pub padding: AtomicU64,
}

impl StepCount {
    /// The padding tokens so far, if the loop has counted any.
    pub fn padding(&self) -> Option<u64> {
        Some(self.padding.load(Ordering::Relaxed)).filter(|&tokens| tokens > 0)
    }
}

pub struct Console {
    steps: Arc<StepCount>,
    /// `None` for no bar.
    max_epochs: Option<usize>,
    bar: ProgressBar,
    limit: Option<f64>,
}

impl Console {
    pub fn new(steps: Arc<StepCount>, max_epochs: Option<usize>) -> Console {
        Console { steps, max_epochs, bar: ProgressBar::hidden(), limit: None }
    }

    pub fn listen_to(mut self, events: &Events) -> HandlerId {
        events.add_own_handler(move |event| {
            self.show(event);
            Ok(())
        })
    }

    fn show(&mut self, event: &Event) {
        let text = |field| event.get(field).map(ToString::to_string).unwrap_or_default();
        let number = |field| event.get(field).and_then(Value::as_f64);
        match event.name() {
            names::RUN_STARTED => {
                self.start_bar(format!("run {} at batch {}", text("run"), text("batch_size")))
            }
            names::EPOCH_STARTED => self.bar.set_position(number("epoch").unwrap_or(0.0) as u64),
            names::EPOCH_ENDED => {
                if let Some(metric) = number("metric") {
                    self.bar.set_message(format!("metric {metric:.4}"));
                }
            }
            names::LIMIT_CHOSEN
                if text("mode") == "observe" && self.limit != number("best_limit_w") =>
            {
                self.limit = number("best_limit_w");
                self.print(&format!(
                    "observing only: {} W would be the best limit",
                    text("best_limit_w")
                ));
            }
            names::RUN_ENDED => {
                self.bar.finish_and_clear();
                self.print(&describe_run(event));
            }
            names::WARNING => self.print(&format!("leanburn: warning: {}", text("message"))),
            _ => {}
        }
    }

    fn start_bar(&mut self, title: String) {
        let Some(max_epochs) = self.max_epochs else { return };
        let steps = Arc::clone(&self.steps);
        let step = move |_: &ProgressState, out: &mut dyn fmt::Write| {
            let (done, total) =
                (steps.done.load(Ordering::Relaxed), steps.total.load(Ordering::Relaxed));
            let _ = write!(out, "{done}/{total}");
        };
        let template = "{prefix} [{bar:16}] epoch {pos}/{len}, step {step} {wide_msg}";
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        self.bar = ProgressBar::new(max_epochs as u64)
            .with_style(style.with_key("step", step).progress_chars("=> "))
            .with_prefix(title);
        if !self.bar.is_hidden() {
            self.bar.enable_steady_tick(Duration::from_millis(200));
        }
    }

    fn print(&self, line: &str) {
        // A closed pipe is no reason to disturb the training.
        // In one write, so that the program's own output cannot come between it and its line feed.
        let line = printable(line) + "\n";
        let _ = self.bar.suspend(|| std::io::stderr().write_all(line.as_bytes()));
    }
}

fn describe_run(event: &Event) -> String {
    let text = |field| event.get(field).map(ToString::to_string).unwrap_or_default();
    let number = |field| event.get(field).and_then(Value::as_f64);
    let size = event.get("batch_size").map_or("size unknown".into(), ToString::to_string);
    let mut line = format!("run {}: batch {size}", text("run"));
    if let Some(size) = number("micro_batch_size") {
        line += &format!(" in micro-batches of {size}");
    }
    let values = serde_json::from_str::<Values>(&text("settings")).unwrap_or_default();
    line.extend(values.iter().map(|(name, label)| format!(", {name} {label}")));
    if let Some(limit) = number("power_limit_w") {
        line += &format!(" at {limit:.0} W");
    }
    line += &match (text("kind").as_str(), text("outcome").replace('_', " ")) {
        ("probe", outcome) => format!(", probe {outcome}"),
        (_, outcome) if number("by_steps") == Some(1.0) || text("by_steps") == "true" => {
            format!(", {outcome} after {}", count(number("steps").unwrap_or(0.0) as usize, "step"))
        }
        (_, outcome) => format!(
            ", {outcome} after {}",
            count(number("epochs").unwrap_or(0.0) as usize, "epoch")
        ),
    };
    line += &format!(", {:.1} s", number("time_s").unwrap_or(0.0));
    if let Some(energy) = number("energy_j") {
        line += &format!(", {energy:.0} J ({})", text("energy_source"));
    }
    line
}

/// Shows warnings alone, for a command that trains nothing.
pub fn warnings() -> Events {
    let events = Events::new();
    Console::new(Arc::default(), None).listen_to(&events);
    events
}
