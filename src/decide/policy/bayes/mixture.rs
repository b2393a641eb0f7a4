//! Rival beliefs about one curve over the batch sizes, weighted by how well each foretold the runs.

use crate::decide::gaussian::Belief;

/// Rivals with less than this share of the weight are dropped.
const NEGLIGIBLE: f64 = 0.002;

pub struct Mixture {
    /// The weights add up to 1.
    pub rivals: Vec<(f64, Belief)>,
}

impl Mixture {
    /// `learn` shows a belief the evidence, and returns the log of the chance that it gave to it.
    pub fn fit(
        priors: impl Iterator<Item = (f64, Belief)>,
        learn: impl Fn(&mut Belief) -> f64,
    ) -> Mixture {
        let mut rivals: Vec<(f64, Belief)> =
            priors.map(|(chance, mut belief)| (chance.ln() + learn(&mut belief), belief)).collect();
        let best = rivals.iter().map(|rival| rival.0).fold(f64::MIN, f64::max);
        rivals.iter_mut().for_each(|rival| rival.0 = (rival.0 - best).exp());
        let total: f64 = rivals.iter().map(|rival| rival.0).sum();
        rivals.retain(|rival| rival.0 > NEGLIGIBLE * total);
        let total: f64 = rivals.iter().map(|rival| rival.0).sum();
        rivals.iter_mut().for_each(|rival| rival.0 /= total);
        Mixture { rivals }
    }

    pub fn expect(&self, figure: impl Fn(&Belief) -> f64) -> f64 {
        self.rivals.iter().map(|(weight, belief)| weight * figure(belief)).sum()
    }

    pub fn mean(&self, index: usize) -> f64 {
        self.expect(|belief| belief.mean(index))
    }

    /// The standard deviation of unknown `a` minus unknown `b`.
    pub fn deviation_between(&self, a: usize, b: usize) -> f64 {
        let mean = self.mean(a) - self.mean(b);
        self.expect(|belief| {
            belief.variance_between(a, b) + (belief.mean(a) - belief.mean(b) - mean).powi(2)
        })
        .sqrt()
    }
}

/// The covariance at `a` and `b` of a random walk that is zero at 0, with unit variance per unit.
pub fn wander(a: f64, b: f64) -> f64 {
    (a.abs() + b.abs() - (a - b).abs()) / 2.0
}
