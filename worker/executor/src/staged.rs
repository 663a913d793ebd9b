//! What commands did in git's index alone, and `git add -A` would undo or miss. Everywhere else the file decides.
//!
//! The index does not say how an entry came about. Its stat data does: it tells which state of the file git read, if any.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

use crate::{
    index::{self, Entry, Index, Object, Stat},
    protocol::MOST_CHANGED_BYTES,
    seen::{self, Identity, Seen, Version},
    walk::Scope,
};

pub const INDEX: &str = ".git/index";
const LARGEST_INDEX: u64 = 256 << 20;
const NOT_A_FILE: &str = "git's index is not a regular file of at most 256 MiB";
const NESTED: &str = "it makes its folder a repository of its own, whose files git would not commit. Remove it";
const SUBMODULE: &str = "a patch cannot add, remove or update a submodule";
const OTHER_CONTENTS: &str = "git's index has contents for it that the file does not. Take them with `git checkout`, or the file's with `git add`";
const OTHER_MODE: &str = "git's index and the file differ on whether it is executable. Run `chmod`, and then `git add`";
const FROZEN: &str =
    "it is marked --assume-unchanged or --skip-worktree, and has changed since it was staged. Remove the mark";

/// What the patch has at a path.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Absent,
    File(Version),
    Refused(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Override {
    /// Whatever the file is.
    Fixed(State),
    /// The file, changed in these ways.
    Adjusted { executable: Option<bool>, normalized: bool },
}

pub fn state(path: &OsStr, file: Option<&Seen>, staged: Option<Override>) -> State {
    match (staged, file.map(|file| file.version)) {
        (Some(Override::Fixed(state)), _) => state,
        (_, None) => State::Absent,
        _ if Path::new(path).ends_with(".git") => State::Refused(NESTED),
        (Some(Override::Adjusted { executable, normalized }), Some(file)) => {
            State::File(Version { executable: executable.unwrap_or(file.executable), normalized, ..file })
        }
        (None, Some(file)) => State::File(file),
    }
}

/// The files, as this scan and the last one found them.
pub struct Scanned<'a> {
    pub scope: &'a Scope,
    pub now: &'a HashMap<OsString, Seen>,
    /// Only where the two may differ.
    pub before: &'a BTreeMap<OsString, Option<Seen>>,
}

impl Scanned<'_> {
    pub fn was(&self, path: &OsStr) -> Option<&Seen> {
        self.before.get(path).map_or_else(|| self.now.get(path), Option::as_ref)
    }
}

#[derive(Default)]
pub struct Staged {
    root: PathBuf,
    /// The base commit's index, which is parsed only when a command has written another.
    unparsed: Option<Vec<u8>>,
    file: Option<Seen>,
    /// The `.git` that the last index was in. Absent while there is no index.
    repository: Option<Identity>,
    base: Index,
    index: Index,
    /// The entries so far that agreed with their files, each also without its stat data.
    ordinary: HashSet<(Object, Option<Stat>)>,
    overrides: HashMap<OsString, Override>,
    unreadable: Option<&'static str>,
    /// Those that the index adds, removes or updates.
    submodules: Vec<OsString>,
    /// Paths in a `.git`, which stand for what no file does.
    refusals: HashMap<OsString, &'static str>,
}

/// The index that another has just replaced.
pub struct Previous {
    index: Index,
    /// The new one was started afresh, so what it lacks was not removed.
    unrelated: bool,
}

impl Staged {
    pub fn new(root: &Path) -> io::Result<Self> {
        let file = root.join(INDEX);
        Ok(Self {
            root: root.into(),
            file: Some(Seen::new(&file.metadata()?, || None, 0)),
            unparsed: Some(fs::read(file)?),
            repository: Some(seen::identity(&root.join(".git").metadata()?)),
            ..Self::default()
        })
    }

    pub fn paths(&self) -> &Index {
        &self.index
    }

    pub fn get(&self, path: &OsStr) -> Option<Override> {
        let refusal = self.refusals.get(path).map(|why| Override::Fixed(State::Refused(why)));
        refusal.or_else(|| self.overrides.get(path).copied())
    }

    /// Reads the index if a command has written it. Where it is gone, the last one stands.
    pub fn refresh(&mut self) -> Option<Previous> {
        let (file, last) = (self.root.join(INDEX), self.file.take());
        let meta = match file.metadata() {
            Ok(meta) if last.is_some_and(|last| last.is_current(&meta)) => {
                self.file = last;
                return None;
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (self.repository, self.unreadable) = (None, None);
                return None;
            }
            meta => meta.ok(),
        };
        self.file = meta.as_ref().map(|meta| Seen::new(meta, || None, 0));
        let bytes = meta.filter(|meta| meta.is_file() && meta.len() <= LARGEST_INDEX).and_then(|_| fs::read(file).ok());
        let index = bytes.map_or(Err(NOT_A_FILE), |bytes| index::parse(&bytes));
        self.unreadable = index.as_ref().err().copied();
        let index = index.ok()?;
        if let Some(base) = self.unparsed.take() {
            self.base = index::parse(&base).unwrap_or_default();
            self.ordinary = self.base.values().map(|entry| (entry.object, None)).collect();
            self.index = self.base.clone();
        }
        let submodules = [(&index, &self.base), (&self.base, &index)].into_iter().flat_map(|(one, other)| {
            one.iter().filter(|(path, entry)| entry.object.is_submodule() && object(other, path) != Some(entry.object))
        });
        self.submodules = submodules.map(|(path, _)| path.clone()).collect();
        let repository = self.root.join(".git").metadata().ok().as_ref().map(seen::identity);
        let unrelated = std::mem::replace(&mut self.repository, repository) != repository;
        Some(Previous { index: std::mem::replace(&mut self.index, index), unrelated })
    }

