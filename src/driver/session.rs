//! What the runs of one recurrence share.

use std::sync::Arc;

use rand::RngExt;

use super::journal::Journal;
use crate::data::error::{Error, Result};
use crate::data::event::Warning;
use crate::data::job::Job;
use crate::data::record::{RunRecord, Series, samples_seen};
use crate::data::settings::PowerControl;
use crate::data::units::Usage;
use crate::decide::cost::CostModel;
use crate::decide::policy::{self, Plan, Question};
use crate::decide::seeds::{self, Purpose};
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
    /// The id of its latest run. Its number can change when runs reach the history late.
    pub last_run: Option<String>,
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
            let last = self.last_run.as_ref().and_then(|id| runs.iter().rfind(|run| run.id == *id));
            let recurrence = last.map_or(numbers.recurrence, |run| run.recurrence);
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
                candidates: self.job.candidates(samples_seen(runs)),
                seed: seeds::stream(self.job.seed, Purpose::Model, numbers.run)
                    .random::<u32>()
                    .into(),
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
        self.last_run = Some(run.id.clone());
        self.events.emit(run.event());
        Ok((run, plan))
    }

    /// The interrupted run, which goes on to its end with no early stop.
    pub fn resume_run(&mut self) -> Result<Option<RunRecord>> {
        let run = self.journal.resume(|run| check_same_settings(run, &self.job, &self.series))?;
        match &run {
            Some(run) => {
                self.last_run = Some(run.id.clone());
                self.rig.is_sound &= run.is_sound;
                self.events.emit(run.event().with("epochs", run.epochs));
            }
            None => self.events.warn(Warning::new(
                "nothing_to_resume",
                "no run of this job was interrupted, so a new one starts. One on another machine counts only after 10 minutes of silence. `leanburn history` \
                 lists the runs.",
            )),
        }
        Ok(run)
    }

    pub fn pass_on_warnings(&mut self) {
        self.rig.warnings.drain(..).for_each(|warning| self.events.warn(warning));
    }
}

/// With others, it would go on as a different training under the same number.
fn check_same_settings(run: &RunRecord, job: &Job, series: &Series) -> Result<()> {
    let was = match () {
        () if run.series.hardware != series.hardware => {
            format!("the hardware {}", run.series.hardware)
        }
        () if run.series.target.is_empty() && !series.target.is_empty() => "no target".to_owned(),
        () if run.series.target != series.target => format!("a target of {}", run.series.target),
        () if run.start_size != job.starting_size() => {
            format!("the starting batch size {}", run.start_size)
        }
        () if run.max_epochs != job.max_epochs => format!("at most {} epochs", run.max_epochs),
        () => return Ok(()),
    };
    Err(Error::input(format!(
        "run {} cannot be resumed like this: it began with {was}. Give the settings that it began \
         with, or start without resuming to abandon it.",
        run.number
    )))
}
