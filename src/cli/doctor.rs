//! `leanburn doctor`. It only reads.

use std::process::ExitCode;

use super::output::say;
use super::self_test;
use crate::edge::device::nvidia::card::{self, Card};
use crate::edge::device::nvidia::cuda::Cuda;
use crate::edge::device::nvidia::limit_record::{self, StateDir};
use crate::edge::device::nvidia::visible::{self, Place};
use crate::edge::device::nvidia::{cuda_timer, limiter};
use crate::edge::device::rapl::RaplMeter;
use crate::edge::device::{self, CONTROL_VARIABLE};
use crate::{PowerControl, Result, Watts};

const CAP_SYS_ADMIN: u64 = 1 << 21;

#[derive(clap::Args)]
#[command(after_help = "Example: leanburn doctor --self-test")]
pub struct Args {
    /// Also test each visible GPU's energy counter and CUDA events, for about 4 s each
    #[arg(long)]
    self_test: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mode = device::allowed_control(PowerControl::Tune)?;
    let (cards, cuda) = (card::all(), Cuda::load());
    line(
        "NVML",
        match &cards {
            Ok(_) => format!(
                "driver {}",
                card::driver_version().unwrap_or_else(|| "of unknown version".to_owned())
            ),
            Err(cause) => format!("no: {cause}. {}.", card::NO_DRIVER_REMEDY),
        },
    );
    line(
        "CUDA events",
        match cuda.clone().and_then(cuda_timer::check_events) {
            Ok(()) => "yes".to_owned(),
            Err(cause) => format!(
                "no: {cause}, so the host clock is used. Install or update the NVIDIA driver."
            ),
        },
    );
    line(
        "CPU energy",
        RaplMeter::start()
            .map_or_else(|cause| format!("no: {cause}."), |_| "yes, by RAPL".to_owned()),
    );

    let (cards, cuda) = (cards.unwrap_or_default(), cuda.ok());
    let visible = visible::list(cuda);
    let (mut tested, mut have_passed) = (0, true);
    for (nvml_index, card) in cards.iter().enumerate() {
        say("");
        let Ok(card) = card.as_ref().inspect_err(|cause| {
            say(format_args!("NVML's GPU {nvml_index} does not answer: {cause}. Check `dmesg`."))
        }) else {
            have_passed = false;
            continue;
        };
        say(card);
        if card.is_split_by_mig() {
            line(
                "  MIG",
                "on: a slice has no energy or limit of its own, so only time is measured. Use a \
                 whole GPU.",
            );
            continue;
        }
        let index = visible
            .iter()
            .find(|one| matches!(&one.place, Place::Whole(seen) if seen.uuid == card.uuid))
            .map(|one| one.index);
        line(
            "  CUDA index",
            index.map_or(
                format!("none: hidden from this process. See {}.", visible::VARIABLE),
                |index| index.to_string(),
            ),
        );
        line("  energy", energy(card));
        line("  power limit", limit(card));
        line("  can change", control(card, mode));
        if card.is_throttled() {
            line("  throttled", "yes, by heat or the power supply. Check the cooling.");
        }
        if let count @ 1.. = card.processes().len() {
            line(
                "  processes",
                format!("{count}. A job's energy includes that of the others on its GPU."),
            );
        }
        if let Some(index) = index.filter(|_| args.self_test) {
            tested += 1;
            for check in self_test::run(card, cuda, index) {
                have_passed &= check.has_passed != Some(false);
                line(&format!("  {}", check.name), &check);
            }
        }
    }
    if cards.is_empty() {
        say("");
        say("No GPU was found. Training can still tune for time, or try the simulated GPU with \
             `--gpu sim`.");
    }
    if args.self_test && tested == 0 {
        say("The self-test did not run: no whole GPU is visible.");
    }
    Ok(if args.self_test && (tested == 0 || !have_passed) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn line(label: &str, text: impl std::fmt::Display) {
    say(format_args!("{label:<17}{text}"));
}

fn energy(card: &Card) -> String {
    match card.energy_counter() {
        Ok(_) => "by the counter".to_owned(),
        Err(error) if card.instant_power().is_ok() => {
            format!("by sampling the instant power (the counter: {error})")
        }
        Err(error) if card.mean_power().is_ok() => format!(
            "by sampling the power, which may be a mean over a second (the counter: {error}). A \
             newer driver may give the instant value."
        ),
        Err(error) => {
            format!("no ({error}), so only time is measured. Use a newer card or driver.")
        }
    }
}

fn limit(card: &Card) -> String {
    let Ok(limit) = card.limit() else { return "none is shown".to_owned() };
    let mut text = Watts::from(limit).to_string();
    if let Ok((lowest, highest)) = card.limit_range() {
        text += &format!(", in a range of {} to {}", Watts::from(lowest), Watts::from(highest));
    }
    if let Some(enforced) = card.enforced_limit().ok().filter(|&enforced| enforced != limit) {
        text += &format!(", with {} enforced", Watts::from(enforced));
    }
    let record =
        StateDir::existing().ok().flatten().and_then(|state| state.record(&card.uuid).ok()?);
    if let Some(record) = record.filter(|record| record.explains(limit) && record.found_mw != limit)
    {
        let found = Watts::from(record.found_mw);
        text += &format!(
            ". leanburn lowered it from {found}: if that job is gone, run `leanburn restore`."
        );
    }
    text
}

/// The only sure test would be to set a limit.
fn control(card: &Card, mode: PowerControl) -> String {
    let has_room = card
        .limit()
        .ok()
        .zip(card.limit_range().ok())
        .is_some_and(|(limit, range)| range.0 < limit);
    if mode == PowerControl::Off {
        format!("no: {CONTROL_VARIABLE} is off.")
    } else if !has_room {
        "no: the card offers no lower limit. The batch size is still tuned.".to_owned()
    } else if limit_record::user_id() != 0 || !has_admin_capability() {
        format!("likely not, for want of permission. {}.", limiter::PERMISSION_REMEDY)
    } else if let Err(error) = StateDir::existing() {
        format!("no: {}.", limiter::state_fault(&error))
    } else {
        "likely: this process has the permission.".to_owned()
    }
}

fn has_admin_capability() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bits = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    bits.is_none_or(|bits| bits & CAP_SYS_ADMIN != 0)
}
