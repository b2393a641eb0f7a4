//! The settings that a training's loop declares, and their values of the moment.

use super::Training;
use crate::decisions::action::Actions;
use crate::decisions::profiler::Span;
use crate::types::reading::{Position, Reading};
use crate::types::setting::{Declaration, Levels, MOST_SETTINGS, Obstacle};

impl Training {
    /// Adds a setting or replaces the one of its name, and returns its index. It is `None` for a new one
    /// once steps have been counted, or if there are too many. One that the job keeps has only the user's value.
    pub fn declare(&mut self, mut declaration: Declaration) -> Option<usize> {
        let others = self.settings().iter().filter(|other| other.name != declaration.name).count();
        if self.job.keep.contains(&declaration.name) {
            declaration.values.truncate(1);
        }
        let known = self.settings().iter().position(|known| *known == declaration);
        if known.is_some() || !self.profiler.experiment.takes_declarations() {
            return known;
        }
        let is_possible = others < MOST_SETTINGS && !declaration.values.is_empty();
        let index = is_possible.then(|| self.profiler.experiment.declare(declaration))?;
        if self.profiler.has_begun() {
            self.profiler.experiment.begin();
        }
        Some(index)
    }

    /// The loop may declare settings in the first step, so an edge is to follow that step.
    pub fn expect_settings(&mut self) {
        self.profiler.expects_settings = true;
    }

    pub fn settings(&self) -> &[Declaration] {
        &self.profiler.experiment.space().settings
    }

    /// The values for the steps that come next. Outside the steps, they are the user's own.
    pub fn levels(&self) -> Levels {
        if self.is_among_steps() { self.profiler.in_force().levels } else { Levels::default() }
    }

    /// Whether the setting with this index may yet take another value than the user's.
    pub fn tunes(&self, setting: usize) -> bool {
        self.end.is_none() && self.profiler.experiment.space().is_open(setting)
    }

    /// The loop cannot use the configuration in force, or one of the settings. `at` is given among the steps.
    pub fn rule_out(
        &mut self,
        obstacle: Obstacle,
        at: Option<Position>,
        now: &Reading,
        actions: &mut Actions,
    ) {
        let span = at.map_or(Span::Other, Span::Steps);
        self.profiler.rule_out(obstacle, span, self.record.ranks > Some(1), now, actions);
    }
}
