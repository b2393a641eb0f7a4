//! Holds the job to what a trainer tells of itself: the size that it trains at, and its metric.

use super::Conversation;
use crate::launcher::batch_size::SizeSource;
use crate::launcher::ending::CutOff;
use crate::launcher::protocol::Description;
use crate::types::job::Job;
use crate::types::metric;
use crate::types::text::printable;
use crate::types::warning::{Warning, WarningKind};

impl Conversation<'_> {
    /// An error ends the command before it has trained.
    pub(super) fn describe(&mut self, told: Description) -> Result<(), String> {
        let Some((job, planned)) =
            self.active(|it| Some((it.job().clone(), it.record()?.batch_size))).flatten()
        else {
            return Ok(());
        };
        let trained = told.batch_size.map(|size| size.get() as usize);
        let mut right = job.clone();
        if let Some(name) = told.metric.as_deref().filter(|_| job.has_goal()) {
            let falls = metric::falls(name, job.stated_direction, told.lower_is_better)?;
            right = right.with_metric(name, falls);
        }
        let is_other_size = trained.is_some_and(|size| size != planned);
        match trained.filter(|_| self.ending.is_attached && !self.has_fixed_size()) {
            Some(size) if self.can_resize => right = self.at_own_size(right, &told, size),
            Some(size) if is_other_size => right = self.with_parts(right, size, planned),
            _ => {}
        }
        let is_other_task = told.task.as_deref().is_some_and(|task| self.is_other_task(task, &job));
        let is_other_job = is_other_task
            || right.series("") != job.series("")
            || right.starting_size() != job.starting_size();
        // A checkpoint from one of our sizes binds the run to that size, and its model is still to be judged.
        let bound =
            trained.filter(|_| told.resumed && self.can_resize && told.own_batch_size.is_some());
        if is_other_job || (self.can_resize && is_other_size && bound.is_none()) {
            // A size that was chosen for another job has nothing to be judged by.
            let is_planned =
                trained.unwrap_or(planned) != right.starting_size() && job.repeat.is_none();
            if is_planned && !self.has_fixed_size() && bound.is_none() {
                self.ending.cut(CutOff::Restart);
            }
            self.active(|driver| driver.correct(right));
        } else {
            self.active(|driver| driver.set_job(right));
        }
        if told.resumed {
            self.active(|driver| {
                driver.note_resumed(told.checkpoint_step.map(|steps| steps as usize), bound)
            });
        }
        let is_scripts = self.size_source == SizeSource::None || self.has_fixed_size();
        let own = trained.filter(|_| (is_scripts && !self.can_resize) || job.repeat.is_some());
        let local = told.local_batch_size.filter(|_| self.ending.is_attached);
        self.active(|driver| {
            own.filter(|&size| is_scripts || size != planned)
                .into_iter()
                .for_each(|size| driver.fix_batch_size(size));
            // Advice in the trainer's words rests on its batch size.
            let is_known = trained == driver.record().map(|run| run.batch_size);
            let local = local.filter(|_| is_known).map(|size| size.get() as usize);
            if self.size_source == SizeSource::None && told.task.is_some() && trained.is_none() {
                driver.leave_size_unknown();
            }
            let [taken, checkpoint] =
                [told.steps_taken, told.checkpoint_step].map(|steps| Some(steps? as usize));
            driver.count_unseen_steps(taken, checkpoint);
            driver.describe(told.trainer.filter(|_| is_known), told.precision, local);
        });
        Ok(())
    }

    /// Takes the run's task. Returns whether the run was planned for another.
    fn is_other_task(&self, task: &str, job: &Job) -> bool {
        let is_other = self.active(|driver| driver.set_task(printable(task))) == Some(true);
        if is_other && job.varies_size() {
            let message = "the job's last run trained another task, so this one has your own batch size. Give each task \
                           its own --job.";
            self.run.events().warn(Warning::new(WarningKind::UnusedSizes, message));
        }
        is_other
    }

    /// For a trainer whose size is ours to set. It starts from the size that its script has given it.
    fn at_own_size(&mut self, job: Job, told: &Description, trained: usize) -> Job {
        let own = told.own_batch_size.map_or(trained, |size| size.get() as usize);
        let warn = |message: String| {
            self.run.events().warn(Warning::new(WarningKind::UnusedSizes, message))
        };
        if let Some(cause) = &told.fixed_by {
            warn(format!("the batch size is not tuned, since {cause}"));
            self.can_resize = false;
            self.active(|driver| driver.allow_no_more_runs());
        } else if own != job.starting_size() && self.size_source != SizeSource::None {
            warn(format!(
                "the job starts at batch size {}, and the trainer has {own} over all devices and \
                 accumulated parts, so no other is tried. Give --batch-size {own}.",
                job.starting_size()
            ));
        }
        if own == job.starting_size() { job } else { job.starting_at(own) }
    }

    /// For a command whose placeholder has turned out to be one of several parts of the batch.
    fn with_parts(&mut self, job: Job, trained: usize, planned: usize) -> Job {
        let given = planned / job.parts.max(1);
        if !trained.is_multiple_of(given.max(1)) || job.repeat.is_some() {
            let message = format!(
                "the command was given batch size {given}, and the trainer has {trained}, so the size is \
                 not tuned. Pass the placeholder to the trainer's size on one device."
            );
            self.run.events().warn(Warning::new(WarningKind::UnusedSizes, message));
            self.is_size_ignored = true;
            return job;
        }
        let parts = trained / given.max(1);
        if self.size_source == SizeSource::LocalArguments
            && job.starting_size().is_multiple_of(parts)
        {
            self.ending.cut(CutOff::Restart);
            return Job { parts, ..job };
        }
        job.in_parts(parts)
    }
}
