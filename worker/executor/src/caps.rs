//! Tells which of the container's caps a command ran into.

use std::{fs::File, os::unix::fs::FileExt, sync::LazyLock};

use crate::protocol::{Cap, WORKSPACE};

// Kept open, since they are read twice for each command.
static MEMORY: LazyLock<Option<File>> = LazyLock::new(|| open(["memory.events", "memory/memory.oom_control"]));
static PIDS: LazyLock<Option<File>> = LazyLock::new(|| open(["pids.events", "pids/pids.events"]));

/// The kernel's counts of refusals so far.
pub struct Counts {
    oom_kills: u64,
    failed_forks: u64,
}

impl Counts {
    pub fn now() -> Self {
        Self { oom_kills: count(&MEMORY, "oom_kill "), failed_forks: count(&PIDS, "max ") }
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
fn open(files: [&str; 2]) -> Option<File> {
    files.iter().find_map(|file| File::open(format!("/sys/fs/cgroup/{file}")).ok())
}

fn count(file: &Option<File>, key: &str) -> u64 {
    let mut bytes = [0; 512];
    let read = file.as_ref().and_then(|file| file.read_at(&mut bytes, 0).ok()).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..read]).lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
}
