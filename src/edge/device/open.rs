//! Builds the rig that a request calls for.

use super::host::{self, HostTimer};
use super::in_use::{self, InUse};
use super::nvidia::card::{Card, Milliwatts};
use super::nvidia::cuda::CudaError;
use super::nvidia::cuda_timer::{self, CudaTimer};
use super::nvidia::fault::{Fault, Kind};
use super::nvidia::limit_record::StateDir;
use super::nvidia::limiter::{NvmlLimiter, Refusal};
use super::nvidia::meter::NvmlMeter;
use super::nvidia::visible::{self, Place, Visible};
use super::rapl::RaplMeter;
use super::rig::{Hardware, Rig};
use super::selection::Gpu;
use super::training_device::TrainingDevice;
use super::{Limiter, Timer, simulated};
use crate::data::error::{Error, Result};
use crate::data::event::Warning;
use crate::data::settings::PowerControl;
use crate::data::units::Watts;
use crate::decide::seeds::{self, Purpose};
use crate::edge::events::Events;

pub const CONTROL_VARIABLE: &str = "LEANBURN_POWER_CONTROL";

pub struct Request<'a> {
    pub gpu: &'a Gpu,
    pub subject: Subject<'a>,
    pub mode: PowerControl,
    /// The job's seed, and a number that differs from one recurrence to the next.
    pub seed: (u64, u64),
    pub events: &'a Events,
}

/// What is to be measured.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Training in this process, on these devices if the user has said.
    Training(&'a [TrainingDevice]),
    /// Another program, which may use any visible GPU.
    Command,
    /// The same, which trains under the launcher.
    Script,
}

/// The stricter of `wanted` and what the environment allows.
pub fn allowed_control(wanted: PowerControl) -> Result<PowerControl> {
    let Some(text) = std::env::var_os(CONTROL_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(wanted);
    };
    // A mistyped "off" must not leave the limit open to change.
    let allowed = text
        .to_string_lossy()
        .parse()
        .map_err(|error| Error::input(format!("{CONTROL_VARIABLE}: {error}")))?;
    Ok(if wanted == PowerControl::Off || allowed == PowerControl::Tune { wanted } else { allowed })
}

pub fn open(request: &Request) -> Result<Rig> {
    let mut rig = assemble(request)?;
    rig.awaits_use = matches!(request.subject, Subject::Script);
    rig.is_guess = *request.gpu == Gpu::Auto && std::env::var_os(visible::VARIABLE).is_none();
    Ok(rig)
}

fn assemble(request: &Request) -> Result<Rig> {
    if let Gpu::Simulated(gpu) = request.gpu {
        gpu.check()?;
        let random = seeds::stream(request.seed.0, Purpose::Simulation, request.seed.1);
        return Ok(simulated::rig(gpu, random, request.mode != PowerControl::Off));
    }
    let in_use = in_use::find(request)?;
    let timer = timer(request, &in_use);
    let time_only = |timer| Rig::new(Hardware::unmetered("unmetered"), timer, None, None);
    if let Some(obstacle) = &in_use.obstacle {
        // With no driver there is no GPU to train on, and the CPU's energy is the training's.
        let is_on_cpu = obstacle.kind == Kind::NoDriver;
        let lost = if is_on_cpu { "no GPU is measured" } else { "only time is measured" };
        request.events.warn(Warning::new("no_energy", format!("{lost}: {obstacle}.")));
        if !is_on_cpu {
            return Ok(time_only(timer));
        }
    }
    Ok(match request.gpu {
        Gpu::None => time_only(timer),
        _ if in_use.gpus.is_empty() => cpu_rig(request, timer),
        _ => gpu_rig(request, timer, &in_use),
    })
}

fn timer(request: &Request, in_use: &InUse) -> Box<dyn Timer> {
    let Subject::Training(devices) = request.subject else {
        return Box::new(HostTimer { devices: Vec::new() });
    };
    let host = || HostTimer { devices: devices.to_vec() };
    let warn = |cause: CudaError| {
        let message = format!(
            "windows are timed by the host clock, since {cause}. Update the NVIDIA driver for \
             CUDA events."
        );
        request.events.warn(Warning::new("host_clock", message));
    };
    let named: Vec<usize> = in_use.gpus.iter().filter_map(|gpu| gpu.index).collect();
    let used = &in_use.cuda_indices;
    let timer = in_use.cuda.and_then(|cuda| {
        CudaTimer::new(cuda, host(), used, &named)
            .inspect(|_| cuda_timer::check_events(cuda).unwrap_or_else(warn))
    });
    match timer {
        Ok(timer) => Box::new(timer),
        Err(cause) => {
            if !used.is_empty() {
                warn(cause);
            }
            Box::new(host())
        }
    }
}

