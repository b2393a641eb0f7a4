//! The search over declared settings, on jobs whose steps take exactly what a table says.

use leanburn::unstable::{Declaration, Machine, Past, declaration, drive, micro_batch_size};
use leanburn::{Job, Joules, Seconds, Summary, Watts};

/// `time` gives a step's seconds at the labels of its values, or `None` if they do not fit in memory.
struct Table<F> {
    settings: Vec<Declaration>,
    time: F,
    /// The seconds that the first use of any second value adds.
    start: f64,
    steps: Vec<Vec<String>>,
    seconds: f64,
}

impl<F: Fn(&[String]) -> Option<f64>> Machine for Table<F> {
    fn limits(&self) -> (Watts, Watts) {
        (Watts(300.0), Watts(300.0))
    }

    fn settings(&self) -> Vec<Declaration> {
        self.settings.clone()
    }

    fn configure(&mut self, levels: &[u8]) -> bool {
        let labels = Vec::from_iter(
            self.settings
                .iter()
                .zip(levels)
                .map(|(one, &level)| one.values[usize::from(level)].label.clone()),
        );
        let Some(time) = (self.time)(&labels) else { return false };
        self.seconds +=
            time + if levels[0] == 1 && !self.steps.contains(&labels) { self.start } else { 0.0 };
        self.steps.push(labels);
        true
    }

    fn step(&mut self, _: Watts) {}

    fn validate(&mut self, _: Watts) {}

    fn read(&mut self) -> (Seconds, Joules) {
        (Seconds(self.seconds), Joules(200.0 * self.seconds))
    }
}

/// Returns the values of each step, and the summary.
fn train(
    past: &mut Past,
    (steps, start): (usize, f64),
    settings: &[Declaration],
    time: impl Fn(&[String]) -> Option<f64>,
) -> (Vec<Vec<String>>, Summary) {
    let mut table =
        Table { settings: settings.to_vec(), time, start, steps: Vec::new(), seconds: 0.0 };
    let summary = drive(Job::new("job").start_at(64).max_epochs(1), steps, &mut table, past)
        .unwrap()
        .unwrap();
    (table.steps, summary)
}

fn compiler(start_s: f64) -> [Declaration; 1] {
    let mut compiler = declaration("compiled", vec!["no".into(), "yes".into()]).unwrap();
    compiler.values[1].start_s = start_s;
    [compiler]
}

fn count(steps: &[Vec<String>], label: &str) -> usize {
    steps.iter().filter(|labels| labels[0] == label).count()
}

#[test]
fn an_optimum_between_two_tried_sizes_is_found() {
    for (own, spill) in [(1, 2.0), (2, 1.6), (2, 2.2), (4, 1.6), (4, 3.0), (8, 1.6)] {
        let time = |labels: &[String]| {
            let size: f64 = labels[0].parse().unwrap();
            Some((1.0 + 24.0 / size) * if size > 16.0 { spill * 1.5 } else { 1.0 })
        };
        let (_, summary) = train(
            &mut Past::default(),
            (1000, 0.0),
            &[micro_batch_size::declaration(own, 64)],
            time,
        );
        assert_eq!(summary.micro_batch_size(), Some(16), "{own} {spill} {summary}");
    }
}

#[test]
fn a_value_that_pays_only_with_smaller_parts_is_found() {
    let mut recompute = declaration("recompute", vec!["all".into(), "none".into()]).unwrap();
    (recompute.values[0].memory, recompute.values[1].memory, recompute.values[1].log_time) =
        (Some(0.0), Some(2.0), -0.25);
    let time = |labels: &[String]| {
        let (size, recomputes) = (labels[0].parse::<f64>().unwrap(), labels[1] == "all");
        (size <= if recomputes { 8.0 } else { 2.0 })
            .then(|| (4.0 + 0.5 / size) * if recomputes { 1.0 } else { 0.7 })
    };
    let (_, summary) = train(
        &mut Past::default(),
        (1000, 0.0),
        &[micro_batch_size::declaration(8, 64), recompute],
        time,
    );
    assert_eq!(
        (summary.micro_batch_size(), summary.setting("recompute")),
        (Some(2), Some("none")),
        "{summary}"
    );
}

#[test]
fn a_value_that_is_dear_to_start_is_tried_only_if_it_can_repay_that_and_its_price_is_spent() {
    let time = |labels: &[String]| Some(if labels[0] == "yes" { 0.7 } else { 1.0 });
    let (steps, summary) = train(&mut Past::default(), (200, 60.0), &compiler(60.0), time);
    assert_eq!(count(&steps, "yes"), 0);
    assert!(summary.to_string().contains("could not repay"), "{summary}");

    let (steps, summary) = train(&mut Past::default(), (4000, 60.0), &compiler(60.0), time);
    let truth = (4060.0 - 0.3 * count(&steps, "yes") as f64) / 4000.0 - 1.0;
    let claim = summary.net_time_change().unwrap();
    assert!(truth < -0.26 && (claim.estimate() - truth).abs() < 0.005, "{truth} {summary}");
}

#[test]
fn a_price_that_nobody_declared_is_paid_in_one_run_alone() {
    let (mut past, time) =
        (Past::default(), |labels: &[String]| Some(if labels[0] == "yes" { 0.9 } else { 1.0 }));
    let uses =
        [(); 3].map(|()| count(&train(&mut past, (200, 60.0), &compiler(0.0), time).0, "yes"));
    assert!(uses[0] > 0 && uses[1..] == [0, 0], "{uses:?}");
}

#[test]
fn a_plain_gain_is_taken_within_a_few_steps_and_later_runs_start_with_it() {
    let (mut past, setting) = (Past::default(), [micro_batch_size::declaration(1, 16)]);
    let time = |labels: &[String]| Some(2.0 + 16.0 / labels[0].parse::<f64>().unwrap());
    let at_own = [(); 4].map(|()| count(&train(&mut past, (60, 0.0), &setting, time).0, "1"));
    assert!(at_own[0] <= 8 && at_own[1..].iter().all(|&steps| steps <= 4), "{at_own:?}");
}

#[test]
fn what_did_not_fit_is_not_tried_again_in_the_next_run() {
    let (mut past, failures) = (Past::default(), std::cell::Cell::new(0));
    let time = |labels: &[String]| {
        let size: f64 = labels[0].parse().unwrap();
        failures.set(failures.get() + usize::from(size > 4.0));
        (size <= 4.0).then(|| 2.0 + 16.0 / size)
    };
    let failed = [(); 2].map(|()| {
        let summary = train(&mut past, (300, 0.0), &[micro_batch_size::declaration(1, 64)], time).1;
        assert_eq!(summary.micro_batch_size(), Some(4));
        failures.take()
    });
    assert!(failed[0] > 0 && failed[1] == 0, "{failed:?}");
}
