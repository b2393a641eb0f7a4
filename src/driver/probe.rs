//! Measures what an epoch would cost at a batch size, from a few steps that train nothing.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::session::Session;
use crate::data::error::{BoxError, panic_text, with_causes};
use crate::data::event::Warning;
use crate::data::record::{Outcome, Profile, RunRecord};
use crate::data::units::{Seconds, Usage};
use crate::decide::stopping::is_out_of_memory;

use crate::edge::device::Work;
use crate::edge::device::rig::Rig;
use crate::edge::history::Update;

/// Steps are taken in ever longer rounds, until they have lasted this long.
const LEAST_TIME: Seconds = Seconds(0.7);
/// The first compiles kernels, and the second those of the optimizer's state.
const WARM_UP_STEPS: usize = 3;
const MOST_STEPS: usize = 1 << 16;

type Step = Box<dyn FnMut() -> Result<(), BoxError>>;

/// The user's way to make a training step for a batch size.
pub struct Prober(pub Box<dyn Fn(usize) -> Result<Step, BoxError> + Send + Sync>);

impl fmt::Debug for Prober {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Prober")
    }
}

impl Prober {
    /// Runs the probe that `record` began, and stores it. A fault ends the probing, not the training.
    pub fn run(&self, session: &mut Session, mut record: RunRecord) {
        let rig = &mut session.rig;
        if let Some(found) = rig.hardware.found {
            rig.set_limit(found);
        }
        let start = rig.mark(Work::default());
        let measured = catch_unwind(AssertUnwindSafe(|| self.sample_usage(rig, record.batch_size)))
            .map_err(|panic| panic_text(&*panic).to_owned())
            .and_then(|result| result.map_err(|error| with_causes(&*error)));
        record.usage = rig.mark(Work::default()).since(&start);
        let has_missed = measured.iter().chain([&record.usage]).any(|&usage| rig.has_missed(usage));
        (record.power_limit, record.is_sound) = (rig.limit(), rig.is_sound && !has_missed);
        record.cost = session.cost_model().of(record.usage);
        record.outcome = Some(match measured {
            Ok(sample) => {
                record.epoch_usage = record.samples.map(|samples| sample.scaled(samples as f64));
                record.untuned_epoch_usage = record.epoch_usage;
                Outcome::Completed
            }
            Err(cause) if is_out_of_memory(&cause) => Outcome::OutOfMemory,
            Err(cause) => {
                let message = format!(
                    "the probe of batch size {} failed ({cause}), so tuning goes on without \
                     probes. Mend the step given to `Tuner::probe_with`.",
                    record.batch_size
                );
                session.events.warn(Warning::new("probe", message));
                session.has_prober = false;
                Outcome::Failed
            }
        });
        let profile = Profile { windows: Vec::new(), ..session.journal.profile(&record) };
        let ended = record.event();
        session.journal.save(Update {
            follows: session.journal.run_before(&record),
            run: record,
            epochs: Vec::new(),
            windows: Vec::new(),
            profile,
        });
        session.pass_on_warnings();
        session.events.emit(ended);
    }

    fn sample_usage(&self, rig: &mut Rig, batch_size: usize) -> Result<Usage, BoxError> {
        let mut step = (self.0)(batch_size)?;
        let mut take = |rig: &mut Rig, steps: usize| {
            (0..steps).try_for_each(|_| step())?;
            Ok::<_, BoxError>(rig.mark(Work { steps, samples: steps * batch_size }))
        };
        let start = take(rig, WARM_UP_STEPS)?;
        let mut steps = 0;
        loop {
            let round = (steps / 2).max(2);
            let end = take(rig, round)?;
            steps += round;
            let usage = end.since(&rig.refined(&start));
            if usage.time >= LEAST_TIME || steps >= MOST_STEPS {
                return Ok(usage.scaled(1.0 / (steps * batch_size) as f64));
            }
        }
    }
}
