//! Finds the devices of the GPU backend that this crate was built with.

use ::burn::cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use ::burn::tensor::Device;

use crate::device::nvidia::card::{self, Cards};
use crate::device::nvidia::cuda::Cuda;
use crate::device::nvidia::visible::{self, Visible};
use crate::{Error, Gpu, Result};

/// The devices to train on so that the GPUs which `gpu` names are the ones that train. Where it
/// names none, this is the one default device. With both features on, they are CUDA's.
///
/// Call it before any other use of burn: it also has compiled kernels kept for later processes, unless the
/// program has set CubeCL's configuration itself.
///
/// # Errors
///
/// If a GPU that is named is not there, the backend has no device, or CUDA lacks the toolkit's `libdevice`.
pub fn devices(gpu: &Gpu) -> Result<Vec<Device>> {
    keep_compiled_kernels();
    let first = ["0".to_owned()];
    let ids = match gpu {
        Gpu::Ids(ids) => &ids[..],
        // Vulkan does not read the variable, and would train on a GPU that is someone else's.
        _ if std::env::var_os(visible::VARIABLE).is_some_and(|list| !list.is_empty()) => &first,
        _ => return default_device().map(|device| vec![device]),
    };
    let cards = card::all();
    let named = visible::named(&visible::list(Cuda::load().ok(), &cards), &cards, ids)?;
    let named = named.map_err(|fault| Error::device(format!("{fault}.")))?;
    named.iter().map(|gpu| device_of(gpu, &cards)).collect()
}

/// The feature `persistence` keeps autotuning's results by itself, but not the kernels.
fn keep_compiled_kernels() {
    let mut configuration = CubeClRuntimeConfig::from_current_dir().override_from_env();
    configuration.compilation.cache = true;
    CubeClRuntimeConfig::try_set(configuration);
}

#[cfg(feature = "cuda")]
fn default_device() -> Result<Device> {
    let cause = match Cuda::load() {
        Ok(cuda) if cuda.device_count > 0 => {
            crate::device::nvidia::toolkit::check_libdevice(
                std::env::var_os("CUDA_PATH").map(Into::into),
            )?;
            return Ok(Device::cuda(0));
        }
        Ok(_) => "it shows no GPU".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::device(format!("CUDA cannot be used: {cause}. `leanburn doctor` says more.")))
}

#[cfg(feature = "cuda")]
fn device_of(gpu: &Visible, _: &Cards) -> Result<Device> {
    default_device().map(|first| gpu.index.map_or(first, Device::cuda))
}

#[cfg(not(feature = "cuda"))]
fn default_device() -> Result<Device> {
    if Device::enumerate(::burn::tensor::DeviceType::Vulkan).is_empty() {
        return Err(Error::device(format!("Vulkan shows no device. {VULKAN_REMEDY}.")));
    }
    Ok(Device::vulkan(::burn::tensor::DeviceKind::DefaultDevice))
}

#[cfg(not(feature = "cuda"))]
fn device_of(gpu: &Visible, cards: &Cards) -> Result<Device> {
    use crate::device::nvidia::in_use::card_at;
    use crate::device::training_device::Location;

    let is_it = |device: &Device| match (super::device::location(device), cards) {
        (Location::Vulkan(address), Ok(cards)) => {
            card_at(address, cards).is_some_and(|card| card.uuid == gpu.uuid())
        }
        _ => false,
    };
    Device::enumerate(::burn::tensor::DeviceType::Vulkan).into_iter().find(is_it).ok_or_else(|| {
        Error::device(format!("none of Vulkan's devices is known to be {gpu}. {VULKAN_REMEDY}."))
    })
}

#[cfg(not(feature = "cuda"))]
const VULKAN_REMEDY: &str = "Install libvulkan and the GPU's Vulkan driver. In a container, add \
                             `graphics` to NVIDIA_DRIVER_CAPABILITIES";
