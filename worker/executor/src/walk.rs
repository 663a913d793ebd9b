//! Finds the files that belong in a patch: the tracked ones, and new ones that are neither ignored nor a cache.
//!
//! Not `ignore::Walk`, which is slower: it asks about each file by its whole path, and tries the
//! ignore rules on tracked files too.

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    fs::{self, DirEntry},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{index::Index, seen::Version};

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
const CACHE_MARKS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];
const POSIX_CLASSES: &[(&str, &str)] = &[
    ("[:digit:]", "0-9"),
    ("[:xdigit:]", "0-9a-fA-F"),
    ("[:lower:]", "a-z"),
    ("[:upper:]", "A-Z"),
    ("[:alpha:]", "a-zA-Z"),
    ("[:alnum:]", "a-zA-Z0-9"),
    ("[:space:]", " \t\n\r"),
    ("[:blank:]", " \t"),
];

/// Paths from the checkout's root, as strings, which hash much faster.
#[derive(Default)]
pub struct Paths {
    files: HashSet<OsString>,
    /// Each folder above one of them.
    folders: HashSet<OsString>,
}

impl Extend<OsString> for Paths {
    fn extend<T: IntoIterator<Item = OsString>>(&mut self, paths: T) {
        for path in paths {
            add_folders(&mut self.folders, &path);
            self.files.insert(path);
        }
    }
}

fn add_folders(folders: &mut HashSet<OsString>, path: &OsStr) {
    for folder in Path::new(path).ancestors().skip(1).map(Path::as_os_str) {
        if folders.contains(folder) {
            break;
        }
        folders.insert(folder.to_owned());
    }
}

/// Which files a walk takes although they are ignored, or in a cache.
#[derive(Default)]
pub struct Scope {
    /// The base commit's files. No cache hides one.
    pub base: HashMap<OsString, Version>,
    base_folders: HashSet<OsString>,
    pub submodules: Vec<OsString>,
    /// The base commit's files that git's index no longer has.
    untracked: HashSet<OsString>,
    /// What git's index has beyond them, and `forced`.
    added: Paths,
    /// Tracked in an earlier sandbox, and not in this one's index.
    forced: Vec<OsString>,
    /// Tracked files at their new places. No cache hides one, and a `build` folder with one holds source.
    pub moved: Paths,
    /// The same for files that only seem to be such, which say nothing of their folders.
    pub spared: Paths,
}

/// What a walk finds.
#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    /// A file, a link, or the `.git` of a nested repository.
    File,
    /// A file or a folder that is left out only as a cache.
    Cache,
}

impl Scope {
    /// `folders` are those of the base commit, in which a submodule is an empty one.
    pub fn new(base: HashMap<OsString, Version>, folders: Vec<OsString>) -> Self {
        let mut base_folders = HashSet::new();
        base.keys().chain(&folders).for_each(|path| add_folders(&mut base_folders, path));
        let submodules = folders.into_iter().filter(|folder| !base_folders.contains(folder)).collect();
        Self { base, base_folders, submodules, ..Self::default() }
    }

    pub fn follow(&mut self, index: &Index) {
        self.untracked = self.base.keys().filter(|path| !index.contains_key(*path)).cloned().collect();
        self.forced.retain(|path| !index.contains_key(path));
        self.added = Paths::default();
        self.added.extend(index.keys().filter(|path| !self.base.contains_key(*path)).chain(&self.forced).cloned());
    }

    pub fn force(&mut self, paths: Vec<OsString>) {
        self.added.extend(paths.iter().cloned());
        self.forced.extend(paths);
    }

    pub fn is_tracked(&self, path: &OsStr) -> bool {
        (self.base.contains_key(path) && !self.untracked.contains(path)) || self.added.files.contains(path)
    }

    /// Whether the base commit has it, here or at another path.
    pub fn is_accounted_for(&self, path: &OsStr) -> bool {
        self.base.contains_key(path) || self.moved.files.contains(path) || self.spared.files.contains(path)
    }

    pub fn is_source(&self, path: &OsStr) -> bool {
        self.is_accounted_for(path) || self.added.files.contains(path)
    }

    fn has_tracked(&self, folder: &OsStr) -> bool {
        self.base_folders.contains(folder) || self.added.folders.contains(folder)
    }

    fn has_source(&self, folder: &OsStr) -> bool {
        self.has_tracked(folder) || self.moved.folders.contains(folder)
    }

    pub fn walk(&self, root: &Path, visit: impl FnMut(&OsStr, &DirEntry, Found)) {
        self.walk_from(root, Takes::AllButCaches, visit);
    }

    /// As git would, which knows no caches.
    pub fn walk_caches_too(&self, root: &Path, visit: impl FnMut(&OsStr, &DirEntry, Found)) {
        self.walk_from(root, Takes::All, visit);
    }

