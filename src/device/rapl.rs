//! The energy of the CPU packages, from Linux's powercap files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::energy_log::EnergyLog;
use super::{Device, Meter, host};
use crate::os::mutex::lock;
use crate::types::reading::{EnergyTotal, Hardware};
use crate::types::record::EnergySource;
use crate::types::units::{Joules, Seconds, Watts};
use crate::types::warning::{Warning, WarningKind};

const VARIABLE: &str = "LEANBURN_POWERCAP_DIR";
/// A counter wraps in minutes, and must be read more often than it wraps.
const POLL_PERIOD: Seconds = Seconds(1.0);
/// What a package can draw. A faster rise is a reset that looks like a wrap.
const LEAST_POWER: Watts = Watts(0.01);
const MOST_POWER: Watts = Watts(1000.0);
/// A counter moves every millisecond, and at least this often under a hypervisor or a filter.
const LONGEST_TICK: Seconds = Seconds(0.1);
const LONGEST_STILLNESS: Seconds = Seconds(1.0);
const TRIAL_SPACING: Seconds = Seconds(0.004);
const COPY_TRIALS: usize = 3;

pub struct RaplMeter {
    packages: Arc<Mutex<Vec<Package>>>,
    /// The packages' long-term limits, summed, where they tell them.
    top_power: Option<Watts>,
}

struct Package {
    folder: PathBuf,
    /// The count, in microjoules, after which the counter returns to zero.
    range: u64,
    last_count: u64,
    /// It ends where the counter last moved.
    log: EnergyLog,
    /// Why the last poll gave nothing that can be believed.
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
        let packages = open_all(&folders).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => {
                format!("the RAPL counters in {} are for root alone. Run as root, or have an administrator start `leanburn helper --rapl`", root.display())
            }
            _ => format!("the RAPL counters in {} cannot be used: {error}", root.display()),
        })?;

        let packages = Arc::new(Mutex::new(packages));
        let watched = Arc::downgrade(&packages);
        let keep_up = move || {
            while let Some(now) = watched.upgrade().map(|packages| poll(&mut lock(&packages))) {
                host::sleep_until(now + POLL_PERIOD);
            }
        };
        let thread = std::thread::Builder::new().name("leanburn-rapl".into());
        thread
            .spawn(keep_up)
            .map_err(|error| format!("there is no thread for the RAPL meter: {error}"))?;
        Ok(RaplMeter { packages, top_power })
    }
}

impl Device for RaplMeter {
    fn hardware(&self) -> Hardware {
        Hardware { top_power: self.top_power, ..Hardware::unmetered(host::cpu_name()) }
    }

    fn meter(&self) -> Option<&dyn Meter> {
        Some(self)
    }
}

impl Meter for RaplMeter {
    fn source(&self) -> EnergySource {
        EnergySource::Rapl
    }

    /// Reads the counters, and tells the time. These counters move every millisecond, so a reading made now is exact.
    fn now(&self) -> Seconds {
        poll(&mut lock(&self.packages))
    }

    fn energy_at(&self, at: Seconds) -> Option<Vec<EnergyTotal>> {
        lock(&self.packages).iter().map(|package| package.reading_at(at)).collect()
    }

    fn warnings(&self) -> Vec<Warning> {
        let warning = |package: &Package| {
            let message = format!(
                "the CPU's energy counter failed ({}), so energy is unknown while that lasts. \
                 Check {}.",
                package.fault.as_ref()?,
                package.folder.display()
            );
            Some(Warning::new(WarningKind::RaplLost, message))
        };
        lock(&self.packages).iter().filter_map(warning).collect()
    }
}

/// Returns once each counter has shown that it moves as one can, and is its own.
fn open_all(folders: &[PathBuf]) -> io::Result<Vec<Package>> {
    let mut packages: Vec<Package> =
        folders.iter().map(|folder| Package::open(folder)).collect::<io::Result<_>>()?;
    let began = host::now();
    while !packages.iter().all(|package| package.log.steps.count_after(began) >= 2) {
        if host::now() - began > LONGEST_STILLNESS {
            let fault = packages.iter().find_map(|package| package.fault.clone());
            return Err(io::Error::other(fault.unwrap_or_else(|| "it stands still".to_owned())));
        }
        host::sleep_until(poll(&mut packages) + TRIAL_SPACING);
    }
    if let Some(fault) = packages.iter().find_map(|package| package.fault.clone()) {
        return Err(io::Error::other(fault));
    }
    for (index, first) in folders.iter().enumerate() {
        if folders[..index].iter().any(|second| is_copy(first, second)) {
            return Err(io::Error::other("one package's counter repeats another's"));
        }
    }
    Ok(packages)
}

