use serde_json::Value;

use super::common::{assert_close, assert_says};
use super::stand_ins::Cuda;
use super::*;

fn self_test(machine: &Machine) -> (Option<i32>, Value) {
    let (code, text) =
        run(&mut leanburn(machine, &["doctor", "--self-test", "--seconds=5", "--format=json"]));
    assert!(machine.calls("set").is_empty());
    (code, serde_json::from_str::<Value>(&text).expect(&text)["gpus"][0].take())
}

#[test]
fn each_check_can_pass_and_fail() {
    let cases = [
        ("LIMIT", 260.0, None),
        ("COUNTER_PERIOD", 0.4, Some("counter_period")),
        ("READ_LOSS", 0.01, Some("reading")),
        ("POWER_SCALE", 1.3, Some("counter_power")),
        ("EVENT_SCALE", 1.5, Some("events_host")),
    ];
    for_each(cases, |(field, value, failing)| {
        let (code, gpu) = self_test(&Machine::new(1).with(0, field, value));
        for check in ["counter_period", "reading", "counter_power", "events_host"] {
            assert_eq!(gpu[check]["passed"], failing != Some(check), "{field}: {gpu:#}");
        }
        assert_eq!(code, Some(i32::from(failing.is_some())));
    });
}

#[test]
fn it_runs_a_load_and_its_figures_are_the_cards() {
    let machine = Machine::new(1).with(0, "CALL_TIME", 0.002).with(0, "SWING", 60.0).with(
        0,
        "SWING_PERIOD",
        2.0,
    );
    let (_, gpu) = self_test(&machine);
    assert!(gpu["load"]["loaded"] == true && machine.calls("kernel").len() > 100);
    let figure =
        |path| gpu.pointer(path).and_then(Value::as_f64).unwrap_or_else(|| panic!("{gpu:#}"));
    assert_close(figure("/counter_period/period_s"), 0.1, 0.05);
    assert!(figure("/call_costs/counter_s") >= 0.002 && figure("/call_costs/limit_s") < 0.002);
    // A quarter of the wave's period leaves most of its 18% in.
    assert!((0.08..0.3).contains(&figure("/window_noise/windows/0/energy")), "{gpu:#}");
    assert!(gpu["window_noise"]["windows"][4]["energy"].is_null());
}

#[test]
fn without_cuda_it_tests_what_it_can() {
    let machine = Machine::new(1).with_cuda(Cuda::Missing);
    let (code, text) = run(&mut leanburn(&machine, &["doctor", "--self-test", "--seconds=5"]));
    assert_says(
        &text,
        &["none: the CUDA driver lacks", "it moves every", "not tested", "window noise"],
    );
    assert_eq!(code, Some(0), "{text}");
}

#[test]
fn a_counter_above_the_power_is_a_fault_except_on_a_gh200() {
    for_each([(300.0, 1), (900.0, 0)], |(highest, expected)| {
        let machine = Machine::new(1).with(0, "HIGHEST", highest).with(0, "COUNTER_SCALE", 1.3);
        let (code, gpu) = self_test(&machine);
        assert_eq!(code, Some(expected), "{gpu:#}");
    });
}
