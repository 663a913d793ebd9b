//! Tells which of the container's caps a command ran into.

use std::fs;

use crate::protocol::{Cap, WORKSPACE};

/// The kernel's counts of refusals so far.
pub struct Counts {
    oom_kills: u64,
    failed_forks: u64,
}

impl Counts {
    pub fn now() -> Self {
        Self {
            oom_kills: count(["memory.events", "memory/memory.oom_control"], "oom_kill "),
            failed_forks: count(["pids.events", "pids/pids.events"], "max "),
        }
    }

    pub fn caps_hit_since(&self) -> Vec<Cap> {
        let now = Self::now();
        let full = |mount| rustix::fs::statvfs(mount).is_ok_and(|stat| stat.f_bavail == 0 || stat.f_favail == 0);
        [
            (Cap::Memory, now.oom_kills > self.oom_kills),
            (Cap::Pids, now.failed_forks > self.failed_forks),
            (Cap::Disk, [WORKSPACE, "/tmp", "/dev/shm"].into_iter().any(full)),
        ]
        .into_iter()
        .filter_map(|(cap, hit)| hit.then_some(cap))
        .collect()
    }
}

/// `files` are the counter's places under cgroup v2 and v1.
fn count(files: [&str; 2], key: &str) -> u64 {
    let text = files.iter().find_map(|file| fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok());
    text.and_then(|text| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())).unwrap_or(0)
}
