//! Knows which files belong in a patch, and which of them changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::{self, Metadata},
    hash::{BuildHasher, Hasher, RandomState},
    io::{self, Read},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use ignore::{DirEntry, WalkBuilder};

use crate::protocol::{Change, Content, MOST_CHANGED_BYTES};

const CACHES: &[&str] = &[
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".tox",
    ".nox",
    ".venv",
    ".eggs",
    ".coverage",
    "node_modules",
    ".eslintcache",
    ".gradle",
];
const CACHE_ENDINGS: &[&str] = &[".pyc", ".egg-info", ".tsbuildinfo"];
/// Folders that are build output when they stand beside one of these files.
const BUILD_OUTPUT: &[(&str, &[&str])] = &[
    ("target", &["Cargo.toml", "pom.xml"]),
    ("build", &["build.gradle", "build.gradle.kts", "setup.py", "pyproject.toml", "CMakeLists.txt"]),
    ("dist", &["setup.py", "pyproject.toml", "package.json"]),
];

pub struct Tree {
    root: PathBuf,
    /// The base commit's files, relative to `root`.
    tracked: BTreeSet<PathBuf>,
    /// Folders with the name of build output, in which the repository tracks something.
    source_folders: Arc<BTreeSet<PathBuf>>,
    seen: BTreeMap<PathBuf, Seen>,
    keys: RandomState,
}

struct Seen {
    stamp: Stamp,
    /// Absent if the file was unreadable.
    digest: Option<u64>,
    /// Written so lately that another write could leave the same stamp.
    racy: bool,
}

type Stamp = (u64, u64, u32, i64, i64, i64, i64);

fn stamp(meta: &Metadata) -> Stamp {
    (meta.ino(), meta.len(), meta.mode(), meta.mtime(), meta.mtime_nsec(), meta.ctime(), meta.ctime_nsec())
}

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            tracked: BTreeSet::new(),
            source_folders: Arc::default(),
            seen: BTreeMap::new(),
            keys: RandomState::new(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Takes every file that is there now for a tracked one.
    pub fn track(&mut self) {
        let walk = WalkBuilder::new(&self.root).standard_filters(false).filter_entry(|entry| !is_git(entry)).build();
        self.tracked = walk.flatten().filter_map(|entry| self.file_path(&entry)).collect();
        let folders = self.tracked.iter().flat_map(|path| path.ancestors().skip(1));
        let named_like_output = |folder: &&Path| {
            folder.ends_with("node_modules") || BUILD_OUTPUT.iter().any(|(name, _)| folder.ends_with(name))
        };
        self.source_folders =
            Arc::new(folders.filter(named_like_output).map(|folder| self.root.join(folder)).collect());
        self.scan(false);
    }

    /// Every tracked file that is still there, and every new one that is neither ignored nor a cache.
    pub fn files(&self) -> BTreeMap<PathBuf, Metadata> {
        let sources = self.source_folders.clone();
        let source_folder = move |folder: &Path| sources.contains(folder);
        let walk = WalkBuilder::new(&self.root)
            .standard_filters(false)
            .git_ignore(true)
            .require_git(false)
            .filter_entry(move |entry| !is_git(entry) && !is_cache(entry, &source_folder))
            .build();
        let mut files: BTreeMap<_, _> =
            walk.flatten().filter_map(|entry| Some((self.file_path(&entry)?, entry.metadata().ok()?))).collect();
        for path in &self.tracked {
            if !files.contains_key(path)
                && let Some(meta) = self.reach(path)
            {
                files.insert(path.clone(), meta);
            }
        }
        files
    }

    /// What changed since the last scan.
    pub fn scan(&mut self, with_contents: bool) -> Vec<Change> {
        let lately = SystemTime::now() - Duration::from_millis(50);
        let mut before = std::mem::take(&mut self.seen);
        let mut changes = Vec::new();
        let mut room = if with_contents { MOST_CHANGED_BYTES } else { 0 };
        for (path, meta) in self.files() {
            let seen = match before.remove(&path) {
                Some(old) if old.stamp == stamp(&meta) && !old.racy => old,
                old => {
                    let digest = self.digest(&path, &meta).ok();
                    if old.is_none_or(|old| old.digest != digest) {
                        changes.push(self.change(&path, self.content(&path, &meta, &mut room)));
                    }
                    Seen { stamp: stamp(&meta), digest, racy: meta.modified().is_ok_and(|time| time > lately) }
                }
            };
            self.seen.insert(path, seen);
        }
        changes.extend(before.keys().map(|path| self.change(path, self.absence(path))));
        changes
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
        Change { path: path.as_os_str().as_bytes().to_vec().into(), tracked: self.tracked.contains(path), now }
    }

    /// A file in a folder that cannot be entered is not a deleted file.
    fn absence(&self, path: &Path) -> Content {
        match fs::symlink_metadata(self.root.join(path)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Content::Unavailable(error.to_string()),
            _ => Content::Deleted,
        }
    }

    fn file_path(&self, entry: &DirEntry) -> Option<PathBuf> {
        let kind = entry.file_type()?;
        let path = entry.path().strip_prefix(&self.root).ok()?;
        (kind.is_file() || kind.is_symlink()).then(|| path.to_owned())
    }

    /// The file or link at `path`, unless the way there leads through a link.
    fn reach(&self, path: &Path) -> Option<Metadata> {
        let full = self.root.join(path);
        let meta = fs::symlink_metadata(&full).ok().filter(|meta| meta.is_file() || meta.is_symlink())?;
        (full.parent()?.canonicalize().ok()? == full.parent()?).then_some(meta)
    }

    fn digest(&self, path: &Path, meta: &Metadata) -> io::Result<u64> {
        let path = self.root.join(path);
        let mut hasher = self.keys.build_hasher();
        hasher.write(&[meta.is_symlink().into(), is_executable(meta).into()]);
        if meta.is_symlink() {
            hasher.write(fs::read_link(path)?.as_os_str().as_bytes());
            return Ok(hasher.finish());
        }
        let (mut file, mut buffer) = (fs::File::open(path)?, [0; 16_384]);
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(hasher.finish()),
                read => hasher.write(&buffer[..read]),
            }
        }
    }

    fn content(&self, path: &Path, meta: &Metadata, room: &mut u64) -> Content {
        let Some(left) = room.checked_sub(meta.len()) else {
            return Content::Unavailable("one step changed over 32 MiB of files".into());
        };
        *room = left;
        let path = self.root.join(path);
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

fn is_git(entry: &DirEntry) -> bool {
    entry.file_name().eq_ignore_ascii_case(".git")
}

fn is_cache(entry: &DirEntry, source_folder: &impl Fn(&Path) -> bool) -> bool {
    let name = entry.file_name().to_string_lossy();
    if CACHES.contains(&&*name) || CACHE_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return !source_folder(entry.path());
    }
    if entry.depth() == 0 || !entry.file_type().is_some_and(|kind| kind.is_dir()) {
        return false;
    }
    let path = entry.path();
    let beside = |files: &[&str]| files.iter().any(|file| path.with_file_name(file).exists());
    let built = BUILD_OUTPUT.iter().any(|(folder, files)| name == *folder && beside(files));
    (built && !source_folder(path)) || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|mark| path.join(mark).exists())
}