    /// Decides again wherever an entry or a file has changed. Gives what was decided before, where that is new.
    pub fn update(&mut self, previous: Option<Previous>, files: &Scanned) -> BTreeMap<OsString, Option<Override>> {
        let old = previous.as_ref().map_or(&self.index, |previous| &previous.index);
        let entries = previous.iter().flat_map(|_| old.keys().chain(self.index.keys()));
        let paths: BTreeSet<&OsString> = (entries.filter(|path| old.get(*path) != self.index.get(*path)))
            .chain(files.before.keys().filter(|path| self.overrides.contains_key(*path)))
            .collect();
        let mut decided = Vec::new();
        if !paths.is_empty() {
            let stranded = paths.iter().filter(|path| !files.now.contains_key(**path));
            let judge = Judge {
                staged: self,
                files,
                old,
                unrelated: previous.as_ref().is_some_and(|previous| previous.unrelated),
                committed: self.root.join(".git/COMMIT_EDITMSG").exists(),
                origins: files.before.values().flatten().map(|file| (file.stamp.identity, file)).collect(),
                stranded: stranded
                    .filter(|it| !old.contains_key(**it))
                    .filter_map(|it| object(&self.index, it))
                    .collect(),
            };
            decided.extend(paths.into_iter().map(|path| (path.clone(), judge.decide(path))));
        }
        let mut earlier = self.refuse(files.scope);
        for (path, now) in decided {
            if let (None, Some(entry)) = (now, self.index.get(&path)) {
                self.ordinary.extend([(entry.object, entry.stat), (entry.object, None)]);
            }
            let before = match now {
                Some(now) => self.overrides.insert(path.clone(), now),
                None => self.overrides.remove(&path),
            };
            earlier.extend((before != now).then_some((path, before)));
        }
        earlier
    }

    fn refuse(&mut self, scope: &Scope) -> BTreeMap<OsString, Option<Override>> {
        let is_frozen = |path: &OsStr| self.index.get(path).is_some_and(|entry| entry.frozen);
        let is_there = |path: &OsStr| self.root.join(path).symlink_metadata().is_ok_and(|meta| meta.is_dir());
        let removed = scope.submodules.iter().filter(|path| !is_there(path) && !is_frozen(path));
        let submodules = removed.chain(&self.submodules).map(|path| (Path::new(path).join(".git").into(), SUBMODULE));
        let refusals: HashMap<_, _> = submodules.chain(self.unreadable.map(|why| (INDEX.into(), why))).collect();
        let earlier = refusals.keys().chain(self.refusals.keys()).map(|path| (path.clone(), self.get(path))).collect();
        self.refusals = refusals;
        earlier
    }
}

fn object(index: &Index, path: &OsStr) -> Option<Object> {
    index.get(path).map(|entry| entry.object)
}

struct Judge<'a> {
    staged: &'a Staged,
    files: &'a Scanned<'a>,
    /// The index at the last scan.
    old: &'a Index,
    unrelated: bool,
    /// After a commit, `git reset` and `git stash pop` can leave entries that look like those of `--cacheinfo`.
    committed: bool,
    /// Each file that may have moved, as it was.
    origins: HashMap<Identity, &'a Seen>,
    /// Of the new entries that have no file.
    stranded: HashSet<Object>,
}

