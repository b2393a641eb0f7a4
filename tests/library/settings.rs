//! Settings of the user's own. With no GPU, their cost is the time that the steps really take.

use std::time::Duration;

use leanburn::{BoxError, Gpu, Run};

use super::common::{assert_says, column, table};
use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernel {
    Direct,
    Tiled,
}

fn open(results: &tempfile::TempDir, job: Job) -> Tuner {
    simulated(results, job).gpu(Gpu::None).window_steps(1, 3)
}

fn job() -> Job {
    Job::new("job").start_at(8)
}

/// Returns the kernel of each step.
fn fit(run: &mut Run) -> Result<Vec<Kernel>, BoxError> {
    let kernel = run.setting("kernel", [Kernel::Direct, Kernel::Tiled])?;
    let step = |_| {
        std::thread::sleep(Duration::from_millis(if *kernel.value() == Kernel::Tiled {
            2
        } else {
            20
        }));
        *kernel.value()
    };
    Ok(run.batches(0..400).map(step).collect())
}

#[test]
fn the_cheaper_value_is_chosen_stored_by_name_and_shown_with_its_costs() {
    let results = results();
    let mut tuner = open(&results, job());
    let steps = tuner.train(fit).unwrap();
    assert!(
        steps[0] == Kernel::Direct
            && steps.iter().filter(|&&one| one == Kernel::Tiled).count() > 300
    );
    let summary = tuner.summary().unwrap();
    assert_eq!(summary.setting("kernel"), Some("Tiled"));
    assert_says(
        summary.to_string(),
        &["Setting kernel: Tiled, in place of Direct. A step costs 100% at Direct"],
    );
    assert_eq!(column(&table(&results, "runs"), "settings"), [r#"{"kernel":"Tiled"}"#]);
    assert_eq!(table(&results, "windows")[0].text("settings"), r#"{"kernel":"Direct"}"#);
}

#[test]
fn a_kept_setting_never_changes_and_a_name_that_is_none_is_warned_of() {
    let results = results();
    let mut tuner = open(&results, job().keep(["kernel", "kernal", "padding"]).max_steps(60));
    let heard = Heard::from(&tuner);
    assert_eq!(tuner.train(fit).unwrap(), [Kernel::Direct; 60]);
    assert_says(&heard.warnings()[0], &["\"kernal\" is to be kept", "[\"kernel\"]"]);
    let summary = tuner.summary().unwrap().to_string();
    assert!(summary.lines().count() == 3 && summary.contains("Direct is kept"), "{summary}");
}

#[test]
fn a_setting_that_is_not_read_or_comes_late_keeps_its_value_and_saves_nothing() {
    for is_late in [false, true] {
        let results = results();
        let mut tuner = open(&results, job());
        let heard = Heard::from(&tuner);
        let values = tuner.train(|run| {
            let mut setting = (!is_late).then(|| run.setting("x", [1, 2])).transpose()?;
            for _ in run.batches(0..100).skip(20) {
                setting = setting.map_or_else(|| run.setting("x", [1, 2]), Ok).map(Some)?;
            }
            Ok(setting.map(|setting| *setting.value()))
        });
        assert_eq!(values.unwrap(), Some(1));
        assert_says(
            heard.warnings().concat(),
            &[["does not read `x`", "after the first step"][usize::from(is_late)]],
        );
        assert_eq!(tuner.summary().unwrap().net_time_change().unwrap().estimate(), 0.0);
    }
}

#[test]
fn a_value_at_which_a_training_has_crashed_is_left_out_of_the_next() {
    let results = results();
    let train = || {
        open(&results, job()).train(|run| {
            let backend = run.setting("backend", ["plain", "broken"])?;
            run.batches(0..200).try_for_each(|_| {
                if *backend.value() == "broken" { Err("unsupported".into()) } else { Ok(()) }
            })
        })
    };
    assert_says(train().unwrap_err(), &["unsupported"]);
    train().unwrap();
    assert_says(table(&results, "runs")[0].text("warnings"), &["setting_failed"]);
}

#[test]
fn a_step_that_can_be_repeated_survives_a_value_that_fails() {
    let results = results();
    let trained = open(&results, job()).train(|run| {
        let backend = run.setting("backend", ["plain", "broken"])?;
        let step = |_| {
            run.with_micro_batch_size(|_| {
                if *backend.value() == "broken" { Err("unsupported".into()) } else { Ok(()) }
            })
        };
        run.batches(0..200).map(step).collect::<Result<Vec<()>, _>>()
    });
    assert_eq!(trained.unwrap().len(), 200);
    assert_says(table(&results, "runs")[0].text("warnings"), &["setting_kept"]);
}

#[test]
fn a_wrong_declaration_is_refused_with_its_cause() {
    let results = results();
    let trained = open(&results, job()).train(|run| {
        for (name, values, cause) in [
            ("a,b", vec!["x".to_owned()], "no comma"),
            ("micro_batch_size", vec!["x".to_owned()], "that name"),
            ("a", Vec::new(), "1 to 32 values"),
            ("a", vec!["x".to_owned(); 2], "same text"),
            ("a", vec!["x".repeat(65)], "over 64 bytes"),
        ] {
            assert_says(run.setting(name, values).unwrap_err(), &[cause]);
        }
        assert_says(run.setting("a", 0..).unwrap_err(), &["1 to 32 values"]);
        Ok(())
    });
    trained.unwrap();
}
