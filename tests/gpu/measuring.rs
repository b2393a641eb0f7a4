use super::common::{Row, assert_close, assert_says, column};
use super::stand_ins::Cuda;
use super::trainer::{PROFILE_STEPS, Plan, STEP_TIME, Training, rows};
use super::*;

const WINDOW_TIME: f64 = PROFILE_STEPS as f64 * STEP_TIME;

fn changed_gpus(machine: &Machine) -> Vec<usize> {
    let mut gpus: Vec<usize> = machine.calls("set").iter().map(|call| call.0).collect();
    gpus.sort_unstable();
    gpus.dedup();
    gpus
}

/// A busy machine only ever makes a window longer, so the time is checked from below.
#[track_caller]
fn assert_first_window_lasts(machine: &Machine, least: f64) {
    let time = rows(machine, "windows")[0].number("time_s");
    assert!(time >= 0.999 * least, "{time} s, not {least}");
}

#[test]
fn events_bracket_queued_work_and_are_what_times_it() {
    for cuda in [Cuda::Current, Cuda::Before12_8] {
        // Events that run ten times fast can be told from the host clock.
        let machine = Machine::new(1).with_cuda(cuda).with(0, "EVENT_SCALE", 10.0);
        assert_eq!(Plan::on(&[0]).train(&machine), "");
        assert_first_window_lasts(&machine, 10.0 * WINDOW_TIME);
    }
}

#[test]
fn work_queued_before_a_window_is_not_counted_in_it() {
    let machine = Machine::new(1);
    Plan::on(&[0]).train(&machine);
    // The warm-up would add a fifth to every window. The least of them is the least disturbed.
    let excess = |window: &Row| {
        let slowdown = (240.0 / (0.97 * window.number("power_limit_w"))).max(1.0).powf(0.25);
        window.number("time_s") / (WINDOW_TIME * slowdown)
    };
    assert_close(rows(&machine, "windows").iter().map(excess).fold(f64::MAX, f64::min), 1.0, 0.15);
}

#[test]
fn without_events_the_host_clock_takes_over_and_still_waits() {
    let machines = [
        (Machine::new(1).with_cuda(Cuda::NoEvents), "lacks cuEventCreate"),
        (Machine::new(1).with_cuda(Cuda::Missing), "host clock"),
        (Machine::new(1).with(0, "EVENT_ERROR", 400.0), ""),
    ];
    for (machine, says) in machines {
        assert_says(Plan::on(&[0]).train(&machine), &[says]);
        assert_first_window_lasts(&machine, WINDOW_TIME);
        assert_eq!(rows(&machine, "runs")[0].text("energy_source"), "counter");
    }
}

#[test]
fn auto_takes_the_gpu_that_trains_matched_by_uuid_and_makes_no_other_context() {
    for (visible, hides_devices, gpu) in
        [(None, false, 2), (None, true, 2), (Some("1,0"), false, 1), (Some("GPU-a0a1"), false, 0)]
    {
        let machine = Machine::new(3).with(gpu, "DEMAND", 200.0);
        let mut command = Plan { hides_devices, ..Plan::on(&[0]) }.command(&machine);
        command.envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
        assert_eq!(Training::start(command, false).finish(), "");
        assert_eq!(
            (changed_gpus(&machine), machine.calls("context")),
            (vec![gpu], vec![(gpu, 0.0)])
        );
        assert_close(draw(&rows(&machine, "windows")[0]), 200.0, 0.1);
    }
}

#[test]
fn training_on_the_cpu_touches_no_gpu() {
    for (hides_devices, says) in [(false, "only time is measured"), (true, "Tuner::on")] {
        let machine = Machine::new(1);
        assert_says(Plan { hides_devices, ..Plan::on(&[]) }.train(&machine), &[says]);
        assert!(machine.calls("set").is_empty() && machine.calls("context").is_empty());
        assert_eq!(rows(&machine, "runs")[0].text("energy_j"), "");
    }
}

