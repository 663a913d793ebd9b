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
    /// Each folder above one of them.
    folders: HashSet<OsString>,
}

impl Tracked {
    pub fn new(files: HashSet<OsString>) -> Self {
        let parents: HashSet<&OsStr> =
            files.iter().flat_map(|path| Path::new(path).parent()).map(Path::as_os_str).collect();
        let folders = parents.into_iter().flat_map(|parent| Path::new(parent).ancestors()).map(Into::into).collect();
        Self { files, folders }
    }

    pub fn walk(&self, root: &Path, mut visit: impl FnMut(&OsStr, &DirEntry)) {
        Walk { root, tracked: self, rules: Vec::new() }.folder(Path::new(""), Takes::NewFilesToo, &mut visit);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    NewFilesToo,
    /// In a folder that is ignored, or a cache.
    TrackedOnly,
}

struct Walk<'a> {
    root: &'a Path,
    tracked: &'a Tracked,
    /// Each folder on the way down that has a `.gitignore`, and what that says.
    rules: Vec<(PathBuf, Gitignore)>,
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Path, mut takes: Takes, visit: &mut impl FnMut(&OsStr, &DirEntry)) {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        let entries: Vec<(OsString, DirEntry)> = entries.map(|entry| (entry.file_name(), entry)).collect();
        let find = |wanted: &str| entries.iter().find(|(name, _)| name == wanted).map(|(_, entry)| entry);
        if folder != "" && CACHE_MARKS.iter().any(|mark| find(mark).is_some()) {
            takes = Takes::TrackedOnly;
        }
        let inherited = self.rules.len();
        if let Some(file) = find(".gitignore").filter(|it| it.file_type().is_ok_and(|kind| kind.is_file())) {
            self.rules.extend(read_rules(&file.path()).map(|rules| (folder.to_owned(), rules)));
        }
        let (mut path, mut folders) = (folder.join("").into_os_string().into_encoded_bytes(), Vec::new());
        let start = path.len();
        for (name, entry) in entries.into_iter().filter(|(name, _)| !name.eq_ignore_ascii_case(".git")) {
            path.truncate(start);
            path.extend(name.as_bytes());
            let (path, Ok(kind)) = (OsStr::from_bytes(&path), entry.file_type()) else { continue };
            let is_taken = || takes == Takes::NewFilesToo && !self.is_left_out(path.as_ref(), kind.is_dir());
            if kind.is_dir() && is_taken() {
                folders.push((PathBuf::from(path), Takes::NewFilesToo));
            } else if kind.is_dir() && self.tracked.folders.contains(path) {
                folders.push((PathBuf::from(path), Takes::TrackedOnly));
            } else if (kind.is_file() || kind.is_symlink()) && (self.tracked.files.contains(path) || is_taken()) {
                visit(path, &entry);
            }
        }
        folders.iter().for_each(|(folder, takes)| self.folder(folder, *takes, visit));
        self.rules.truncate(inherited);
    }

    fn is_left_out(&self, path: &Path, is_dir: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let beside = |files: &[&str]| files.iter().any(|file| self.root.join(path).with_file_name(file).exists());
        let is_output = is_dir && BUILD_OUTPUT.iter().any(|(folder, files)| name == *folder && beside(files));
        let is_cache = CACHES.contains(&&*name) || CACHE_ENDINGS.iter().any(|ending| name.ends_with(ending));
        // Such a folder holds source after all if the repository tracks something in it.
        let is_source = (is_output || name == "node_modules") && self.tracked.folders.contains(path.as_os_str());
        let judge = |(folder, rules): &(PathBuf, Gitignore)| {
            let found = rules.matched(path.strip_prefix(folder).unwrap_or(path), is_dir);
            (!found.is_none()).then(|| found.is_ignore())
        };
        ((is_output || is_cache) && !is_source) || self.rules.iter().rev().find_map(judge).unwrap_or(false)
    }
}

fn read_rules(file: &Path) -> Option<Gitignore> {
    let mut rules = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(&fs::read(file).ok()?).trim_start_matches('\u{feff}').lines() {
        // To git, a brace is only a brace, and a bad line spoils only itself.
        let line = line.replace("\\{", "{").replace("\\}", "}").replace('{', "\\{").replace('}', "\\}");
        let _ = rules.add_line(None, &line);
    }
    rules.build().ok()
}
