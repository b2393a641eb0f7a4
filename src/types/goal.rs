//! What a job trains towards.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use super::error::Error;
use super::target::Target;

#[derive(Clone, Copy, Debug, Default)]
pub enum Goal {
    #[default]
    None,
    Target(Target),
    /// A fixed schedule, judged by a tolerance. That is no part of the goal, so that it can change and lose no history.
    Schedule {
        lower_is_better: bool,
    },
}

impl Goal {
    pub fn is_none(self) -> bool {
        matches!(self, Goal::None)
    }

    pub fn is_schedule(self) -> bool {
        matches!(self, Goal::Schedule { .. })
    }

    pub fn target(self) -> Option<Target> {
        if let Goal::Target(target) = self { Some(target) } else { None }
    }

    pub fn lower_is_better(self) -> bool {
        matches!(
            self,
            Goal::Target(Target { lower_is_better: true, .. })
                | Goal::Schedule { lower_is_better: true }
        )
    }

    fn key(self) -> (bool, bool, Option<u64>) {
        (
            self.is_schedule(),
            self.lower_is_better(),
            self.target().map(|target| target.value.to_bits()),
        )
    }
}

impl Ord for Goal {
    fn cmp(&self, other: &Goal) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Goal {
    fn partial_cmp(&self, other: &Goal) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Goal {
    fn eq(&self, other: &Goal) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Goal {}

/// This is the column `target`, by which the history keeps series apart.
impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Goal::None => Ok(()),
            Goal::Target(target) => target.fmt(f),
            Goal::Schedule { lower_is_better: false } => f.write_str("fixed schedule"),
            Goal::Schedule { lower_is_better: true } => {
                f.write_str("fixed schedule (lower is better)")
            }
        }
    }
}

impl FromStr for Goal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Goal, Error> {
        let text = text.to_lowercase().replace(',', ".");
        let fixed = [
            Goal::None,
            Goal::Schedule { lower_is_better: false },
            Goal::Schedule { lower_is_better: true },
        ];
        let goal = fixed
            .into_iter()
            .find(|goal| goal.to_string() == text)
            .or(Target::parse(&text).map(Goal::Target));
        goal.ok_or_else(|| {
            Error::input(format!("target is {text:?}. Write it as in \"at least 0.9\"."))
        })
    }
}
