//! What the runs of one recurrence share.

use std::sync::Arc;

use super::journal::Journal;
use crate::data::error::Result;
use crate::data::event::Warning;
use crate::data::job::Job;
use crate::data::record::{RunRecord, Series, samples_seen};
use crate::data::settings::PowerControl;
use crate::data::units::Usage;
use crate::decide::cost::CostModel;
use crate::decide::policy::{self, Plan, Question};
use crate::decide::windows::Counts;
use crate::edge::device::rig::Rig;
use crate::edge::events::Events;
use crate::edge::handlers::console::StepCount;
use crate::edge::history::Settings;

pub struct Session {
    /// First, so that the limit is put back before anything slower is dropped.
    pub rig: Rig,
    pub journal: Journal,
    pub job: Job,
    pub series: Series,
    pub mode: PowerControl,
    pub window: Option<Counts>,
    pub events: Events,
    pub step_count: Arc<StepCount>,
    /// Known once its first run has begun.
    pub recurrence: Option<u64>,
    pub has_prober: bool,
}

impl Session {
    pub fn cost_model(&self) -> CostModel {
        CostModel { eta: self.job.eta, top_power: self.rig.hardware.top_power }
    }

    /// Asks the policy for the next run, and enters it in the history.
    pub fn begin_run(&mut self) -> Result<(RunRecord, Plan)> {
        let cost_model = self.cost_model();
        let settings = Settings {
            series: self.series.clone(),
            job: self.job.clone(),
            has_prober: self.has_prober,
        };
        let may_probe = self.has_prober && self.rig.is_sound;
        let (run, plan) = self.journal.begin(&settings, |runs, numbers| {
            let recurrence = self.recurrence.unwrap_or(numbers.recurrence);
            let plan = policy::plan(&Question {
                job: &self.job,
                cost_model,
                runs,
                recurrence,
                may_probe,
            })?;
            let run = RunRecord {
                number: numbers.run,
                recurrence,
                is_probe: plan.is_probe,
                samples: self.job.samples.or(samples_seen(runs)),
                start_size: self.job.starting_size(),
                max_epochs: self.job.max_epochs,
                reason: plan.reason.clone(),
                started_at: format!("{:.0}", jiff::Timestamp::now()),
                eta: cost_model.eta,
                max_slowdown: self.job.max_slowdown,
                top_power: cost_model.top_power,
                found_limit: self.rig.hardware.found,
                energy_source: self.rig.source(),
                // Unknown, not zero, if the process dies before an epoch ends.
                usage: Usage { energy: None, ..Usage::ZERO },
                ..RunRecord::new(self.series.clone(), plan.batch_size)
            };
            Ok((run, plan))
        })?;
        self.recurrence = Some(run.recurrence);
        self.events.emit(run.event());
        Ok((run, plan))
    }

    /// The interrupted run, which goes on to its end with no early stop.
    pub fn resume_run(&mut self) -> Result<Option<RunRecord>> {
        let run = self.journal.resume(&self.series)?;
        match &run {
            Some(run) => {
                self.recurrence = Some(run.recurrence);
                self.rig.is_sound &= run.is_sound;
                self.events.emit(run.event().with("epochs", run.epochs));
            }
            None => self.events.warn(Warning::new(
                "nothing_to_resume",
                "no run of this job was interrupted on this hardware and target, so a new one \
                 starts. `leanburn history` lists the runs.",
            )),
        }
        Ok(run)
    }

    pub fn pass_on_warnings(&mut self) {
        self.rig.warnings.drain(..).for_each(|warning| self.events.warn(warning));
    }
}
