//! A mixture of Gaussian processes over the batch sizes, weighted by their marginal likelihoods.

use crate::decisions::batch_size::constants::NEGLIGIBLE_WEIGHT;
use crate::decisions::gaussian::Gaussian;

pub struct Mixture {
    /// The weights add up to 1.
    pub components: Vec<(f64, Gaussian)>,
}

impl Mixture {
    /// `learn` conditions a prior on the data, and returns the log marginal likelihood.
    pub fn fit(
        priors: impl Iterator<Item = (f64, Gaussian)>,
        learn: impl Fn(&mut Gaussian) -> f64,
    ) -> Mixture {
        let mut components: Vec<(f64, Gaussian)> = priors
            .map(|(chance, mut posterior)| (chance.ln() + learn(&mut posterior), posterior))
            .collect();
        let best = components.iter().map(|component| component.0).fold(f64::MIN, f64::max);
        components.iter_mut().for_each(|component| component.0 = (component.0 - best).exp());
        let total: f64 = components.iter().map(|component| component.0).sum();
        components.retain(|component| component.0 > NEGLIGIBLE_WEIGHT * total);
        let total: f64 = components.iter().map(|component| component.0).sum();
        components.iter_mut().for_each(|component| component.0 /= total);
        Mixture { components }
    }

    pub fn expect(&self, figure: impl Fn(&Gaussian) -> f64) -> f64 {
        self.components.iter().map(|(weight, posterior)| weight * figure(posterior)).sum()
    }

    pub fn mean(&self, index: usize) -> f64 {
        self.expect(|posterior| posterior.mean(index))
    }

    /// The standard deviation of unknown `a` minus unknown `b`.
    pub fn deviation_between(&self, a: usize, b: usize) -> f64 {
        let mean = self.mean(a) - self.mean(b);
        self.expect(|posterior| {
            posterior.variance_between(a, b)
                + (posterior.mean(a) - posterior.mean(b) - mean).powi(2)
        })
        .sqrt()
    }
}

/// The covariance at `a` and `b` of a standard Brownian motion that runs both ways from 0.
pub fn brownian_kernel(a: f64, b: f64) -> f64 {
    (a.abs() + b.abs() - (a - b).abs()) / 2.0
}
