//! Tells which of the container's caps a command ran into.

use std::{fs::File, os::unix::fs::FileExt, sync::LazyLock};

use bstr::ByteSlice;

use crate::protocol::{Cap, WORKSPACE};

// Kept open, since they are read twice for each command.
static MEMORY: LazyLock<Option<File>> = LazyLock::new(|| open(["memory.events", "memory/memory.oom_control"]));
static PIDS: LazyLock<Option<File>> = LazyLock::new(|| open(["pids.events", "pids/pids.events"]));

const MOUNTS: [&str; 3] = [WORKSPACE, "/tmp", "/dev/shm"];
/// A command can write this much between two of the usual looks.
const LITTLE_ROOM: u64 = 32 << 20;

/// Follows one command. The kernel counts refusals of memory and of processes, but not of space on a mount.
pub struct Watch {
    oom_kills: u64,
    failed_forks: u64,
    /// Each mount's room at the start, and the least that was seen since.
    rooms: [(u64, u64); 3],
}

impl Watch {
    pub fn begin() -> Self {
        Self { oom_kills: oom_kills(), failed_forks: failed_forks(), rooms: MOUNTS.map(room).map(|room| (room, room)) }
    }

    /// Looks at the mounts. Returns the milliseconds until the next look is due.
    pub fn look(&mut self) -> i64 {
        let now = MOUNTS.map(room);
        self.rooms.iter_mut().zip(now).for_each(|((_, least), now)| *least = now.min(*least));
        if now.iter().any(|room| *room < LITTLE_ROOM) { 1 } else { 10 }
    }

    pub fn hit(&self, output: &[u8]) -> Vec<Cap> {
        // A mount may be full only between two looks. The message alone is no proof, since a test may print it.
        let was_filled = |&(first, least): &(u64, u64)| {
            least < first / 2 && (least == 0 || output.contains_str("o space left on device"))
        };
        [
            (Cap::Memory, oom_kills() > self.oom_kills),
            (Cap::Pids, failed_forks() > self.failed_forks),
            (Cap::Disk, MOUNTS.map(room).contains(&0) || self.rooms.iter().any(was_filled)),
        ]
        .into_iter()
        .filter_map(|(cap, hit)| hit.then_some(cap))
        .collect()
    }
}

fn oom_kills() -> u64 {
    count(&MEMORY, "oom_kill ")
}

fn failed_forks() -> u64 {
    count(&PIDS, "max ")
}

/// The free bytes, or none if no file can be made.
fn room(mount: &str) -> u64 {
    rustix::fs::statvfs(mount)
        .map_or(u64::MAX, |stat| if stat.f_favail == 0 { 0 } else { stat.f_bavail * stat.f_frsize })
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
