use super::common::site::{Runs, Site};
use super::common::{assert_close, assert_says, parse_csv};
use super::report::{figures, trained};

#[test]
fn the_files_are_rebuilt_as_they_were_and_an_edited_one_is_kept() {
    let site = trained();
    let read = |folder: &str| {
        ["runs", "epochs", "windows"].map(|name| site.read(&format!("{folder}/{name}.csv")))
    };
    let before = read("results/job");
    site.write("results/job/runs.csv", before[0].replace("failed", "my note"));
    std::fs::remove_file(site.path("results/job/epochs.csv")).unwrap();
    site.leanburn("export").ok();
    site.leanburn("export --job job --output other/place").ok();
    assert!(read("results/job") == before && read("other/place") == before);
    assert_says(site.read("results/job/runs.kept-1.csv"), &["my note"]);
}

#[test]
fn json_has_the_same_rows_with_nulls_and_numbers() {
    let site = trained();
    site.leanburn("export --format json").ok();
    for name in ["runs", "epochs", "windows"] {
        let objects: Vec<serde_json::Value> =
            serde_json::from_str(&site.read(&format!("results/job/{name}.json"))).unwrap();
        assert_eq!(objects.len(), site.table(name).len());
        for (object, row) in objects.iter().zip(site.table(name)) {
            for (column, cell) in row.0.iter().filter(|(column, _)| *column != "device_energy_j") {
                match cell.parse::<f64>() {
                    Ok(number) => assert_eq!(object[column].as_f64(), Some(number)),
                    Err(_) => assert_eq!(
                        object[column].as_str(),
                        Some(cell.as_str()).filter(|text| !text.is_empty())
                    ),
                }
            }
        }
    }
}

#[test]
fn a_sweep_exported_and_replayed_agrees_with_the_live_figures() {
    for aim in ["--target 1", "--max-epochs 4"] {
        let site = Site::new();
        let sizes = format!("{aim} --batch-size 32 --batch-sizes 32,128,512");
        site.toy(&format!("{sizes} --policy sweep --eta 1")).ok();
        assert_says(site.leanburn("export --format trace").ok().errors, &["SIMULATED"]);
        let (page, live) = (site.read("results/job/report.html"), site.table("runs"));
        let replay = |policy: &str| {
            let traces = "--train-trace results/job/train_trace.csv --power-trace results/job/power_trace.csv";
            let rows = site
                .leanburn(&format!(
                    "replay {traces} --batch-size 32 --eta 1 --seeds 1 --format csv --policy {policy}"
                ))
                .ok()
                .output;
            parse_csv(&rows).pop().unwrap()
        };
        let (untuned, tuned) = (replay("fixed"), replay("leanburn"));
        for (row, label) in [(&untuned, "One model, not tuned"), (&tuned, "One model, tuned")] {
            assert_close(row.number("energy_j"), figures(&page, label)[0], 0.001);
            assert_close(row.number("time_s"), figures(&page, label)[1], 0.001);
        }
        // The live run also paid for profiling every limit.
        let cheapest =
            live.iter().min_by(|a, b| a.number("cost").total_cmp(&b.number("cost"))).unwrap();
        for column in ["batch_size", "power_limit_w", "epochs"] {
            assert_eq!(tuned.text(column), cheapest.text(column));
        }
        let at_size = parse_csv(&site.read("results/job/power_trace.csv"));
        let at_top =
            at_size.iter().rfind(|row| row.text("batch_size") == tuned.text("batch_size")).unwrap();
        let most = at_top.number("time_per_epoch")
            * at_top.number("average_power")
            * tuned.number("epochs");
        assert!((0.97 * tuned.number("energy_j")..most).contains(&cheapest.number("energy_j")));
    }
}

#[test]
fn a_job_with_no_energy_has_no_traces() {
    let site = Site::new();
    site.leanburn("run --gpu none -- true").ok();
    assert_says(
        site.leanburn("export --format trace").ran().errors,
        &["\"true\" has no finished run with epochs and energy"],
    );
}
