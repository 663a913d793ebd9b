//! Room on the state folder's disk. A file of zeros keeps a little back, for the commands that make more.

use std::{fs, path::Path};

use anyhow::{Result, anyhow};

const RESERVE: &str = "reserve";
const RESERVED_BYTES: u64 = 1 << 20;
/// NATS needs this much to start.
const FEWEST_BYTES: u64 = 64 << 10;

/// On a full disk, a command that runs no tasks gets the reserve, and any other is refused.
pub fn make_room(folder: &Path, runs_tasks: bool) -> Result<()> {
    let free = || rustix::fs::statvfs(folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    if runs_tasks {
        keep_reserve(folder);
    } else if free()? < RESERVED_BYTES {
        let _ = fs::remove_file(folder.join(RESERVE));
    }
    if free()? < if runs_tasks { RESERVED_BYTES } else { FEWEST_BYTES } { Err(full(folder)) } else { Ok(()) }
}

/// Keeps back as much of the reserve as there is room for.
pub fn keep_reserve(folder: &Path) {
    let path = folder.join(RESERVE);
    if fs::metadata(&path).map_or(0, |file| file.len()) < RESERVED_BYTES {
        let _ = fs::write(path, vec![0; RESERVED_BYTES as usize]);
    }
}

pub fn full(folder: &Path) -> anyhow::Error {
    anyhow!(
        "the disk that holds {} is full. What was stored is kept. Free some space, or `muster delete` a campaign, \
         and run this again",
        folder.display()
    )
}
