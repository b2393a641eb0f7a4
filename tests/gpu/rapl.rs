use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::common::{assert_close, assert_says};
use super::trainer::{Plan, rows};
use super::*;

const RANGE: f64 = 262e3;

/// Trains on the CPU while each package's counter shows `joules(package, time)`. The zones that are
/// parts or copies of a package show the first's.
fn train(joules: impl Fn(usize, f64) -> f64 + Sync) -> (Machine, String) {
    let machine = Machine::new(1);
    let zones = [
        ("intel-rapl:0", "package-0", 0),
        ("intel-rapl:1", "package-1", 1),
        ("intel-rapl:0:0", "core", 0),
        ("intel-rapl-mmio:0", "package-0", 0),
    ];
    let counters = zones.map(|(zone, name, package)| {
        let folder = machine.path("powercap").join(zone);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("name"), name).unwrap();
        fs::write(folder.join("max_energy_range_uj"), format!("{}\n", RANGE * 1e6)).unwrap();
        fs::write(folder.join("constraint_0_power_limit_uw"), "125000000\n").unwrap();
        (fs::File::create(folder.join("energy_uj")).unwrap(), package)
    });
    let tick = |time| {
        for (file, package) in &counters {
            let count = format!("{:015.0}\n", 1e6 * (joules(*package, time) % RANGE));
            file.write_all_at(count.as_bytes(), 0).unwrap();
        }
    };
    let (began, is_over) = (Instant::now(), AtomicBool::new(false));
    tick(0.0);
    let warnings = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) && began.elapsed().as_secs() < 60 {
                tick(began.elapsed().as_secs_f64());
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let warnings = Plan { epochs: 4, ..Plan::on(&[]) }.train(&machine);
        is_over.store(true, SeqCst);
        warnings
    });
    (machine, warnings)
}

#[test]
fn cpu_training_sums_the_packages_across_a_wrap() {
    let (machine, warnings) =
        train(|package, time| RANGE - 100.0 + [40.0, 60.0][package] * time + package as f64);
    let run = &rows(&machine, "runs")[0];
    assert_eq!(
        (&*warnings, run.text("energy_source"), run.number("top_power_w")),
        ("", "rapl", 250.0)
    );
    assert_close(draw(run), 100.0, 0.05);
}

#[test]
fn a_counter_that_stands_still_repeats_another_or_races_is_unknown() {
    type Counter = fn(usize, f64) -> f64;
    let cases: [(Counter, &str); 4] = [
        (|package, _| 1000.0 + package as f64, "stands still"),
        (|package, time| 1000.0 * package as f64 + 50.0 * time.min(2.0), "stands still"),
        (|_, time| 50.0 * time, "repeats"),
        (|package, time| 1000.0 * package as f64 + 2e4 * time, "impossible"),
    ];
    for_each(cases, |(joules, says)| {
        let (machine, warnings) = train(joules);
        assert_says(warnings, &[says]);
        let run = &rows(&machine, "runs")[0];
        assert_eq!((run.text("energy_j"), run.text("energy_source")), ("", "none"), "{says}");
    });
}
