//! Reads the weights of a ResNet that torchvision or timm saved as safetensors.

use std::collections::BTreeSet;

use burn::tensor::{DType, TensorData};
use leanburn::BoxError;
use safetensors::{Dtype, SafeTensors};

/// The tensors under the names that `ResNet` gives them.
pub fn resnet(bytes: &[u8]) -> Result<Vec<burn_pack::Tensor>, BoxError> {
    let file = SafeTensors::deserialize(bytes)?;
    // PyTorch numbers the blocks within each stage, and ours are in one list.
    let blocks: BTreeSet<(usize, usize)> = file.names().into_iter().filter_map(block_of).collect();
    let mut tensors = Vec::new();
    for (name, view) in file.iter().filter(|(name, _)| !name.ends_with("num_batches_tracked")) {
        let block = block_of(name).map(|block| blocks.range(..block).count());
        let ours = rename(name, block).ok_or_else(|| format!("a ResNet has no tensor {name:?}"))?;
        let dtype = match view.dtype() {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => return Err(format!("{name:?} is of the type {other}").into()),
        };
        let data = TensorData::from_bytes_vec(view.data().to_vec(), view.shape().to_vec(), dtype);
        let values: Vec<f32> = data.iter().collect();
        let data = match *view.shape() {
            // burn's linear layer has its inputs first.
            [outputs, inputs] => {
                let transposed =
                    (0..values.len()).map(|at| values[at % outputs * inputs + at / outputs]);
                TensorData::new(transposed.collect(), [inputs, outputs])
            }
            _ => TensorData::new(values, view.shape().to_vec()),
        };
        let (bytes, shape, dtype) = data.into_parts();
        tensors.push(burn_pack::Tensor::new(ours, dtype, shape, None, bytes));
    }
    Ok(tensors)
}

/// The stage and the place in it, from a name such as `layer2.0.conv1.weight`.
fn block_of(name: &str) -> Option<(usize, usize)> {
    let mut numbers = name.strip_prefix("layer")?.split('.').map(|part| part.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

fn rename(name: &str, block: Option<usize>) -> Option<String> {
    let parts: Vec<&str> = name.split('.').skip(if block.is_some() { 2 } else { 0 }).collect();
    let (place, is_conv, field) = match (&parts[..], block) {
        (["fc", field], None) => return Some(format!("classifier.{field}")),
        ([layer @ ("conv1" | "bn1"), field], None) => ("stem".to_owned(), *layer == "conv1", field),
        (["downsample", part, field], Some(block)) => {
            (format!("blocks.{block}.shortcut"), *part == "0", field)
        }
        ([layer, field], Some(block)) => {
            let number: usize =
                layer.strip_prefix("conv").or(layer.strip_prefix("bn"))?.parse().ok()?;
            (
                format!("blocks.{block}.layers.{}", number.checked_sub(1)?),
                layer.starts_with("conv"),
                field,
            )
        }
        _ => return None,
    };
    Some(match (is_conv, *field) {
        (true, field) => format!("{place}.conv.{field}"),
        (false, "weight") => format!("{place}.norm.gamma"),
        (false, "bias") => format!("{place}.norm.beta"),
        (false, field) => format!("{place}.norm.{field}"),
    })
}
