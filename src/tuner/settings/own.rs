//! Settings that users declare themselves.

use std::fmt;

use crate::tuner::handle::Handle;
use crate::tuner::run::Run;
use crate::types::error::{Error, Result};
use crate::types::setting::{Candidate, Declaration, MICRO_BATCH_SIZE, MOST_VALUES, POWER_LIMIT};
use crate::types::units::Seconds;

const LONGEST_TEXT: usize = 64;

/// A setting of your own, from [`Run::setting`].
pub struct Setting<T> {
    values: Vec<T>,
    declaration: Declaration,
    /// `None` if it stays at the first value.
    index: Option<usize>,
    run: Handle,
}

impl Run {
    /// Declares a setting of your own, before the first step. The first value is the one that you would
    /// use, and you vouch that all give the same model. The tuner finds the cheapest within the run.
    ///
    /// Values are stored as their `Debug` text. If all are numbers, neighbours are expected to cost alike.
    ///
    /// ```
    /// # let results = tempfile::tempdir()?;
    /// # let job = leanburn::Job::new("demo").start_at(64).store(leanburn::Store::Sqlite);
    /// # let mut tuner = leanburn::Tuner::open(&results, job)?.gpu(leanburn::Gpu::None);
    /// # let train_step = |_batch, _kernel| ();
    /// tuner.train(|run| {
    ///     let kernel = run.setting("kernel", ["direct", "tiled"])?;
    ///     for batch in run.batches(0..500) {
    ///         train_step(batch, *kernel.value());
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), leanburn::BoxError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Unless there are 1 to 32 distinct values, and the name and each value take at most 64 bytes.
    pub fn setting<T: fmt::Debug>(
        &self,
        name: &str,
        values: impl IntoIterator<Item = T>,
    ) -> Result<Setting<T>> {
        let values = Vec::from_iter(values.into_iter().take(MOST_VALUES + 1));
        let declaration = declaration(name, values.iter().map(label).collect())?;
        let index = self.declare(declaration.clone());
        Ok(Setting { values, declaration, index, run: self.handle.clone() })
    }
}

impl<T> Setting<T> {
    /// The value for this step. Read it after fetching each batch: a setting that is not read is not tuned.
    #[inline]
    pub fn value(&self) -> &T {
        let level = self.index.map_or(0, |index| self.run.switches.read(index));
        self.values.get(level).unwrap_or(&self.values[0])
    }
}

impl<T: fmt::Debug> Setting<T> {
    /// Says how long the first use of `value` takes, as for compiling. It is then tried only if the
    /// steps ahead can repay that.
    #[must_use]
    pub fn start_time(mut self, value: T, time: Seconds) -> Setting<T> {
        let named = self.declaration.values.iter_mut().filter(|one| one.label == label(&value));
        named.for_each(|one| one.start_s = time.0.max(0.0));
        self.run.with(|driver| driver.declare(self.declaration.clone()));
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for Setting<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setting").field("values", &self.values).finish_non_exhaustive()
    }
}

fn label(value: &impl fmt::Debug) -> String {
    format!("{value:?}").trim_matches('"').to_owned()
}

/// Nothing is known of such values but their order, if they are numbers.
pub fn declaration(name: &str, labels: Vec<String>) -> Result<Declaration> {
    let refuse = |fault: &str| Err(Error::input(format!("the setting {name:?} {fault}.")));
    let is_plain = |text: &str| text.len() <= LONGEST_TEXT && !text.contains(char::is_control);
    if name.is_empty()
        || name.contains(',')
        || !is_plain(name)
        || [POWER_LIMIT, MICRO_BATCH_SIZE].contains(&name)
    {
        return refuse(
            "cannot have that name. Give it a plain one of its own, of up to 64 bytes and with no comma",
        );
    } else if !(1..=MOST_VALUES).contains(&labels.len()) {
        return refuse("must have 1 to 32 values. List your own first");
    } else if let Some(label) = labels.iter().find(|label| !is_plain(label)) {
        return refuse(&format!(
            "has the value {label:.64}, whose text is over 64 bytes or several lines. Give short names"
        ));
    } else if (1..labels.len()).any(|index| labels[..index].contains(&labels[index])) {
        return refuse("has two values with the same text. List each once");
    }
    let numbers: Option<Vec<f64>> =
        labels.iter().map(|label| label.parse().ok().filter(|x: &f64| x.is_finite())).collect();
    let rank = |level: usize| {
        numbers.as_ref().map(|all| all.iter().filter(|&&other| other < all[level]).count() as f64)
    };
    let place = |level| Some(rank(level)? - rank(0)?).filter(|_| labels.len() > 2);
    let value = |(level, label): (usize, &String)| Candidate {
        label: label.clone(),
        place: place(level),
        ..Candidate::default()
    };
    // Nothing is known of what a change takes either, so the step after one is never compared.
    Ok(Declaration {
        name: name.to_owned(),
        values: labels.iter().enumerate().map(value).collect(),
        settling_steps: 1,
    })
}
