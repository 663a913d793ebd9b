//! The throw-away `.git` that a sandbox gets: one commit, with no history.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use muster_proto::status::Reason;

use crate::{Error, command::Git, fetch::fetched_commits};

/// Where the cache's `entry` keeps it.
pub(crate) fn folder(entry: &Path, commit: &str) -> PathBuf {
    entry.join(format!("{commit}.git"))
}

/// Makes it, unless it is there. With `borrowed`, the commit's objects are copied from that store into the entry's.
pub(crate) async fn make(entry: &Path, commit: &str, borrowed: Option<&Path>) -> Result<(), Error> {
    if folder(entry, commit).is_dir() {
        return Ok(());
    }
    let (repository, draft) = (entry.join("git"), tempfile::tempdir_in(entry)?);
    let (cached_packs, packs) = (repository.join("objects/pack"), draft.path().join("objects/pack"));
    fs::create_dir_all(&packs)?;
    fs::create_dir_all(draft.path().join("refs/heads"))?;
    fs::write(draft.path().join("HEAD"), "ref: refs/heads/main\n")?;
    fs::write(draft.path().join("config"), include_str!("sandbox.gitconfig"))?;
    fs::write(draft.path().join("refs/heads/main"), format!("{commit}\n"))?;
    fs::write(draft.path().join("shallow"), format!("{commit}\n"))?;

    let git = |verb| borrowed.into_iter().fold(Git::isolated(&repository, verb), Git::borrowing);
    let index = git("read-tree").args([commit]).env("GIT_INDEX_FILE", draft.path().join("index"));
    let objects = async {
        // After a repository's first fetch, its one pack is just what a sandbox needs.
        if borrowed.is_none() && fetched_commits(&repository) == [commit] && pack_files(&cached_packs).len() == 2 {
            return Ok(link_packs(&cached_packs, &packs)?);
        }
        let pack = git("pack-objects").args(["--quiet", "--revs", "--window=0", "--delta-base-offset"]);
        pack.args([packs.join("pack")]).input(format!("--shallow {commit}\n{commit}\n")).run().await?;
        Ok::<_, Error>(borrowed.map_or(Ok(()), |_| link_packs(&packs, &cached_packs))?)
    };
    tokio::try_join!(index.run(), objects).map_err(|error| error.because(Reason::CheckoutFailed))?;
    Ok(fs::rename(draft.keep(), folder(entry, commit))?)
}

/// Each pack and its index.
fn pack_files(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|path| path.extension().is_some_and(|it| it == "pack" || it == "idx")).collect()
}

fn link_packs(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for file in pack_files(from) {
        let link = to.join(file.file_name().unwrap_or_default());
        let _ = fs::remove_file(&link);
        fs::hard_link(&file, &link).or_else(|_| fs::copy(&file, &link).map(drop))?;
    }
    Ok(())
}
