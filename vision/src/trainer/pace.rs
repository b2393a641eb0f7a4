//! Tells the images a second and the time left, in lines that suit a terminal and a log alike.

use std::fmt;
use std::time::{Duration, Instant};

use indicatif::HumanDuration;

/// Within a long epoch, there is a line this often.
const PERIOD: Duration = Duration::from_secs(30);

pub struct Pace {
    began: Instant,
    last_line: Instant,
    /// The images that this process has trained on, and all that it may.
    done: usize,
    planned: usize,
}

impl Pace {
    pub fn new(planned: usize) -> Pace {
        Pace { began: Instant::now(), last_line: Instant::now(), done: 0, planned }
    }

    /// Counts a step's images. Returns whether a line is due.
    pub fn count(&mut self, images: usize) -> bool {
        self.done += images;
        let is_due = self.last_line.elapsed() >= PERIOD;
        if is_due {
            self.restart_period();
        }
        is_due
    }

    pub fn restart_period(&mut self) {
        self.last_line = Instant::now();
    }
}

/// The rate is over the whole run, with its validation.
impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = self.done as f64 / self.began.elapsed().as_secs_f64();
        write!(f, "{rate:.0} images/s")?;
        let left =
            Duration::try_from_secs_f64(self.planned.saturating_sub(self.done) as f64 / rate);
        match left.ok().filter(|left| !left.is_zero()) {
            Some(left) => write!(f, ", up to {} left", HumanDuration(left)),
            None => Ok(()),
        }
    }
}
