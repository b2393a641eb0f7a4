//! The energy of the CPU packages, from Linux's powercap files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::counter::CounterSteps;
use super::{Meter, host};
use crate::data::event::Warning;
use crate::data::record::EnergySource;
use crate::data::units::{Joules, Seconds, Watts};
use crate::edge::lock;

const VARIABLE: &str = "LEANBURN_POWERCAP_DIR";
/// A counter wraps in minutes, and must be read more often than it wraps.
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// More than a package can draw. A faster rise is a reset that looks like a wrap.
const MOST_POWER: Watts = Watts(2000.0);

pub struct RaplMeter {
    packages: Arc<Mutex<Vec<Package>>>,
    /// The packages' long-term limits, summed, where they tell them.
    pub top_power: Option<Watts>,
}

struct Package {
    folder: PathBuf,
    /// The count, in microjoules, after which the counter returns to zero.
    range: u64,
    last_count: u64,
    steps: CounterSteps,
    fault: Option<String>,
}

impl RaplMeter {
    /// The error gives the cause and the remedy.
    pub fn start() -> Result<RaplMeter, String> {
        let root =
            std::env::var_os(VARIABLE).map_or_else(|| "/sys/class/powercap".into(), PathBuf::from);
        let mut folders: Vec<PathBuf> =
            fs::read_dir(&root).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        folders.retain(|folder| is_package(folder));
        folders.sort();
        if folders.is_empty() {
            return Err(format!(
                "{} shows no RAPL counters. Virtual machines and containers seldom have them",
                root.display()
            ));
        }
        let limit = |folder: &PathBuf| {
            let files = ["constraint_0_power_limit_uw", "constraint_0_max_power_uw"].into_iter();
            let mut limits =
                files.filter_map(|file| Some(Watts(number(folder, file).ok()? as f64 / 1e6)));
            limits.find(|&limit| limit.0 > 0.0 && limit <= MOST_POWER)
        };
        let top_power = folders.iter().map(limit).sum();
        let packages: io::Result<Vec<Package>> = folders.into_iter().map(Package::open).collect();
        let packages = Arc::new(Mutex::new(packages.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => {
                format!("the RAPL counters in {} are for root alone. Run as root", root.display())
            }
            _ => format!("the RAPL counters in {} cannot be read: {error}", root.display()),
        })?));

        let watched = Arc::downgrade(&packages);
        let keep_up = move || {
            while watched.upgrade().map(|packages| poll(&packages)).is_some() {
                std::thread::sleep(POLL_PERIOD);
            }
        };
        let thread = std::thread::Builder::new().name("leanburn-rapl".into());
        thread
            .spawn(keep_up)
            .map_err(|error| format!("there is no thread for the RAPL meter: {error}"))?;
        Ok(RaplMeter { packages, top_power })
    }
}

impl Meter for RaplMeter {
    fn source(&self) -> EnergySource {
        EnergySource::Rapl
    }

    /// These counters move every millisecond, so a reading made now is exact.
    fn now(&self) -> Seconds {
        poll(&self.packages)
    }

    fn energy_at(&self, at: Seconds) -> Result<Vec<Joules>, Warning> {
        let energy = |package: &Package| match &package.fault {
            None => Ok(package.steps.energy_at(at).unwrap_or_default()),
            Some(cause) => Err(Warning::new(
                "rapl_lost",
                format!(
                    "the CPU's energy counter failed ({cause}), so energy is unknown from here \
                     on. Check {}.",
                    package.folder.display()
                ),
            )),
        };
        lock(&self.packages).iter().map(energy).collect()
    }
}

fn poll(packages: &Mutex<Vec<Package>>) -> Seconds {
    let mut packages = lock(packages);
    let now = host::now();
    packages.iter_mut().for_each(|package| package.poll(now));
    now
}

impl Package {
    fn open(folder: PathBuf) -> io::Result<Package> {
        let (range, last_count) =
            (number(&folder, "max_energy_range_uj")?, number(&folder, "energy_uj")?);
        if last_count == 0 && number(&folder, "energy_uj")? == 0 {
            return Err(io::Error::other("they stay at zero"));
        }
        let mut steps = CounterSteps::default();
        steps.push(host::now(), Joules(0.0));
        Ok(Package { folder, range, last_count, steps, fault: None })
    }

    fn poll(&mut self, now: Seconds) {
        let count = match number(&self.folder, "energy_uj") {
            Ok(count) => count,
            Err(error) => return self.fault = Some(error.to_string()),
        };
        let wrapped = || self.range.saturating_sub(self.last_count).saturating_add(count);
        let rise = Joules(count.checked_sub(self.last_count).unwrap_or_else(wrapped) as f64 / 1e6);
        let (before, total) = self.steps.last().unwrap_or((now, Joules(0.0)));
        let is_possible = rise <= MOST_POWER * (now - before + Seconds(POLL_PERIOD.as_secs_f64()));
        let bridged = || self.steps.recent_power().unwrap_or_default() * (now - before);
        let total = total + if is_possible { rise } else { bridged() };
        self.steps.push(now, total);
        self.last_count = count;
    }
}

/// Cores and memory are parts of a package or beside it, `psys` holds it, and `mmio` repeats it.
fn is_package(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with("intel-rapl:"))
        && fs::read_to_string(folder.join("name")).is_ok_and(|name| name.starts_with("package"))
}

fn number(folder: &Path, file: &str) -> io::Result<u64> {
    fs::read_to_string(folder.join(file))?.trim().parse().map_err(io::Error::other)
}