/// Some virtual machines show one counter as several. Then a read of one lies between two of another.
fn is_copy(first: &Path, second: &Path) -> bool {
    (0..COPY_TRIALS).all(|_| {
        host::sleep_until(host::now() + TRIAL_SPACING);
        let [before, other, after] =
            [first, second, first].map(|one| number(one, "energy_uj").ok());
        other.is_some() && (before..=after).contains(&other)
    })
}

fn poll(packages: &mut [Package]) -> Seconds {
    let now = host::now();
    packages.iter_mut().for_each(|package| package.take(now, number(&package.folder, "energy_uj")));
    now
}

impl Package {
    fn open(folder: &Path) -> io::Result<Package> {
        let (range, last_count) =
            (number(folder, "max_energy_range_uj")?, number(folder, "energy_uj")?);
        let mut log = EnergyLog::default();
        log.add(host::now(), Joules(0.0));
        Ok(Package { folder: folder.to_owned(), range, last_count, log, fault: None })
    }

    fn take(&mut self, now: Seconds, count: io::Result<u64>) {
        let span = now - self.log.end().unwrap_or(now);
        let count = match count {
            Ok(count) if count != self.last_count => count,
            Ok(_) if span <= LONGEST_STILLNESS => return,
            Ok(_) => return self.fault = Some("it stands still".to_owned()),
            Err(error) => return self.fault = Some(error.to_string()),
        };
        let wrapped = || self.range.saturating_sub(self.last_count).saturating_add(count);
        let rise = Joules(count.checked_sub(self.last_count).unwrap_or_else(wrapped) as f64 / 1e6);
        let is_possible = (LEAST_POWER * span..=MOST_POWER * (span + LONGEST_TICK)).contains(&rise);
        match (is_possible, self.fault.take()) {
            (true, None) => self.log.add(now, rise),
            // One reset is bridged with the draw before it. What it did while it failed is unknown.
            (false, None) => self.log.bridge(now, self.log.steps.recent_power()),
            (_, Some(_)) => self.log.bridge(now, None),
        }
        self.fault = (!is_possible).then(|| "its values are impossible".to_owned());
        self.last_count = count;
    }

    fn reading_at(&self, at: Seconds) -> Option<EnergyTotal> {
        match self.log.end()? {
            end if at <= end => self.log.reading_at(at),
            _ => self.log.last().filter(|_| self.fault.is_none()),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The energy of ten seconds, from a counter that wraps at 1,000 kJ and is read each second.
    fn energy(joules: impl Fn(f64) -> f64) -> Option<f64> {
        let count = |time| (1e6 * joules(time)) as u64;
        let (range, mut log) = (1_000_000_000_000, EnergyLog::default());
        log.add(Seconds(0.0), Joules(0.0));
        let mut package =
            Package { folder: "".into(), range, last_count: count(0.0), log, fault: None };
        (1..=10).map(f64::from).for_each(|time| package.take(Seconds(time), Ok(count(time))));
        let [start, end] = [0.0, 10.0].map(|time| package.reading_at(Seconds(time)));
        end?.since(start?).map(|energy| energy.0.round())
    }

    #[test]
    fn a_wrap_is_followed_and_a_counter_that_stands_still_or_races_is_unknown() {
        assert_eq!(energy(|time| (999_800.0 + 50.0 * time) % 1e6), Some(500.0));
        assert_eq!(energy(|time| 50.0 * time.min(4.0)), None);
        assert_eq!(energy(|time| 50.0 * (time.min(3.0) + (time - 7.0).max(0.0))), None);
        assert_eq!(energy(|time| 50.0 * time + 9000.0 * (time - 4.0).max(0.0)), None);
    }
}
