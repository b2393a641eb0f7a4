//! The NVIDIA GPUs of one run, as a [`Device`].

use super::card::{Card, Milliwatts};
use super::cuda::CudaError;
use super::cuda_timer::{self, CudaTimer};
use super::fault::{Fault, Kind};
use super::in_use::{self, InUse};
use super::limit_record::StateDir;
use super::limiter::{ClaimError, Limiter, NvmlLimiter};
use super::meter::NvmlMeter;
use super::occupancy::Occupancy;
use super::visible::{Place, Visible};
use crate::device::helper::client::Client;
use crate::device::helper::limiter::HelperLimiter;
use crate::device::selection::Gpu;
use crate::device::{Device, Meter, NotSet, Request, Subject, Work, host};
use crate::types::error::Result;
use crate::types::options::PowerControl;
use crate::types::reading::Hardware;
use crate::types::units::{Seconds, Watts};
use crate::types::warning::{Warning, WarningKind};

struct Gpus {
    /// First, so that the limit is put back before anything else is dropped.
    limiter: Option<Box<dyn Limiter>>,
    timer: Option<CudaTimer>,
    meter: Option<NvmlMeter>,
    hardware: Hardware,
}

impl Device for Gpus {
    fn hardware(&self) -> Hardware {
        self.hardware.clone()
    }

    fn wait(&mut self, _done: Work) -> (Seconds, Option<Warning>) {
        self.timer.as_mut().map_or_else(|| (host::now(), None), CudaTimer::wait)
    }

    fn meter(&self) -> Option<&dyn Meter> {
        self.meter.as_ref().map(|meter| meter as &dyn Meter)
    }

    fn lowest_limit(&self) -> Option<Watts> {
        self.limiter.as_ref().map(|limiter| limiter.lowest())
    }

    fn set_limit(&mut self, limit: Watts) -> Result<(), NotSet> {
        self.limiter.as_mut().map_or(Ok(()), |limiter| limiter.set(limit))
    }

    fn is_as_found(&self) -> bool {
        self.limiter.as_ref().is_none_or(|limiter| limiter.is_as_found())
    }

    fn restore_limit(&mut self) -> Result<(), NotSet> {
        self.limiter.as_mut().map_or(Ok(()), |limiter| limiter.restore())
    }
}

/// Opens the GPUs that the request names. `None` if the work is on the CPU, and its energy is wanted.
pub fn open(request: &Request) -> Result<Option<Box<dyn Device>>> {
    let in_use = in_use::find(request)?;
    let (timer, hardware) = (timer(request, &in_use), Hardware::unmetered(Hardware::UNMETERED));
    let mut gpus = Gpus { limiter: None, timer, meter: None, hardware };
    if let Some(obstacle) = &in_use.obstacle {
        // With no driver there is no GPU to train on, and the CPU's energy is the training's.
        let is_on_cpu = obstacle.kind == Kind::NoDriver;
        let lost = if is_on_cpu { "no GPU is measured" } else { "only time is measured" };
        (request.warn)(Warning::new(WarningKind::NoEnergy, format!("{lost}: {obstacle}.")));
        return Ok((!is_on_cpu).then(|| Box::new(gpus) as _));
    }
    if *request.gpu != Gpu::None {
        if in_use.gpus.is_empty() {
            return Ok(None);
        }
        gpus.hardware = Hardware {
            devices: in_use.gpus.len(),
            ..Hardware::unmetered(hardware_name(&in_use.gpus))
        };
        match gpus.start_meter(request, &in_use) {
            Ok(cards) => gpus.find_limits(request, &cards),
            Err(fault) => {
                let message = format!("only time is measured: {fault}.");
                (request.warn)(Warning::new(WarningKind::NoEnergy, message));
            }
        }
    }
    Ok(Some(Box::new(gpus)))
}

