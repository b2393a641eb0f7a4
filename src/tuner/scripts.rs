//! What the driver is told and asked when the training is in another process.

use super::driver::Driver;
use crate::device::node_reports::NodeUsage;
use crate::types::framework::{Precision, Trainer};
use crate::types::job::Job;
use crate::types::reading::Position;
use crate::types::record::{Outcome, RunRecord};
use crate::types::tasks;
use crate::types::units::Watts;
use crate::types::warning::WarningKind;

impl Driver {
    /// The batch is shared by this many processes.
    pub fn set_ranks(&mut self, ranks: usize) {
        self.tell(|run, _| run.set_ranks(ranks));
        self.declare_micro_batch_size(ranks);
    }

    /// Takes the batch size that the script has fixed for itself, unless the run has trained.
    pub fn fix_batch_size(&mut self, batch_size: usize) {
        let record = self.machine.training(|run, _| run.record_at(batch_size)).flatten();
        record.into_iter().for_each(|record| self.go_on_as(record));
    }

    /// The script goes on from a checkpoint of its own, of `steps`, and at `batch_size` if it has fixed that.
    pub fn note_resumed(&mut self, steps: Option<usize>, batch_size: Option<usize>) {
        let Some(mut record) =
            self.machine.training(|run, _| run.record_resumed(batch_size)).flatten()
        else {
            return;
        };
        let earlier = tasks::of_task(self.journal.runs(), record.task.as_deref());
        if let Some(before) = tasks::continued(&earlier, steps) {
            record.recurrence = before.recurrence;
            self.machine.follow(before.id.clone());
        }
        self.go_on_as(record);
    }

    /// Returns whether the run was planned for another task.
    pub fn set_task(&mut self, task: String) -> bool {
        self.tell(|run, _| run.set_task(task)) == Some(true)
    }

    pub fn leave_size_unknown(&mut self) {
        self.tell(|run, _| run.leave_size_unknown());
    }

    /// Counts the steps that the script has `taken` before it told of any. A run that was opened again also holds
    /// those of its `checkpoint`.
    pub fn count_unseen_steps(&mut self, taken: Option<usize>, checkpoint: Option<usize>) {
        self.tell(|run, _| {
            let steps = taken.or(checkpoint.filter(|_| run.is_reopened()));
            steps.map(|steps| run.count_unseen_steps(steps))
        });
    }

    /// Marks a run with no steps as no model. A command that never tells of any is known by its metric, or if it
    /// `takes_size`, as a whole.
    pub fn check_for_training(&mut self, takes_size: bool) {
        let has_steps = |run: &RunRecord| run.steps > Some(0);
        let tells_of_steps = self.journal.runs().iter().any(has_steps);
        let is_untrained = self.machine.training(|run, _| {
            let has_epochs = run.record().epochs > 0 || run.has_open_epoch();
            let is_ours = run.record().outcome.is_some() && !run.record().gave_a_model();
            !run.has_begun_steps() && !is_ours && (tells_of_steps || !(has_epochs || takes_size))
        });
        if is_untrained == Some(true) {
            self.machine.warned(WarningKind::Untrained);
        }
    }

    /// A process of the training has this id.
    pub fn expect_process(&mut self, id: u32) {
        self.monitor.expect_process(id);
    }

    fn go_on_as(&mut self, record: RunRecord) {
        let (profile, ranks) = (self.journal.profile(&record), record.ranks.unwrap_or(1));
        self.machine.resize(record, profile, self.monitor.state());
        self.set_ranks(ranks);
    }

    /// Goes on as a run at the starting size of `job`, which has another size or goal, unless the run has trained.
    pub fn correct(&mut self, job: Job) {
        self.set_job(job.clone());
        let series = self.machine.series();
        let Some(record) = self.machine.training(|run, _| run.record_in(series)).flatten() else {
            return;
        };
        self.journal.move_run(&record, job, self.machine.planner().has_prober);
        self.go_on_as(record);
    }

    /// The job of this run and of the recurrence's later ones.
    pub fn set_job(&mut self, job: Job) {
        self.machine.set_job(job);
    }

    pub fn describe(
        &mut self,
        trainer: Option<Trainer>,
        precision: Option<Precision>,
        local: Option<usize>,
    ) {
        self.tell(|run, _| run.describe(trainer, precision, local));
    }

