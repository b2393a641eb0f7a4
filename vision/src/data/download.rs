//! Fetches an archive, checks it and unpacks it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use leanburn::BoxError;
use sha2::{Digest, Sha256};

pub const CIFAR_SITE: &str = "https://www.cs.toronto.edu/~kriz";

pub struct Archive<'a> {
    pub file: &'a str,
    /// The one folder in it.
    pub folder: &'a str,
    pub bytes: u64,
    pub sha256: &'a str,
}

pub const CIFAR_10: Archive = Archive {
    file: "cifar-10-binary.tar.gz",
    folder: super::cifar_files::CIFAR_10.folder,
    bytes: 170_052_171,
    sha256: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
};

pub const CIFAR_100: Archive = Archive {
    file: "cifar-100-binary.tar.gz",
    folder: super::cifar_files::CIFAR_100.folder,
    bytes: 168_513_733,
    sha256: "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
};

impl Archive<'_> {
    /// The unpacked folder in `dir`. Only what is not there yet is fetched from `site`. Nothing gets
    /// its final name until it is whole, so an interrupted call can be repeated.
    pub fn ensure(&self, site: &str, dir: &Path) -> Result<PathBuf, BoxError> {
        let (folder, packed) = (dir.join(self.folder), dir.join(self.file));
        if folder.is_dir() {
            return Ok(folder);
        }
        let unwritable = |error| {
            format!("cannot write in {}: {error}. Give the data with --data.", dir.display())
        };
        fs::create_dir_all(dir).map_err(unwritable)?;
        let scratch = tempfile::tempdir_in(dir).map_err(unwritable)?;
        if packed.exists() {
            self.check(&packed).map_err(|cause| {
                format!("{}: {cause}. Delete it, and try again.", packed.display())
            })?;
        } else {
            let (url, draft) = (
                format!("{}/{}", site.trim_end_matches('/'), self.file),
                scratch.path().join(self.file),
            );
            self.fetch(&url, &draft).and_then(|()| self.check(&draft)).map_err(|cause| {
                format!(
                    "cannot download {url}: {cause}. Fetch that file some other way and put it at \
                     {}, or give the unpacked folder with --data.",
                    packed.display()
                )
            })?;
            fs::rename(draft, &packed).map_err(unwritable)?;
        }
        tar::Archive::new(flate2::read::GzDecoder::new(File::open(&packed)?))
            .unpack(&scratch)
            .map_err(unwritable)?;
        fs::rename(scratch.path().join(self.folder), &folder).map_err(unwritable)?;
        Ok(folder)
    }

    fn fetch(&self, url: &str, path: &Path) -> Result<(), BoxError> {
        // An error means that it is installed already. The archive's checksum is what vouches for it.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let patience = Some(Duration::from_secs(30));
        let request = ureq::get(url)
            .config()
            .timeout_connect(patience)
            .timeout_recv_response(patience)
            .build();
        let body = request.call()?.into_body().into_reader();
        let style =
            ProgressStyle::with_template("{msg} [{bar:24}] {bytes}/{total_bytes}, {eta} left")?;
        let bar = ProgressBar::new(self.bytes).with_style(style).with_message(self.file.to_owned());
        io::copy(&mut bar.wrap_read(body.take(self.bytes + 1)), &mut File::create(path)?)?;
        bar.finish_and_clear();
        Ok(())
    }

    fn check(&self, path: &Path) -> Result<(), BoxError> {
        let mut bytes = Vec::new();
        File::open(path)?.take(self.bytes + 1).read_to_end(&mut bytes)?;
        let digest: String =
            Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        if digest == self.sha256 {
            Ok(())
        } else {
            Err(format!("its SHA-256 is {digest}, not {}", self.sha256).into())
        }
    }
}
