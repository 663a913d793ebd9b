//! Knows which files of the checkout have changed.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs::{self, Metadata},
    io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::mpsc::Receiver,
    time::{Duration, SystemTime},
};

use bstr::ByteSlice;
use twox_hash::XxHash3_64;

use crate::{
    protocol::{Change, Content, MOST_CHANGED_BYTES, Request},
    unpack::{copy_and_hash, unpack},
    walk::Tracked,
};

pub struct Tree {
    root: PathBuf,
    /// The same from the current folder. Under fuse-overlayfs, a path from `/` takes ten times as long.
    near: PathBuf,
    tracked: Tracked,
    seen: HashMap<OsString, Seen>,
    scans: u64,
}

struct Seen {
    stamp: Stamp,
    /// The hash of its bytes, and whether it is a link or executable. Absent if the file was unreadable.
    digest: Option<(u64, bool, bool)>,
    /// Written so lately that another write could leave the same stamp.
    racy: bool,
    /// The last scan that found it.
    scan: u64,
}

impl Seen {
    /// `hash` is called last, so that a write while it reads cannot go unnoticed.
    fn new(meta: &Metadata, hash: impl FnOnce() -> Option<u64>, scan: u64) -> Self {
        let racy = meta.modified().is_ok_and(|time| time > SystemTime::now() - Duration::from_millis(50));
        let digest = hash().map(|hash| (hash, meta.is_symlink(), is_executable(meta)));
        Self { stamp: stamp(meta), digest, racy, scan }
    }
}

type Stamp = (u64, u64, u32, i64, i64, i64, i64);