    fn walk_from(&self, root: &Path, takes: Takes, mut visit: impl FnMut(&OsStr, &DirEntry, Found)) {
        let exclude = Some(root.join(".git/info/exclude")).filter(|file| file.is_file());
        let rules = exclude.and_then(|file| read_rules(&file)).map(|rules| (PathBuf::new(), rules));
        Walk { root, scope: self, rules: rules.into_iter().collect() }.folder(Path::new(""), takes, &mut visit);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    All,
    AllButCaches,
    /// In a cache.
    SourceOnly,
    /// In a folder that is ignored.
    TrackedOnly,
}

struct Walk<'a> {
    root: &'a Path,
    scope: &'a Scope,
    /// Each folder on the way down that has a `.gitignore`, and what that says.
    rules: Vec<(PathBuf, Gitignore)>,
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Path, mut takes: Takes, visit: &mut impl FnMut(&OsStr, &DirEntry, Found)) {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        let entries: Vec<(OsString, DirEntry)> = entries.map(|entry| (entry.file_name(), entry)).collect();
        let find = |wanted: &str| entries.iter().find(|(name, _)| name == wanted).map(|(_, entry)| entry);
        if takes == Takes::AllButCaches && folder != "" && CACHE_MARKS.iter().any(|mark| find(mark).is_some()) {
            takes = Takes::SourceOnly;
        }
        let inherited = self.rules.len();
        if let Some(file) = find(".gitignore").filter(|it| it.file_type().is_ok_and(|kind| kind.is_file())) {
            self.rules.extend(read_rules(&file.path()).map(|rules| (folder.to_owned(), rules)));
        }
        let (mut path, mut folders) = (folder.join("").into_os_string().into_encoded_bytes(), Vec::new());
        let start = path.len();
        for (name, entry) in entries {
            path.truncate(start);
            path.extend(name.as_bytes());
            let (path, Ok(kind)) = (OsStr::from_bytes(&path), entry.file_type()) else { continue };
            if name == ".git" {
                // Git takes a folder with tracked files for an ordinary one.
                if takes == Takes::AllButCaches && folder != "" && !self.scope.has_tracked(folder.as_os_str()) {
                    visit(path, &entry, Found::File);
                }
            } else if kind.is_dir() {
                let takes = self.takes(path.as_ref(), true, takes);
                if takes == Takes::SourceOnly {
                    visit(path, &entry, Found::Cache);
                }
                folders.extend(self.enters(path, takes).then(|| (PathBuf::from(path), takes)));
            } else if (kind.is_file() || kind.is_symlink())
                && let Some(found) = self.file(path, takes)
            {
                visit(path, &entry, found);
            }
        }
        folders.iter().for_each(|(folder, takes)| self.folder(folder, *takes, visit));
        self.rules.truncate(inherited);
    }

    fn enters(&self, folder: &OsStr, takes: Takes) -> bool {
        match takes {
            Takes::All | Takes::AllButCaches => true,
            Takes::SourceOnly => self.scope.has_source(folder) || self.scope.spared.folders.contains(folder),
            Takes::TrackedOnly => self.scope.has_tracked(folder),
        }
    }

    fn file(&self, path: &OsStr, around: Takes) -> Option<Found> {
        if self.scope.is_tracked(path) {
            return Some(Found::File);
        }
        match self.takes(path.as_ref(), false, around) {
            Takes::TrackedOnly => None,
            Takes::SourceOnly if !self.scope.is_source(path) => Some(Found::Cache),
            _ => Some(Found::File),
        }
    }

    /// What is taken at `path`, in a folder that takes `around`.
    fn takes(&self, path: &Path, is_dir: bool, around: Takes) -> Takes {
        let judge = |(folder, rules): &(PathBuf, Gitignore)| {
            let found = rules.matched(path.strip_prefix(folder).unwrap_or(path), is_dir);
            (!found.is_none()).then(|| found.is_ignore())
        };
        match around {
            Takes::TrackedOnly => around,
            _ if self.rules.iter().rev().find_map(judge) == Some(true) => Takes::TrackedOnly,
            Takes::AllButCaches if self.is_cache(path, is_dir) => Takes::SourceOnly,
            _ => around,
        }
    }

    fn is_cache(&self, path: &Path, is_dir: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let beside = |files: &[&str]| files.iter().any(|file| self.root.join(path).with_file_name(file).exists());
        let is_output = is_dir && BUILD_OUTPUT.iter().any(|(folder, files)| name == *folder && beside(files));
        let is_cache = CACHES.contains(&&*name) || CACHE_ENDINGS.iter().any(|ending| name.ends_with(ending));
        // Such a folder holds source after all if the repository tracks something in it.
        let is_source = (is_output || name == "node_modules") && self.scope.has_source(path.as_os_str());
        (is_output || is_cache) && !is_source
    }
}

/// Whether a folder above it has a name that build tools and people both use.
pub fn is_in_output(path: &Path) -> bool {
    path.iter().any(|part| BUILD_OUTPUT.iter().any(|(folder, _)| part == *folder))
}

fn read_rules(file: &Path) -> Option<Gitignore> {
    let mut rules = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(&fs::read(file).ok()?).trim_start_matches('\u{feff}').lines() {
        // To git, a brace is only a brace, and a bad line spoils only itself.
        let line = line.replace("\\{", "{").replace("\\}", "}").replace('{', "\\{").replace('}', "\\}");
        let line = POSIX_CLASSES.iter().fold(line, |line, (class, members)| line.replace(class, members));
        let _ = rules.add_line(None, &line);
    }
    rules.build().ok()
}
