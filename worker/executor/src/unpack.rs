//! Unpacks the archives that `git archive` and the worker make.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata},
    hash::Hasher,
    io::{self, Cursor, Read, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{OpenOptionsExt, symlink},
    },
    path::Path,
    sync::mpsc::Receiver,
    time::{Duration, SystemTime},
};

use bstr::ByteSlice;
use tar::EntryType;
use twox_hash::XxHash3_64;

use crate::protocol::Request;

/// `written` is told each file's and link's path from `root`, and the hash of its bytes. Gives the folders.
pub fn unpack(
    root: &Path,
    requests: &Receiver<Request>,
    written: impl FnMut(OsString, &Metadata, u64),
) -> io::Result<Vec<OsString>> {
    let mut chunks = Chunks { requests, current: Cursor::default(), ended: false };
    let unpacked = write_entries(root, &mut chunks, written);
    io::copy(&mut chunks, &mut io::sink())?;
    unpacked
}

/// Not `Archive::unpack`, which misnames a long path with a newline in it.
fn write_entries(
    root: &Path,
    source: impl Read,
    mut written: impl FnMut(OsString, &Metadata, u64),
) -> io::Result<Vec<OsString>> {
    // In the past, so that any later write shows in a file's time.
    let past = SystemTime::now() - Duration::from_secs(60);
    let (mut archives, mut extensions, mut buffer) = (tar::Archive::new(source), Vec::new(), vec![0; 1 << 16]);
    let mut folders = Vec::new();
    archives.set_ignore_zeros(true);
    for entry in archives.entries()?.raw(true) {
        let mut entry = entry?;
        let header = entry.header().clone();
        let field = |key, usual: &[u8]| OsStr::from_bytes(extension(&extensions, key).unwrap_or(usual)).to_owned();
        let name = field("path=", &header.path_bytes());
        let target = field("linkpath=", &header.link_name_bytes().unwrap_or_default());
        let path = root.join(&name);
        extensions.clear();
        match header.entry_type() {
            EntryType::XHeader => drop(entry.read_to_end(&mut extensions)?),
            EntryType::Directory => {
                fs::create_dir_all(path)?;
                folders.push(Path::new(&name).components().as_path().into());
            }
            EntryType::Symlink => {
                symlink(&target, &path)?;
                written(name, &path.symlink_metadata()?, XxHash3_64::oneshot(target.as_bytes()));
            }
            EntryType::Regular => {
                let mode = if header.mode()? & 0o100 == 0 { 0o644 } else { 0o755 };
                let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(path)?;
                let hash = copy_and_hash(&mut entry, &mut file, &mut buffer)?;
                file.set_modified(past)?;
                written(name, &file.metadata()?, hash);
            }
            _ => {}
        }
    }
    Ok(folders)
}

pub fn copy_and_hash(mut from: impl Read, mut to: impl Write, buffer: &mut [u8]) -> io::Result<u64> {
    let mut hasher = XxHash3_64::new();
    loop {
        let read = from.read(buffer)?;
        if read == 0 {
            return Ok(hasher.finish());
        }
        hasher.write(&buffer[..read]);
        to.write_all(&buffer[..read])?;
    }
}

/// Each pax record is its own length, a space, `key=value` and a newline.
fn extension<'a>(mut records: &'a [u8], key: &str) -> Option<&'a [u8]> {
    loop {
        let (length, _) = records.split_once_str(" ")?;
        let (record, rest) = records.split_at_checked(length.to_str().ok()?.parse().ok()?)?;
        if let Some(value) = record.get(length.len() + 1..)?.strip_prefix(key.as_bytes()) {
            return value.strip_suffix(b"\n");
        }
        records = rest;
    }
}

struct Chunks<'a> {
    requests: &'a Receiver<Request>,
    current: Cursor<Vec<u8>>,
    ended: bool,
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            if read > 0 || self.ended || buffer.is_empty() {
                return Ok(read);
            }
            match self.requests.recv() {
                Ok(Request::Chunk(bytes)) if !bytes.is_empty() => self.current = Cursor::new(bytes.into_vec()),
                _ => self.ended = true,
            }
        }
    }
}
