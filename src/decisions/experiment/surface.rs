//! How time and draw follow the configuration, given the windows so far.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use nalgebra::{DMatrix, DVector};

use super::comparison::{self, Comparison};
use super::constants::{DRAW_SLOPE, FULL_LOAD_SHARE, HEADROOM, IDLE_SHARE, PAUSE_MODEL_SD};
use super::effect::Effect;
use super::noise::Noise;
use super::prior::{self, Prior, Quantity, Site};
use super::space::{Point, Space};
use super::work::WorkModel;
use crate::types::record::WindowRecord;
use crate::types::units::{Seconds, Watts};

/// A draw at the limit found is the mean of this many of the latest windows there.
const LATEST_AT_FOUND: usize = 24;
/// A limit's log times on the steps and on other work are alike up to this difference.
const LEAST_DIFFERENCE: f64 = 0.05;

#[derive(Clone, Debug)]
pub struct Surface {
    /// In the user's own configuration, summed over the devices.
    pub own_draw: Watts,
    /// In the latest visit to it.
    pub own_pace: Seconds,
    /// The log time that the latest control block showed.
    confirmed: f64,
    pub work: WorkModel,
    /// The points that have been compared with another.
    pub tried: BTreeSet<Point>,
    pub noise: Noise,
    limits: Vec<Watts>,
    devices: f64,
    prior: Prior,
    time: Process,
    draw: Process,
    /// Those that have been asked for.
    beliefs: RefCell<BTreeMap<Point, Belief>>,
}

/// The posterior of a Gaussian process, given noisy differences between some sites.
#[derive(Clone, Debug)]
struct Process {
    quantity: Quantity,
    sites: Vec<Site>,
    /// It turns a site's prior covariances with `sites` into those with the whitened readings.
    whitening: DMatrix<f64>,
    /// The whitened readings, less their prior means.
    surprises: DVector<f64>,
}

#[derive(Clone, Debug)]
struct Belief {
    site: Site,
    effect: Effect,
    /// The covariances of its time, and of its draw, with the whitened readings.
    loadings: [DVector<f64>; 2],
}

impl Surface {
    /// Fits the surface to the windows. There is none until there is a window in the user's own configuration.
    pub fn fit(space: &Space, devices: usize, windows: &[WindowRecord]) -> Option<Surface> {
        let work = WorkModel::fit(&comparison::placed(windows, space));
        let observations = comparison::observe(windows, space, &work);
        let comparisons = comparison::comparisons(&observations);
        let at_found = || observations.iter().rev().filter(|one| one.point.limit == 0);
        let draw_at = |point: Point| {
            let latest = at_found().filter(|one| one.point == point).take(LATEST_AT_FOUND);
            comparison::mean_draw(latest) * (1.0 / devices as f64)
        };
        let points = BTreeSet::from_iter(at_found().map(|one| one.point));
        let own_draw = draw_at(*points.get(&Point::OWN)?) * devices as f64;
        let mut visits = comparison::blocks(&observations).flat_map(comparison::visits);
        let own_pace = comparison::mean_pace(visits.rfind(|visit| visit[0].point == Point::OWN)?);
        let draws = points.iter().map(|&point| (point.levels, draw_at(point))).collect();
        let prior = Prior::new(space, (draws, draw_at(at_found().next()?.point)));
        let tried = BTreeSet::from_iter(comparisons.iter().flat_map(|one| [one.base, one.other]));
        let confirmed =
            comparisons.iter().rfind(|one| one.base == Point::OWN).map_or(0.0, |one| one.log_time);
        let given = |noise: Noise| {
            let draws = pooled(&comparisons, |one| (one.log_draw, noise.of_comparison(one).1));
            let sites = tried.iter().map(|&point| prior.site(point)).collect();
            let draw = Process::fit(&prior, Quantity::Draw, sites, draws)?;
            let times =
                pooled(&comparisons, |one| (noise.log_time_of(one), noise.of_comparison(one).0));
            let sites = tried.iter().map(|&point| with_fall(&prior, &draw, point)).collect();
            let time = Process::fit(&prior, Quantity::Time, sites, times)?;
            let (tried, limits, prior) = (tried.clone(), space.limits.clone(), prior.clone());
            let (devices, beliefs) = (devices as f64, RefCell::default());
            Some(Surface {
                own_draw,
                own_pace,
                confirmed,
                work: work.clone(),
                tried,
                noise,
                limits,
                devices,
                prior,
                time,
                draw,
                beliefs,
            })
        };
        // The noise is measured around the surface, and the surface is fitted given the noise.
        let first = given(Noise::of(&[], |_| Effect::default()))?;
        (0..2).try_fold(first, |fit, _| given(Noise::of(&observations, |point| fit.effect(point))))
    }

