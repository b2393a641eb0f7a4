//! Settings of the user's own, from Python and in the report.

use super::common::site::{Runs, Site};
use super::common::{assert_says, parse_csv};
use super::python::installed;

/// It prints the steps that it took at the slow value.
const SCRIPT: &str = "
import leanburn, sys, time
with leanburn.tune('job', gpu='none', keep=sys.argv[1:] or None) as run:
    pause = run.setting('=kernel', {'slow, \"old\"': 0.1, '<b>quick</b>': 0.02})
    unread = run.setting('unread', [1, 2, 3])
    slow = 0
    for step in run.batches(range(int(40 if sys.argv[1:] else 600))):
        time.sleep(pause.value)
        slow += pause.value == 0.1
        run.log('loss', step) if step < 3 else None
print(slow)";

fn train(site: &Site, kept: &[&str]) -> (usize, String) {
    let ran = installed(site, "python3").args(["-S", "-c", SCRIPT]).args(kept).ok();
    (ran.output.trim().parse().unwrap(), ran.errors)
}

fn settings(site: &Site) -> serde_json::Value {
    let report: serde_json::Value =
        serde_json::from_str(&site.leanburn("report --format json").ok().output).unwrap();
    report[0]["settings"].clone()
}

#[test]
fn the_report_gives_each_settings_choice_costs_and_reason_from_the_history_or_the_files() {
    let site = Site::new();
    let (slow, errors) = train(&site, &[]);
    assert!(slow < 120, "{slow}");
    assert_says(
        errors,
        &["Setting =kernel: <b>quick</b>, in place of slow", "does not read `unread`"],
    );
    let [kernel, unread] = [0, 1].map(|index| settings(&site)[index].clone());
    assert_eq!(
        [&kernel["own"], &kernel["chosen"], &kernel["why"]],
        ["slow, \"old\"", "<b>quick</b>", "cheapest"]
    );
    assert!(
        kernel["values"][0]["cost"] == 1.0 && kernel["values"][1]["cost"].as_f64() < Some(0.6),
        "{kernel}"
    );
    assert!(unread["why"] == "ruled_out" && unread["reason"].to_string().contains("does not read"));
    assert!(!site.read("results/job/report.html").contains("<b>quick"));

    let sent = Site::new();
    sent.write("results/job/runs.csv", site.read("results/job/runs.csv"));
    assert_eq!(settings(&sent), settings(&site));

    // The logs are in the history too.
    site.leanburn("export --output copy").ok();
    assert_eq!(site.read("copy/logs.csv"), site.read("results/job/logs.csv"));
    assert_eq!(parse_csv(&site.read("copy/logs.csv")).len(), 3);
}

#[test]
fn a_run_that_keeps_everything_sums_up_in_three_lines() {
    let (slow, errors) = train(&Site::new(), &["=kernel", "unread"]);
    let summary = Vec::from_iter(
        errors.lines().filter(|line| !line.starts_with("run 1") && !line.starts_with("Report")),
    );
    assert!(
        slow == 40 && summary.len() == 3 && summary[0].starts_with("Nothing was changed"),
        "{errors}"
    );
}

#[test]
fn a_wrong_declaration_raises_at_once() {
    let source = "
import leanburn
with leanburn.tune('job', gpu='none') as run:
    for arguments, more in [(('a', 'xy'), {}), (('a', [object(), object()]), {}), (('a', [1, 1]), {}), (('', [1]), {}), (('a', [1, 2]), {'start_s': {3: 1}})]:
        try: run.setting(*arguments, **more)
        except leanburn.Error as error: print(error)
    print(run.setting('a', [print, len]).value is print)";
    let output = installed(&Site::new(), "python3").args(["-S", "-c", source]).ok().output;
    assert_eq!(output.lines().count(), 6);
    assert_says(output, &["no list", "Give a dict", "that name", "start_s", "True"]);
}

#[test]
fn later_runs_of_a_short_job_start_tuned() {
    let source = "
import leanburn
with leanburn.tune('job', batch_size=32, micro_batch_size=2, gpu='sim', power_control='off') as run:
    print([run.micro_batch_size for _ in run.batches(range(100))].count(2))";
    let site = Site::new();
    let slow = [(); 4].map(|()| {
        installed(&site, "python3")
            .args(["-S", "-c", source])
            .ok()
            .output
            .trim()
            .parse::<usize>()
            .unwrap()
    });
    assert!(slow[1..].iter().all(|&steps| steps <= 10), "{slow:?}");
}
