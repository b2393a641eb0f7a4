//! A multivariate normal distribution, conditioned on one observation at a time.

use nalgebra::{DMatrix, DVector};

#[derive(Clone, Debug)]
pub struct Gaussian {
    mean: DVector<f64>,
    covariance: DMatrix<f64>,
}

impl Gaussian {
    pub fn new(
        unknowns: usize,
        mean: impl Fn(usize) -> f64,
        covariance: impl Fn(usize, usize) -> f64,
    ) -> Gaussian {
        Gaussian {
            mean: DVector::from_fn(unknowns, |index, _| mean(index)),
            covariance: DMatrix::from_fn(unknowns, unknowns, covariance),
        }
    }

    pub fn mean(&self, index: usize) -> f64 {
        self.mean[index]
    }

    pub fn covariance(&self, a: usize, b: usize) -> f64 {
        self.covariance[(a, b)]
    }

    pub fn variance(&self, index: usize) -> f64 {
        self.covariance(index, index).max(0.0)
    }

    /// The variance of unknown `a` minus unknown `b`.
    pub fn variance_between(&self, a: usize, b: usize) -> f64 {
        (self.variance(a) + self.variance(b) - 2.0 * self.covariance(a, b)).max(0.0)
    }

    /// Conditions on a reading of one unknown, whose noise has the variance `noise`. Returns the log
    /// likelihood.
    pub fn observe(&mut self, index: usize, reading: f64, noise: f64) -> f64 {
        let variance = self.variance(index) + noise;
        let residual = reading - self.mean[index];
        self.update(index, residual / variance, 1.0 / variance);
        -0.5 * (residual * residual / variance + (std::f64::consts::TAU * variance).ln())
    }

    /// Conditions on a reading with noise from a mixture of (weight, mean, variance). The posterior is approximated by
    /// matching its moments.
    pub fn observe_either(&mut self, index: usize, reading: f64, ways: &[(f64, f64, f64)]) -> f64 {
        let (mut density, mut pull, mut shrink) = (f64::MIN_POSITIVE, 0.0, 0.0);
        for &(chance, bias, noise) in ways {
            let (variance, residual) =
                (self.variance(index) + noise, reading - bias - self.mean[index]);
            let weight = chance * normal_density(residual / variance.sqrt()) / variance.sqrt();
            density += weight;
            pull += weight * residual / variance;
            shrink += weight * (1.0 / variance - (residual / variance).powi(2));
        }
        let pull = pull / density;
        self.update(index, pull, shrink / density + pull * pull);
        density.ln()
    }

    /// Conditions on a right-censored reading: it was above `bound`, or else an event of probability `regardless` hid
    /// it. The posterior is approximated by matching its moments.
    pub fn observe_above(&mut self, index: usize, bound: f64, noise: f64, regardless: f64) -> f64 {
        let deviation = (self.variance(index) + noise).sqrt();
        let z = (self.mean[index] - bound) / deviation;
        // Far out, the chance underflows. The reading is then all but exactly at the bound.
        if z < -20.0 && regardless == 0.0 {
            return self.observe(index, bound, noise);
        }
        let chance = regardless + (1.0 - regardless) * normal_below(z);
        let hazard = (1.0 - regardless) * normal_density(z) / chance;
        self.update(index, hazard / deviation, hazard * (hazard + z) / (deviation * deviation));
        chance.ln()
    }

    fn update(&mut self, index: usize, pull: f64, shrink: f64) {
        let column = self.covariance.column(index).into_owned();
        self.mean.axpy(pull, &column, 1.0);
        self.covariance.ger(-shrink, &column, &column, 1.0);
    }
}

pub fn normal_density(z: f64) -> f64 {
    (-0.5 * z * z).exp() / std::f64::consts::TAU.sqrt()
}

/// The chance that a standard normal is below `z`.
pub fn normal_below(z: f64) -> f64 {
    0.5 * libm::erfc(-z / std::f64::consts::SQRT_2)
}

/// `None` if there are no values.
pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_moves_what_is_correlated_with_it() {
        let mut joint = Gaussian::new(2, |_| 0.0, |a, b| if a == b { 1.0 } else { 0.5 });
        joint.observe(0, 2.0, 1.0);
        assert_eq!((joint.mean(0), joint.mean(1)), (1.0, 0.5));
        assert_eq!((joint.variance(0), joint.variance(1)), (0.5, 0.875));
    }
}
