//! A script's batch size, and how it learns that.

use crate::tuner::run::Run;
use crate::types::job::Job;

/// How a script can learn its batch size from the launcher.
#[derive(Clone, Copy, PartialEq)]
#[doc(hidden)]
pub enum SizeSource {
    /// The job has none.
    None,
    /// By asking for it.
    Protocol,
    /// From its arguments too.
    Arguments,
    /// Its arguments have the size of one batch on one device.
    LocalArguments,
}

impl SizeSource {
    pub(super) fn is_in_arguments(self) -> bool {
        matches!(self, SizeSource::Arguments | SizeSource::LocalArguments)
    }
}

/// The job and the batch size as they stand, which is after any correction by the script.
pub fn current(run: &Run) -> (Job, usize) {
    let now = run.handle().with(|driver| Some((driver.job().clone(), driver.record()?.batch_size)));
    now.flatten().unwrap_or_else(|| (run.job().clone(), run.batch_size()))
}
