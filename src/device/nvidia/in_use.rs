//! Which GPUs to measure: those that the user named, or else those that the training uses.

use std::collections::BTreeSet;

use super::card::{self, Card, Cards};
use super::cuda::{Cuda, CudaError};
use super::fault::{Fault, Kind};
use super::visible::{self, Place, Visible};
use crate::device::selection::Gpu;
use crate::device::training_device::{Location, PciAddress, TrainingDevice};
use crate::device::{Request, Subject};
use crate::types::error::{Error, Result};
use crate::types::warning::{Warning, WarningKind};

pub struct InUse {
    /// Loaded only where it is called for.
    pub cuda: Result<Cuda, CudaError>,
    /// The CUDA devices that the training is known to use.
    pub cuda_indices: Vec<usize>,
    pub is_under_vulkan: bool,
    pub gpus: Vec<Visible>,
    /// Why there are no GPUs to measure, although the training may use some.
    pub obstacle: Option<Fault>,
}

pub fn find(request: &Request) -> Result<InUse> {
    let (cuda, locations) = locate(request);
    let cuda_index = |location: &Location| match location {
        Location::Cuda(index) => Some(*index),
        _ => None,
    };
    let mut found = InUse {
        cuda,
        cuda_indices: locations.iter().filter_map(cuda_index).collect(),
        is_under_vulkan: locations.iter().any(|place| matches!(place, Location::Vulkan(_))),
        gpus: Vec::new(),
        obstacle: None,
    };
    let is_command = !matches!(request.subject, Subject::Training(_));
    let has_no_gpu = if is_command { is_given_no_gpu() } else { locations == [Location::Cpu] };
    if *request.gpu == Gpu::None || (*request.gpu == Gpu::Auto && has_no_gpu) {
        return Ok(found);
    }

    let cards = card::all();
    let visible = visible::list(cuda.ok(), &cards);
    let training: Result<Vec<Visible>, Fault> = locations
        .iter()
        .filter_map(|&location| gpu_at(location, &visible, &cards).transpose())
        .collect();
    match (request.gpu, training) {
        (Gpu::Ids(ids), training) => {
            found.gpus = match visible::named(&visible, &cards, ids)? {
                Ok(named) => named,
                // A command that only measures has no training to put first.
                Err(fault) if matches!(request.subject, Subject::Command) => {
                    return Err(Error::device(format!("{fault}.")));
                }
                Err(fault) => {
                    // What trains is unknown, so the CPU's energy must not stand in for it.
                    found.obstacle = Some(Fault { kind: Kind::Lasting, ..fault });
                    return Ok(found);
                }
            };
            if let Some(training) = training.ok().filter(|_| !locations.is_empty()) {
                mismatch(&found.gpus, &training).into_iter().for_each(|one| (request.warn)(one));
            }
        }
        (_, Err(fault)) => found.obstacle = Some(fault),
        (_, Ok(training)) => found.gpus = if is_command { visible } else { training },
    }
    if found.gpus.is_empty() && found.obstacle.is_none() {
        match cards {
            Err(fault) => {
                found.obstacle = Some(fault).filter(|fault| fault.kind != Kind::NoLibrary)
            }
            Ok(cards) if cards.is_empty() || is_command => {}
            Ok(_) => (request.warn)(Warning::new(
                WarningKind::NoDevice,
                "the training uses no GPU yet, so none is measured or tuned. If it will use one, \
                 name it with `Tuner::on` or `--gpu`.",
            )),
        }
    }
    Ok(found)
}

