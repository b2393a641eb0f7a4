//! Reasons to doubt a report's figures, each with its remedy.

use serde::Serialize;

use crate::data::record::{
    Disturbance, EnergySource, EpochRecord, INPUT_BOUND_SHARE, Records, RunRecord, WindowRecord,
};
use crate::data::text::count;
use crate::data::units::Seconds;
use crate::decide::findings::Findings;

/// A GPU's energy counter moves only a few times in this long.
const BRIEF_WINDOW: Seconds = Seconds(0.3);

#[derive(Serialize)]
pub struct Caution {
    pub title: String,
    pub remedy: &'static str,
}

struct Kind {
    /// The warnings of a training that mean this.
    warnings: &'static [&'static str],
    /// Whether a run's own rows show it.
    shows_in: fn(&Records, &RunRecord) -> bool,
    title: &'static str,
    remedy: &'static str,
}

const KINDS: [Kind; 9] = [
    Kind {
        warnings: &["no_permission"],
        shows_in: |_, _| false,
        title: "No permission to set the power limit",
        remedy: "Run as root, and in a container add the capability SYS_ADMIN.",
    },
    Kind {
        warnings: &["limit", "limit_not_restored", "unconfirmed_gpu"],
        shows_in: |_, _| false,
        title: "The power limit could not be controlled",
        remedy: "The training's log says why. `leanburn doctor` shows what the GPU allows.",
    },
    Kind {
        warnings: &["input_bound"],
        shows_in: |records, run| is_bound_by_input(records.epochs_of(run)),
        title: "Bound by input",
        remedy: "A GPU that waits for data burns energy and hides the effect of its limit. Add \
                 loader workers, or use faster storage.",
    },
    Kind {
        warnings: &["throttled"],
        shows_in: |records, run| is_disturbed(records.windows_of(run), Disturbance::Throttled),
        title: "The GPU was throttled",
        remedy: "Check its cooling and its power supply.",
    },
    Kind {
        warnings: &["shared"],
        shows_in: |records, run| is_disturbed(records.windows_of(run), Disturbance::Shared),
        title: "Another process used the GPU",
        remedy: "Its energy is counted with the job's. Give the job a GPU of its own.",
    },
    Kind {
        warnings: &["short_epoch", "no_draw"],
        shows_in: |records, run| {
            records
                .windows_of(run)
                .iter()
                .any(|window| window.power_limit.is_some() && window.usage.time < BRIEF_WINDOW)
        },
        title: "Windows too brief",
        remedy: "Under 0.3 s they are noisy, so the limit is less sure. Use more data in an \
                 epoch, or longer windows.",
    },
    Kind {
        warnings: &["no_energy", "no_device"],
        shows_in: |_, run| run.usage.energy.is_none() && run.usage.time.0 > 0.0,
        title: "No energy readings",
        remedy: "Such a run counts in the totals of time, and not of energy. `leanburn doctor` \
                 says what can be measured, and how to get the rest.",
    },
    Kind {
        warnings: &["gpu_lost", "rapl_lost", "device_wait"],
        shows_in: |_, run| !run.is_sound,
        title: "Measuring failed",
        remedy: "Such a run teaches the tuner nothing. Check the GPU with `leanburn doctor \
                 --self-test`.",
    },
    Kind {
        warnings: &["never_connected"],
        shows_in: |_, _| false,
        title: "The script did not connect",
        remedy: "It was measured as a whole, and nothing was tuned. Call `leanburn.connect()` in \
                 it, and loop over `run.epochs()`.",
    },
];

pub fn of(findings: &Findings) -> Vec<Caution> {
    let trainings = || findings.runs.iter().filter(|run| !run.is_probe);
    let caution = |kind: &Kind| {
        let has_it = |run: &&RunRecord| {
            kind.warnings.iter().any(|&name| run.warnings.contains(name))
                || (kind.shows_in)(findings.records, run)
        };
        let (last, runs) = (trainings().rfind(has_it)?.number, trainings().filter(has_it).count());
        let title = match runs {
            1 => format!("{}, in run {last}", kind.title),
            _ => format!("{}, in {} up to run {last}", kind.title, count(runs, "run")),
        };
        Some(Caution { title, remedy: kind.remedy })
    };
    KINDS.iter().filter_map(caution).collect()
}

fn is_disturbed(windows: &[WindowRecord], disturbance: Disturbance) -> bool {
    windows.iter().any(|window| window.disturbance == Some(disturbance))
}

fn is_bound_by_input(epochs: &[EpochRecord]) -> bool {
    // The wait is by the host's clock, and a simulated GPU has another.
    let real = || epochs.iter().filter(|epoch| epoch.energy_source != EnergySource::Simulated);
    let time: Seconds = real().map(|epoch| epoch.steps_usage.time).sum();
    time > Seconds(1.0)
        && real().filter_map(|epoch| epoch.data_wait).sum::<Seconds>() / time >= INPUT_BOUND_SHARE
}