    /// On the training steps. A limit cannot make them quicker, but the mean is left free to say so,
    /// since cutting it off at 0 would bias it.
    pub fn effect(&self, point: Point) -> Effect {
        if let Some(belief) = self.beliefs.borrow().get(&point) {
            return belief.effect;
        }
        let site = with_fall(&self.prior, &self.draw, point);
        let [time, draw] = [&self.time, &self.draw].map(|one| one.at(&self.prior, &site));
        let effect = Effect { log_time: time.0, log_draw: draw.0 };
        self.beliefs
            .borrow_mut()
            .insert(point, Belief { site, effect, loadings: [time.1, draw.1] });
        effect
    }

    /// The part of that which the limit adds to the other settings' effect.
    pub fn effect_of_limit(&self, point: Point) -> Effect {
        self.effect(point).less(self.effect(point.at_found()))
    }

    /// How much of the values' gain in log time rests on other comparisons than the latest control block.
    /// A job that speeds up by itself in the middle of those would look the same.
    pub fn unconfirmed(&self, point: Point) -> f64 {
        (self.confirmed.min(0.0) - self.effect(point).log_time).max(0.0)
            * f64::from(!point.has_own_values())
    }

    /// The variances of the log time and the log draw at one point against another.
    pub fn variances(&self, point: Point, against: Point) -> (f64, f64) {
        self.variances_of(&[(point, 1.0), (against, -1.0)])
    }

    /// The variances of the log time and the log draw, for the sum of the points' figures times their weights.
    pub fn variances_of(&self, weighted: &[(Point, f64)]) -> (f64, f64) {
        weighted.iter().for_each(|&(point, _)| _ = self.effect(point));
        let beliefs = self.beliefs.borrow();
        let terms =
            || weighted.iter().filter_map(|(point, weight)| Some((beliefs.get(point)?, weight)));
        let variance = |part: usize, quantity| {
            let covariance = |a: &Belief, b: &Belief| {
                self.prior.covariance(quantity, &a.site, &b.site)
                    - a.loadings[part].dot(&b.loadings[part])
            };
            let sum: f64 = terms()
                .flat_map(|(a, x)| terms().map(move |(b, y)| x * y * covariance(a, b)))
                .sum();
            sum.max(0.0)
        };
        (variance(0, Quantity::Time), variance(1, Quantity::Draw))
    }

    /// On steps that load the card fully, by the prior. That is what a changed job may become.
    pub fn effect_at_full_load(&self, point: Point) -> Effect {
        self.effect(point.at_found()).plus(self.limit_at_full_load(point))
    }

    /// On the GPU's other work, such as evaluation, which no window measures. Only the limit bears on it,
    /// and its load is taken to lie between the steps' and a full one. With the sd of its log time.
    pub fn effect_on_other_work(&self, point: Point) -> (Effect, f64) {
        let (steps, full) = (self.effect_of_limit(point), self.limit_at_full_load(point));
        let between = Effect {
            log_time: f64::midpoint(steps.log_time, full.log_time),
            log_draw: f64::midpoint(steps.log_draw, full.log_draw),
        };
        (between, (full.log_time - steps.log_time) / 2.0 + PAUSE_MODEL_SD * steps.log_time.abs())
    }

    /// Whether the limit is taken to slow other work clearly more than the steps, as when those wait for their input.
    pub fn slows_other_work_more(&self, point: Point) -> bool {
        let (steps, (other, _)) = (self.effect_of_limit(point), self.effect_on_other_work(point));
        other.log_time - steps.log_time >= LEAST_DIFFERENCE
    }