fn cpu_rig(request: &Request, timer: Box<dyn Timer>) -> Rig {
    let hardware = Hardware::unmetered(host::cpu_name());
    match RaplMeter::start() {
        Ok(meter) => Rig::new(
            Hardware { top_power: meter.top_power, ..hardware },
            timer,
            Some(Box::new(meter)),
            None,
        ),
        Err(cause) => {
            let message = format!(
                "only time is measured: no GPU is in use, and {cause}. `--gpu none` asks for time \
                 alone."
            );
            request.events.warn(Warning::new("no_energy", message));
            Rig::new(hardware, timer, None, None)
        }
    }
}

fn gpu_rig(request: &Request, timer: Box<dyn Timer>, in_use: &InUse) -> Rig {
    let gpus = &in_use.gpus;
    let mut hardware = Hardware { devices: gpus.len(), ..Hardware::unmetered(hardware_name(gpus)) };
    let cards: Result<Vec<_>, Fault> = gpus.iter().map(measurable).collect();
    let start = |cards: Vec<_>| {
        let meter = NvmlMeter::start(&cards, in_use.cuda.ok(), in_use.is_under_vulkan)?;
        Ok((meter, cards.into_iter().map(|(_, card)| card).collect::<Vec<Card>>()))
    };
    let (meter, cards) = match cards.and_then(start) {
        Ok(started) => started,
        Err(fault) => {
            let message = format!("only time is measured: {fault}.");
            request.events.warn(Warning::new("no_energy", message));
            return Rig::new(hardware, timer, None, None);
        }
    };
    // Before a killed job's limit is put back, since the enforced limit can trail a change.
    let caps: Vec<Option<Milliwatts>> = cards.iter().map(Card::outside_cap).collect();
    let lowest_cap = caps.iter().flatten().min().copied();
    let events = request.events.clone();
    let claim = (request.mode != PowerControl::Off)
        .then(|| NvmlLimiter::claim(&cards, lowest_cap, move |warning| events.warn_again(warning)));
    let mut is_moved_by_another = matches!(claim, Some(Err(Refusal::OtherJob)));
    let limiter = claim.and_then(|claim| {
        let refused = claim.map_err(|refusal| match refusal {
            Refusal::Fault(warning) => request.events.warn(warning),
            Refusal::OtherJob => request.events.warn(Warning::new(
                "limit",
                "the power limit is not tuned: another leanburn job controls this GPU's. Give \
                 each job a GPU of its own. Measuring goes on.",
            )),
        });
        refused.ok().map(|limiter| Box::new(limiter) as Box<dyn Limiter>)
    });

    let state = StateDir::existing().ok().flatten();
    let mut found_on = |(card, cap): (&Card, Option<Milliwatts>)| {
        let shown = card.limit().or_else(|_| card.enforced_limit()).ok()?;
        let record = state.as_ref().and_then(|state| state.record(&card.uuid).ok()?);
        let found =
            record.filter(|record| record.explains(shown)).map_or(shown, |record| record.found_mw);
        is_moved_by_another |= found != shown;
        Some(found.min(cap.unwrap_or(found))).filter(|found| found.0 > 0)
    };
    if let Some(found) =
        cards.iter().zip(caps).map(&mut found_on).collect::<Option<Vec<Milliwatts>>>()
    {
        hardware.top_power = Some(found.iter().map(|&limit| Watts::from(limit)).sum());
        hardware.found = found.into_iter().min().map(Watts::from).filter(|_| !is_moved_by_another);
    }
    if is_moved_by_another {
        let message = "another leanburn job has lowered this GPU's limit. If that job is gone, \
                       run `leanburn restore`.";
        request.events.warn(Warning::new("limit", message));
    }
    let limiter = limiter.filter(|_| hardware.found.is_some());
    Rig::new(hardware, timer, Some(Box::new(meter)), limiter)
}

fn measurable(gpu: &Visible) -> Result<(Option<usize>, Card), Fault> {
    let fault = match &gpu.place {
        Place::Whole(card) => return Ok((gpu.index, card.clone())),
        Place::MigSlice(_) => Fault::new(
            Kind::Unsupported,
            "it is a MIG slice, which has no energy or limit of its own",
            "Use a whole GPU",
        ),
        Place::Unknown(fault) => fault.clone(),
    };
    Err(fault.of(gpu))
}

/// The models and their counts, such as "NVIDIA A40 x2".
fn hardware_name(gpus: &[Visible]) -> String {
    let model = |gpu: &Visible| match &gpu.place {
        Place::Whole(card) => card.name.clone(),
        Place::MigSlice(_) => "MIG slice".to_owned(),
        Place::Unknown(_) => "unknown GPU".to_owned(),
    };
    let mut models: Vec<String> = gpus.iter().map(model).collect();
    models.sort();
    let counted = models.chunk_by(|a, b| a == b).map(|same| format!("{} x{}", same[0], same.len()));
    counted.collect::<Vec<_>>().join(" + ")
}
