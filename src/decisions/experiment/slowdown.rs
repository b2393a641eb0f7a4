//! How much slowdown is left under the user's bound, and so how many steps a slower configuration may take.

use super::account::Estimate;
use crate::types::units::Seconds;

/// The account keeps this many sd of margin, so the bound holds with a probability of 95%.
const BOUND_SDS: f64 = 1.645;
/// A change of the job that is not seen yet may pass the bound by at most this.
const UNSEEN_SLOWDOWN: f64 = 0.005;
/// The shares of the steps that a slower configuration is planned among.
const DUTIES: usize = 40;
/// A change of the limit takes time. Breaks get their own limit if they come at most this often, but for a few.
const BREAK_PERIOD: Seconds = Seconds(10.0);
const FREE_BREAKS: f64 = 3.0;

/// The times that the loop has left its steps for other work, between epochs or in an aside.
#[derive(Default)]
pub struct Breaks {
    count: f64,
    /// Frequent ones keep the steps' limit. The account soon shows what they take, and the plan leaves room for that.
    pub are_frequent: bool,
}

impl Breaks {
    pub fn add(&mut self, elapsed: Seconds) {
        self.count += 1.0;
        self.are_frequent = self.count > FREE_BREAKS + elapsed / BREAK_PERIOD;
    }
}

/// All times are in untuned steps.
#[derive(Clone, Copy)]
pub struct Allowance {
    bound: f64,
    /// What the run may have taken so far, less what it has taken, and the variance of that.
    slack: f64,
    variance: f64,
    /// How much more may have been taken unseen, beyond what is accepted.
    unseen: f64,
}

impl Allowance {
    pub fn new(bound: f64, account: &Estimate, step_time: Seconds) -> Allowance {
        let (untuned, step) = (account.untuned[0], step_time.0);
        Allowance {
            bound,
            slack: (bound * untuned - account.actual[0]) / step,
            variance: account.variance[0] / step.powi(2),
            unseen: (account.unseen_slowdown.0 - UNSEEN_SLOWDOWN * untuned) / step,
        }
    }

    /// The steps with this log time that there is room for, after the `price` of their start.
    pub fn steps(&self, log_time: f64, price: f64) -> f64 {
        self.beside(BOUND_SDS * self.variance.sqrt() + price, log_time)
    }

    /// The same before the next control block, should the job have changed so that they have this log time.
    pub fn unverified_steps(&self, log_time: f64) -> f64 {
        self.beside(self.unseen, log_time)
    }

    /// The largest share, up to `most`, of the steps `ahead` that may have this log time. The others are untuned.
    /// `variance_steps` over the fewer of the two is the variance of that log time.
    pub fn duty(&self, log_time: f64, ahead: f64, variance_steps: f64, most: f64) -> f64 {
        let allowed = self.slack + (self.bound - 1.0) * ahead;
        let keeps_bound = |&duty: &f64| {
            let variance = duty.powi(2) * ahead * variance_steps / duty.min(1.0 - duty);
            duty * log_time.exp_m1() * ahead + BOUND_SDS * (self.variance + variance).sqrt()
                <= allowed
        };
        let duties = (1..=DUTIES).rev().map(|part| most * part as f64 / DUTIES as f64);
        duties.into_iter().find(keeps_bound).unwrap_or(0.0)
    }

    fn beside(&self, reserve: f64, log_time: f64) -> f64 {
        (self.slack - reserve).max(0.0) / (log_time.exp() - self.bound).max(1e-9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Under a bound of 10%, after 1,000 untuned steps of 2 s.
    fn after(actual: f64, deviation: f64) -> Allowance {
        let (untuned, variance) = ([2000.0, 0.0], [deviation.powi(2), 0.0]);
        let account = Estimate { actual: [actual, 0.0], untuned, variance, ..Estimate::default() };
        Allowance::new(1.1, &account, Seconds(2.0))
    }

    #[test]
    fn slower_steps_may_use_up_the_slack_less_its_margin_and_their_price() {
        let steps = |allowance: Allowance, price| allowance.steps(1.2_f64.ln(), price).round();
        assert_eq!(
            [steps(after(2000.0, 0.0), 0.0), steps(after(2000.0, 0.0), 40.0)],
            [1000.0, 600.0]
        );
        assert_eq!([steps(after(2100.0, 40.0), 0.0), steps(after(2300.0, 0.0), 0.0)], [171.0, 0.0]);
        assert!(after(2000.0, 0.0).steps(1.05_f64.ln(), 0.0) > 1e9);
    }

    #[test]
    fn steps_that_are_twice_too_slow_get_half_of_the_run_and_less_in_noise() {
        let duty = |noise| after(2200.0, 0.0).duty(1.199_f64.ln(), 1000.0, noise, 1.0);
        assert!(duty(0.0) == 0.5 && (0.2..0.45).contains(&duty(0.2)), "{}", duty(0.2));
    }
}
