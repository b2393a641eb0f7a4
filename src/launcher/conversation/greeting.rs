//! Answers a process's `hello`, and decides which run its training belongs to.

use super::{Answer, Conversation};
use crate::launcher::batch_size;
use crate::launcher::batch_size::SizeSource;
use crate::launcher::ending::CutOff;
use crate::launcher::protocol::{NextRun, VERSION};
use crate::launcher::reply::{Goal, Reply, RunSettings};
use crate::launcher::tally::Tally;
use crate::tuner::data_wait;
use crate::tuner::settings::micro_batch_size::RECHECKED_SHARE;
use crate::types::job::Job;
use crate::types::record::RunRecord;
use crate::types::warning::{Warning, WarningKind};

impl Conversation<'_> {
    /// Lets a connection in as a rank. A training that follows an attached one gets a run of its own.
    pub(super) fn greet(
        &mut self,
        id: u64,
        protocol: u64,
        token: &str,
        (rank, ranks): (u16, u16),
        is_attached: bool,
    ) -> Answer {
        let follows_another = self.is_vacated();
        if is_attached && !follows_another && self.ranks.is_taken(rank) {
            return Err("another training of the command is being tuned".into());
        } else if is_attached
            && self.is_probe
            && !self.size_source.is_in_arguments()
            && !self.can_resize
        {
            return Err("a probe needs {batch_size} in the command".into());
        }
        self.ranks.greet(id, protocol, token, (rank, ranks))?;
        if follows_another {
            self.await_own_run(id, is_attached);
            return Ok(None);
        }
        if rank == 0 && self.must_share_size(ranks.into()) {
            return Ok(None);
        }
        if is_attached && rank == 0 {
            self.begin_attached();
        } else if rank == 0 && self.size_source == SizeSource::None {
            self.active(|driver| driver.fix_batch_size(driver.job().starting_size()));
        }
        Ok(Some(self.greeting()))
    }

    /// Has the command launched again, if each of its ranks was given the whole batch as its local size.
    fn must_share_size(&mut self, ranks: usize) -> bool {
        let job = batch_size::current(self.run).0;
        let is_unshared =
            self.size_source == SizeSource::LocalArguments && job.parts == 1 && ranks > 1;
        if is_unshared && job.starting_size().is_multiple_of(ranks) {
            self.ending.cut(CutOff::Restart);
            self.active(|driver| driver.set_job(Job { parts: ranks, ..job }));
        }
        self.ending.cut_off == Some(CutOff::Restart)
    }

    /// What a script is told of its run.
    pub(in crate::launcher) fn settings(&self) -> RunSettings {
        let (run, (job, size)) = (self.run, batch_size::current(self.run));
        let has_batch_size = self.size_source != SizeSource::None;
        RunSettings {
            protocol: VERSION,
            run: run.number(),
            batch_size: has_batch_size.then_some(size),
            start_batch_size: has_batch_size.then(|| job.starting_size()),
            micro_batch_size: self.micro_batch_size(),
            learning_rate_factor: job.lr_scaling.factor(job.growth_at(size)),
            steps_factor: 1.0 / job.growth_at(size),
            metric: job.metric.filter(|_| self.names_metric),
            seed: run.seed(),
            max_epochs: run.max_epochs(),
            has_default_epochs: run.job().has_default_epochs,
            max_steps: run.max_steps(),
            epochs_done: self.resumed_at.0,
            steps_done: self.resumed_at.1,
            goal: self.active(|driver| goal(driver.record()?)).flatten(),
            tally: self.tally.as_ref().map(Tally::address),
            brief_step_s: data_wait::BRIEF_STEP.as_secs_f64(),
            fetch_stride: data_wait::STRIDE,
            rechecked_share: RECHECKED_SHARE,
        }
    }

    fn greeting(&self) -> Reply {
        self.active(|driver| driver.set_ranks(self.ranks.count.into()));
        Reply::Run(Box::new(self.settings()))
    }

    /// Answers the ranks that have asked for this run.
    pub(in crate::launcher) fn hand_over(&mut self) {
        if std::mem::take(&mut self.ranks.is_next_attached) {
            self.begin_attached();
        }
        let settings = self.greeting();
        self.ranks.answer_next_run(settings);
    }

    /// Whether the run's training was attached to, and is over.
    pub(super) fn is_vacated(&self) -> bool {
        self.ending.is_attached && (self.ending.has_said_bye || self.ending.has_leader_left)
    }

    /// Whether the script trains at a batch size of its own, whichever the job chooses.
    pub(super) fn has_fixed_size(&self) -> bool {
        let takes_it = self.size_source.is_in_arguments() || self.can_resize;
        self.ending.is_attached && (!takes_it || self.is_size_ignored)
    }

    fn begin_attached(&mut self) {
        self.ending.is_attached = true;
        if !self.has_fixed_size() {
            return;
        }
        let job = self.run.job();
        self.active(|driver| {
            driver.allow_no_more_runs();
            driver.fix_batch_size(job.starting_size());
        });
        if job.varies_size() && job.repeat.is_none() {
            let message = "the batch size is not tuned, since the command does not take it. Pass {batch_size} to the script.";
            self.run.events().warn(Warning::new(WarningKind::UnusedSizes, message));
        }
    }

    /// Ends the run, and has the connection's `hello` answered by the next one.
    fn await_own_run(&mut self, id: u64, is_attached: bool) {
        let next = NextRun {
            new_model: true,
            same_settings: true,
            batch_size: None,
            micro_batch_size: None,
        };
        (self.ending.next_run, self.ranks.is_next_attached) = (Some(next), is_attached);
        self.ranks.forget_training();
        self.ranks.await_next_run(id);
    }
}

fn goal(run: &RunRecord) -> Option<Goal> {
    let quality = |metric| run.series.quality(metric);
    let reference = run.reference_metric.filter(|_| run.batch_size != run.start_size);
    (!run.series.goal.is_none()).then(|| Goal {
        sign: quality(1.0),
        target: run.series.goal.target().map(|target| quality(target.value)),
        least: reference.zip(run.tolerance).map(|(metric, tolerance)| quality(metric) - tolerance),
    })
}