impl Judge<'_> {
    fn decide(&self, path: &OsStr) -> Option<Override> {
        let fixed = |state| Some(Override::Fixed(state));
        let (standing, old) = (self.staged.overrides.get(path).copied(), self.old.get(path));
        let version = |file: Option<&Seen>| file.map(|file| file.version);
        let (was, now) = (version(self.files.was(path)), version(self.files.now.get(path)));
        let entry = match self.staged.index.get(path) {
            None => return fixed(State::Absent).filter(|_| self.is_removed(path)),
            Some(entry) if entry.pending || entry.object.is_submodule() => return None,
            Some(entry) if entry.frozen => return fixed(self.frozen(path, entry)),
            Some(entry) if old == Some(entry) && was == now => return standing,
            Some(entry) => entry,
        };
        if self.is_staged_without_file(path, entry) && self.staged_version(path, entry.object).is_none() {
            // `git mv` of an edited file also reads none.
            let is_left_behind = self.committed || self.staged.ordinary.contains(&(entry.object, None));
            let is_edited = now != self.files.scope.base.get(path).copied();
            return fixed(State::Refused(OTHER_CONTENTS)).filter(|_| !(is_edited && is_left_behind));
        }
        let file = self.files.now.get(path).filter(|file| !file.version.link && !entry.object.is_link())?;
        let normalized = self.is_normalized(path, entry, file);
        match self.executable(path, entry, file) {
            Err(why) => fixed(State::Refused(why)),
            Ok(None) if !normalized => None,
            Ok(executable) => Some(Override::Adjusted { executable, normalized }),
        }
    }

    /// Whether `git rm --cached` took a file of the base commit. A file that was made since is a new one.
    fn is_removed(&self, path: &OsStr) -> bool {
        let Some(file) = self.files.now.get(path) else { return false };
        let Some(old) = self.old.get(path) else { return self.staged.overrides.contains_key(path) };
        let is_the_same = self.files.was(path).is_some_and(|was| was.stamp.identity == file.stamp.identity);
        let was_moved_back = self.stranded.contains(&old.object);
        self.staged.base.contains_key(path) && is_the_same && !was_moved_back && !self.unrelated
    }

    /// What the entry holds, if that is the base commit's file or the present one.
    fn frozen(&self, path: &OsStr, entry: &Entry) -> State {
        let told = state(path, self.files.was(path), self.staged.overrides.get(path).copied());
        let stays = self.old.get(path).is_some_and(|old| old.frozen && old.object == entry.object);
        let is_base = object(&self.staged.base, path) == Some(entry.object);
        match told {
            State::File(told) if stays || (is_base && self.files.scope.base.get(path) == Some(&told)) => {
                State::File(told)
            }
            _ => self.staged_version(path, entry.object).map_or(State::Refused(FROZEN), State::File),
        }
    }

    fn is_staged_without_file(&self, path: &OsStr, entry: &Entry) -> bool {
        entry.stat.is_none() && [self.old, &self.staged.base].iter().all(|it| object(it, path) != Some(entry.object))
    }

    /// The file as `object` has it, unless their contents differ.
    fn staged_version(&self, path: &OsStr, object: Object) -> Option<Version> {
        let file = self.files.now.get(path).filter(|file| file.stamp.len <= MOST_CHANGED_BYTES)?.version;
        let bytes =
            seen::read(&self.staged.root.join(path), file.link).ok().filter(|_| file.link == object.is_link())?;
        let normalized = !object.holds(&bytes);
        let version = Version { executable: object.is_executable(), normalized, ..file };
        (!normalized || object.holds(&bytes.replace("\r\n", "\n"))).then_some(version)
    }

    /// Whether git changed the line ends as it staged the file, as `git add --renormalize` does.
    fn is_normalized(&self, path: &OsStr, entry: &Entry, file: &Seen) -> bool {
        let has_its_id = |index| object(index, path).is_some_and(|it| it.id == entry.object.id);
        let was_so = matches!(self.staged.overrides.get(path), Some(Override::Adjusted { normalized: true, .. }));
        if has_its_id(&self.staged.base) {
            return false;
        }
        if has_its_id(self.old) {
            return was_so;
        }
        let base = self.files.scope.base.get(path);
        let is_from_base = |file: &Seen| entry.stat == Some(file.stamp.stat) && base == Some(&file.version);
        let guess = || was_so || is_from_base(file) || self.files.was(path).is_some_and(is_from_base);
        self.staged_version(path, entry.object).map_or_else(guess, |version| version.normalized)
    }

    /// The entry's mode, if `--chmod` set it and the file's own is as it was.
    fn executable(&self, path: &OsStr, entry: &Entry, file: &Seen) -> Result<Option<bool>, &'static str> {
        let (staged, old) = (entry.object.is_executable(), self.old.get(path));
        let origin = self.origins.get(&file.stamp.identity).copied().or(self.files.was(path));
        if staged == file.version.executable {
            return Ok(None);
        }
        let was_so = matches!(self.staged.overrides.get(path), Some(Override::Adjusted { executable: Some(_), .. }));
        if was_so && old.is_some_and(|old| old.object.is_executable() == staged) {
            return Ok(Some(staged));
        }
        if old == Some(entry) || origin.is_some_and(|it| it.version.executable) != file.version.executable {
            return Ok(None);
        }
        let is_ordinary = |stat| self.staged.ordinary.contains(&(entry.object, stat));
        match entry.stat {
            None if !self.is_staged_without_file(path, entry) || (old.is_none() && is_ordinary(None)) => Ok(None),
            None if !self.committed => Ok(Some(staged)),
            stat if is_ordinary(stat) => Ok(None),
            // Git read the file with the other mode.
            Some(stat) if stat == file.stamp.stat || origin.is_some_and(|it| stat == it.stamp.stat) => Ok(Some(staged)),
            _ if is_ordinary(None) => Ok(None),
            _ => Err(OTHER_MODE),
        }
    }
}
