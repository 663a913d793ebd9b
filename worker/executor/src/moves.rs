//! Finds tracked files that were moved without git, so that the list of caches does not make such a move a deletion.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    hash::Hash,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{
    seen::{self, Seen, Stamp},
    walk::{Scope, is_in_output},
};

#[derive(Clone)]
pub struct File {
    path: PathBuf,
    stamp: Stamp,
    hash: Option<u64>,
}

impl File {
    pub fn new(path: &OsString, seen: &Seen) -> Self {
        Self { path: path.into(), stamp: seen.stamp, hash: seen.version.hash }
    }

    fn contents(&self) -> Option<u64> {
        self.hash.filter(|_| self.stamp.len > 0)
    }
}

pub struct Caches<'a> {
    pub root: &'a Path,
    /// The files outside them.
    pub seen: &'a HashMap<OsString, Seen>,
    /// When the phases before the change ended.
    pub prepared: SystemTime,
    /// When the last scan ended.
    pub scanned: SystemTime,
}

impl Caches<'_> {
    /// Reads only the files that may be one of `missing`.
    fn files(&self, scope: &Scope, missing: &[File]) -> Vec<File> {
        let (sizes, mut files): (HashSet<u64>, _) = (missing.iter().map(|file| file.stamp.len).collect(), Vec::new());
        scope.walk_caches_too(self.root, |path, entry, _| {
            let Some(meta) = (!self.seen.contains_key(path)).then(|| entry.metadata().ok()).flatten() else { return };
            let stamp = Stamp::of(&meta);
            let is_alike = |lost: &File| is_alike(path.as_ref(), stamp.len, lost);
            let is_wanted = (stamp.is_after(self.prepared) && sizes.contains(&stamp.len))
                || (stamp.is_after(self.scanned) && missing.iter().any(is_alike));
            let hash = is_wanted.then(|| seen::hash(&entry.path(), meta.is_symlink())).flatten();
            files.push(File { path: path.into(), stamp, hash });
        });
        files
    }
}

/// Whether a file could be `lost`, renamed and edited.
fn is_alike(path: &Path, len: u64, lost: &File) -> bool {
    let is_as_long = lost.stamp.len.abs_diff(len) <= lost.stamp.len.max(len) / 2;
    is_as_long && lost.path.extension() == path.extension() && is_in_output(path)
}

/// The tracked files that are gone, and have not turned up elsewhere.
#[derive(Default)]
pub struct Missing(pub Vec<File>);

impl Missing {
    pub fn forget_those_in(&mut self, seen: &HashMap<OsString, Seen>) {
        self.0.retain(|file| !seen.contains_key(file.path.as_os_str()));
    }

    /// Looks among the files that a scan found `written`, and then in the `caches` if there are any to look in.
    /// Surer signs come first. Returns true if it may have found one in a cache.
    ///
    /// The files in `replaced` have another in their place. Most were only edited, so just their inodes count.
    pub fn find(&mut self, written: &[File], mut replaced: Self, caches: Option<Caches>, scope: &mut Scope) -> bool {
        let identity = |file: &File| Some(file.stamp.identity);
        let name = |file: &File| file.path.file_name().map(OsString::from);
        scope.moved.extend(self.claim(written, false, identity));
        let caches = caches.filter(|_| !self.0.is_empty() || !replaced.0.is_empty());
        let mut files = caches.as_ref().map_or(Vec::new(), |caches| caches.files(scope, &self.0));
        let count = self.0.len() + replaced.0.len();
        scope.moved.extend(replaced.claim(&files, false, |file| identity(file).filter(|(_, birth)| birth.is_some())));
        scope.moved.extend(self.claim(&files, false, identity));
        scope.spared.extend(self.claim(written, false, File::contents));
        let Some(Caches { seen, prepared, scanned, .. }) = caches else { return false };
        files.retain(|file| file.stamp.is_after(prepared) && !scope.is_source(file.path.as_os_str()));
        scope.spared.extend(self.claim(&files, false, File::contents));
        // `sed -i` makes a new file of one that it edits.
        files.retain(|file| file.stamp.is_after(scanned) && !scope.is_source(file.path.as_os_str()));
        let unclaimed = written.iter().filter(|file| !scope.is_accounted_for(file.path.as_os_str()));
        scope.spared.extend(self.claim(&Vec::from_iter(unclaimed.cloned()), false, name));
        scope.spared.extend(self.claim(&files, true, name));

        // Under a new name too. A copy of a file that is still there is a build's.
        let present: HashSet<_> = seen.values().map(|file| file.version.hash).collect();
        files.retain(|file| !present.contains(&file.hash) && !scope.is_source(file.path.as_os_str()));
        files.retain(|file| self.0.iter().any(|lost| is_alike(&file.path, file.stamp.len, lost)));
        scope.spared.extend(self.claim(&files, true, |file| Some(file.path.extension().map(OsString::from))));
        self.0.len() + replaced.0.len() < count
    }

    /// Those of `files` that have a missing file's key. A `weak` key counts only if no more have it than are missing.
    fn claim<K: Eq + Hash>(&mut self, files: &[File], weak: bool, key: impl Fn(&File) -> Option<K>) -> Vec<OsString> {
        let mut groups: HashMap<K, (usize, Vec<&File>)> = HashMap::new();
        self.0.iter().filter_map(&key).for_each(|key| groups.entry(key).or_default().0 += 1);
        for file in files {
            if let Some((_, found)) = key(file).and_then(|key| groups.get_mut(&key)) {
                found.push(file);
            }
        }
        groups.retain(|_, (missing, found)| !found.is_empty() && (!weak || found.len() <= *missing));
        // Each file that was found stands for one that is missing.
        self.0.retain(|file| match key(file).and_then(|key| groups.get_mut(&key)) {
            Some((missing, found)) => {
                *missing -= 1;
                *missing >= found.len()
            }
            None => true,
        });
        groups.into_values().flat_map(|(_, found)| found).map(|file| file.path.clone().into()).collect()
    }
}
