//! One commit, ready to be streamed into sandboxes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufWriter, PipeWriter, Write},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use muster_proto::{status::Reason, units::Blob};
use tempfile::TempDir;

use crate::{Error, Patch, command::Git, dot_git, patch::records};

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

    /// The bytes that git stores, before any conversion, for those of `paths` that are regular files of the commit.
    pub async fn blobs<'a>(&self, paths: impl IntoIterator<Item = &'a Blob>) -> Result<BTreeMap<Blob, Vec<u8>>, Error> {
        let paths: BTreeSet<&[u8]> = paths.into_iter().map(|path| &path.0[..]).collect();
        if paths.is_empty() {
            return Ok(BTreeMap::new());
        }
        // Only a listing tells a file from a link, and takes any path for what it is.
        let listing = self.git("ls-tree").args(["-r", "-z", &self.commit]).run().await?;
        let entries = records(&listing).filter_map(|record| record.strip_prefix(b"100")?.split_once_str("\t"));
        let files: Vec<_> = entries.filter(|(_, path)| paths.contains(path)).collect();
        let ids = files.iter().flat_map(|(entry, _)| entry.rsplit_str(" ").take(1).chain([&b"\n"[..]]));
        let mut output = self.git("cat-file").args(["--batch=%(objectsize)"]).feed(&bstr::concat(ids)).await?;
        let (mut places, mut next) = (Vec::new(), 0);
        for (_, path) in files {
            let header = output.get(next..).and_then(|rest| rest.lines().next()).unwrap_or_default();
            let size = header.to_str().ok().and_then(|size| size.parse::<usize>().ok());
            let size = size.ok_or_else(|| io::Error::other(format!("the cache has lost {}", path.as_bstr())))?;
            let start = next + header.len() + 1;
            places.push((Blob(path.to_vec()), start..start + size));
            next = start + size + 1;
        }
        // From the end, so that only one file at a time is held twice.
        let blobs = places.into_iter().rev().map(|(path, place)| {
            let bytes = output[place.clone()].to_vec();
            output.truncate(place.start);
            output.shrink_to_fit();
            (path, bytes)
        });
        Ok(blobs.collect())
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
        self.git("apply").args(TO_THE_INDEX).feed(patch).await.map(drop)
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
