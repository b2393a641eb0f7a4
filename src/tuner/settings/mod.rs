//! Declares a run's settings to the state machine, and shows the loop their values.

pub mod micro_batch_size;
pub mod own;
mod retry;
mod workers;

use std::collections::BTreeMap;

use super::driver::Driver;
use super::run::Run;
use crate::types::reading::Position;
use crate::types::setting::{
    ATTENTION, CHECKPOINTING, COMPILE, Declaration, LAYOUT, MICRO_BATCH_SIZE, MOST_SETTINGS,
    Obstacle, PADDING,
};
use crate::types::warning::{Warning, WarningKind};

/// Whether a loop reads a value is judged over at least this many steps, since it may skip a batch.
const STEPS_JUDGED: usize = 4;
/// The settings that leanburn itself may declare. Keeping one that a job lacks is no mistake.
const BUILT_IN: [&str; 7] =
    [MICRO_BATCH_SIZE, CHECKPOINTING, PADDING, LAYOUT, ATTENTION, COMPILE, workers::WORKERS];

/// A setting's value of the moment.
pub struct InForce {
    pub name: String,
    pub level: usize,
    pub label: String,
    /// Whether it may still change.
    pub is_tuned: bool,
}

impl Run {
    /// Returns the setting's index, or `None` if it stays at the user's value.
    pub(crate) fn declare(&self, declaration: Declaration) -> Option<usize> {
        self.handle.with(|driver| driver.declare(declaration)).flatten()
    }

    /// The index of the setting's value for this step.
    pub(crate) fn level(&self, setting: usize) -> usize {
        self.handle.switches.read(setting)
    }
}

impl Driver {
    /// Returns the setting's index, or `None` if it stays at the user's value.
    pub fn declare(&mut self, declaration: Declaration) -> Option<usize> {
        let name = declaration.name.clone();
        let index = self.machine.training(|run, _| run.declare(declaration))?;
        if index.is_none() {
            let cause = format!(
                "it was declared after the first step, or after {MOST_SETTINGS} others. Declare it sooner."
            );
            self.warn_of_keeping(&name, &cause);
        }
        index
    }

    /// Each setting's value for the next step.
    pub fn values(&mut self) -> Vec<InForce> {
        let values = self.machine.training(|run, _| {
            let in_force = |(index, (setting, level)): (usize, (&Declaration, u8))| InForce {
                name: setting.name.clone(),
                level: level.into(),
                label: setting.values[usize::from(level)].label.clone(),
                is_tuned: run.tunes(index),
            };
            run.settings().iter().zip(run.levels()).enumerate().map(in_force).collect()
        });
        values.unwrap_or_default()
    }

    /// The configuration in force does not fit in memory. `step` steps were done before this one.
    pub fn rule_out_for_memory(&mut self, step: usize) {
        self.rule_out(Obstacle::Memory, step);
    }

    /// Gives up one value of a setting, other than the user's.
    pub fn rule_out_value(&mut self, name: &str, level: usize, step: usize) {
        if let Some(setting) = self.values().iter().position(|one| one.name == name && level > 0) {
            self.rule_out(Obstacle::Value(setting, level), step);
        }
    }

    /// Leaves the setting at the user's value from now on. `cause` has the remedy too.
    pub fn keep(&mut self, name: &str, cause: &str, step: usize) {
        if let Some(setting) = self.values().iter().position(|one| one.name == name && one.is_tuned)
        {
            self.warn_of_keeping(name, cause);
            self.rule_out(Obstacle::Setting(setting, cause.to_owned()), step);
        }
    }

    /// Takes an edge of a loop in this process.
    pub(super) fn edge_of_loop(&mut self, at: Position) -> usize {
        self.keep_unread(at.step, |_| true);
        self.edge(at)
    }

    /// Takes an edge of a script, with how often it has read some of the settings since its last one.
    pub fn edge_of_script(&mut self, at: Position, reads: &BTreeMap<String, u32>) -> usize {
        for (setting, one) in self.values().iter().enumerate() {
            self.switches
                .add_reads(setting, reads.get(&one.name).map_or(0, |&count| count as usize));
        }
        self.keep_unread(at.step, |name| reads.contains_key(name));
        self.edge(at)
    }

    /// Keeps each setting that the loop has to read and has not been reading, since it would not be applied.
    fn keep_unread(&mut self, step: usize, must_be_read: impl Fn(&str) -> bool) {
        let steps = self.machine.training(|run, _| run.steps_with(step)).unwrap_or(0);
        let unjudged = steps.saturating_sub(self.reads_judged_at);
        if unjudged >= STEPS_JUDGED {
            self.reads_judged_at = steps;
            for (setting, InForce { name, .. }) in self.values().into_iter().enumerate() {
                if 2 * self.switches.take_reads(setting) < unjudged && must_be_read(&name) {
                    self.keep(&name, &unread(&name), step);
                }
            }
        }
    }

    /// Warns of a name to keep that is no setting's, since the one that was meant is then tuned.
    pub(super) fn check_kept_names(&mut self) {
        let (values, keep) = (self.values(), &self.machine.job().keep);
        let is_known = |name: &&String| {
            BUILT_IN.contains(&name.as_str()) || values.iter().any(|one| one.name == **name)
        };
        if let Some(name) = keep.iter().find(|name| !is_known(name)) {
            let known = Vec::from_iter(values.iter().map(|one| one.name.as_str()));
            let message = format!(
                "{name:?} is to be kept, and is no setting of this run. Its settings are {known:?}. For the \
                 power limit, use --power-control off."
            );
            self.events.warn(Warning::new(WarningKind::UnknownSetting, message));
        }
    }

    fn rule_out(&mut self, obstacle: Obstacle, step: usize) {
        let at = self.is_among_steps.then(|| self.position_at(step));
        let now = self.read(at);
        self.tell(|run, actions| run.rule_out(obstacle, at, &now, actions));
    }

    fn warn_of_keeping(&self, name: &str, cause: &str) {
        self.events.warn(match name {
            MICRO_BATCH_SIZE => Warning::new(
                WarningKind::MicroBatchKept,
                format!("the micro-batch size stays as you gave it: {cause}"),
            ),
            _ => Warning::new(
                WarningKind::SettingKept,
                format!("the setting {name} stays as you have it: {cause}"),
            ),
        });
    }
}

/// The cause for keeping a setting that the loop does not read.
pub fn unread(name: &str) -> String {
    format!(
        "the loop does not read `{name}` in each step. Read it after fetching each batch, in Python on \
         the thread that fetches."
    )
}

/// The cause for keeping a setting at whose other value a step has failed.
pub const FAILED: &str = "a step failed at another value, and was taken again at yours. Check that the model takes each of them.";