#[test]
fn a_gpu_that_is_named_is_tuned_without_making_a_context() {
    let machine = Machine::new(2);
    Plan { gpu: Some("0".into()), ..Plan::on(&[]) }.train(&machine);
    assert_eq!((changed_gpus(&machine), machine.calls("context")), (vec![1], vec![]));
}

#[test]
fn a_mig_slice_and_a_gpu_without_nvml_get_time_only() {
    let cases = [
        (Machine::new(1).with(0, "MIG", 1.0), "0", "MIG slice"),
        (Machine::new(1).with(0, "MIG", 1.0), "MIG-1234", "MIG slice"),
        (Machine::new(1).without_nvml(), "0", "NVML did not start"),
        (
            Machine::new(1).with(0, "COUNTER_ERROR", 3.0).with(0, "INSTANT_ERROR", 3.0).with(
                0,
                "MEAN_POWER_SCALE",
                0.0,
            ),
            "0",
            "neither",
        ),
    ];
    for (machine, visible, says) in cases {
        let mut command = Plan::on(&[0]).command(&machine);
        command.env("CUDA_VISIBLE_DEVICES", visible);
        assert_says(Training::start(command, false).finish(), &[says, "only time is measured"]);
        assert_first_window_lasts(&machine, WINDOW_TIME);
        assert_eq!(
            (rows(&machine, "runs")[0].text("energy_j"), machine.calls("set")),
            ("", vec![])
        );
    }
}

#[test]
fn a_counter_that_refuses_or_stands_still_gives_way_to_sampled_power() {
    let machines = [
        // The mean is far off, so this shows that the instant value is preferred.
        Machine::new(1).with(0, "COUNTER_ERROR", 27.0).with(0, "MEAN_POWER_SCALE", 0.5),
        Machine::new(1).with(0, "COUNTER_ERROR", 3.0).with(0, "INSTANT_ERROR", 3.0),
        Machine::new(1).with(0, "COUNTER_PERIOD", 1e12),
    ];
    for machine in machines {
        assert_eq!(Plan::on(&[0]).train(&machine), "");
        let window = &rows(&machine, "windows")[0];
        assert_eq!(window.text("energy_source"), "sampled");
        assert_close(draw(window), 240.0, 0.05);
    }
}

#[test]
fn a_counter_that_restarts_or_gives_out_mid_run_keeps_a_sane_figure() {
    for (field, value, source) in
        [("COUNTER_START", -1.0, "counter"), ("COUNTER_ERROR", 999.0, "sampled")]
    {
        let machine = Machine::new(1).with(0, "LOWEST", 260.0);
        let training = Plan { epochs: 3, ..Plan::pausing() }.start(&machine);
        machine.set(0, field, value);
        assert_eq!(training.finish(), "");
        rows(&machine, "epochs").iter().for_each(|epoch| assert_close(draw(epoch), 240.0, 0.15));
        assert_eq!(rows(&machine, "runs")[0].text("energy_source"), source);
    }
}

#[test]
fn a_throttled_or_shared_window_is_flagged_and_measured_again() {
    // The first process on the card is the training itself, under the id that the host gives it.
    for (field, disturbed, calm, flag) in
        [("THROTTLE_REASONS", 32.0, 0.0, "throttled"), ("STRANGERS", 2.0, 1.0, "shared")]
    {
        let machine = Machine::new(1).with(0, field, disturbed);
        assert_says(
            Plan::on(&[0]).train(&machine),
            &[if flag == "shared" { "another process" } else { "cooling" }],
        );
        let windows = rows(&machine, "windows");
        assert_eq!(column(&windows, "disturbance"), [flag; 3]);
        assert_eq!(column(&windows, "power_limit_w"), ["260"; 3]);
        assert_eq!(column(&windows, "weight")[..2], ["0", "0"]);

        machine.set(0, field, calm);
        assert_eq!(Plan::on(&[0]).train(&machine), "");
        let later = &rows(&machine, "windows")[3..];
        assert!(later.iter().all(|window| window.text("disturbance").is_empty()));
        assert!(later.iter().any(|window| window.number("power_limit_w") < 260.0));
    }
}

