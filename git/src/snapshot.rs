//! One commit, ready to be streamed into sandboxes.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use muster_proto::status::Reason;
use tempfile::TempDir;

use crate::{Error, Patch, command::Git};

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

    pub(crate) async fn build(entry: PathBuf, commit: String, in_use: File) -> Result<Self, Error> {
        let snapshot = Self::open(entry, commit, in_use);
        if snapshot.folder().is_dir() {
            return Ok(snapshot);
        }
        let (repository, commit) = (snapshot.entry.join("git"), &snapshot.commit);
        let draft = tempfile::tempdir_in(&snapshot.entry)?;
        let dot_git = draft.path().join("dot-git");
        fs::create_dir_all(dot_git.join("objects/pack"))?;
        fs::create_dir_all(dot_git.join("refs/heads"))?;
        fs::write(dot_git.join("HEAD"), "ref: refs/heads/main\n")?;
        fs::write(dot_git.join("config"), include_str!("sandbox.gitconfig"))?;
        fs::write(dot_git.join("refs/heads/main"), format!("{commit}\n"))?;
        fs::write(dot_git.join("shallow"), format!("{commit}\n"))?;

        let git = |verb| Git::isolated(&repository, verb);
        let index = git("read-tree").args([commit]).env("GIT_INDEX_FILE", dot_git.join("index"));
        let pack =
            git("pack-objects").args(["--quiet", "--revs", "--window=0"]).args([dot_git.join("objects/pack/pack")]);
        let pack = pack.input(format!("--shallow {commit}\n{commit}\n"));
        let pack =
            async { if link_only_pack(&repository, commit, &dot_git)? { Ok(Vec::new()) } else { pack.run().await } };
        let tree = git("archive").args(["--format=tar", commit, "-o"]).args([draft.path().join("tree.tar")]);
        tokio::try_join!(index.run(), pack, tree.run()).map_err(|error| error.because(Reason::CheckoutFailed))?;

        fs::copy(dot_git.join("index"), draft.path().join("index"))?;
        bundle(dot_git, draft.path().join("git.tar")).await?;
        fs::rename(draft.keep(), snapshot.folder())?;
        Ok(snapshot)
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
            // Quoted, since a colon in it would start a second path.
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{}\"", self.repository.join("objects").display()))
    }
}

/// After a repository's first fetch, its one pack is just what a sandbox needs.
fn link_only_pack(repository: &Path, commit: &str, dot_git: &Path) -> io::Result<bool> {
    let is_only_commit = fs::read_to_string(repository.join("shallow")).is_ok_and(|commits| commits.trim() == commit);
    let files = fs::read_dir(repository.join("objects/pack")).into_iter().flatten().flatten().map(|entry| entry.path());
    let files: Vec<PathBuf> =
        files.filter(|path| path.extension().is_some_and(|it| it == "pack" || it == "idx")).collect();
    if !is_only_commit || files.len() != 2 {
        return Ok(false);
    }
    for file in files {
        let link = dot_git.join("objects/pack").join(file.file_name().unwrap_or_default());
        fs::hard_link(&file, &link).or_else(|_| fs::copy(&file, &link).map(drop))?;
    }
    Ok(true)
}

/// Moves the folder `dot_git` into a tar archive, under the name `.git`.
async fn bundle(dot_git: PathBuf, archive: PathBuf) -> io::Result<()> {
    let work = move || {
        let mut builder = tar::Builder::new(io::BufWriter::new(File::create(archive)?));
        builder.sparse(false);
        builder.append_dir_all(".git", &dot_git)?;
        builder.into_inner()?.into_inner()?;
        fs::remove_dir_all(dot_git)
    };
    tokio::task::spawn_blocking(work).await?
}
