//! From a burn device to the card that it is.

use ::burn::backend::DeviceOps;
use ::burn::tensor::Device;

#[allow(unused_imports)]
use self::without_cubecl::Identify;
use crate::TrainingDevice;
use crate::device::training_device::{Location, PciAddress, located};

const NVIDIA: u32 = 0x10de;
// A `DeviceId` has the backend in the high byte of its type, and the kind of device in the low one.
// burn has names for these only in builds with that backend, and this crate may have none.
const CUBECL: u8 = 0;
const FLEX: u8 = 4;
const LIBTORCH: u8 = 5;
const NDARRAY: u8 = 6;
const LIBTORCH_CUDA: u8 = 0;
const LIBTORCH_CPU: u8 = 2;
/// CubeCL's runtime is in the top three bits of the kind.
const CUBECL_CUDA: u8 = 0;

impl From<&Device> for TrainingDevice {
    fn from(device: &Device) -> TrainingDevice {
        let [sought, awaited, pooled] = [device; 3].map(Device::clone);
        let mut ours = located(move || location(&sought)).wait_with(move || Ok(awaited.sync()?));
        ours.free_memory = Some(std::sync::Arc::new(move || pooled.memory_cleanup()));
        ours
    }
}

pub(super) fn location(device: &Device) -> Location {
    let id = device.as_dispatch().id();
    let [backend, kind] = id.type_id.to_be_bytes();
    match (backend, kind) {
        (FLEX | NDARRAY, _) | (LIBTORCH, LIBTORCH_CPU) => return Location::Cpu,
        (LIBTORCH, LIBTORCH_CUDA) => return Location::Cuda(id.index_id.into()),
        (CUBECL, kind) if kind >> 5 == CUBECL_CUDA => return Location::Cuda(id.index_id.into()),
        (CUBECL, _) => {}
        _ => return Location::Other,
    }
    match device.identity().map(|identity| identity.physical) {
        // A software driver is no card.
        Some(None) => Location::Cpu,
        Some(Some(card)) if card.vendor.is_some_and(|vendor| vendor.id() == NVIDIA) => {
            Location::Vulkan(card.pci_address.map(|address| PciAddress {
                domain: address.domain,
                bus: address.bus.into(),
                device: address.device.into(),
            }))
        }
        _ => Location::Other,
    }
}

/// `Device::identity` exists only if some crate in the build has turned on a GPU backend, which no
/// `cfg` here can tell. Where it exists it comes before this method of the same name and shape.
#[allow(dead_code)]
mod without_cubecl {
    pub trait Identify {
        fn identity(&self) -> Option<Identity> {
            None
        }
    }

    impl Identify for super::Device {}

    pub struct Identity {
        pub physical: Option<Physical>,
    }

    pub struct Physical {
        pub pci_address: Option<Address>,
        pub vendor: Option<Vendor>,
    }

    pub struct Address {
        pub domain: u32,
        pub bus: u8,
        pub device: u8,
    }

    #[derive(Clone, Copy)]
    pub struct Vendor(u32);

    impl Vendor {
        pub fn id(self) -> u32 {
            self.0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn burns_cpu_device_is_the_cpu() {
        assert_eq!(location(&Device::flex().autodiff()), Location::Cpu);
    }
}
