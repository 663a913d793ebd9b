//! A throw-away repository, in which the coordinator reads a remote and pushes to it.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use bstr::ByteSlice;
use muster_proto::{
    network::Network,
    status::{Failure, Reason},
};
use tempfile::TempDir;

use crate::{
    Credential, Error,
    cache::initialise,
    command::Git,
    fetch::{Source, reason_for},
    route::Route,
};

/// A scratch repository this old was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(2 * 3600);

pub struct ScratchRepos {
    root: PathBuf,
    route: Route,
}

pub struct ScratchRepo<'a> {
    folder: TempDir,
    route: &'a Route,
}

pub struct Remote {
    pub url: String,
    pub credential: Option<Credential>,
}

#[derive(Debug, Default)]
pub struct Branches {
    /// Absent for an empty repository.
    pub default: Option<String>,
    pub tips: BTreeMap<String, String>,
}

impl ScratchRepos {
    pub fn new(root: &Path, network: &Network) -> io::Result<Self> {
        fs::create_dir_all(root).map_err(|error| io::Error::other(format!("{}: {error}", root.display())))?;
        for entry in fs::read_dir(root)?.flatten() {
            let age = entry.metadata().and_then(|meta| meta.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(ABANDONED) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(Self { root: root.canonicalize()?, route: Route::new(network)? })
    }

    pub fn open(&self) -> Result<ScratchRepo<'_>, Error> {
        let folder = tempfile::tempdir_in(&self.root)?;
        initialise(folder.path())?;
        Ok(ScratchRepo { folder, route: &self.route })
    }
}

impl ScratchRepo<'_> {
    pub(crate) fn git(&self, verb: &str) -> Git {
        Git::isolated(self.folder.path(), verb)
    }

    pub(crate) fn git_as_user(&self, verb: &str) -> Git {
        self.route.git(self.folder.path(), verb, None)
    }

    fn source<'a>(&'a self, remote: &'a Remote) -> Source<'a> {
        let (credential, repository) = (remote.credential.as_ref(), self.folder.path());
        Source { route: self.route, credential, repository, url: &remote.url }
    }

    /// The default branch, and those of `names` that the remote has.
    pub async fn branches(&self, remote: &Remote, names: &[&str]) -> Result<Branches, Error> {
        let list = self.source(remote).git("ls-remote").args(["--symref", "--", &remote.url, "HEAD"]);
        let listing = list.args(names.iter().map(|name| format!("refs/heads/{name}"))).line().await.map_err(judged)?;
        let mut branches = Branches::default();
        for (value, name) in listing.lines().filter_map(|line| line.split_once('\t')) {
            match (value.strip_prefix("ref: refs/heads/"), name.strip_prefix("refs/heads/")) {
                (Some(default), None) if name == "HEAD" => branches.default = Some(default.to_owned()),
                (None, Some(branch)) => drop(branches.tips.insert(branch.to_owned(), value.to_owned())),
                _ => {}
            }
        }
        Ok(branches)
    }

    /// `name` is the ref that led to the commit.
    pub async fn fetch(&self, remote: &Remote, name: Option<&str>, commit: &str) -> Result<(), Error> {
        self.source(remote).commit(name, Some(commit), &[]).await.map(drop)
    }

    /// The path of every file. No file's content is fetched, if the server can leave it out.
    pub async fn files(&self, remote: &Remote, name: Option<&str>) -> Result<Vec<String>, Error> {
        let commit = self.source(remote).named(name.unwrap_or("HEAD"), &["--depth=1", "--filter=blob:none"]).await?;
        let listing = self.git("ls-tree").args(["-r", "-z", "--name-only", &commit]).run().await?;
        Ok(listing.split_str("\0").filter_map(|path| path.to_str().ok()).map(Into::into).collect())
    }

    /// The first of `paths` that is a plain file of the commit, whatever the case of its name.
    pub async fn first_file(&self, commit: &str, paths: &[&str]) -> Result<Option<String>, Error> {
        let folders = paths.iter().map(|path| path.rfind('/').map_or(".", |end| &path[..=end]));
        let listing = self.git("ls-tree").args(["-z", commit, "--"]).args(folders).line().await?;
        let blob_of = |wanted: &&str| {
            let entries = listing.split('\0').filter_map(|entry| entry.strip_prefix("100")?.split_once('\t'));
            entries.filter(|(_, path)| path.eq_ignore_ascii_case(wanted)).find_map(|(head, _)| head.rsplit(' ').next())
        };
        let Some(blob) = paths.iter().find_map(blob_of) else { return Ok(None) };
        self.git("cat-file").args(["blob", blob]).line().await.map(Some)
    }

    /// Moves `branch` to `commit`, or deletes it, but only if it is still at `over`. A fork may lack history that
    /// `upstream` has.
    pub async fn push(
        &self,
        remote: &Remote,
        branch: &str,
        (over, commit): (Option<&str>, Option<&str>),
        upstream: Option<(&Remote, &str)>,
    ) -> Result<(), Error> {
        let push = || {
            let mut git =
                self.source(remote).git("push").args(["--quiet", "--no-follow-tags", "--recurse-submodules=no"]);
            if self.source(remote).is_local() {
                // A checkout's `core.hooksPath` often points at tracked files.
                git = git.args(["--receive-pack=git -c core.hooksPath=hooks receive-pack"]);
            }
            let lease = format!("--force-with-lease=refs/heads/{branch}:{}", over.unwrap_or_default());
            git.args([&lease, "--", &remote.url, &format!("{}:refs/heads/{branch}", commit.unwrap_or_default())]).run()
        };
        let mut pushed = push().await;
        if let (Err(Error::Git { stderr, .. }), Some((upstream, base))) = (&pushed, upstream)
            && (stderr.contains("shallow update not allowed") || stderr.contains("missing necessary objects"))
        {
            self.source(upstream).fetch(base, &["--unshallow"]).await?;
            pushed = push().await;
        }
        pushed.map(drop).map_err(judged)
    }
}

/// A lease that was lost is a passing fault: the next attempt sees whose commit is there now.
fn judged(error: Error) -> Error {
    let Error::Git { stderr, .. } = error else { return error };
    let refused = stderr.contains("[remote rejected]") && !stderr.contains("cannot lock ref");
    Error::Task(Failure::new(if refused { Reason::RepositoryUnavailable } else { reason_for(&stderr) }, stderr))
}
