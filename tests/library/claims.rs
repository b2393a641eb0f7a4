//! What the experiment promises, on generated jobs. No constant was chosen on these seeds.
//!
//! Each bar leaves room for chance. A rate that is as promised passes it 99 times in 100.

#[allow(dead_code)]
#[path = "../../benches/jobs/mod.rs"]
mod jobs;

use std::ops::Range;
use std::sync::LazyLock;

use jobs::settings::{self, LONG, Length, SHORT};
use jobs::{limit, mean};
use leanburn::unstable::{Declaration, Machine, Past, declaration, drive};
use leanburn::{Job, Joules, Seconds, Watts};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;

const SEEDS: Range<u64> = 50_000..50_150;

static OF_LIMIT: LazyLock<Vec<limit::Outcome>> =
    LazyLock::new(|| SEEDS.into_par_iter().map(|seed| limit::play(seed, false).unwrap()).collect());
static OF_SHORT_RUNS: LazyLock<Vec<[settings::Outcome; 2]>> =
    LazyLock::new(|| of_settings(SEEDS, SHORT, false));
static OF_LONG_RUNS: LazyLock<Vec<[settings::Outcome; 2]>> =
    LazyLock::new(|| of_settings(50_000..50_080, LONG, false));

fn of_settings(seeds: Range<u64>, length: Length, is_bounded: bool) -> Vec<[settings::Outcome; 2]> {
    seeds
        .into_par_iter()
        .map(|seed| settings::play(seed, length, is_bounded, false).unwrap())
        .collect()
}

#[test]
fn intervals_hold_the_truth_and_are_narrow_enough_to_show_a_saving() {
    let of_limit = OF_LIMIT.iter().flat_map(|one| one.claims);
    let of_limit =
        Vec::from_iter(of_limit.map(|(claim, truth)| [claim.low(), claim.high(), truth]));
    let [of_short, of_long] = [&OF_SHORT_RUNS, &OF_LONG_RUNS]
        .map(|runs| Vec::from_iter(runs.iter().flatten().flat_map(|one| one.claims)));
    for claims in [of_limit, of_short, of_long] {
        let holds = |&[low, high, truth]: &[f64; 3]| (low - 1e-9..=high + 1e-9).contains(&truth);
        let held = mean(claims.iter().map(|claim| f64::from(holds(claim))));
        let large = claims.iter().filter(|[_, _, truth]| *truth < -0.15);
        let shown = mean(large.map(|[_, high, _]| f64::from(*high < 0.0)));
        assert!(held >= 0.91 && shown >= 0.85, "{held} hold, and {shown} show a large saving");
    }
}

#[test]
fn the_slowdown_stays_within_its_bound() {
    let of_limit = Vec::from_iter(OF_LIMIT.iter().filter_map(|one| one.ours.breach));
    let of_settings =
        of_settings(SEEDS, SHORT, true).iter().filter_map(|both| both[0].breach).collect();
    for (breaches, [over, far_over]) in [(of_limit, [6, 2]), (of_settings, [18, 6])] {
        let past = |margin: f64| breaches.iter().filter(|&&breach| breach > margin).count();
        assert!(
            breaches.len() >= 40 && past(0.0) <= over && past(0.01) <= far_over,
            "{breaches:.3?}"
        );
    }
}

#[test]
fn tuning_is_hardly_ever_dearer_than_not_tuning_and_takes_most_of_the_gain() {
    let of_limit = Vec::from_iter(OF_LIMIT.iter().map(|one| (one.ours.cost, one.ours.best_cost)));
    let of_run = |runs: &[[settings::Outcome; 2]], run: usize| {
        Vec::from_iter(runs.iter().map(|both| (both[run].cost, both[run].best_cost)))
    };
    for (costs, least_best, least_gain) in [
        (of_limit, 0.02, 0.8),
        (of_run(&OF_SHORT_RUNS, 0), 0.1, 0.72),
        (of_run(&OF_LONG_RUNS, 0), 0.1, 0.87),
        (of_run(&OF_LONG_RUNS, 1), 0.1, 0.92),
    ] {
        let dearer = costs.iter().filter(|(cost, _)| *cost > 0.02).count();
        let gainful = costs.iter().filter(|(_, best)| *best < -least_best);
        let gain = mean(gainful.map(|(cost, best)| (cost / best).min(1.0)));
        assert!(
            dearer <= 4 && gain >= least_gain,
            "{dearer} are dearer, and {gain} of the gain is taken"
        );
    }
}

