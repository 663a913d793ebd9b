//! Unpacks the archives that `git archive` and the worker make.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Cursor, Read},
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

use crate::protocol::Request;

pub fn unpack(root: &Path, requests: &Receiver<Request>) -> io::Result<()> {
    let mut chunks = Chunks { requests, current: Cursor::default(), ended: false };
    let unpacked = write_entries(root, &mut chunks);
    io::copy(&mut chunks, &mut io::sink())?;
    unpacked
}

/// Not `Archive::unpack`, which misnames a long path with a newline in it.
fn write_entries(root: &Path, source: impl Read) -> io::Result<()> {
    // In the past, so that any later write shows in a file's time.
    let written = SystemTime::now() - Duration::from_secs(60);
    let mut extensions = Vec::new();
    for entry in tar::Archive::new(source).entries()?.raw(true) {
        let mut entry = entry?;
        let header = entry.header().clone();
        let field = |key, usual: &[u8]| OsStr::from_bytes(extension(&extensions, key).unwrap_or(usual)).to_owned();
        let path = root.join(field("path=", &header.path_bytes()));
        let target = field("linkpath=", &header.link_name_bytes().unwrap_or_default());
        extensions.clear();
        match header.entry_type() {
            EntryType::XHeader => drop(entry.read_to_end(&mut extensions)?),
            EntryType::Directory => fs::create_dir_all(path)?,
            EntryType::Symlink => symlink(target, path)?,
            EntryType::Regular => {
                let mode = if header.mode()? & 0o100 == 0 { 0o644 } else { 0o755 };
                let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(path)?;
                io::copy(&mut entry, &mut file)?;
                file.set_modified(written)?;
            }
            _ => {}
        }
    }
    Ok(())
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
