//! One commit, ready to be streamed into sandboxes.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use muster_proto::status::Reason;
use tempfile::TempDir;

use crate::{Error, Patch, archives::bundle, command::Git};

/// While this lives, the cache keeps the repository.
pub struct Snapshot {
    entry: PathBuf,
    pub commit: String,
    _in_use: File,
}

/// Tar archives that, unpacked in order, give a working tree and a throw-away `.git`.
pub struct Checkout {
    pub archives: Vec<PathBuf>,
    _scratch: Option<Scratch>,
}

/// A private index and object store over the cache's, so that no run writes to the cache.
pub(crate) struct Scratch {
    folder: TempDir,
    repository: PathBuf,
}

impl Snapshot {
    pub(crate) fn open(entry: PathBuf, commit: String, in_use: File) -> Self {
        Self { entry, commit, _in_use: in_use }
    }

    fn folder(&self) -> PathBuf {
        self.entry.join(&self.commit)
    }

    /// Those of `paths` that the commit has.
    pub async fn existing(&self, paths: &[String]) -> Result<Vec<String>, Error> {
        let listing = Git::isolated(&self.entry.join("git"), "ls-tree").args(["-t", "-z", "--name-only", &self.commit]);
        let listing = listing.args(["--"]).args(paths).run().await?;
        Ok(String::from_utf8_lossy(&listing).split_terminator('\0').map(Into::into).collect())
    }

    /// What a plain clone of the commit holds.
    pub fn checkout(&self) -> Checkout {
        Checkout { archives: vec![self.folder().join("tree.tar"), self.folder().join("git.tar")], _scratch: None }
    }

    /// The same after `git apply --index`, made from the patch's text alone.
    pub async fn checkout_with(&self, patch: &Patch) -> Result<Checkout, Error> {
        if patch.is_empty() {
            return Ok(self.checkout());
        }
        let scratch = self.scratch()?;
        let (tree_tar, staged_tar) = (scratch.path().join("tree.tar"), scratch.path().join("staged.tar"));
        let build = async {
            scratch.git("apply").args(["--cached", "--whitespace=nowarn"]).input(patch.text.clone()).run().await?;
            let tree = scratch.git("write-tree").line().await?;
            scratch.git("archive").args(["--format=tar", &tree, "-o"]).args([&tree_tar]).run().await
        };
        build.await.map_err(|error| error.because(Reason::PatchRefused))?;
        bundle(scratch.path().join("dot-git"), staged_tar.clone()).await?;
        Ok(Checkout { archives: vec![tree_tar, self.folder().join("git.tar"), staged_tar], _scratch: Some(scratch) })
    }

    pub(crate) fn scratch(&self) -> io::Result<Scratch> {
        let folder = tempfile::tempdir_in(&self.entry)?;
        fs::create_dir_all(folder.path().join("dot-git/objects"))?;
        fs::create_dir(folder.path().join("work"))?;
        fs::copy(self.folder().join("index"), folder.path().join("dot-git/index"))?;
        Ok(Scratch { folder, repository: self.entry.join("git") })
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn work_tree(&self) -> PathBuf {
        self.path().join("work")
    }

    pub fn git(&self, verb: &str) -> Git {
        Git::isolated(&self.repository, verb)
            .within(&self.work_tree())
            .env("GIT_WORK_TREE", self.work_tree())
            .env("GIT_INDEX_FILE", self.path().join("dot-git/index"))
            .env("GIT_OBJECT_DIRECTORY", self.path().join("dot-git/objects"))
            .borrowing(&self.repository.join("objects"))
    }
}