/// Each batch is padded to its longest text, so the user's own steps are far more uneven than trimmed ones.
struct Padded {
    random: Xoshiro256PlusPlus,
    is_trimmed: bool,
    tuned: Seconds,
    untuned: Seconds,
}

impl Machine for Padded {
    fn limits(&self) -> (Watts, Watts) {
        (Watts(250.0), Watts(250.0))
    }

    fn settings(&self) -> Vec<Declaration> {
        let mut trimmed = declaration("trimmed", vec!["no".into(), "yes".into()]).unwrap();
        // The package guesses the gain from the first step's texts.
        trimmed.values[1].log_time = -0.7;
        vec![trimmed]
    }

    fn configure(&mut self, levels: &[u8]) -> bool {
        self.is_trimmed = levels[0] == 1;
        true
    }

    fn step(&mut self, _: Watts) {
        let [texts, longest] = [0.05, 0.5]
            .map(|deviation| (deviation * self.random.sample::<f64, _>(StandardNormal)).exp());
        let (trimmed, padded) = (Seconds(2.0 * texts), Seconds(6.0 * texts * longest));
        self.tuned += if self.is_trimmed { trimmed } else { padded };
        self.untuned += padded;
    }

    fn validate(&mut self, _: Watts) {}

    fn read(&mut self) -> (Seconds, Joules) {
        (self.tuned, Watts(200.0) * self.tuned)
    }
}

/// A few of such steps seldom show the longest ones, so an interval that misses understates the saving.
#[test]
fn a_saving_is_not_overstated_where_only_the_users_own_steps_are_uneven() {
    for steps in [60, 400] {
        let claims = SEEDS.map(|seed| {
            let (random, zero) = (Xoshiro256PlusPlus::seed_from_u64(seed), Seconds(0.0));
            let mut padded = Padded { random, is_trimmed: false, tuned: zero, untuned: zero };
            let job = Job::new("job").start_at(8).max_epochs(1).seed(seed);
            let summary = drive(job, steps, &mut padded, &mut Past::default()).unwrap().unwrap();
            (summary.net_time_change().unwrap(), padded.tuned / padded.untuned - 1.0)
        });
        let claims = Vec::from_iter(claims);
        let share = |is_so: fn(f64, f64, f64) -> bool| {
            mean(
                claims.iter().map(|(claim, truth)| is_so(claim.low(), claim.high(), *truth).into()),
            )
        };
        let held = share(|low, high, truth| (low - 1e-9..=high + 1e-9).contains(&truth));
        let overstated = share(|_, high, truth| truth > high + 1e-9);
        let shown = share(|_, high, _| high < 0.0);
        assert!(overstated <= 0.04 && held >= 0.8 && shown >= 0.9, "{overstated}, {held}, {shown}");
    }
}

/// A card of 300 W, and what its work has taken there with leanburn and without.
#[derive(Default)]
struct Card {
    tuned: [f64; 2],
    untuned: [f64; 2],
}

impl Card {
    const LIMITS: (Watts, Watts) = (Watts(100.0), Watts(300.0));

    /// The seconds and joules of kernels that overlap the wait for their input.
    fn usage(limit: Watts, kernels: f64, input: f64) -> [f64; 2] {
        let fall = (Card::LIMITS.1 / limit).ln();
        let busy = kernels * (0.15 * fall + 0.5 * fall * fall).exp();
        [busy.max(input), 0.97 * limit.0 * busy + 50.0 * (input - busy).max(0.0)]
    }