fn stamp(meta: &Metadata) -> Stamp {
    (meta.ino(), meta.len(), meta.mode(), meta.mtime(), meta.mtime_nsec(), meta.ctime(), meta.ctime_nsec())
}

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self {
            near: std::env::current_dir().ok().and_then(|here| root.strip_prefix(here).ok()).unwrap_or(&root).into(),
            root,
            tracked: Tracked::default(),
            seen: HashMap::new(),
            scans: 0,
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A quicker way to the same file.
    pub fn near(&self, file: &Path) -> PathBuf {
        file.strip_prefix(&self.root).map_or(file.into(), |inside| self.near.join(inside))
    }

    /// Takes each file that it writes for a tracked one.
    pub fn unpack(&mut self, requests: &Receiver<Request>) -> io::Result<()> {
        unpack(&self.near, requests, |path, meta, hash| {
            if !path.as_bytes().starts_with(b".git/") {
                self.seen.insert(path, Seen::new(meta, || Some(hash), self.scans));
            }
        })?;
        self.tracked = Tracked::new(self.seen.keys().cloned().collect());
        Ok(())
    }

    /// Every tracked file that is still there, and every new one that is neither ignored nor a cache.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        self.tracked.walk(&self.near, |path, _| files.push(PathBuf::from(path)));
        // The order of `Path`, which is slow to compare.
        files.sort_by_cached_key(|path| path.as_os_str().as_bytes().replace("/", "\0"));
        files
    }

    /// What changed since the last scan, among [`Self::files`].
    pub fn scan(&mut self, with_contents: bool) -> Vec<Change> {
        self.scans += 1;
        let (scan, mut seen, mut changed) = (self.scans, std::mem::take(&mut self.seen), Vec::new());
        self.tracked.walk(&self.near, |path, entry| {
            let Ok(meta) = entry.metadata() else { return };
            match seen.get_mut(path) {
                Some(old) if old.stamp == stamp(&meta) && !old.racy => old.scan = scan,
                _ => {
                    let now = Seen::new(&meta, || self.hash(path.as_ref(), &meta).ok(), scan);
                    let (digest, old) = (now.digest, seen.insert(path.to_owned(), now));
                    changed.extend(old.is_none_or(|old| old.digest != digest).then(|| (PathBuf::from(path), meta)));
                }
            }
        });
        changed.sort_by(|a, b| a.0.cmp(&b.0));
        let gone: BTreeSet<PathBuf> = seen.extract_if(|_, it| it.scan != scan).map(|(path, _)| path.into()).collect();
        self.seen = seen;
        let mut room = if with_contents { MOST_CHANGED_BYTES } else { 0 };
        let changes = changed.iter().map(|(path, meta)| self.change(path, self.content(path, meta, &mut room)));
        changes.chain(gone.iter().map(|path| self.change(path, self.absence(path)))).collect()
    }

    /// Puts a checkpoint's changes in place.
    pub fn apply(&self, changes: Vec<Change>) -> io::Result<()> {
        let path_of = |change: &Change| PathBuf::from(OsStr::from_bytes(&change.path));
        for path in changes.iter().map(path_of).filter(|path| self.reach(path).is_some()) {
            fs::remove_file(self.root.join(&path))?;
            // As git does, remove the folders that this leaves empty.
            let parents = path.ancestors().skip(1).filter(|parent| parent != &"");
            parents.take_while(|parent| fs::remove_dir(self.root.join(parent)).is_ok()).for_each(drop);
        }
        for change in changes {
            let path = self.root.join(path_of(&change));
            let make_parent = || path.parent().map_or(Ok(()), fs::create_dir_all);
            match change.now {
                Content::File { bytes, executable } => {
                    make_parent()?;
                    fs::write(&path, bytes)?;
                    fs::set_permissions(&path, fs::Permissions::from_mode(if executable { 0o755 } else { 0o644 }))?;
                }
                Content::Link(target) => {
                    make_parent()?;
                    symlink(OsStr::from_bytes(&target), &path)?;
                }
                Content::Deleted | Content::Unavailable(_) => {}
            }
        }
        Ok(())
    }

    fn change(&self, path: &Path, now: Content) -> Change {
        Change {
            path: path.as_os_str().as_bytes().to_vec().into(),
            tracked: self.tracked.files.contains(path.as_os_str()),
            now,
        }
    }

    /// A file in a folder that cannot be entered is not a deleted file.
    fn absence(&self, path: &Path) -> Content {
        match fs::symlink_metadata(self.root.join(path)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Content::Unavailable(error.to_string()),
            _ if self.reach(path).is_some() && self.tracked.files.contains(path.as_os_str()) => {
                Content::Unavailable("its folder cannot be listed".into())
            }
            _ => Content::Deleted,
        }
    }

    /// The file or link at `path`, unless the way there leads through a link.
    fn reach(&self, path: &Path) -> Option<Metadata> {
        let full = self.root.join(path);
        let meta = fs::symlink_metadata(&full).ok().filter(|meta| meta.is_file() || meta.is_symlink())?;
        (full.parent()?.canonicalize().ok()? == full.parent()?).then_some(meta)
    }

    fn hash(&self, path: &Path, meta: &Metadata) -> io::Result<u64> {
        let path = self.near.join(path);
        if meta.is_symlink() {
            return Ok(XxHash3_64::oneshot(fs::read_link(path)?.as_os_str().as_bytes()));
        }
        copy_and_hash(fs::File::open(path)?, io::sink(), &mut [0; 16_384])
    }

    fn content(&self, path: &Path, meta: &Metadata, room: &mut u64) -> Content {
        let Some(left) = room.checked_sub(meta.len()) else {
            return Content::Unavailable("one step changed over 32 MiB of files".into());
        };
        *room = left;
        let path = self.near.join(path);
        let content = if meta.is_symlink() {
            fs::read_link(path).map(|target| Content::Link(target.into_os_string().into_vec().into()))
        } else {
            fs::read(path).map(|bytes| Content::File { bytes: bytes.into(), executable: is_executable(meta) })
        };
        content.unwrap_or_else(|error| Content::Unavailable(error.to_string()))
    }
}

fn is_executable(meta: &Metadata) -> bool {
    meta.mode() & 0o100 != 0
}
