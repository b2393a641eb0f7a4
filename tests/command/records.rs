//! What the history and the summary say of ordinary uses of the launcher.

use serde_json::Value;

use super::common::site::{Runs, Site};
use super::common::{assert_says, column};

fn reports(site: &Site) -> Vec<Value> {
    serde_json::from_str(&site.leanburn("report --format json").ok().output).unwrap()
}

#[test]
fn what_suited_another_recipe_is_dropped_and_not_claimed() {
    let site = Site::new();
    let source = |other: f64, steps| {
        format!(
            "import time, leanburn
run = leanburn.connect()
kernel = run.setting('kernel', {{'own': 0.04, 'other': {other}}})
steps = [time.sleep(kernel.value) or kernel.value for _ in run.batches(range({steps}))]
print(sum(steps) / (0.04 * {steps}))"
        )
    };
    let train = |other, steps| -> f64 {
        let mut launcher = site.leanburn("run --job job --gpu none -- python3 -S -c");
        launcher.arg(source(other, steps)).ok().output.trim().parse().unwrap()
    };
    assert!(train(0.01, 400) < 0.6);
    // This one ends before it has compared anything.
    train(0.01, 4);
    assert_eq!(reports(&site)[0]["settings"][0]["chosen"], "own");
    assert!(train(0.08, 300) < 1.2);
    let (report, runs) = (&reports(&site)[0], site.table("runs"));
    assert_eq!(report["settings"][0]["chosen"], "own");
    assert!(runs[2].number("untuned_time_s") < runs[2].number("time_s"), "{report}");
    assert!(report["model_time_change"]["high"].as_f64().unwrap() >= 0.0, "{report}");
}

#[test]
fn a_run_with_no_steps_is_no_model_and_leaves_the_choice() {
    let site = Site::new();
    let flags = "--batch-size 64 --max-epochs 3 --eta 1";
    let help = || site.python(flags, "print('usage')").ok().errors;
    assert_says(help(), &["the run is no model"]);
    assert_eq!(reports(&site)[0]["models"], 0);
    site.toy(flags).ok();
    let before = reports(&site);
    help();
    site.python(flags, "import leanburn; leanburn.connect().log('accuracy', 0.9)").ok();
    assert!(
        before[0]["chosen"]["power_limit_w"].as_f64() < Some(250.0) && before[0]["models"] == 1
    );
    assert_eq!(reports(&site), before);
}

#[test]
fn the_steps_before_a_hard_end_are_kept() {
    for (end, code) in [("os._exit(3)", 3), ("os.kill(os.getppid(), 15); time.sleep(60)", -15)] {
        let site = Site::new();
        let source = format!(
            "import os, time, leanburn
for step in leanburn.connect().batches(range(10**6)):
    if step == 1199: {end}"
        );
        assert_eq!(site.python("", &source).code, code);
        assert_eq!(column(&site.table("runs"), "steps"), ["1200"]);
    }
}

#[test]
fn a_summary_says_where_the_time_went_and_why_nothing_was_changed() {
    let source =
        "import time, leanburn\nfor _ in leanburn.connect().batches(range(50)): time.sleep(0.01)";
    let ran = Site::new().leanburn("run --gpu none -- python3 -S -c").arg(source).ok();
    let reasons = ["No power limit could be set", "no known network", "only with a target"];
    assert_says(&ran.errors, &reasons);
    assert_eq!(ran.errors.matches("Time: in run 1, start-up").count(), 1);
}

#[test]
fn each_piece_of_advice_and_each_cost_is_that_of_its_own_setting() {
    let source = "import time, leanburn
run = leanburn.connect()
large, small = run.setting('large', {'own': 1, 'other': 0.4}), run.setting('small', {'own': 1, 'other': 0.75})
for _ in run.batches(range(1500)): time.sleep(0.04 * large.value * small.value)";
    let site = Site::new();
    site.leanburn("run --job job --gpu none -- python3 -S -c").arg(source).ok();
    let report = &reports(&site)[0];
    let cost = |setting: usize, value: usize| {
        report["settings"][setting]["values"][value]["cost"].as_f64().unwrap()
    };
    for (found, truth) in
        [(cost(0, 0), 0.75), (cost(0, 1), 0.3), (cost(1, 0), 0.4), (cost(1, 1), 0.3)]
    {
        assert!((found / truth).ln().abs() < 0.25, "{report}");
    }
    let advice = report["advice"].as_array().unwrap();
    assert!(!advice.is_empty(), "{report}");
    for piece in advice {
        let truth =
            if piece["text"].as_str().unwrap().ends_with("`large: other`.") { 0.6 } else { 0.25 };
        assert!((piece["most_saved"].as_f64().unwrap() - truth).abs() < 0.15, "{report}");
    }
}