    /// Ends an epoch with a metric that the command has printed. It cannot be told to stop at a target.
    pub fn end_printed_epoch(&mut self, metric: f64) {
        self.tell(|run, actions| {
            run.leave_end_to_script();
            run.begin_epoch(actions)
        });
        // Only a loader's length is refused, and none is known here.
        let _ = self.end_epoch(Some(metric));
    }

    /// Whether this metric, at this place in the open epoch, ends a trial as diverged or below its tolerance.
    pub fn would_end_below(&mut self, at: Position, metric: f64) -> bool {
        self.machine.training(|run, _| run.would_end_below(at, metric)) == Some(true)
    }

    /// Stops a trial that has passed its ceiling, in a command that tells of no steps.
    pub fn check_ceiling(&mut self) {
        let now = self.monitor.peek();
        if self.machine.training(|run, _| run.has_passed_ceiling(&now)) == Some(true) {
            self.cut_short(Outcome::StoppedEarly);
        }
    }

    /// The script has trained all that it will, so the run is judged as it stands.
    pub fn conclude(&mut self) {
        if let Some(outcome) = self.machine.training(|run, _| run.verdict()).flatten() {
            self.cut_short(outcome);
        }
    }

    /// Whether the run has ended with no model by the tuner's own doing, and another will follow.
    pub fn is_rejected(&self) -> bool {
        self.machine.is_rejected()
    }

    pub fn expect_settings(&mut self) {
        self.tell(|run, _| run.expect_settings());
    }

    /// Takes the seconds that the script waited for its first batch, and on average for a later one.
    pub fn set_fetches(&mut self, first: f64, later_mean: f64) {
        self.wait.set_fetches(first, later_mean);
    }

    /// Takes the script's own bounds, where the job has none.
    pub fn add_bounds(&mut self, max_epochs: Option<usize>, max_steps: Option<usize>) {
        self.tell(|run, _| run.add_bounds(max_epochs, max_steps));
    }

    /// The loop has no epochs. If it is a trainer's, only a goal may end it.
    pub fn count_by_steps(&mut self, length: Option<usize>, is_trainers: bool) {
        self.tell(|run, _| {
            run.count_by_steps(length);
            is_trainers.then(|| run.lift_bounds());
        });
    }

    /// Takes the script's word for how many GPUs it trains on.
    pub fn confirm_use(&mut self, gpus_of_a_rank: usize, ranks: usize) {
        self.monitor.confirm_use(gpus_of_a_rank, ranks);
    }

    /// Tells a probe the samples of an epoch.
    pub fn size_probe(&mut self, samples: usize) {
        self.machine.probe().into_iter().for_each(|probe| probe.record.samples = Some(samples));
    }

    /// Takes what the other nodes have measured.
    pub fn hear(&mut self, news: &NodeUsage) {
        self.monitor.hear(news);
    }

    /// The limit that the other nodes are to set, or `None` for the one that each has found. If one
    /// `has_failed` to set the last, no node's is changed again.
    pub fn limit_for_nodes(&mut self, has_failed: bool) -> Option<Watts> {
        if has_failed {
            self.monitor.give_up_for_another_node();
        }
        self.monitor.lowered_limit()
    }

    pub fn set_suspended(&mut self, is_suspended: bool) {
        self.monitor.set_suspended(is_suspended);
    }

    pub fn restore_limit(&mut self) {
        self.monitor.restore_limit();
    }

    /// The ids of the processes that hold memory on the run's GPUs.
    pub fn gpu_processes(&self) -> Vec<u32> {
        self.monitor.processes()
    }

    /// Says whether the memory that ran out did so in a training step.
    pub fn locate_failure(&mut self, is_in_steps: bool) {
        self.tell(|run, _| run.locate_failure(is_in_steps));
    }

    /// The run is being ended from outside, so its end is not to be held against its size.
    pub fn cancel(&mut self) {
        self.tell(|run, _| run.cancel());
    }

    /// Ends the run as cancelled, unless it has an outcome.
    pub fn abandon(&mut self) {
        self.cancel();
        self.cut_short(Outcome::Abandoned);
    }

    /// The script cannot train this model again, so the current run is the last for it.
    pub fn allow_no_more_runs(&mut self) {
        self.machine.allow_no_more_runs();
    }
}
