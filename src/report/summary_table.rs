//! A [`Summary`] as the table that a training ends with.

use std::fmt;

use super::breakdown::Breakdown;
use super::{choices, quality, wording};
use crate::decisions::savings::interval::{Change, Interval};
use crate::decisions::savings::summary::Summary;
use crate::types::record::EnergySource;
use crate::types::setting::POWER_LIMIT;
use crate::types::text::{amounts, count, limit_or_dash, or_dash, printable};

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_changed_nothing() {
            return self.write_briefly(f);
        }
        let mut row = |label: &str, size: &str, limit: &str, [energy, time]: [String; 2]| {
            writeln!(f, "{label:<25}{size:>10}{limit:>13}{energy:>16}{time:>16}")
        };
        row("", "batch size", "power limit", ["energy".into(), "time".into()])?;
        if self.models > 0 {
            for (label, one) in
                [("One model, not tuned*", &self.untuned), ("One model, tuned*", &self.tuned)]
            {
                let limit = limit_or_dash(one.limit);
                let size =
                    or_dash((!self.latest.is_size_unknown()).then(|| one.batch_size.to_string()));
                row(label, &size, &limit, amounts(one.per_model))?;
            }
            row("  change", "", "", estimates(self.per_model_change))?;
            row("  95% interval", "", "", cells(self.per_model_change, wording::range))?;
        }
        let untuned_total = self.untuned_total;
        let models = count(self.models, "model");
        row(&format!("{models}, not tuned*"), "", "", amounts(untuned_total))?;
        row(
            &format!("{models}, in {}", count(self.runs, "run")),
            "",
            "",
            amounts(Some(self.spent)),
        )?;
        row("  net change", "", "", estimates(self.net))?;
        row("  95% interval", "", "", cells(self.net, wording::range))?;
        writeln!(f, "* Estimated from the runs, probes and windows so far.")?;
        for choice in &self.choices {
            writeln!(
                f,
                "{}: {}",
                choices::title(choice),
                choices::sentence(choice, &self.choices)
            )?;
        }
        let [untuned, tuned] =
            [&self.untuned, &self.tuned].map(|one| quality::final_metric(self, one.batch_size));
        let name = self.metric.as_deref().map_or("metric".into(), printable);
        match (tuned, untuned.filter(|_| self.tuned.batch_size != self.untuned.batch_size)) {
            (Some(tuned), Some(untuned)) => {
                writeln!(f, "Final {name}: {tuned} tuned, and {untuned} not tuned.")?
            }
            (Some(own), None) if self.metric.is_some() => writeln!(f, "Final {name}: {own}.")?,
            _ => {}
        }
        if let Some(sentence) = quality::shortfalls(self) {
            writeln!(f, "{sentence}")?;
        }
        match self.net {
            Some(net) if net.saving().holds_zero() => {
                writeln!(f, "In total: {}.", wording::NOT_SHOWN)?
            }
            None if self.models > 0 => writeln!(
                f,
                "Batch size {} has given no model, so there is nothing to compare with.",
                self.untuned.batch_size
            )?,
            _ => {}
        }
        if let Some(tie) = wording::tie(self.tuned.batch_size, &self.ties) {
            writeln!(f, "So far, {tie}")?;
        }
        if self.unmetered > 0 {
            writeln!(
                f,
                "The totals of energy leave out {} with no figure.",
                count(self.unmetered, "run")
            )?;
        }
        write!(f, "{}{}", self.time_line(), source(self.source))
    }
}

impl Summary {
    /// Whether every model was trained as it would have been anyway, and at next to no other cost.
    fn has_changed_nothing(&self) -> bool {
        let is_slight =
            |net: Change| net.saving().holds_zero() || net.saving().estimate().abs() < 0.005;
        self.tuned.is(&self.untuned)
            && self.sizes_compared <= 1
            && self.models > 0
            && self.net.is_some_and(is_slight)
    }

    fn time_line(&self) -> String {
        let sentence = match Breakdown::of(&self.latest) {
            Some(breakdown) => breakdown.sentence(),
            None => format!(
                "run {} has shown no steps, and is known only as a whole.",
                self.latest.number
            ),
        };
        format!("Time: {sentence}\n")
    }

    /// Why the things that could be tuned, and that have no choice to speak for them, were not.
    fn what_was_lacking(&self) -> String {
        let has_limit = self.choices.iter().any(|choice| choice.name == POWER_LIMIT);
        let lacking = [
            (!has_limit, " No power limit could be set."),
            (
                self.choices.len() == usize::from(has_limit),
                " The steps have no known network and no other setting.",
            ),
            (
                self.latest.series.goal.is_none(),
                " The batch size changes only with a target or a tolerance.",
            ),
        ];
        lacking.into_iter().filter_map(|(is_so, sentence)| is_so.then_some(sentence)).collect()
    }

    fn write_briefly(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kept = self
            .choices
            .iter()
            .map(|choice| format!(" {} {}", choices::title(choice), choices::kept(choice)));
        let has_tried = self.choices.iter().any(|choice| choice.values.len() > 1);
        let trials = if has_tried { " for good, though some steps tried other values" } else { "" };
        writeln!(
            f,
            "Nothing was changed{trials}.{}{}",
            String::from_iter(kept),
            self.what_was_lacking()
        )?;
        write!(f, "{}", self.time_line())?;
        let (models, runs) = (count(self.models, "model"), count(self.runs, "run"));
        let [energy, time] = amounts(Some(self.spent));
        let spent = if self.spent.energy.is_some() { format!("{energy} and {time}") } else { time };
        write!(
            f,
            "{models} in {runs} took {spent}, with {}. {}",
            wording::NOT_SHOWN,
            source(self.source)
        )
    }
}

fn source(source: EnergySource) -> String {
    match source {
        EnergySource::Simulated => "SIMULATED GPU: no figure here was measured.".into(),
        EnergySource::None => "There is no energy source, so the cost is time alone.".into(),
        source => format!("Energy source: {source}."),
    }
}

fn estimates(change: Option<Change>) -> [String; 2] {
    cells(change, |interval| wording::percent(interval.estimate()))
}

/// A row's cells, for energy and for time.
fn cells(change: Option<Change>, spell: fn(Interval) -> String) -> [String; 2] {
    [change.and_then(|change| change.energy), change.map(|change| change.time)]
        .map(|interval| or_dash(interval.map(spell)))
}
