//! Where a run's time and energy went.

use serde_json::{Value, json};

use crate::decisions::savings::findings::Findings;
use crate::types::record::{EnergySource, Outcome, RunRecord};
use crate::types::text::amounts;
use crate::types::units::Usage;
use crate::types::warning::WarningKind;

/// A part below this share of the time is left out of the sentence.
const LEAST_NAMED: f64 = 0.005;

pub struct Breakdown<'a> {
    pub run: &'a RunRecord,
    start_up: Usage,
    /// Less the waiting.
    pub steps: Usage,
    /// `None` on the simulated GPU, whose clock is not the host's. Its joules are the steps', shared out by time.
    pub data_wait: Option<Usage>,
    pub evaluation: Usage,
    pub checkpoints: Usage,
    generation: Option<Usage>,
}

impl<'a> Breakdown<'a> {
    /// The breakdown of the latest run whose steps were seen to their end.
    pub fn of_latest(findings: &'a Findings) -> Option<Breakdown<'a>> {
        findings.runs.iter().rev().find_map(Breakdown::of)
    }

    pub fn of(run: &'a RunRecord) -> Option<Breakdown<'a>> {
        let has_died = run.outcome == Some(Outcome::Abandoned)
            && run.wrap_up.is_none()
            && !run.warnings.contains(WarningKind::Cancelled);
        let in_steps = run.in_steps.filter(|usage| usage.time.0 > 0.0 && !has_died)?;
        let wait = run.data_wait.filter(|_| run.energy_source != EnergySource::Simulated);
        let data_wait = wait.map(|wait| in_steps.scaled((wait / in_steps.time).min(1.0)));
        let or_nothing = |part: Option<Usage>| part.unwrap_or(in_steps.scaled(0.0));
        (run.spent().time.0 > 0.0).then(|| Breakdown {
            run,
            start_up: or_nothing(run.start_up),
            steps: in_steps.less(or_nothing(data_wait)),
            data_wait,
            evaluation: or_nothing(run.in_evaluation),
            checkpoints: or_nothing(run.in_checkpoints),
            generation: run.in_generation,
        })
    }

    /// The share of the run's time.
    pub fn share(&self, part: Usage) -> f64 {
        (part.time / self.run.spent().time).min(1.0)
    }

    /// The shares of the time, as in "in run 3, start-up 5%, steps 80%, checkpoints 15%."
    pub fn sentence(&self) -> String {
        let named = self.parts().into_iter().filter_map(|(_, label, usage)| {
            let share = Some(self.share(usage?)).filter(|&share| share >= LEAST_NAMED)?;
            Some(format!("{label} {:.0}%", 100.0 * share))
        });
        let padding = self.run.padding_share.map_or(String::new(), |share| {
            format!(" {:.0}% of the computed tokens were padding.", 100.0 * share)
        });
        format!("in run {}, {}.{padding}", self.run.number, Vec::from_iter(named).join(", "))
    }

    /// Each part's label, share of the time, time and energy.
    pub fn rows(&self) -> Vec<[String; 4]> {
        let row = |(_, label, usage): (&str, &str, Option<Usage>)| {
            let [energy, time] = amounts(usage);
            Some([label.to_owned(), format!("{:.1}%", 100.0 * self.share(usage?)), time, energy])
        };
        self.parts().into_iter().filter_map(row).collect()
    }

    pub fn json(&self) -> Value {
        let mut object = json!({"run": self.run.number, "padding_share": self.run.padding_share});
        for (name, _, usage) in self.parts() {
            object[name] = usage.map_or(Value::Null, |usage| {
                let energy = usage.energy.map(|energy| energy.0);
                json!({"time_s": usage.time.0, "energy_j": energy, "share": self.share(usage)})
            });
        }
        object
    }

    /// The run's parts, each with its name in JSON and its label. They add up to the run.
    fn parts(&self) -> [(&'static str, &'static str, Option<Usage>); 7] {
        let known = [self.start_up, self.steps, self.evaluation, self.checkpoints];
        let other = self
            .run
            .spent()
            .less(Usage::total(known.into_iter().chain(self.data_wait).chain(self.generation)));
        [
            ("start_up", "start-up", Some(self.start_up)),
            ("steps", "steps", Some(self.steps)),
            ("data_wait", "waiting for data", self.data_wait),
            ("generation", "generation", self.generation),
            ("evaluation", "evaluation", Some(self.evaluation)),
            ("checkpoints", "checkpoints", Some(self.checkpoints)),
            ("other", "other work", Some(other)),
        ]
    }
}
