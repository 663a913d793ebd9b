//! What a scan notes of one file.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::Path,
    time::{Duration, SystemTime},
};

use twox_hash::XxHash3_64;

use crate::{index::Stat, unpack::copy_and_hash};

#[derive(Clone, Copy)]
pub struct Seen {
    pub stamp: Stamp,
    pub version: Version,
    /// Written so lately that another write could leave the same stamp.
    racy: bool,
    /// The last scan that found it.
    pub scan: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub identity: Identity,
    pub len: u64,
    mode: u32,
    pub stat: Stat,
}

/// The inode and its birth, which stay when a file is moved. A new file often gets a deleted one's inode.
pub type Identity = (u64, Option<SystemTime>);

/// What a patch holds of a file.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    /// Absent if the file was unreadable.
    pub hash: Option<u64>,
    pub link: bool,
    pub executable: bool,
    /// Git has staged it with LF in place of CRLF.
    pub normalized: bool,
}

impl Seen {
    /// `hash` is called last, so that a write while it reads cannot go unnoticed.
    pub fn new(meta: &Metadata, hash: impl FnOnce() -> Option<u64>, scan: u64) -> Self {
        let racy = meta.modified().is_ok_and(|time| time > SystemTime::now() - Duration::from_millis(50));
        let (link, executable) = (meta.is_symlink(), meta.is_file() && meta.mode() & 0o100 != 0);
        let version = Version { hash: hash(), link, executable, normalized: false };
        Self { stamp: Stamp::of(meta), version, racy, scan }
    }

    pub fn is_current(&self, meta: &Metadata) -> bool {
        !self.racy && self.stamp == Stamp::of(meta)
    }
}

impl Stamp {
    pub fn of(meta: &Metadata) -> Self {
        let stat = [meta.ctime(), meta.ctime_nsec(), meta.mtime(), meta.mtime_nsec(), meta.ino() as i64];
        Self { identity: identity(meta), len: meta.len(), mode: meta.mode(), stat: stat.map(|field| field as u32) }
    }

    /// Whether the file was written or moved after `time`, by the kernel's clock for files, which lags a little.
    pub fn is_after(&self, time: SystemTime) -> bool {
        let changed = Duration::new(self.stat[0].into(), self.stat[1]);
        SystemTime::UNIX_EPOCH + changed + Duration::from_millis(10) > time
    }
}

pub fn identity(meta: &Metadata) -> Identity {
    (meta.ino(), meta.created().ok())
}

pub fn hash(file: &Path, link: bool) -> Option<u64> {
    match link {
        true => read(file, link).map(|target| XxHash3_64::oneshot(&target)).ok(),
        false => copy_and_hash(fs::File::open(file).ok()?, io::sink(), &mut [0; 16_384]).ok(),
    }
}

/// A file's bytes, or a link's target.
pub fn read(file: &Path, link: bool) -> io::Result<Vec<u8>> {
    if link { fs::read_link(file).map(|target| target.into_os_string().into_vec()) } else { fs::read(file) }
}
