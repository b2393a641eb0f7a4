//! A [`Summary`] as the table that a training ends with.

use std::fmt;

use crate::tuning::savings::summary::Summary;
use crate::types::record::EnergySource;
use crate::types::text::{amounts, count, limit_or_dash, or_dash};
use crate::types::units::Usage;

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |label: &str, size: &str, limit: &str, [energy, time]: [String; 2]| {
            writeln!(f, "{label:<25}{size:>10}{limit:>13}{energy:>12}{time:>11}")
        };
        row("", "batch size", "power limit", ["energy".into(), "time".into()])?;
        for (label, one) in
            [("One model, not tuned*", &self.untuned), ("One model, tuned*", &self.tuned)]
        {
            let limit = limit_or_dash(one.limit);
            row(label, &one.batch_size.to_string(), &limit, amounts(one.per_model))?;
        }
        row("  change", "", "", changes(self.untuned.per_model, self.tuned.per_model))?;
        let untuned_total = self.untuned_total;
        let models = count(self.models, "model");
        row(&format!("{models}, not tuned*"), "", "", amounts(untuned_total))?;
        row(
            &format!("{models}, in {}", count(self.runs, "run")),
            "",
            "",
            amounts(Some(self.spent)),
        )?;
        row("  net change", "", "", changes(untuned_total, Some(self.spent)))?;
        writeln!(f, "* Estimated from the runs, probes and windows so far.")?;
        if self.is_start_untried {
            writeln!(
                f,
                "  Batch size {} has given no model, so its epochs are inferred.",
                self.untuned.batch_size
            )?;
        }
        if self.unmetered > 0 {
            writeln!(
                f,
                "The totals of energy leave out {} with no figure.",
                count(self.unmetered, "run")
            )?;
        }
        match self.source {
            EnergySource::Simulated => write!(f, "SIMULATED GPU: no figure here was measured."),
            EnergySource::None => {
                write!(f, "There is no energy source, so the cost is time alone.")
            }
            source => write!(f, "Energy source: {source}."),
        }
    }
}

fn changes(before: Option<Usage>, after: Option<Usage>) -> [String; 2] {
    let pair = before.zip(after);
    let energy = pair.and_then(|(before, after)| Some(after.energy? / before.energy?));
    let percent = |ratio: f64| ratio.is_finite().then(|| format!("{:+.0}%", 100.0 * (ratio - 1.0)));
    [energy, pair.map(|(before, after)| after.time / before.time)]
        .map(|ratio| or_dash(ratio.and_then(percent)))
}