#[test]
fn a_process_that_only_holds_memory_or_serves_mps_is_no_disturbance() {
    let cases =
        [("IDLE_STRANGERS", 2.0, false), ("MPS", 2.0, false), ("IDLE_STRANGERS", 3.0, true)];
    for_each(cases, |(field, processes, is_shared)| {
        let machine = Machine::new(1).with(0, "STRANGERS", processes).with(0, field, 1.0);
        assert_eq!(Plan::on(&[0]).train(&machine).contains("another process"), is_shared);
        assert_eq!(machine.calls("set").is_empty(), is_shared);
    });
}

#[test]
fn several_gpus_share_one_limit_and_their_energy_is_kept_apart_and_summed() {
    let machine = Machine::new(2)
        .with(0, "LOWEST", 150.0)
        .with(1, "HIGHEST", 300.0)
        .with(1, "LIMIT", 300.0)
        .with(1, "DEMAND", 120.0);
    assert_eq!(Plan::on(&[0, 1]).train(&machine), "");
    assert_first_window_lasts(&machine, 2.0 * WINDOW_TIME);
    assert_close(draw(&rows(&machine, "windows")[0]), 360.0, 0.1);
    let lowered = |gpu| {
        machine
            .calls("set")
            .into_iter()
            .filter(move |call| call.0 == gpu && call.1 < 260.0)
            .map(|call| call.1)
    };
    assert!(
        lowered(0).eq(lowered(1))
            && lowered(0).count() > 0
            && lowered(0).all(|limit| limit >= 150.0)
    );
    assert_eq!((machine.get(0, "LIMIT"), machine.get(1, "LIMIT")), (260.0, 300.0));

    let (run, epoch) = (&rows(&machine, "runs")[0], &rows(&machine, "epochs")[0]);
    let parts: Vec<f64> =
        epoch.text("device_energy_j").split(' ').map(|part| part.parse().unwrap()).collect();
    assert_close(parts[0] / epoch.number("time_s"), 120.0, 0.1);
    assert_close(parts[0] + parts[1], epoch.number("energy_j"), 1e-4);
    assert_eq!(
        (run.text("hardware"), run.number("top_power_w")),
        ("Stand-in 260 x1 + Stand-in 300 x1", 560.0)
    );
}

#[test]
fn naming_a_gpu_other_than_the_training_device_warns() {
    let cases = [
        (vec![0], "1", "runs on GPU 0, but"),
        (vec![0, 1], "1", "GPU 0 and GPU 1"),
        (vec![], "0", "runs on the CPU"),
    ];
    for (on, gpu, says) in cases {
        assert_says(
            Plan { gpu: Some(gpu.into()), ..Plan::on(&on) }.train(&Machine::new(2)),
            &[says],
        );
    }
    assert_eq!(Plan { gpu: Some("GPU-a0a1".into()), ..Plan::on(&[1]) }.train(&Machine::new(2)), "");
}

#[test]
fn a_vulkan_device_finds_its_card_by_its_address_or_else_asks_for_one() {
    let cases = [
        (3, Some(0x20), None, Some(1)),
        (1, None, None, Some(0)),
        (2, None, Some("0"), Some(1)),
        (2, None, None, None),
        (1, Some(0x70), None, None),
    ];
    for_each(cases, |(cards, bus, gpu, found)| {
        let machine = Machine::new(cards);
        let plan = Plan {
            vulkan_bus: Some(bus).into_iter().collect(),
            gpu: gpu.map(String::from),
            ..Plan::on(&[])
        };
        let warnings = plan.train(&machine);
        assert_eq!(
            (changed_gpus(&machine), machine.calls("context")),
            (Vec::from_iter(found), vec![])
        );
        match found {
            Some(_) => assert_eq!(warnings, ""),
            None => {
                assert_says(warnings, &["only time is measured", "for certain", "`Tuner::gpu`"])
            }
        }
    });
}
