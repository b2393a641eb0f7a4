//! From a burn device to the card that it is.

use ::burn::tensor::Device;

#[allow(unused_imports)]
use self::without_cubecl::Identify;
use crate::TrainingDevice;
use crate::edge::device::training_device::{Location, PciAddress, located};

const NVIDIA: u32 = 0x10de;

impl From<&Device> for TrainingDevice {
    fn from(device: &Device) -> TrainingDevice {
        let (sought, awaited) = (device.clone(), device.clone());
        located(move || location(&sought)).wait_with(move || Ok(awaited.sync()?))
    }
}

pub(super) fn location(device: &Device) -> Location {
    let debug = format!("{device:?}");
    let is_cpu =
        ["Flex(", "NdArray(", "Cube(Cpu", "LibTorch(Cpu"].iter().any(|sign| debug.contains(sign));
    if is_cpu {
        return Location::Cpu;
    }
    if let Some(index) = cuda_index(&debug) {
        return Location::Cuda(index);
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

/// burn tells a device's index only to crates built with its backend, and this one may have none.
/// Its debug form is the one view that every build has.
fn cuda_index(debug: &str) -> Option<usize> {
    if debug.contains("Remote(") {
        return None;
    }
    debug.rsplit_once("Cuda(")?.1.split(')').next()?.parse().ok()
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
    fn finds_the_cuda_index_in_burns_debug_forms() {
        assert_eq!(cuda_index("Device<Cube(Cuda(Cuda(3)))>"), Some(3));
        assert_eq!(
            cuda_index("Device<Autodiff { device: Cube(Cuda(Cuda(12))), checkpointing: None }>"),
            Some(12)
        );
        assert_eq!(cuda_index("Device<LibTorch(Cuda(1))>"), Some(1));
        assert_eq!(cuda_index("Device<Remote(Cuda(0))>"), None);
        assert_eq!(location(&Device::flex().autodiff()), Location::Cpu);
    }
}