/// The CUDA driver where it is called for, and each place that the training is known to run in.
fn locate(request: &Request) -> (Result<Cuda, CudaError>, Vec<Location>) {
    let load_if = |is_needed| if is_needed { Cuda::load() } else { Err(CudaError::NoLibrary) };
    let has_ids = matches!(request.gpu, Gpu::Ids(_));
    match request.subject {
        Subject::Command | Subject::Script(_) => (load_if(*request.gpu != Gpu::None), Vec::new()),
        Subject::Training([]) => {
            let cuda = load_if(has_ids).or_else(|error| Cuda::if_in_use().ok_or(error));
            let active = cuda.map(Cuda::active_devices).unwrap_or_default();
            (cuda, active.into_iter().map(Location::Cuda).collect())
        }
        Subject::Training(devices) => {
            let mut locations = Vec::new();
            for location in devices.iter().map(TrainingDevice::location) {
                locations.extend((!locations.contains(&location)).then_some(location));
            }
            locations.sort_by_key(|location| match location {
                Location::Cuda(index) => *index,
                _ => usize::MAX,
            });
            let uses_cuda = locations.iter().any(|location| matches!(location, Location::Cuda(_)));
            (load_if(has_ids || uses_cuda), locations)
        }
    }
}

/// Slurm sets the variable for a task that has GPUs. Any others on the node are other tasks'.
fn is_given_no_gpu() -> bool {
    match std::env::var_os(visible::VARIABLE) {
        Some(list) => list.is_empty(),
        None => std::env::var_os("SLURM_JOB_ID").is_some(),
    }
}

/// The GPU at a device's location, or `None` for the CPU.
fn gpu_at(
    location: Location,
    visible: &[Visible],
    cards: &Cards,
) -> Result<Option<Visible>, Fault> {
    let unknown = |cause: &str, remedy: &str| Fault::new(Kind::Lasting, cause, remedy);
    match location {
        Location::Cpu => Ok(None),
        Location::Cuda(index) => Ok(Some(visible.get(index).cloned().unwrap_or_else(|| Visible {
            index: Some(index),
            place: Place::unseen(cards, format_args!("CUDA device {index}")),
        }))),
        Location::Vulkan(address) => {
            match card_at(address, cards.as_ref().map_err(Fault::clone)?) {
                Some(card) => Ok(Some(Visible { index: None, place: Place::of(card) })),
                None => Err(unknown(
                    "it cannot be told for certain which of NVML's GPUs the Vulkan device is",
                    "Name it with `--gpu`, by an index or a UUID that `leanburn doctor` lists",
                )),
            }
        }
        Location::Other => Err(unknown(
            "the training device is neither the CPU nor known to be an NVIDIA GPU",
            "If it is an NVIDIA GPU, name it with `--gpu`",
        )),
    }
}

/// The card that an NVIDIA device under Vulkan is. With no address, only a lone card is certain.
pub fn card_at(address: Option<PciAddress>, cards: &[Result<Card, Fault>]) -> Option<&Card> {
    let may_be = |card: &&Result<Card, Fault>| {
        let own = card.as_ref().ok().and_then(Card::pci_address);
        address.zip(own).is_none_or(|(address, own)| address == own)
    };
    let is_exact = |card: &&Card| address.is_some() && card.pci_address() == address;
    let possible: Vec<_> = cards.iter().filter(may_be).collect();
    cards.iter().flatten().find(is_exact).or(match possible[..] {
        [Ok(card)] => Some(card),
        _ => None,
    })
}

fn mismatch(named: &[Visible], training: &[Visible]) -> Option<Warning> {
    let uuids =
        |gpus: &[Visible]| gpus.iter().map(|gpu| gpu.uuid().to_owned()).collect::<BTreeSet<_>>();
    let list = |gpus: &[Visible]| match gpus {
        [] => "the CPU".to_owned(),
        _ => gpus.iter().map(Visible::to_string).collect::<Vec<_>>().join(" and "),
    };
    (uuids(named) != uuids(training)).then(|| {
        let message = format!(
            "the training runs on {}, but what is measured and tuned is {}, as named. Name the \
             GPUs that train, or leave the choice to `auto`.",
            list(training),
            list(named)
        );
        Warning::new(WarningKind::OtherGpu, message)
    })
}
