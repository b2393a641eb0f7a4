//! The command's standard input, which each of its launches has to find as the first did.

use std::io::stdin;

use rustix::fs::{self, FileType, SeekFrom};

/// Where a file stood before the first launch.
pub struct Input(Option<u64>);

impl Input {
    pub fn as_found() -> Input {
        Input(fs::tell(stdin()).ok().filter(|_| kind() == Some(FileType::RegularFile)))
    }

    pub fn rewind(&self) {
        // A regular file that has told its place can be set to it.
        let _ = self.0.map(|place| fs::seek(stdin(), SeekFrom::Start(place)));
    }
}

/// Whether bytes wait in a pipe, which only one launch could read.
pub fn is_piped() -> bool {
    kind() == Some(FileType::Fifo)
        && rustix::io::ioctl_fionread(stdin()).is_ok_and(|bytes| bytes > 0)
}

fn kind() -> Option<FileType> {
    fs::fstat(stdin()).ok().map(|status| FileType::from_raw_mode(status.st_mode))
}