fn timer(request: &Request, in_use: &InUse) -> Option<CudaTimer> {
    let Subject::Training(_) = request.subject else { return None };
    let warn = |cause: CudaError| {
        let message = format!(
            "windows are timed by the host clock, since {cause}. Update the NVIDIA driver for \
             CUDA events."
        );
        (request.warn)(Warning::new(WarningKind::HostClock, message));
    };
    let named: Vec<usize> = in_use.gpus.iter().filter_map(|gpu| gpu.index).collect();
    let used = &in_use.cuda_indices;
    let timer = in_use.cuda.and_then(|cuda| {
        CudaTimer::new(cuda, used, &named)
            .inspect(|_| cuda_timer::check_events(cuda).unwrap_or_else(warn))
    });
    timer.as_ref().err().filter(|_| !used.is_empty()).into_iter().copied().for_each(warn);
    timer.ok()
}

impl Gpus {
    fn start_meter(&mut self, request: &Request, in_use: &InUse) -> Result<Vec<Card>, Fault> {
        let cards = in_use.gpus.iter().map(measurable).collect::<Result<Vec<_>, Fault>>()?;
        let is_guess = *request.gpu == Gpu::Auto
            && matches!(request.subject, Subject::Script(_))
            && cards.len() > 1;
        let occupancy =
            if is_guess { Occupancy::of_visible(cards.len()) } else { Occupancy::default() };
        self.meter =
            Some(NvmlMeter::start(&cards, in_use.cuda.ok(), in_use.is_under_vulkan, occupancy)?);
        Ok(cards.into_iter().map(|(_, card)| card).collect())
    }

    /// Reads the limits found, and takes control of them if that is wanted and possible.
    fn find_limits(&mut self, request: &Request, cards: &[Card]) {
        // Before a killed job's limit is put back, since the enforced limit can trail a change.
        let caps: Vec<Option<Milliwatts>> = cards.iter().map(Card::outside_cap).collect();
        let lowest_cap = caps.iter().flatten().min().copied();
        let claim =
            (request.mode != PowerControl::Off).then(|| -> Result<Box<dyn Limiter>, ClaimError> {
                Ok(match Client::find() {
                    Some(client) => Box::new(HelperLimiter::open(client, cards, lowest_cap)?),
                    None => Box::new(NvmlLimiter::claim(cards, lowest_cap, request.warn.clone())?),
                })
            });
        let mut is_moved_by_another = matches!(claim, Some(Err(ClaimError::OtherJob)));
        match claim {
            Some(Ok(limiter)) => self.limiter = Some(limiter),
            Some(Err(ClaimError::Fault(warning))) => (request.warn)(warning),
            Some(Err(ClaimError::OtherJob)) => (request.warn)(Warning::new(
                WarningKind::OtherJob,
                "the power limit is not tuned: another leanburn job controls this GPU's. Give \
                 each job a GPU of its own. Measuring goes on.",
            )),
            None => {}
        }
        let state = StateDir::existing().ok().flatten();
        let mut found_on = |(card, cap): (&Card, Option<Milliwatts>)| {
            let shown = card.limit().or_else(|_| card.enforced_limit()).ok()?;
            let record = state.as_ref().and_then(|state| state.record(&card.uuid).ok()?);
            let found = record
                .filter(|record| record.explains(shown))
                .map_or(shown, |record| record.found_mw);
            is_moved_by_another |= found != shown;
            Some(found.min(cap.unwrap_or(found))).filter(|found| found.0 > 0)
        };
        if let Some(found) = cards.iter().zip(caps).map(&mut found_on).collect::<Option<Vec<_>>>() {
            self.hardware.top_power = Some(found.iter().map(|&limit| Watts::from(limit)).sum());
            self.hardware.found_limit =
                found.into_iter().min().map(Watts::from).filter(|_| !is_moved_by_another);
        }
        if is_moved_by_another {
            let message = "another leanburn job has lowered this GPU's limit. If that job is gone, \
                           run `leanburn restore`.";
            (request.warn)(Warning::new(WarningKind::OtherJob, message));
        }
        self.limiter = self.limiter.take().filter(|_| self.hardware.found_limit.is_some());
    }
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
