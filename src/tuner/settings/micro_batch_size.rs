//! The micro-batch size as a setting: the sizes that are worth trying, and what is expected of them.

use crate::tuner::driver::Driver;
use crate::tuner::run::Run;
use crate::types::setting::{Candidate, Declaration, MICRO_BATCH_SIZE, MOST_VALUES};

/// Each part has an overhead. So x doublings are expected to change the log time by this times 2^(-x/2) - 1.
const OVERHEAD: f64 = 0.45;
/// `accumulate` compares this share of the steps with the user's own size, at random.
#[cfg(any(feature = "burn", feature = "cli"))]
pub const RECHECKED_SHARE: f64 = 0.01;

/// A cause for keeping the size.
pub const BATCH_NORM: &str = "the model has batch normalisation, which depends on the split. Freeze it, or use \
                              group or layer normalisation.";
/// A cause for keeping the size.
pub const OTHER_LOSS: &str = "the loss of the same samples changes with the split, as with a sum, class weights or a \
                              comparison of samples. For a mean over tokens, give `accumulate` their numbers as `weights`.";

/// `batch` is the samples of a step in one process.
pub fn declaration(own: usize, batch: usize) -> Declaration {
    let sizes = around(own, batch);
    let value = |&size: &usize| {
        let doublings = (size as f64 / sizes[0] as f64).log2();
        Candidate {
            label: size.to_string(),
            place: Some(doublings),
            log_time: OVERHEAD * ((-doublings / 2.0).exp2() - 1.0),
            start_s: 0.0,
            memory: Some(doublings),
        }
    };
    Declaration {
        name: MICRO_BATCH_SIZE.into(),
        values: sizes.iter().map(value).collect(),
        settling_steps: 0,
    }
}

/// The same with no size below the user's, for a split that leanburn makes itself.
pub fn declaration_from(own: usize, batch: usize) -> Declaration {
    let mut sizes = declaration(own, batch);
    sizes.values.retain(|size| size.place >= Some(0.0));
    sizes
}

impl Driver {
    /// Declares it, if the job has one. It is the run's first setting.
    pub(in crate::tuner) fn declare_micro_batch_size(&mut self, ranks: usize) {
        let batch = self.record().map(|run| run.batch_size.div_ceil(ranks.max(1)));
        if let Some((own, batch)) = self.job().micro_batch_size.zip(batch) {
            self.machine.training(|run, _| run.declare(declaration(own, batch)));
        }
    }

    /// The size for the next step, or `None` if the job has none.
    pub fn micro_batch_size(&mut self) -> Option<usize> {
        let in_force = self.values().into_iter().find(|one| one.name == MICRO_BATCH_SIZE);
        in_force
            .map_or(self.record()?.start_settings.micro_batch_size(), |one| one.label.parse().ok())
    }
}

impl Run {
    /// The samples to compute at once in this step. Read it after fetching the batch, since it
    /// changes between steps. With no [`Job::micro_batch_size`](crate::Job::micro_batch_size), it is the
    /// batch size.
    pub fn micro_batch_size(&self) -> usize {
        match self.micro_batch_sizes() {
            (_, sizes) if sizes.is_empty() => self.batch_size(),
            (setting, sizes) => sizes[self.level(*setting).min(sizes.len() - 1)],
        }
    }

    pub(crate) fn own_micro_batch_size(&self) -> usize {
        self.micro_batch_sizes().1.first().copied().unwrap_or(self.batch_size())
    }

    /// Declares the sizes from `own` up, in place of any others.
    #[cfg(feature = "burn")]
    pub(crate) fn grow_micro_batches_from(&self, own: usize, settling_steps: usize) {
        let sizes = Declaration { settling_steps, ..declaration_from(own, self.batch_size()) };
        let setting =
            self.handle.with(|driver| driver.machine.training(|run, _| run.declare(sizes)));
        if let Some(setting) = setting.flatten().flatten() {
            let _ = self.micro_batch_sizes.set((setting, around(own, self.batch_size())));
        }
    }

    /// The setting's index and the sizes by level, or none if the job has no micro-batch size.
    fn micro_batch_sizes(&self) -> &(usize, Vec<usize>) {
        let own = self.job().micro_batch_size;
        self.micro_batch_sizes
            .get_or_init(|| (0, own.map_or(Vec::new(), |own| around(own, self.batch_size()))))
    }
}

/// `own` first, and then sizes about a doubling apart, on both sides of it, up to `batch`.
pub fn around(own: usize, batch: usize) -> Vec<usize> {
    let own = own.clamp(1, batch.max(1));
    let larger = |&size: &usize| (size < batch).then(|| near(2.0 * size as f64, batch));
    let smaller = |&size: &usize| (size > 1).then(|| near(size as f64 / 2.0, batch));
    let below = std::iter::successors(Some(own), smaller).skip(1).take(2);
    std::iter::successors(Some(own), larger).take(MOST_VALUES - 2).chain(below).collect()
}

/// A size near `wanted` that divides the batch if there is one within 40%, since a short last part is a shape more.
/// Otherwise one whose parts are nearly even.
fn near(wanted: f64, batch: usize) -> usize {
    let gap = |size: usize| (size as f64 / wanted).ln().abs();
    let parts = (batch as f64 / wanted).round().max(1.0) as usize;
    let divisors = (1..=batch.isqrt()).filter(|&size| batch.is_multiple_of(size));
    let close = divisors.flat_map(|size| [size, batch / size]).filter(|&size| gap(size) < 0.34);
    close.min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or(batch.div_ceil(parts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_divide_the_batch_where_they_can() {
        assert_eq!(around(2, 32), [2, 4, 8, 16, 32, 1]);
        assert_eq!(around(4, 100), [4, 10, 20, 50, 100, 2, 1]);
        assert_eq!(around(64, 8), [8, 4, 2]);
    }

    #[test]
    fn every_batch_gets_a_few_distinct_sizes() {
        for (batch, own) in (1..300).flat_map(|batch| (1..=batch).map(move |own| (batch, own))) {
            let sizes = around(own, batch);
            let distinct = std::collections::BTreeSet::from_iter(&sizes);
            assert!(distinct.len() == sizes.len() && sizes.len() < 13, "{sizes:?}");
            assert_eq!((sizes[0], distinct.last()), (own, Some(&&batch)));
        }
    }
}
