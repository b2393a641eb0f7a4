//! Scripts that never mention leanburn, and the figures that go with a run.

use super::common::assert_says;
use super::common::site::{Runs, Site};

#[test]
fn a_python_that_does_not_train_sees_nothing_of_it() {
    let site = Site::new();
    let look =
        "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}), sys.argv); sys.exit(7)";
    let alone = site.program("python3").args(["-c", look, "--seed"]).ran();
    let launched = site.launcher("").args(["python3", "-c", look, "--seed"]).ran();
    assert_eq!((launched.code, launched.output), (7, alone.output));
}

#[test]
fn a_sites_rates_reach_the_json_and_a_flag_goes_first() {
    let site = Site::new();
    site.toy("--batch-size 64 --max-epochs 2").ok();
    let report = |flags: &str, pue: &str| {
        let mut command = site.leanburn(&format!("report {flags}"));
        command
            .env("LEANBURN_CARBON_INTENSITY", "400")
            .env("LEANBURN_PRICE", "9")
            .env("LEANBURN_PUE", pue)
            .ran()
    };
    let json: serde_json::Value =
        serde_json::from_str(&report("--format json --price 0.25", "1.5").ok().output).unwrap();
    let bought = 1.5 * json[0]["spent"]["energy_j"].as_f64().unwrap() / 3.6e6;
    for (field, rate) in [("emissions_g", 400.0), ("electricity_cost", 0.25)] {
        assert!((json[0][field].as_f64().unwrap() / (bought * rate) - 1.0).abs() < 1e-9, "{json}");
    }
    assert_says(report("", "40%").errors, &["LEANBURN_PUE", "from 1 to 10"]);
    assert_says(report("--format model-card", "").errors, &["no measured energy"]);
}
