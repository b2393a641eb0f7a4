//! The report's estimates, where a job's settings change between its runs.

use leanburn::unstable::exact_step;
use leanburn::{Job, PowerControl, SimulatedGpu, Tuner, Watts};

use super::common::site::{Runs, Site, TOY};
use super::common::{assert_close, assert_says};
use super::report::{HEADER, PAGE, figures};

fn after(trainings: &[&str]) -> Site {
    let site = Site::new();
    trainings.iter().for_each(|flags| drop(site.toy(flags).ran()));
    site
}

fn report(site: &Site) -> String {
    site.leanburn("report").ok().output
}

fn joules(site: &Site, label: &str) -> f64 {
    figures(&site.read(PAGE), label)[0]
}

fn last_run(site: &Site) -> f64 {
    site.table("runs").last().unwrap().number("energy_j")
}

#[test]
fn the_baseline_is_what_the_same_trainings_take_untuned() {
    let train = |mode, trainings: [(usize, usize); 2]| {
        let site = Site::new();
        for (size, epochs) in trainings {
            let tuner = Tuner::open(
                site.path("results"),
                Job::new("job").start_at(size).max_epochs(epochs),
            );
            let mut tuner =
                tuner.unwrap().gpu(SimulatedGpu::v100().noise(0.0)).power_control(mode).quiet();
            let trained = tuner.train(|run| {
                while let Some(epoch) = run.next_epoch()? {
                    epoch.batches(0..25_600 / size).for_each(drop);
                }
                Ok(())
            });
            trained.and_then(|()| tuner.write_report()).unwrap();
        }
        site
    };
    for trainings in [[(32, 3), (128, 30)], [(32, 30), (32, 2)]] {
        let [tuned, untuned] =
            [PowerControl::Tune, PowerControl::Off].map(|mode| train(mode, trainings));
        assert_close(
            joules(&tuned, "All models, not tuned"),
            joules(&untuned, "Spent in total"),
            0.01,
        );
        let ((size, epochs), runs) = (trainings[1], tuned.table("runs"));
        let limit = Watts(runs[1].number("power_limit_w"));
        let step = exact_step(&SimulatedGpu::v100().noise(0.0), size as f64, limit);
        let at_chosen = step.energy().unwrap().0 * (epochs * 25_600 / size) as f64;
        assert_close(joules(&tuned, "One model, tuned"), at_chosen, 0.01);
    }
}

#[test]
fn runs_that_met_a_lower_maximum_of_epochs_are_spent_and_are_no_part_of_a_model() {
    let sizes = "--target 1 --batch-size 32 --batch-sizes 32 --max-epochs";
    let site = after(&[&format!("{sizes} 2"), &format!("{sizes} 10")]);
    assert_close(joules(&site, "One model, tuned"), last_run(&site), 0.03);
    assert!(joules(&site, "Spent in total") > 2.0 * last_run(&site));
    site.leanburn("export --format trace").ok();
    assert!(!site.read("results/job/train_trace.csv").contains("nan"));
}

#[test]
fn a_new_start_or_list_of_sizes_keeps_the_saving_and_bounds_the_choice() {
    let site = after(&["--target 1 --batch-size 32 --recurrences 16"]);
    let saved = || {
        assert_says(report(&site), &["Tuning has saved"]);
        joules(&site, "All models, not tuned") - joules(&site, "Spent in total")
    };
    let before = saved();
    site.toy("--target 1 --batch-size 1024").ok();
    assert!(before > last_run(&site) / 2.0, "{before}");
    assert_close(saved(), before, 0.2);
    site.toy("--target 1 --batch-size 32 --batch-sizes 16,32").ok();
    assert_says(report(&site), &["Chosen: batch size 32"]);
}

#[test]
fn it_says_what_was_found_and_not_applied() {
    let observed = after(&["--batch-size 32 --max-epochs 3 --eta 1 --power-control observe"]);
    assert_says(report(&observed), &["Not applied: the windows favour", "less energy"]);
    let swept = after(&["--batch-size 32 --batch-sizes 32,256 --max-epochs 3 --policy sweep"]);
    assert_says(report(&swept), &["of 2 sizes tried", "Give --batch-size 256"]);
    swept.toy("--batch-size 32 --max-epochs 3").ok();
    assert!(!report(&swept).contains("sizes tried"));
}

#[test]
fn a_slow_start_is_not_blamed_on_tuning() {
    let site = Site::new();
    let script = format!("sleep 0.5; exec python3 {TOY}");
    site.leanburn("run --job job --gpu none --batch-size 256 --max-epochs 2 -- sh -c")
        .arg(script)
        .ok();
    let (run, page) = (&site.table("runs")[0], site.read(PAGE));
    let row = page.lines().find(|line| line.contains("<th>All models, not tuned")).unwrap();
    let untuned: f64 = row.split('"').nth(3).unwrap().parse().unwrap();
    assert!(run.number("start_up_time_s") >= 0.5 && untuned >= run.number("start_up_time_s"));
}

