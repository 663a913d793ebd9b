//! One commit, ready to be streamed into sandboxes.

use std::{
    fs::{self, File},
    io::{self, BufWriter, PipeWriter, Write},
    path::{Path, PathBuf},
};

use muster_proto::status::Reason;
use tempfile::TempDir;

use crate::{Error, Patch, command::Git, dot_git};

/// How `git apply` is run, so that what is pushed is what was verified.
pub(crate) const TO_THE_INDEX: [&str; 2] = ["--cached", "--whitespace=nowarn"];

/// While this lives, the cache keeps the repository.
pub struct Snapshot {
    entry: PathBuf,
    pub commit: String,
    _in_use: File,
}

/// A working tree and a throw-away `.git`, yet to be written.
pub struct Checkout {
    /// `git archive`, for the tree.
    archive: Git,
    /// Laid over each other, these are the `.git`.
    dot_gits: Vec<PathBuf>,
    _scratch: Option<Scratch>,
}

/// A private index and object store over the cache's, so that no run writes to the cache.
pub(crate) struct Scratch {
    folder: TempDir,
    repository: PathBuf,
    base_objects: PathBuf,
}

impl Snapshot {
    pub(crate) fn open(entry: PathBuf, commit: String, in_use: File) -> Self {
        Self { entry, commit, _in_use: in_use }
    }

    fn folder(&self) -> PathBuf {
        dot_git::folder(&self.entry, &self.commit)
    }

    fn git(&self, verb: &str) -> Git {
        Git::isolated(&self.entry.join("git"), verb).env("GIT_OBJECT_DIRECTORY", self.folder().join("objects"))
    }

    /// Those of `paths` that the commit has.
    pub async fn existing(&self, paths: &[String]) -> Result<Vec<String>, Error> {
        let listing = self.git("ls-tree").args(["-t", "-z", "--name-only", &self.commit]);
        let listing = listing.args(["--"]).args(paths).run().await?;
        Ok(String::from_utf8_lossy(&listing).split_terminator('\0').map(Into::into).collect())
    }

    /// What a plain clone of the commit holds.
    pub fn checkout(&self) -> Checkout {
        let archive = self.git("archive").args([&self.commit]);
        Checkout { archive, dot_gits: vec![self.folder()], _scratch: None }
    }

    /// The same after `git apply --index`, made from the patch's text alone.
    pub async fn checkout_with(&self, patch: &Patch) -> Result<Checkout, Error> {
        if patch.is_empty() {
            return Ok(self.checkout());
        }
        let scratch = self.scratch()?;
        let apply = async {
            scratch.stage(&patch.text).await?;
            scratch.git("write-tree").line().await
        };
        let tree = apply.await.map_err(|error| error.because(Reason::PatchRefused))?;
        let dot_gits = vec![self.folder(), scratch.path().join("dot-git")];
        Ok(Checkout { archive: scratch.git("archive").args([tree]), dot_gits, _scratch: Some(scratch) })
    }

    pub(crate) fn scratch(&self) -> io::Result<Scratch> {
        let folder = tempfile::tempdir_in(&self.entry)?;
        fs::create_dir_all(folder.path().join("dot-git/objects"))?;
        fs::create_dir(folder.path().join("work"))?;
        fs::copy(self.folder().join("index"), folder.path().join("dot-git/index"))?;
        Ok(Scratch { folder, repository: self.entry.join("git"), base_objects: self.folder().join("objects") })
    }
}

impl Checkout {
    /// As tar archives, one after the other.
    pub async fn write(self, pipe: PipeWriter) -> Result<(), Error> {
        let tree = self.archive.args(["--format=tar"]).output_to(pipe.try_clone()?);
        tree.run().await.map_err(|error| error.because(Reason::CheckoutFailed))?;
        let dot_git = move || {
            let mut builder = tar::Builder::new(BufWriter::with_capacity(1 << 17, pipe));
            builder.sparse(false);
            self.dot_gits.iter().try_for_each(|folder| builder.append_dir_all(".git", folder))?;
            builder.into_inner()?.flush()
        };
        Ok(tokio::task::spawn_blocking(dot_git).await.map_err(io::Error::from)??)
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn work_tree(&self) -> PathBuf {
        self.path().join("work")
    }

    pub async fn stage(&self, patch: &[u8]) -> Result<(), Error> {
        self.git("apply").args(TO_THE_INDEX).input(patch).run().await.map(drop)
    }

    pub fn git(&self, verb: &str) -> Git {
        Git::isolated(&self.repository, verb)
            .within(&self.work_tree())
            .env("GIT_WORK_TREE", self.work_tree())
            .env("GIT_INDEX_FILE", self.path().join("dot-git/index"))
            .env("GIT_OBJECT_DIRECTORY", self.path().join("dot-git/objects"))
            .borrowing(&self.base_objects)
    }
}