    fn work(&mut self, limit: Watts, kernels: f64, input: f64) {
        for (sums, limit) in [(&mut self.tuned, limit), (&mut self.untuned, Card::LIMITS.1)] {
            sums.iter_mut()
                .zip(Card::usage(limit, kernels, input))
                .for_each(|(sum, one)| *sum += one);
        }
    }
}

/// A loop of 6,000 steps, which `step` carries out by their number.
struct Loop<Step>(Card, usize, Step);

impl<Step: FnMut(&mut Card, Watts, usize)> Machine for Loop<Step> {
    fn limits(&self) -> (Watts, Watts) {
        Card::LIMITS
    }

    fn step(&mut self, limit: Watts) {
        self.2(&mut self.0, limit, self.1);
        self.1 += 1;
    }

    fn validate(&mut self, _: Watts) {}

    fn read(&mut self) -> (Seconds, Joules) {
        (Seconds(self.0.tuned[0]), Joules(self.0.tuned[1]))
    }
}

/// The true change of the energy, and the interval and the truth of the time's.
fn of_loop(seed: u64, step: impl FnMut(&mut Card, Watts, usize)) -> (f64, [f64; 3]) {
    let mut machine = Loop(Card::default(), 0, step);
    let job = Job::new("job").start_at(8).max_epochs(1).eta(1.0).seed(seed);
    let summary = drive(job, 6000, &mut machine, &mut Past::default()).unwrap().unwrap();
    let [time, energy] = [0, 1].map(|part| machine.0.tuned[part] / machine.0.untuned[part] - 1.0);
    let claim = summary.net_time_change().unwrap();
    (energy, [claim.low(), claim.high(), time])
}

/// Each batch is as long as its longest text. A pass over the data that ends within a group breaks the rhythm.
#[test]
fn batches_that_are_sorted_by_length_save_nearly_as_much_as_even_ones() {
    let sorted = |seed: u64, pass: usize| {
        let (mut random, mut group) = (Xoshiro256PlusPlus::seed_from_u64(seed), Vec::new());
        let size = random.random_range(20..80);
        of_loop(seed, |card, limit, step| {
            if group.is_empty() || step % pass == 0 {
                let length = |_| (0.5 * random.sample::<f64, _>(StandardNormal)).exp();
                let mut lengths = Vec::from_iter((0..32 * size).map(length));
                lengths.sort_by(f64::total_cmp);
                group = lengths.chunks(32).map(|batch| batch[31]).collect();
            }
            card.work(limit, 0.1 * group.pop().unwrap(), 0.0);
        })
    };
    let (even, _) = of_loop(0, |card, limit, _| card.work(limit, 0.1, 0.0));
    for (pass, least_share) in [(6000, 0.93), (1013, 0.78)] {
        let runs: Vec<_> =
            (50_000..50_060).into_par_iter().map(|seed| sorted(seed, pass)).collect();
        let share = mean(runs.iter().map(|run| run.0 / even));
        let held =
            mean(runs.iter().map(|(_, [low, high, truth])| (low..=high).contains(&truth).into()));
        assert!(
            share >= least_share && held >= 0.88,
            "{pass}: {share} of the saving, and {held} hold"
        );
    }
}

#[test]
fn the_slowdown_of_rare_evaluations_among_steps_that_wait_for_input_is_not_denied() {
    let runs = (50_000..50_020).map(|seed| {
        of_loop(seed, |card, limit, step| {
            card.work(limit, 0.05, 0.2);
            card.work(limit, if step % 1000 == 999 { 60.0 } else { 0.0 }, 0.0);
        })
    });
    let claims = Vec::from_iter(runs.map(|run| run.1));
    assert!(claims.iter().all(|[_, high, truth]| truth <= high), "{claims:.3?}");
}

/// Its evaluations load the card fully. They come after `every` so many steps, and after each epoch.
#[derive(Default)]
struct Evaluating {
    card: Card,
    steps: usize,
    every: usize,
    /// The seconds of a step's wait for its input, and of an evaluation.
    input: f64,
    evaluation: f64,
    limits: Vec<Watts>,
}

