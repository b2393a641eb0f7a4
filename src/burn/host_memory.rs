//! The host's memory. A host that runs out kills the process, so it cannot be left to a failed step to tell.

use std::fs::read_to_string;
use std::path::Path;

use procfs_core::process::Status;
use procfs_core::{FromRead, Meminfo};

/// What a step returns in place of trying values that might not fit. It counts as running out of memory.
pub const NO_ROOM: &str = "the host would run out of memory";

/// Whether the machine, and each cgroup that this process is in, has `bytes` to spare.
pub fn has_room(bytes: u64) -> bool {
    let machine = Meminfo::from_file("/proc/meminfo").ok().and_then(|memory| memory.mem_available);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let own = Path::new("/sys/fs/cgroup").join(own);
    own.ancestors().filter_map(room_in_cgroup).chain(machine).all(|room| bytes <= room)
}

pub fn resident_bytes() -> u64 {
    1024 * status().and_then(|status| status.vmrss).unwrap_or(0)
}

/// The most that this process has held at once.
pub fn peak_bytes() -> u64 {
    1024 * status().and_then(|status| status.vmhwm).unwrap_or(0)
}

fn status() -> Option<Status> {
    Status::from_file("/proc/self/status").ok()
}

/// The bytes that a cgroup has left, or `None` if it has no limit. The page cache counts as room, since the kernel can
/// take it back.
fn room_in_cgroup(folder: &Path) -> Option<u64> {
    let limit: u64 = read_to_string(folder.join("memory.max")).ok()?.trim().parse().ok()?;
    let usage = read_to_string(folder.join("memory.stat")).ok()?;
    let held = usage.lines().find_map(|line| line.strip_prefix("anon ")?.parse().ok())?;
    Some(limit.saturating_sub(held))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cgroup_has_its_limit_less_what_cannot_be_taken_back() {
        let group = tempfile::tempdir().unwrap();
        let room = |limit: &str| {
            std::fs::write(group.path().join("memory.max"), limit).unwrap();
            super::room_in_cgroup(group.path())
        };
        std::fs::write(group.path().join("memory.stat"), "anon 300\nfile 600\n").unwrap();
        assert_eq!([room("1000\n"), room("max\n")], [Some(700), None]);
    }
}
