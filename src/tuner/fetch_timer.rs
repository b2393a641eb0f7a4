//! Times the fetches of a loop in this process.

use std::time::{Duration, Instant};

use super::handle::Handle;

/// Times some of an iterator's fetches, and tells the run's driver.
#[derive(Default)]
pub struct FetchTimer {
    next_timed: usize,
}

impl FetchTimer {
    #[inline]
    pub fn fetch<T>(
        &mut self,
        run: Option<&Handle>,
        step: usize,
        fetch: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let start = (step >= self.next_timed).then(Instant::now);
        let batch = fetch()?;
        if let Some(start) = start {
            self.tell(run, step, start.elapsed());
        }
        Some(batch)
    }

    #[cold]
    fn tell(&mut self, run: Option<&Handle>, step: usize, waited: Duration) {
        let stride = run.and_then(|run| run.with(|driver| driver.wait.note(step, waited)));
        self.next_timed = stride.map_or(usize::MAX, |stride| step.saturating_add(stride));
    }
}
