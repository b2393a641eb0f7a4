//! The one file of the CUDA toolkit that burn's CUDA backend reads at run time.

use std::path::{Path, PathBuf};

use crate::types::error::{Error, Result};

const LIBDEVICE: &str = "nvvm/libdevice/libdevice.10.bc";
/// Where CubeCL looks if `CUDA_PATH` is not set.
const USUAL_ROOTS: [&str; 4] = ["/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda", "/usr"];

/// Without the file, the first kernel that calls `exp` or `log` would panic, in the middle of a run.
pub fn check_libdevice(cuda_path: Option<PathBuf>) -> Result<()> {
    let roots = cuda_path.map_or(USUAL_ROOTS.map(PathBuf::from).into(), |root| vec![root]);
    if roots.iter().any(|root| root.join(LIBDEVICE).is_file()) {
        return Ok(());
    }
    let looked =
        Vec::from_iter(roots.iter().map(|root| Path::display(root).to_string())).join(", ");
    Err(Error::device(format!(
        "burn's CUDA backend needs the toolkit's {LIBDEVICE}, which is not in {looked}. Install the CUDA toolkit, or \
         run `pip install --target DIR nvidia-cuda-nvcc-cu12` and set CUDA_PATH to DIR/nvidia/cuda_nvcc."
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_is_named_with_how_to_get_it() {
        let root = tempfile::tempdir().unwrap();
        let message = check_libdevice(Some(root.path().into())).unwrap_err().to_string();
        assert!(message.contains(root.path().to_str().unwrap()) && message.contains("pip install"));
        std::fs::create_dir_all(root.path().join("nvvm/libdevice")).unwrap();
        std::fs::write(root.path().join(LIBDEVICE), "").unwrap();
        check_libdevice(Some(root.path().into())).unwrap();
    }
}