#[test]
fn a_missing_figure_or_column_is_told_of_and_a_bad_file_stops_no_other_job() {
    let site = Site::new();
    let rows = "1,64,200,3,reached,10,2000,2000,counter\n2,64,200,3,reached,10,,,counter";
    site.write("results/job/runs.csv", format!("{HEADER}\n{rows}\n"));
    site.write("results/bad/runs.csv", "junk");
    let ran = site.leanburn("report").ran();
    assert_says(
        ran.output,
        &["2 kJ and 20 s", "No energy readings, in run 2", "not tuning is guessed"],
    );
    assert!(ran.code == 2 && ran.errors.contains("bad/runs.csv"));
}

#[test]
fn a_job_that_gets_quicker_by_itself_earns_nothing_by_that() {
    let site = Site::new();
    let header = format!(
        "{HEADER},start_batch_size,found_limit_w,epoch_time_s,epoch_energy_j,untuned_epoch_time_s,untuned_epoch_energy_j"
    );
    let row = |run: u32, size: u32, time: u32| {
        let both = format!("{time},{}", 100 * time);
        format!("{run},{size},200,1,reached,{both},,counter,8,200,{both},{both}\n")
    };
    // Size 16 takes half of what size 8 does, before the code gets ten times quicker and after.
    site.write(
        "results/job/runs.csv",
        [header + "\n", row(1, 8, 200), row(2, 16, 100), row(3, 16, 10)].concat(),
    );
    assert_says(report(&site), &["50% less energy and 50% less time than not tuning"]);
    let saved = joules(&site, "All models, not tuned") - joules(&site, "Spent in total");
    assert_close(saved, 11_000.0, 0.03);
}

#[test]
fn a_sweep_gives_one_model_for_all_its_runs() {
    let site = after(&["--target 1 --batch-size 64 --batch-sizes 32,64,128 --policy sweep"]);
    assert_says(report(&site), &["over 1 model", "has not paid"]);
    assert_says(site.leanburn("history").ok().output, &["1 model from 3 runs"]);
}

fn verdict(site: &Site) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(&site.leanburn("report --format json").ok().output)
        .unwrap()[0]
        .take()
}

#[test]
fn sizes_that_differ_by_luck_are_a_tie_and_show_no_saving() {
    let site = Site::new();
    let row = |(run, (size, epochs)): (u32, (u32, u32))| {
        format!("{run},{size},200,{epochs},reached,{epochs},{epochs}00,,counter,at least 1\n")
    };
    let runs = [(32, 12), (64, 8), (64, 12), (64, 9), (64, 11), (64, 10)];
    site.write(
        "results/job/runs.csv",
        format!("{HEADER},target\n{}", String::from_iter((1..).zip(runs).map(row))),
    );
    assert_says(report(&site), &["So far: no saving shown yet", "64 is in a tie with 32"]);
    let verdict = verdict(&site);
    let [low, estimate, high] =
        ["low", "estimate", "high"].map(|end| verdict["net_energy_change"][end].as_f64().unwrap());
    // Taken at face value, the runs would show 14% saved.
    assert!(
        low < -0.14 && estimate > -0.05 && high > 0.0 && verdict["tied_batch_sizes"][0] == 32,
        "{verdict}"
    );
}

#[test]
fn the_estimates_and_the_json_agree_on_the_choice() {
    let site = after(&["--target 1 --batch-size 32 --recurrences 12 --eta 1"]);
    let (verdict, rows) = (verdict(&site), site.table("estimates"));
    assert!(verdict["net_energy_change"]["high"].as_f64() < Some(0.0));
    for field in ["chosen", "untuned"] {
        let [row] = Vec::from_iter(rows.iter().filter(|row| row.text(field) == "1"))[..] else {
            panic!("{rows:?}")
        };
        assert_eq!(verdict[field]["batch_size"], row.whole("batch_size"));
        assert_eq!(verdict[field]["power_limit_w"], row.number("power_limit_w"));
        assert_close(
            verdict[field]["per_model"]["energy_j"].as_f64().unwrap(),
            row.number("energy_j"),
            0.03,
        );
        assert!(
            row.number("cost_low") < row.number("cost")
                && row.number("cost") < row.number("cost_high")
        );
        assert_eq!(row.number("final_metric"), 1.0);
    }
    assert_eq!(site.table("runs")[0].number("best_metric"), 1.0);
}

#[test]
fn a_saving_with_no_change_of_setting_is_explained() {
    let site = after(&["--batch-size 64 --max-epochs 10 --max-slowdown 1.02"]);
    assert_says(report(&site), &["the same as without tuning", "spent at other settings"]);
}
