//! Finds the files that belong in a patch: the tracked ones, and new ones that are neither ignored nor a cache.
//!
//! Not `ignore::Walk`, which is slower: it asks about each file by its whole path, and tries the
//! ignore rules on tracked files too.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::{self, DirEntry},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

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

/// The base commit's files, from the checkout's root.
#[derive(Default)]
pub struct Tracked {
    /// As strings, which hash much faster than paths.
    pub files: HashSet<OsString>,
    /// Folders with the name of build output, in which the repository tracks something.
    source_folders: HashSet<PathBuf>,
}

impl Tracked {
    pub fn new(files: HashSet<OsString>) -> Self {
        let folders: HashSet<&Path> = files.iter().flat_map(|path| Path::new(path).parent()).collect();
        let named_like_output = |folder: &&Path| {
            folder.ends_with("node_modules") || BUILD_OUTPUT.iter().any(|(name, _)| folder.ends_with(name))
        };
        let source_folders = folders.into_iter().flat_map(Path::ancestors).filter(named_like_output).map(Into::into);
        Self { source_folders: source_folders.collect(), files }
    }

    /// It enters no folder that is ignored or a cache, and so misses the tracked files in those.
    pub fn walk(&self, root: &Path, mut visit: impl FnMut(&OsStr, &DirEntry)) {
        Walk { root, tracked: self, rules: Vec::new() }.folder(Path::new(""), &mut visit);
    }
}

struct Walk<'a> {
    root: &'a Path,
    tracked: &'a Tracked,
    /// Each folder on the way down that has a `.gitignore`, and what that says.
    rules: Vec<(PathBuf, Gitignore)>,
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Path, visit: &mut impl FnMut(&OsStr, &DirEntry)) {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        let entries: Vec<(OsString, DirEntry)> = entries.map(|entry| (entry.file_name(), entry)).collect();
        let find = |wanted: &str| entries.iter().find(|(name, _)| name == wanted).map(|(_, entry)| entry);
        let inherited = self.rules.len();

        if folder != "" && CACHE_MARKS.iter().any(|mark| find(mark).is_some()) {
            return;
        }
        if let Some(file) = find(".gitignore").filter(|it| it.file_type().is_ok_and(|kind| kind.is_file())) {
            let mut rules = GitignoreBuilder::new(".");
            // As in git, a bad line spoils only itself.
            let _ = rules.add(file.path());
            self.rules.extend(rules.build().map(|rules| (folder.to_owned(), rules)));
        }
        let (mut path, mut folders) = (folder.join("").into_os_string().into_encoded_bytes(), Vec::new());
        let start = path.len();
        for (name, entry) in entries.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(".git")) {
            path.truncate(start);
            path.extend(name.as_bytes());
            let path = OsStr::from_bytes(&path);
            match entry.file_type() {
                Ok(kind) if kind.is_dir() && self.admits(path, name, true) => folders.push(PathBuf::from(path)),
                Ok(kind) if (kind.is_file() || kind.is_symlink()) && self.admits(path, name, false) => {
                    visit(path, entry)
                }
                _ => {}
            }
        }
        drop(entries);
        folders.iter().for_each(|folder| self.folder(folder, visit));
        self.rules.truncate(inherited);
    }

    fn admits(&self, path: &OsStr, name: &OsStr, is_dir: bool) -> bool {
        if !is_dir && self.tracked.files.contains(path) {
            return true;
        }
        let (path, name) = (Path::new(path), name.to_string_lossy());
        let beside = |files: &[&str]| files.iter().any(|file| self.root.join(path).with_file_name(file).exists());
        let is_cache = CACHES.contains(&&*name)
            || CACHE_ENDINGS.iter().any(|ending| name.ends_with(ending))
            || (is_dir && BUILD_OUTPUT.iter().any(|(folder, files)| name == *folder && beside(files)));
        let mut matches = self
            .rules
            .iter()
            .rev()
            .map(|(folder, rules)| rules.matched(path.strip_prefix(folder).unwrap_or(path), is_dir));
        let is_ignored = matches.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore());
        !is_ignored && (!is_cache || self.tracked.source_folders.contains(path))
    }
}