    /// The draw of the steps at a point, and that of an idle card, both summed over the devices.
    pub fn draws(&self, point: Point) -> (Watts, Watts) {
        let busy = self.own_draw * self.effect(point).log_draw.exp();
        let top = self.limits.first().map_or(busy, |&found| found * self.devices);
        (busy, (top * IDLE_SHARE).min(busy * 0.7))
    }

    /// The index of the lowest limit that has been tried.
    pub fn deepest_limit(&self) -> usize {
        self.tried.iter().map(|point| point.limit).max().unwrap_or(0)
    }

    /// The highest limit that is sure to bind at these values, or the lowest one tried if that is lower.
    pub fn frontier(&self, point: Point) -> Watts {
        let binding = self.prior.free_draw(point) * (1.0 / HEADROOM);
        self.limits.get(self.deepest_limit()).map_or(binding, |&lowest| lowest.min(binding))
    }

    fn limit_at_full_load(&self, point: Point) -> Effect {
        if point.limit == 0 {
            return Effect::default();
        }
        let full_load = (self.limits[0] * FULL_LOAD_SHARE).max(self.prior.free_draw(point));
        let fall = DRAW_SLOPE.0 * (full_load / (self.limits[point.limit] * HEADROOM)).ln().max(0.0);
        let steps = self.effect_of_limit(point);
        Effect {
            log_time: prior::time_at_fall(fall).max(steps.log_time),
            log_draw: (-fall).min(steps.log_draw),
        }
    }
}

/// By the two points that were compared, a difference and its variance.
type Readings = BTreeMap<(Point, Point), (f64, f64)>;

fn pooled(comparisons: &[Comparison], reading: impl Fn(&Comparison) -> (f64, f64)) -> Readings {
    let mut sums = Readings::new();
    for comparison in comparisons {
        let (value, variance) = reading(comparison);
        let (sum, precision) = sums.entry((comparison.other, comparison.base)).or_default();
        (*sum, *precision) = (*sum + value / variance, *precision + 1.0 / variance);
    }
    sums.into_iter()
        .map(|(pair, (sum, precision))| (pair, (sum / precision, 1.0 / precision)))
        .collect()
}

fn with_fall(prior: &Prior, draw: &Process, point: Point) -> Site {
    let (mut site, log_draw) = (prior.site(point), |point| draw.at(prior, &prior.site(point)).0);
    if point.limit > 0 {
        site.fall = (log_draw(point.at_found()) - log_draw(point)).max(0.0);
    }
    site
}

impl Process {
    fn fit(
        prior: &Prior,
        quantity: Quantity,
        sites: Vec<Site>,
        readings: Readings,
    ) -> Option<Process> {
        let (pairs, values): (Vec<_>, Vec<_>) = readings.into_iter().unzip();
        let (rows, columns) = (pairs.len(), sites.len());
        let differences = DMatrix::from_fn(rows, columns, |row, column| {
            f64::from(sites[column].point == pairs[row].0)
                - f64::from(sites[column].point == pairs[row].1)
        });
        let covariances = DMatrix::from_fn(columns, columns, |a, b| {
            prior.covariance(quantity, &sites[a], &sites[b])
        });
        let means = DVector::from_fn(columns, |site, _| prior.mean(quantity, &sites[site]));
        let noise = DMatrix::from_diagonal(&DVector::from_fn(rows, |row, _| values[row].1));
        let root =
            (&differences * covariances * differences.transpose() + noise).cholesky()?.unpack();
        let residuals = DVector::from_fn(rows, |row, _| values[row].0) - &differences * means;
        let (whitening, surprises) =
            (root.solve_lower_triangular(&differences)?, root.solve_lower_triangular(&residuals)?);
        Some(Process { quantity, sites, whitening, surprises })
    }

    /// The posterior mean at `site`, and its covariances with the whitened readings.
    fn at(&self, prior: &Prior, site: &Site) -> (f64, DVector<f64>) {
        let covariance =
            |other: usize, _| prior.covariance(self.quantity, site, &self.sites[other]);
        let loadings = &self.whitening * DVector::from_fn(self.sites.len(), covariance);
        (prior.mean(self.quantity, site) + loadings.dot(&self.surprises), loadings)
    }
}
