//! Builds the rig that a request calls for.

use super::host::{self, HostTimer};
use super::nvidia::card::{self, Card, Milliwatts};
use super::nvidia::cuda::Cuda;
use super::nvidia::cuda_timer::{self, CudaTimer};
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

/// Slurm sets the variable for a task that has GPUs. Any others on the node are other tasks'.
fn is_slurm_task_without_gpus() -> bool {
    std::env::var_os("SLURM_JOB_ID").is_some() && std::env::var_os(visible::VARIABLE).is_none()
}

fn assemble(request: &Request) -> Result<Rig> {
    if let Gpu::Simulated(gpu) = request.gpu {
        gpu.check()?;
        let random = seeds::stream(request.seed.0, Purpose::Simulation, request.seed.1);
        return Ok(simulated::rig(gpu, random, request.mode != PowerControl::Off));
    }
    let (cuda, used) = devices_in_use(request);
    let gpus = match (request.gpu, request.subject) {
        (Gpu::Ids(ids), _) => visible::named(&visible::list(cuda), ids)?,
        (Gpu::Auto, Subject::Command | Subject::Script) if !is_slurm_task_without_gpus() => {
            visible::list(cuda)
        }
        (Gpu::Auto, _) if !used.is_empty() => {
            let visible = visible::list(cuda);
            let unseen = |index| Visible {
                index,
                place: Place::Unknown(
                    card::all().err().unwrap_or(format!("CUDA shows no device {index}")),
                ),
            };
            used.iter()
                .map(|&index| visible.get(index).cloned().unwrap_or_else(|| unseen(index)))
                .collect()
        }
        _ => Vec::new(),
    };
    let timer = timer(request, cuda, &used, &gpus);
    Ok(match request.gpu {
        Gpu::None => Rig::new(Hardware::unmetered("unmetered"), timer, None, None),
        _ if gpus.is_empty() => cpu_rig(request, timer),
        _ => gpu_rig(request, timer, cuda, &gpus),
    })
}

/// The CUDA driver where it is called for, and the CUDA indices that the training is known to use.
fn devices_in_use(request: &Request) -> (Option<Cuda>, Vec<usize>) {
    let load_if = |is_needed: bool| is_needed.then(Cuda::load).and_then(Result::ok);
    let has_ids = matches!(request.gpu, Gpu::Ids(_));
    match request.subject {
        Subject::Command | Subject::Script => (load_if(*request.gpu != Gpu::None), Vec::new()),
        Subject::Training([]) => {
            let cuda = load_if(has_ids).or_else(Cuda::if_in_use);
            (cuda, cuda.map(Cuda::active_devices).unwrap_or_default())
        }
        Subject::Training(devices) => {
            let mut used: Vec<usize> =
                devices.iter().filter_map(|device| device.cuda_index).collect();
            used.sort_unstable();
            used.dedup();
            (load_if(has_ids || !used.is_empty()), used)
        }
    }
}

fn timer(
    request: &Request,
    cuda: Option<Cuda>,
    used: &[usize],
    gpus: &[Visible],
) -> Box<dyn Timer> {
    let Subject::Training(devices) = request.subject else {
        return Box::new(HostTimer { devices: Vec::new() });
    };
    let host = || HostTimer { devices: devices.to_vec() };
    let warn = |cause: String| {
        let message = format!(
            "windows are timed by the host clock, since {cause}. Update the NVIDIA driver for \
             CUDA events."
        );
        request.events.warn(Warning::new("host_clock", message));
    };
    let named: Vec<usize> = gpus.iter().map(|gpu| gpu.index).collect();
    let timer = match cuda {
        Some(cuda) => CudaTimer::new(cuda, host(), used, &named)
            .inspect(|_| cuda_timer::check_events(cuda).unwrap_or_else(warn)),
        None => Err("the CUDA driver cannot be loaded".to_owned()),
    };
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
    if matches!(request.subject, Subject::Training([]))
        && card::all().is_ok_and(|cards| !cards.is_empty())
    {
        let message = "the training uses no GPU yet, so none is measured or tuned. If it will use \
                       one, name it with `Tuner::on` or `--gpu`.";
        request.events.warn(Warning::new("no_device", message));
    }
    if matches!(request.subject, Subject::Training(devices) if devices.iter().any(|device| !device.is_cpu))
    {
        let message = "only time is measured: the training device is neither the CPU nor an \
                       NVIDIA GPU under CUDA. If it is an NVIDIA GPU, name it with `--gpu`.";
        request.events.warn(Warning::new("no_energy", message));
        return Rig::new(Hardware::unmetered("unmetered"), timer, None, None);
    }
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

fn gpu_rig(request: &Request, timer: Box<dyn Timer>, cuda: Option<Cuda>, gpus: &[Visible]) -> Rig {
    let mut hardware = Hardware { devices: gpus.len(), ..Hardware::unmetered(hardware_name(gpus)) };
    let cards: Result<Vec<(usize, Card)>, Warning> = gpus.iter().map(measurable).collect();
    let (meter, cards) = match cards.and_then(|cards| Ok((NvmlMeter::start(&cards, cuda)?, cards)))
    {
        Ok((meter, cards)) => (meter, cards.into_iter().map(|(_, card)| card).collect::<Vec<_>>()),
        Err(warning) => {
            request.events.warn(warning);
            return Rig::new(hardware, timer, None, None);
        }
    };
    let events = request.events.clone();
    let claim = (request.mode != PowerControl::Off)
        .then(|| NvmlLimiter::claim(&cards, move |warning| events.warn_again(warning)));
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
    let mut found_on = |card: &Card| {
        let shown = card.limit().or_else(|_| card.enforced_limit()).ok()?;
        let record = state.as_ref().and_then(|state| state.record(&card.uuid).ok()?);
        let found =
            record.filter(|record| record.explains(shown)).map_or(shown, |record| record.found_mw);
        is_moved_by_another |= found != shown;
        Some(found).filter(|found| found.0 > 0)
    };
    if let Some(found) = cards.iter().map(&mut found_on).collect::<Option<Vec<Milliwatts>>>() {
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

fn measurable(gpu: &Visible) -> Result<(usize, Card), Warning> {
    let cause = match &gpu.place {
        Place::Whole(card) => return Ok((gpu.index, card.clone())),
        Place::MigSlice(_) => {
            "it is a MIG slice, which has no energy or limit of its own. Use a whole GPU".to_owned()
        }
        Place::Unknown(cause) => format!("{cause}. {}", card::NO_DRIVER_REMEDY),
    };
    Err(Warning::new("no_energy", format!("only time is measured on GPU {}: {cause}.", gpu.index)))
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
