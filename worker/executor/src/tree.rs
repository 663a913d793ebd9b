//! Knows which files of the checkout have changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs::{self, Metadata},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc::Receiver,
    time::SystemTime,
};

use bstr::ByteSlice;

use crate::{
    moves::{Caches, File, Missing},
    protocol::{Change, Content, MOST_CHANGED_BYTES, Request},
    seen::{self, Seen, Stamp, Version},
    staged::{INDEX, Scanned, Staged, State, state},
    unpack::unpack,
    walk::{Found, Scope},
};

pub struct Tree {
    root: PathBuf,
    /// The same from the current folder. Under fuse-overlayfs, a path from `/` takes ten times as long.
    near: PathBuf,
    scope: Scope,
    staged: Staged,
    missing: Missing,
    seen: HashMap<OsString, Seen>,
    scans: u64,
    /// When the last scan ended.
    scanned: SystemTime,
    /// When the phases before the change ended. Absent until a scan has asked for contents.
    prepared: Option<SystemTime>,
}

/// What the last scan found at each path that may have changed since.
type Before = BTreeMap<OsString, Option<Seen>>;

/// Whether a cache was written to since the last scan.
#[derive(Default)]
struct Touched(bool);

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self {
            near: std::env::current_dir().ok().and_then(|here| root.strip_prefix(here).ok()).unwrap_or(&root).into(),
            root,
            scope: Scope::default(),
            staged: Staged::default(),
            missing: Missing::default(),
            seen: HashMap::new(),
            scans: 0,
            scanned: SystemTime::now(),
            prepared: None,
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
        let mut folders = unpack(&self.near, requests, |path, meta, hash| {
            if !path.as_bytes().starts_with(b".git/") {
                self.seen.insert(path, Seen::new(meta, || Some(hash), self.scans));
            }
        })?;
        folders.retain(|folder| !Path::new(folder).starts_with(".git"));
        self.scope = Scope::new(self.seen.iter().map(|(path, file)| (path.clone(), file.version)).collect(), folders);
        self.staged = Staged::new(&self.near)?;
        Ok(())
    }

    /// Every tracked file that is still there, and every new one that is neither ignored nor a cache.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        self.scope.walk(&self.near, |path, _, found| {
            files.extend((found == Found::File && !path.as_bytes().ends_with(b"/.git")).then(|| PathBuf::from(path)));
        });
        // The order of `Path`, which is slow to compare.
        files.sort_by_cached_key(|path| path.as_os_str().as_bytes().replace("/", "\0"));
        files
    }

    /// What changed since the last scan, in the tree that git would commit.
    pub fn scan(&mut self, with_contents: bool) -> Vec<Change> {
        self.scans += 1;
        let previous = self.staged.refresh();
        if previous.is_some() {
            self.scope.follow(self.staged.paths());
        }
        let mut before = Before::new();
        let caches = self.look(&mut before);
        before.extend(self.seen.extract_if(|_, it| it.scan != self.scans).map(|(path, it)| (path, Some(it))));
        if with_contents && self.find_moves(&before, caches) {
            self.look(&mut before);
        }
        let files = Scanned { scope: &self.scope, now: &self.seen, before: &before };
        let earlier = self.staged.update(previous, &files);

        let mut room = if with_contents { MOST_CHANGED_BYTES } else { 0 };
        let paths: BTreeSet<&Path> = before.keys().chain(earlier.keys()).map(Path::new).collect();
        let changes = paths.into_iter().map(Path::as_os_str).filter_map(|path| {
            let staged = self.staged.get(path);
            let was = state(path, files.was(path), earlier.get(path).copied().unwrap_or(staged));
            let now = match state(path, self.seen.get(path), staged) {
                // Said at each scan, so that it holds also if another phase caused it.
                State::Refused(why) if path == INDEX => Content::Unavailable(why.into()),
                now if now == was => return None,
                State::Refused(why) => Content::Unavailable(why.into()),
                State::Absent => self.absence(path.as_ref()),
                State::File(version) => self.content(path, version, &mut room),
            };
            Some(Change { path: path.as_bytes().to_vec().into(), tracked: self.is_of_base(path), now })
        });
        let changes = changes.collect();
        self.scanned = SystemTime::now();
        changes
    }

    /// Brings `seen` up to date. Gives nothing if there is no cache.
    fn look(&mut self, before: &mut Before) -> Option<Touched> {
        let mut caches: Option<Touched> = None;
        self.scope.walk(&self.near, |path, entry, found| {
            if found == Found::Cache {
                caches.get_or_insert_default().0 |=
                    entry.metadata().is_ok_and(|meta| Stamp::of(&meta).is_after(self.scanned));
                return;
            }
            let Ok(meta) = entry.metadata() else { return };
            match self.seen.get_mut(path) {
                Some(old) if old.is_current(&meta) => old.scan = self.scans,
                _ => {
                    let is_readable = meta.is_file() || meta.is_symlink();
                    let hash = || is_readable.then(|| seen::hash(&entry.path(), meta.is_symlink())).flatten();
                    let old = self.seen.insert(path.to_owned(), Seen::new(&meta, hash, self.scans));
                    before.entry(path.to_owned()).or_insert(old);
                }
            }
        });
        caches
    }

    /// Returns true if a tracked file may have moved into a cache.
    fn find_moves(&mut self, before: &Before, caches: Option<Touched>) -> bool {
        self.missing.forget_those_in(&self.seen);
        let (mut written, mut replaced, mut any_gone) = (Vec::new(), Missing::default(), false);
        for (path, was) in before {
            match (was, self.seen.get(path)) {
                // A file that is ignored from now on has not moved.
                (Some(was), None) if self.scope.is_source(path) && self.reach(path.as_ref()).is_none() => {
                    self.missing.0.push(File::new(path, was));
                    any_gone = true;
                }
                (_, Some(now)) if was.is_none_or(|was| was.version != now.version) => {
                    written.push(File::new(path, now));
                    let was = was.filter(|was| was.stamp.identity != now.stamp.identity && self.scope.is_source(path));
                    replaced.0.extend(was.map(|was| File::new(path, &was)));
                }
                _ => {}
            }
        }
        let prepared = *self.prepared.get_or_insert(self.scanned);
        let place = Caches { root: &self.near, seen: &self.seen, prepared, scanned: self.scanned };
        self.missing.find(
            &written,
            replaced,
            caches.filter(|touched| any_gone || touched.0).map(|_| place),
            &mut self.scope,
        )
    }

    /// Puts a checkpoint's changes in place.
    pub fn apply(&mut self, changes: Vec<Change>) -> io::Result<()> {
        let path_of = |change: &Change| PathBuf::from(OsStr::from_bytes(&change.path));
        let is_written = |change: &&Change| !matches!(change.now, Content::Deleted);
        let written: Vec<PathBuf> = changes.iter().filter(is_written).map(path_of).collect();
        // A file may stand where a folder is needed.
        let folders: BTreeSet<&Path> = written.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        for path in changes.iter().map(path_of).chain(folders.into_iter().map(Into::into)) {
            if self.reach(&path).is_some() {
                fs::remove_file(self.root.join(&path))?;
                // As git does, remove the folders that this leaves empty.
                let parents = path.ancestors().skip(1).filter(|parent| parent != &"");
                parents.take_while(|parent| fs::remove_dir(self.root.join(parent)).is_ok()).for_each(drop);
            }
        }
        for change in changes {
            let path = self.root.join(path_of(&change));
            let make_parent = || path.parent().map_or(Ok(()), fs::create_dir_all);
            match change.now {
                // The stand-in for a refusal, whose folder the checkpoint may have as a file.
                Content::File { .. } if path.ends_with(".git") && make_parent().is_err() => {}
                Content::File { bytes, executable } => {
                    make_parent()?;
                    // A submodule's empty folder.
                    let _ = fs::remove_dir(&path);
                    fs::write(&path, bytes)?;
                    fs::set_permissions(&path, fs::Permissions::from_mode(if executable { 0o755 } else { 0o644 }))?;
                }
                Content::Link(target) => {
                    make_parent()?;
                    let _ = fs::remove_dir(&path);
                    symlink(OsStr::from_bytes(&target), &path)?;
                }
                Content::Deleted | Content::Unavailable(_) => {}
            }
        }
        self.keep(written.into_iter().map(Into::into).collect());
        Ok(())
    }

    /// Keeps the new ones among `paths` in the patch, also those that are ignored or in a cache.
    fn keep(&mut self, mut paths: BTreeSet<OsString>) {
        paths.retain(|path| !self.scope.base.contains_key(path) && !Path::new(path).iter().any(|part| part == ".git"));
        if paths.is_empty() {
            return;
        }
        self.scope.spared.extend(paths.iter().cloned());
        let mut ignored = paths.clone();
        self.scope.walk(&self.near, |path, _, _| _ = ignored.remove(path));
        self.scope.moved.extend(paths);
        let ignored = Vec::from_iter(ignored);
        // So that `git mv` takes them along. In an image without git, nothing asks the index.
        for batch in ignored.chunks(200) {
            let _ =
                Command::new("git").current_dir(&self.near).args(["update-index", "--add", "--"]).args(batch).output();
        }
        self.scope.force(ignored);
    }

    /// Whether the base commit has it, or the submodule that it is in. No change of such a path is another phase's file.
    fn is_of_base(&self, path: &OsStr) -> bool {
        self.scope.base.contains_key(path)
            || path == INDEX
            || self.scope.submodules.iter().any(|submodule| Path::new(path).starts_with(submodule))
    }

    /// A file in a folder that cannot be entered is not a deleted file.
    fn absence(&self, path: &Path) -> Content {
        match fs::symlink_metadata(self.root.join(path)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Content::Unavailable(error.to_string()),
            _ if self.reach(path).is_some() && self.scope.is_tracked(path.as_os_str()) => {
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

    fn content(&self, path: &OsStr, version: Version, room: &mut u64) -> Content {
        let Some(left) = room.checked_sub(self.seen.get(path).map_or(0, |file| file.stamp.len)) else {
            return Content::Unavailable("one step changed over 32 MiB of files".into());
        };
        *room = left;
        match seen::read(&self.near.join(path), version.link) {
            Ok(target) if version.link => Content::Link(target.into()),
            Ok(bytes) => {
                let bytes = if version.normalized { bytes.replace("\r\n", "\n") } else { bytes };
                Content::File { bytes: bytes.into(), executable: version.executable }
            }
            Err(error) => Content::Unavailable(error.to_string()),
        }
    }
}
