//! A pretend machine, with stand-ins for NVIDIA's libraries built from the C files beside this one.
//!
//! Its commands find the stand-ins first on the library path, so they never reach a real GPU. A
//! library that should be missing is one with no symbols, for the same reason.
#![allow(dead_code)]

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::common::with_default_signals;

const HEADER: &str = include_str!("machine.h");
const MOST_GPUS: u64 = 4;

pub struct Machine {
    dir: tempfile::TempDir,
    state: File,
}

#[derive(Clone, Copy, Debug)]
pub enum Cuda {
    Current,
    Before12_8,
    NoEvents,
    Missing,
}

fn fields() -> impl Iterator<Item = &'static str> {
    let lines = HEADER.lines().skip_while(|line| !line.starts_with("enum field")).skip(1);
    lines.map_while(|line| line.split_once(',')).map(|(name, _)| name.trim())
}

/// Builds each library once in a process.
fn build(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut built = BUILT.lock().unwrap();
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stand-in-{name}.so"));
    if !built.iter().any(|done| done == name) {
        let draft = library.with_extension(std::process::id().to_string());
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand_ins").join(source);
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-O1", "-Wall", "-Wno-unused-function", "-x", "c"])
            .args(flags)
            .arg(source);
        assert!(cc.arg("-o").arg(&draft).arg("-lm").status().expect("a C compiler").success());
        fs::rename(draft, &library).unwrap();
        built.push(name.to_owned());
    }
    library
}

impl Machine {
    /// GPUs with a range of 100 to 260 W, at the top of it, that would draw 240 W.
    pub fn new(gpus: usize) -> Machine {
        let dir = crate::common::scratch();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o700)).unwrap();
        let state = File::create_new(dir.path().join("gpus")).unwrap();
        state.set_len(MOST_GPUS * 8 * fields().count() as u64).unwrap();
        let machine = Machine { dir, state };
        for gpu in 0..gpus {
            let settings = [
                ("LIMIT", 260.0),
                ("LOWEST", 100.0),
                ("HIGHEST", 260.0),
                ("DEMAND", 240.0),
                ("COUNTER_PERIOD", 0.1),
            ];
            let ones = [
                "PRESENT",
                "SWING_PERIOD",
                "POWER_SCALE",
                "MEAN_POWER_SCALE",
                "EVENT_SCALE",
                "COUNTER_SCALE",
            ]
            .map(|field| (field, 1.0));
            settings
                .into_iter()
                .chain(ones)
                .for_each(|(field, value)| machine.set(gpu, field, value));
        }
        machine.install("libnvidia-ml.so.1", &build("nvml", "nvml.c", &[]));
        machine.with_cuda(Cuda::Current)
    }

    pub fn with_cuda(self, cuda: Cuda) -> Machine {
        let library = match cuda {
            Cuda::Current => build("cuda", "cuda.c", &[]),
            Cuda::Before12_8 => build("cuda-old", "cuda.c", &["-DBEFORE_12_8"]),
            Cuda::NoEvents => build("cuda-no-events", "cuda.c", &["-DNO_EVENTS"]),
            Cuda::Missing => build("empty", "/dev/null", &[]),
        };
        self.install("libcuda.so", &library);
        self
    }

    /// With no field values, and only the older list of processes.
    pub fn with_old_nvml(self) -> Machine {
        self.install("libnvidia-ml.so.1", &build("nvml-old", "nvml.c", &["-DOLD_DRIVER"]));
        self
    }

    pub fn without_nvml(self) -> Machine {
        self.install("libnvidia-ml.so.1", &build("empty", "/dev/null", &[]));
        self
    }

    pub fn with(self, gpu: usize, field: &str, value: f64) -> Machine {
        self.set(gpu, field, value);
        self
    }

    pub fn set(&self, gpu: usize, field: &str, value: f64) {
        self.state.write_all_at(&value.to_ne_bytes(), offset(gpu, field)).unwrap();
    }

    pub fn get(&self, gpu: usize, field: &str) -> f64 {
        let mut bytes = [0; 8];
        self.state.read_exact_at(&mut bytes, offset(gpu, field)).unwrap();
        f64::from_ne_bytes(bytes)
    }

    /// The GPU and the value of each call of this kind so far: "set", "context", "kernel" or "persistence".
    pub fn calls(&self, kind: &str) -> Vec<(usize, f64)> {
        let text = fs::read_to_string(self.path("calls")).unwrap_or_default();
        let calls = text.lines().filter_map(|line| line.strip_prefix(kind)?.trim().split_once(' '));
        calls.map(|(gpu, value)| (gpu.parse().unwrap(), value.parse().unwrap())).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.dir)
            .env("STAND_IN_DIR", self.dir.path())
            .env("LD_LIBRARY_PATH", self.dir.path())
            .env("LEANBURN_DIR", "results")
            .env("LEANBURN_STATE_DIR", self.path("state"))
            .env("LEANBURN_POWERCAP_DIR", self.path("powercap"))
            .env_remove("LEANBURN_POWER_CONTROL")
            .env_remove("CUDA_VISIBLE_DEVICES");
        with_default_signals(&mut command);
        command
    }

    fn install(&self, name: &str, library: &Path) {
        let _ = fs::remove_file(self.path(name));
        std::os::unix::fs::symlink(library, self.path(name)).unwrap();
    }
}

fn offset(gpu: usize, field: &str) -> u64 {
    let column =
        fields().position(|name| name == field).unwrap_or_else(|| panic!("no field {field}"));
    8 * (gpu * fields().count() + column) as u64
}

/// A function that only a stand-in has, for use in a process that a [`Machine`] started.
///
/// # Safety
///
/// `Function` must be the function's type.
pub unsafe fn function<Function>(library: &CStr, name: &CStr) -> Option<Function> {
    // SAFETY: the library is never closed, and the caller vouches for the type.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        let address = if handle.is_null() { handle } else { libc::dlsym(handle, name.as_ptr()) };
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}
