//! Each way in which NVML can fail, with its cause and its remedy.

use std::fmt;
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;

use crate::types::warning::{Warning, WarningKind};

/// How long a driver that fails as a job starts has to come back.
pub const PATIENCE_AT_START: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Codes of nvml.h that nvml-wrapper has no name for.
const NOT_READY: u32 = 27;
const GPU_NOT_FOUND: u32 = 28;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// As on any machine without a GPU.
    NoLibrary,
    /// As on a node without a GPU that shares its image with others.
    NoDriver,
    /// The card or the driver does not offer the call.
    Unsupported,
    NoPermission,
    /// The same call may work in a moment.
    Transient,
    Lasting,
}

/// A fault of the driver or a card. It prints as the cause and the remedy, with no full stop.
#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub cause: String,
    pub remedy: String,
}

impl Fault {
    pub fn new(kind: Kind, cause: impl Into<String>, remedy: impl Into<String>) -> Fault {
        Fault { kind, cause: cause.into(), remedy: remedy.into() }
    }

    /// The fault of a sensor that answers, with something that cannot be believed.
    pub fn implausible(cause: impl Into<String>) -> Fault {
        Fault::new(Kind::Lasting, cause, "Run `leanburn doctor --self-test`, and update the driver")
    }

    /// Puts what was being tried before the cause.
    pub fn of(self, attempt: impl fmt::Display) -> Fault {
        Fault { cause: format!("{attempt}: {}", self.cause), ..self }
    }

    /// The warning for a driver that has stopped answering in the middle of a run.
    pub fn as_outage(&self) -> Warning {
        let message = format!("{self}. Training goes on, and tuning waits until it answers again.");
        Warning::new(WarningKind::DriverAway, message)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.cause, self.remedy)
    }
}

impl From<NvmlError> for Fault {
    fn from(error: NvmlError) -> Fault {
        const CHECK: &str = "If it lasts, check the card with `nvidia-smi` and `dmesg`";
        let (kind, cause, remedy) = match error {
            NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => (
                Kind::NoLibrary,
                "NVIDIA's libnvidia-ml.so.1 was not found",
                "Install the NVIDIA driver, and in a container pass the GPUs in (`--gpus all`)",
            ),
            NvmlError::DriverNotLoaded => (
                Kind::NoDriver,
                "NVIDIA's kernel driver is not loaded",
                "If this machine has a GPU, run `modprobe nvidia` as root or reboot, and check \
                 that the CUDA toolkit's stubs are not on the library path",
            ),
            NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => (
                Kind::Unsupported,
                "NVIDIA's library lacks a function",
                "Install the NVIDIA driver in a newer version",
            ),
            NvmlError::NotSupported => {
                (Kind::Unsupported, "the card does not support it", "Use a newer card or driver")
            }
            NvmlError::LibRmVersionMismatch => (
                Kind::Lasting,
                "the NVIDIA driver that is loaded does not match the version of its library",
                "Reboot, as is needed after a driver update. In a container, remove the image's \
                 own copy of libnvidia-ml",
            ),
            NvmlError::NoPermission => (
                Kind::NoPermission,
                "this user has no permission to use the driver",
                "Give the user access to /dev/nvidia*, usually through the group `video`",
            ),
            NvmlError::OperatingSystem => (
                Kind::Lasting,
                "the operating system blocks access to the GPU",
                "Ask the scheduler or the container for the GPU, so that its cgroup allows it",
            ),
            NvmlError::GpuLost => (
                Kind::Transient,
                "the GPU has fallen off the bus",
                "Look for an Xid error in `dmesg`, and reboot",
            ),
            NvmlError::ResetRequired => (
                Kind::Lasting,
                "the GPU needs a reset",
                "Have an administrator run `nvidia-smi --gpu-reset`, or reboot",
            ),
            NvmlError::InsufficientPower => (
                Kind::Lasting,
                "the card's power cables are not all attached",
                "Turn the machine off and attach them",
            ),
            NvmlError::IrqIssue => (
                Kind::Lasting,
                "the kernel gets no interrupts from the GPU",
                "Look in `dmesg`, and check the card's slot or its pass-through",
            ),
            NvmlError::CorruptedInfoROM => {
                (Kind::Lasting, "the card's infoROM is corrupt", "Ask the card's vendor to mend it")
            }
            NvmlError::UnexpectedVariant(GPU_NOT_FOUND) | NvmlError::NotFound => (
                Kind::NoDriver,
                "the driver finds no such GPU",
                "Check that `lspci` and `nvidia-smi -L` show the card",
            ),
            NvmlError::InvalidArg => (Kind::Lasting, "the driver refuses the request", CHECK),
            NvmlError::InsufficientMemory => {
                (Kind::Transient, "the driver is out of memory", "Free some of the host's memory")
            }
            NvmlError::Timeout => (Kind::Transient, "the driver timed out", CHECK),
            NvmlError::InUse => (Kind::Transient, "the driver is busy", CHECK),
            NvmlError::UnexpectedVariant(NOT_READY) => {
                (Kind::Transient, "the driver is not ready", CHECK)
            }
            NvmlError::Unknown => (
                Kind::Transient,
                "the driver gives an unknown error",
                "If it lasts, look in `dmesg`. A container that has lost its GPUs needs a restart",
            ),
            other => {
                return Fault::new(Kind::Transient, format!("NVML answers \"{other}\""), CHECK);
            }
        };
        Fault::new(kind, cause, remedy)
    }
}

/// Tries again for as long as the fault is transient, up to `patience`.
pub fn retry<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(fault) if fault.kind == Kind::Transient && began.elapsed() < patience => {
                std::thread::sleep(RETRY_PAUSE)
            }
            outcome => return outcome,
        }
    }
}
