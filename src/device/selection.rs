//! Which GPUs the user asks to have measured.

use std::str::FromStr;

use super::simulated::SimulatedGpu;
use crate::types::error::Error;

/// What to measure and control. It parses from `auto`, `none`, `sim[:MODEL]` or `ID[,ID]`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Gpu {
    /// The GPUs that the training uses. On the CPU, its energy counters if they can be read.
    #[default]
    Auto,
    /// Nothing: measure real time, and tune for time alone.
    None,
    /// A simulated GPU on a virtual clock.
    Simulated(SimulatedGpu),
    /// These GPUs, each a CUDA index or a UUID.
    Ids(Vec<String>),
}

impl From<SimulatedGpu> for Gpu {
    fn from(gpu: SimulatedGpu) -> Gpu {
        Gpu::Simulated(gpu)
    }
}

impl FromStr for Gpu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Gpu, Error> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Gpu::Auto,
            "none" => Gpu::None,
            "sim" | "sim:v100" => SimulatedGpu::v100().into(),
            "sim:a40" => SimulatedGpu::a40().into(),
            "sim:h100" => SimulatedGpu::h100().into(),
            list if list.split(',').all(is_id) => {
                Gpu::Ids(text.split(',').map(|id| id.trim().to_owned()).collect())
            }
            _ => {
                return Err(Error::input(format!(
                    "{text:?} names no GPU. Use auto, none, sim, sim:v100, sim:a40, sim:h100, or \
                     CUDA indices or UUIDs such as 0,1 or GPU-8f6e21c4."
                )));
            }
        })
    }
}

fn is_id(id: &str) -> bool {
    let id = id.trim();
    id.parse::<usize>().is_ok()
        || (id.len() > 4 && (id.starts_with("gpu-") || id.starts_with("mig-")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_each_form() {
        assert_eq!(" Sim:H100 ".parse::<Gpu>().unwrap(), SimulatedGpu::h100().into());
        assert_eq!(
            "1, GPU-8f".parse::<Gpu>().unwrap(),
            Gpu::Ids(vec!["1".into(), "GPU-8f".into()])
        );
        for wrong in ["", "sim:t4", "0,", "-1", "cuda", "GPU-"] {
            assert!(wrong.parse::<Gpu>().unwrap_err().to_string().contains("sim:v100"), "{wrong}");
        }
    }
}
