//! Why a policy chose a batch size.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Sweep,
    Fixed,
    UnknownSize,
    OnlyCandidate,
    FirstProbe,
    PromisingProbe,
    /// `gain` over the `horizon` and `loss` now are expectations, in runs at the `best` size.
    Exploration {
        best: usize,
        chance_better: f64,
        gain: f64,
        horizon: f64,
        loss: f64,
    },
    LowestExpectedCost,
    LikeliestToReach,
    StartIsTaken,
    CheaperByProbes {
        saving: f64,
    },
    Start,
    Pruning {
        round: usize,
        rounds: usize,
    },
    ThompsonSampling,
    LeastTried,
    AfterFailure,
    Repeat,
    LearningReference,
    CheckingReference,
    WrongDirection,
    NoisyMetric,
    /// As it was read from a history or a file.
    Stored(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Reason::Sweep => "the next in a sweep",
            Reason::Fixed => "the fixed size",
            Reason::UnknownSize => "the batch size is unknown",
            Reason::OnlyCandidate => "the only candidate",
            Reason::FirstProbe => "the cost of an epoch is unknown",
            Reason::PromisingProbe => {
                "it may be cheaper, and a probe costs less than a wrong guess"
            }
            Reason::Exploration { best, chance_better, gain, horizon, loss } => &format!(
                "a trial: it has a {:.0}% chance to beat {best}, for an expected gain of {gain:.2} \
                 runs over the next {horizon:.0} and a loss of {loss:.2} now",
                100.0 * chance_better
            ),
            Reason::LowestExpectedCost => {
                "it has the lowest expected cost, and no other size is worth a trial"
            }
            Reason::LikeliestToReach => {
                "no size has reached the target yet, and this one is the likeliest to do so cheaply"
            }
            Reason::StartIsTaken => "the starting size is being tried by another run",
            Reason::CheaperByProbes { saving } => &format!(
                "the probes suggest that it costs {:.0}% less than the starting size",
                100.0 * saving
            ),
            Reason::Start => "the starting size, or the nearest that can run",
            Reason::Pruning { round, rounds } => &format!("pruning round {round} of {rounds}"),
            Reason::ThompsonSampling => "Thompson sampling drew it as the cheapest",
            Reason::LeastTried => {
                "no size is known to reach the target, and this one is the least tried"
            }
            Reason::AfterFailure => {
                "the size that was chosen has failed, so the starting size is used"
            }
            Reason::Repeat => "a repeat of an earlier run",
            Reason::LearningReference => "the starting size's final metric is not known yet",
            Reason::CheckingReference => {
                "a check of the starting size's final metric, since the data may have changed"
            }
            Reason::WrongDirection => {
                "the metric only gets worse in training. Give --lower-is-better for a loss alone"
            }
            Reason::NoisyMetric => {
                "the final metric varies too much between runs to judge another size. Raise the tolerance"
            }
            Reason::Stored(text) => text,
        };
        f.write_str(text)
    }
}
