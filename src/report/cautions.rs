//! Reasons to doubt a report's figures, each with its remedy.

use serde::Serialize;

use crate::decisions::savings::findings::Findings;
use crate::types::record::{
    Disturbance, EnergySource, EpochRecord, INPUT_BOUND_SHARE, Records, RunRecord, WindowRecord,
};
use crate::types::text::count;
use crate::types::units::Seconds;
use crate::types::warning::WarningKind;

/// A GPU's energy counter moves only a few times in this long.
const BRIEF_WINDOW: Seconds = Seconds(0.3);

#[derive(Serialize)]
pub struct Caution {
    pub title: String,
    pub remedy: &'static str,
}

struct Kind {
    /// The warnings of a training that mean this.
    warnings: &'static [WarningKind],
    /// Whether a run's own rows show it.
    shows_in: fn(&Records, &RunRecord) -> bool,
    title: &'static str,
    remedy: &'static str,
}

const KINDS: [Kind; 12] = [
    Kind {
        warnings: &[WarningKind::WrongDirection],
        shows_in: |_, _| false,
        title: "The metric seems to run the wrong way",
        remedy: "Give --lower-is-better for a loss, and leave it out for an accuracy.",
    },
    Kind {
        warnings: &[WarningKind::LimitNotRestored],
        shows_in: |_, _| false,
        title: "The power limit was not put back",
        remedy: "Run `leanburn restore` on that machine.",
    },
    Kind {
        warnings: &[WarningKind::DriverAway, WarningKind::SensorsDisagree],
        shows_in: |_, _| false,
        title: "The GPU's driver or sensors misbehaved",
        remedy: "Check the GPU with `leanburn doctor --self-test`.",
    },
    Kind {
        warnings: &[WarningKind::NoPermission],
        shows_in: |_, _| false,
        title: "No permission to set the power limit",
        remedy: "Run as root, in a container with the capability SYS_ADMIN, or have an administrator start `leanburn helper`.",
    },
    Kind {
        warnings: &[
            WarningKind::Limit,
            WarningKind::LimitIgnored,
            WarningKind::LimitOverridden,
            WarningKind::OtherJob,
            WarningKind::UnconfirmedGpu,
        ],
        shows_in: |_, _| false,
        title: "The power limit could not be controlled",
        remedy: "The training's log says why. `leanburn doctor` shows what the GPU allows.",
    },
    Kind {
        warnings: &[WarningKind::InputBound],
        shows_in: |records, run| is_bound_by_input(records.epochs_of(run)),
        title: "Bound by input",
        remedy: "A GPU that waits for data burns energy and hides the effect of its limit. Add \
                 loader workers, or use faster storage.",
    },
    Kind {
        warnings: &[WarningKind::Throttled],
        shows_in: |records, run| is_disturbed(records.windows_of(run), Disturbance::Throttled),
        title: "The GPU was throttled",
        remedy: "Check its cooling and its power supply.",
    },
    Kind {
        warnings: &[WarningKind::Shared],
        shows_in: |records, run| is_disturbed(records.windows_of(run), Disturbance::Shared),
        title: "Another process used the GPU",
        remedy: "Its energy is counted with the job's, so no other run is compared with such a one. Give the job a GPU of its own.",
    },
    Kind {
        warnings: &[WarningKind::ShortEpoch, WarningKind::NoDraw],
        shows_in: |records, run| {
            let windows = records
                .windows_of(run)
                .iter()
                .filter(|window| window.configuration.limit.is_some());
            let brief = windows.clone().filter(|window| window.usage.time < BRIEF_WINDOW).count();
            2 * brief > windows.count()
        },
        title: "Windows too brief",
        remedy: "Under 0.3 s they are noisy, so the limit is less sure. For longer windows, use \
                 more data in an epoch, or in a loop by steps report less often.",
    },
    Kind {
        warnings: &[WarningKind::NoEnergy, WarningKind::NoDevice],
        shows_in: |_, run| run.usage.energy.is_none() && run.usage.time.0 > 0.0,
        title: "No energy readings",
        remedy: "Such a run counts in the totals of time, and not of energy. `leanburn doctor` \
                 says what can be measured, and how to get the rest.",
    },
    Kind {
        warnings: &[WarningKind::GpuLost, WarningKind::RaplLost, WarningKind::DeviceWait],
        shows_in: |_, run| !run.is_reliable,
        title: "Measuring failed",
        remedy: "Such a run teaches the tuner nothing. Check the GPU with `leanburn doctor \
                 --self-test`.",
    },
    Kind {
        warnings: &[WarningKind::NeverConnected],
        shows_in: |_, _| false,
        title: "The script did not connect",
        remedy: "It was measured as a whole, and nothing was tuned. Only a PyTorch training whose optimizer step is not \
                 compiled is tuned as it is. In another script, call `leanburn.connect()` and loop over `run.epochs()`.",
    },
];

pub fn of(findings: &Findings) -> Vec<Caution> {
    let trainings = || findings.runs.iter().filter(|run| !run.is_probe);
    let caution = |kind: &Kind| {
        let has_it = |run: &&RunRecord| {
            kind.warnings.iter().any(|&kind| run.warnings.contains(kind))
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