impl Machine for Evaluating {
    fn limits(&self) -> (Watts, Watts) {
        Card::LIMITS
    }

    fn step(&mut self, limit: Watts) {
        self.card.work(limit, 0.05, self.input);
        self.limits.push(limit);
        self.steps += 1;
    }

    fn validates_now(&self) -> bool {
        self.steps.is_multiple_of(self.every)
    }

    fn validate(&mut self, limit: Watts) {
        self.card.work(limit, self.evaluation, 0.0);
        self.limits.push(limit);
    }

    fn read(&mut self) -> (Seconds, Joules) {
        (Seconds(self.card.tuned[0]), Joules(self.card.tuned[1]))
    }
}

#[test]
fn an_aside_in_every_step_does_not_keep_changing_the_limit() {
    let mut machine = Evaluating { every: 1, input: 0.2, evaluation: 0.002, ..Default::default() };
    let job = Job::new("job").start_at(8).max_epochs(1).max_slowdown(1.05);
    drive(job, 2000, &mut machine, &mut Past::default()).unwrap();
    let low = machine.limits.iter().filter(|&&limit| limit < Watts(150.0)).count();
    machine.limits.dedup();
    assert!(low > 2000 && machine.limits.len() < 100, "{low}, {}", machine.limits.len());
}

#[test]
fn an_evaluation_after_steps_that_load_the_card_saves_energy_within_the_bound() {
    let mut machine = Evaluating { every: usize::MAX, evaluation: 100.0, ..Default::default() };
    let job = Job::new("job").start_at(8).max_epochs(8).max_slowdown(1.1);
    drive(job, 600, &mut machine, &mut Past::default()).unwrap();
    let [time, energy] = [0, 1].map(|part| machine.card.tuned[part] / machine.card.untuned[part]);
    // The steps are under a quarter of the run, so they cannot save this much alone.
    assert!(time <= 1.1 && energy < 0.88, "{time}, {energy}");
}

#[test]
fn an_evaluation_that_the_loop_announces_keeps_the_bound_and_the_steps_keep_their_saving() {
    let of_step = |limit| Card::usage(limit, 0.05, 0.2)[1];
    for (epochs, every) in [(1, usize::MAX), (3, usize::MAX), (1, 700), (2, 131)] {
        let mut past = Past::default();
        for _ in 0..3 {
            let mut machine =
                Evaluating { every, input: 0.2, evaluation: 100.0, ..Default::default() };
            let job = Job::new("job").start_at(8).max_epochs(epochs).max_slowdown(1.05);
            let summary = drive(job, 1000, &mut machine, &mut past).unwrap().unwrap();
            let Card { tuned, untuned } = machine.card;
            let most = (of_step(Card::LIMITS.1) - of_step(Watts(130.0))) * machine.steps as f64;
            let (time, share) = (tuned[0] / untuned[0] - 1.0, (untuned[1] - tuned[1]) / most);
            let claim = summary.net_time_change().unwrap();
            assert!(time <= 0.05 && share > 0.7, "{epochs}, {every}: {time} slower, {share}");
            assert!(time <= claim.high() + 1e-3, "{epochs}, {every}: {time} is above {claim:?}");
        }
    }
}

#[test]
fn a_later_run_expects_the_hidden_evaluation_that_ended_the_last_one() {
    let mut past = Past::default();
    let slowdowns = [(); 12].map(|()| {
        let mut machine = Loop(Card::default(), 0, |card: &mut Card, limit, step| {
            card.work(limit, 0.05, 0.2);
            card.work(limit, if step == 999 { 100.0 } else { 0.0 }, 0.0);
        });
        let job = Job::new("job").start_at(8).max_epochs(1).max_slowdown(1.05);
        drive(job, 1000, &mut machine, &mut past).unwrap();
        machine.0.tuned[0] / machine.0.untuned[0]
    });
    assert!(
        slowdowns[0] > 1.2 && slowdowns[1..].iter().all(|&later| later < 1.06),
        "{slowdowns:.3?}"
    );
}
