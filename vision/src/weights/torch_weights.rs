//! Reads the weights of a ResNet that torchvision or timm has saved.

use std::collections::BTreeSet;
use std::path::Path;

use burn::prelude::*;
use burn_store::{KeyRemapper, ModuleStore, PytorchStore, SafetensorsStore};
use leanburn::BoxError;

/// From torch's names within a block or the stem to those of `ResNet`, in the order that they are applied.
const NAMES: [(&str, &str); 13] = [
    (r"^conv1\.", "stem.conv."),
    (r"^bn1\.", "stem.norm."),
    (r"^fc\.", "classifier."),
    (r"\.conv1\.", ".layers.0.conv."),
    (r"\.conv2\.", ".layers.1.conv."),
    (r"\.conv3\.", ".layers.2.conv."),
    (r"\.bn1\.", ".layers.0.norm."),
    (r"\.bn2\.", ".layers.1.norm."),
    (r"\.bn3\.", ".layers.2.norm."),
    (r"\.downsample\.0\.", ".shortcut.conv."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
    (r"norm\.weight$", "norm.gamma"),
    (r"norm\.bias$", "norm.beta"),
];

/// The tensors under the names that `ResNet` gives them. `None` if the file's ending is not one of torch's.
pub fn resnet(path: &Path) -> Option<Result<Vec<burn_pack::Tensor>, BoxError>> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "safetensors" => Some(read(SafetensorsStore::from_file(path))),
        "pth" | "pt" | "bin" => {
            Some(read(PytorchStore::from_file(path).map_indices_contiguous(false)))
        }
        _ => None,
    }
}

fn read(mut store: impl ModuleStore) -> Result<Vec<burn_pack::Tensor>, BoxError> {
    let stored = store.get_all_tensors().map_err(|error| error.to_string())?;
    // PyTorch numbers the blocks within each stage, and ours are in one list.
    let blocks: BTreeSet<(usize, usize)> =
        stored.keys().filter_map(|name| block_of(name)).collect();
    let of_blocks = blocks.iter().enumerate().map(|(index, (stage, place))| {
        (format!(r"^layer{stage}\.{place}\."), format!("blocks.{index}."))
    });
    let names = of_blocks.chain(NAMES.map(|(from, to)| (from.into(), to.into())));
    let weights = stored.values().filter(|tensor| !tensor.name.ends_with("num_batches_tracked"));
    let (tensors, _) = KeyRemapper::from_pattern_iter(names)?.remap(weights.cloned().collect());
    tensors.into_iter().map(inputs_first).collect()
}

/// The stage and the place in it, from a name such as `layer2.0.conv1.weight`.
fn block_of(name: &str) -> Option<(usize, usize)> {
    let mut numbers = name.strip_prefix("layer")?.split('.').map(|part| part.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// burn's linear layer has its inputs first, and torch's its outputs.
fn inputs_first(tensor: burn_pack::Tensor) -> Result<burn_pack::Tensor, BoxError> {
    if tensor.shape.len() != 2 || !tensor.dtype.is_float() {
        return Ok(tensor);
    }
    let matrix = Tensor::<2>::from_data(burn_store::bridge::to_data(&tensor)?, &Device::flex());
    let (bytes, shape, dtype) = matrix.transpose().try_into_data()?.into_parts();
    Ok(burn_pack::Tensor::new(tensor.name, dtype, shape, None, bytes))
}
