//! Reads git's index, versions 2 to 4, as `gitformat-index(5)` describes it. Any command may have written it.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use bstr::ByteSlice;

const LONGEST_PATH: usize = 4096;
const DAMAGED: &str = "git's index is damaged. Remove it, and run `git reset`";
const PARTIAL: &str =
    "git's index is split or sparse. Run `git update-index --no-split-index`, or `git sparse-checkout disable`";

pub type Index = HashMap<OsString, Entry>;

#[derive(Clone, Copy, PartialEq)]
pub struct Entry {
    pub object: Object,
    /// Of the file that git read. Absent if it read none, as with `--cacheinfo` and `git reset`.
    pub stat: Option<Stat>,
    /// Marked `--assume-unchanged` or `--skip-worktree`, so that `git add` does not look at the file.
    pub frozen: bool,
    /// Unmerged or `--intent-to-add`: the path is tracked, but `object` is not its contents.
    pub pending: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Object {
    pub id: [u8; 20],
    mode: u32,
}

/// The seconds and nanoseconds of ctime and of mtime, and the inode.
pub type Stat = [u32; 5];

impl Object {
    pub fn is_executable(self) -> bool {
        self.mode == 0o100755
    }

    pub fn is_link(self) -> bool {
        self.mode == 0o120000
    }

    pub fn is_submodule(self) -> bool {
        self.mode == 0o160000
    }

    pub fn holds(self, bytes: &[u8]) -> bool {
        let mut hash = sha1_smol::Sha1::from(format!("blob {}\0", bytes.len()));
        hash.update(bytes);
        hash.digest().bytes() == self.id
    }
}

pub fn parse(bytes: &[u8]) -> Result<Index, &'static str> {
    let mut reader = Reader(bytes);
    let index = reader.entries().ok_or(DAMAGED)?;
    // Extensions follow, and then a checksum.
    while reader.0.len() != 20 {
        // A name in lower case marks one that changes what the entries mean.
        if !reader.extension().ok_or(DAMAGED)?.is_ascii_uppercase() {
            return Err(PARTIAL);
        }
    }
    Ok(index)
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn number(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn entries(&mut self) -> Option<Index> {
        let (b"DIRC", version @ 2..=4, count) = (&self.take()?, self.number()?, self.number()?) else { return None };
        let (mut index, mut path) = (Index::new(), Vec::new());
        for _ in 0..count {
            let start = self.0.len();
            let entry = self.entry()?;
            // Version 4 gives how much of the last path to drop. The others give whole paths, and pad them.
            path.truncate(if version == 4 { path.len().checked_sub(self.varint()?)? } else { 0 });
            path.extend(self.0.split_off(..self.0.find_byte(0).filter(|end| path.len() + end <= LONGEST_PATH)?)?);
            self.0.split_off(..if version == 4 { 1 } else { 8 - (start - self.0.len()) % 8 })?;
            index.insert(OsStr::from_bytes(&path).to_owned(), entry);
        }
        Some(index)
    }

    fn entry(&mut self) -> Option<Entry> {
        let fields: [u8; 40] = self.take()?;
        let field = |at: usize| u32::from_be_bytes(fields.as_chunks().0[at]);
        let object = Object { id: self.take()?, mode: field(6) };
        let flags = u16::from_be_bytes(self.take()?);
        let more = if flags & 0x4000 == 0 { 0 } else { u16::from_be_bytes(self.take()?) };
        Some(Entry {
            object,
            stat: Some([0, 1, 2, 3, 5].map(field)).filter(|stat| *stat != [0; 5]),
            frozen: flags & 0x8000 != 0 || more & 0x4000 != 0,
            pending: flags & 0x3000 != 0 || more & 0x2000 != 0,
        })
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0usize;
        loop {
            let [byte] = self.take()?;
            value = value.checked_mul(128)? | usize::from(byte & 127);
            if byte < 128 {
                return Some(value);
            }
            value = value.checked_add(1)?;
        }
    }

    /// Skips one, and gives the first letter of its name.
    fn extension(&mut self) -> Option<u8> {
        let ([letter, ..], length) = (self.take::<4>()?, self.number()?);
        self.0.split_off(..length as usize).map(|_| letter)
    }
}
