//! Stores a commit as the archives that are streamed into sandboxes: its files, and a throw-away `.git`.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use muster_proto::status::Reason;

use crate::{Error, command::Git, fetch::fetched_commits};

/// Makes the folder `commit` in the cache's `entry`, unless it is there. With `borrowed`, the commit's objects are
/// copied from that store into the entry's.
pub(crate) async fn make(entry: &Path, commit: &str, borrowed: Option<&Path>) -> Result<(), Error> {
    if entry.join(commit).is_dir() {
        return Ok(());
    }
    let (repository, draft) = (entry.join("git"), tempfile::tempdir_in(entry)?);
    let dot_git = draft.path().join("dot-git");
    let (cached_packs, packs) = (repository.join("objects/pack"), dot_git.join("objects/pack"));
    fs::create_dir_all(&packs)?;
    fs::create_dir_all(dot_git.join("refs/heads"))?;
    fs::write(dot_git.join("HEAD"), "ref: refs/heads/main\n")?;
    fs::write(dot_git.join("config"), include_str!("sandbox.gitconfig"))?;
    fs::write(dot_git.join("refs/heads/main"), format!("{commit}\n"))?;
    fs::write(dot_git.join("shallow"), format!("{commit}\n"))?;

    let git = |verb| borrowed.into_iter().fold(Git::isolated(&repository, verb), Git::borrowing);
    let objects = async {
        // After a repository's first fetch, its one pack is just what a sandbox needs.
        if borrowed.is_none() && fetched_commits(&repository) == [commit] && pack_files(&cached_packs).len() == 2 {
            return Ok(link_packs(&cached_packs, &packs)?);
        }
        let pack = git("pack-objects").args(["--quiet", "--revs", "--window=0", "--delta-base-offset"]);
        pack.args([packs.join("pack")]).input(format!("--shallow {commit}\n{commit}\n")).run().await?;
        Ok::<_, Error>(borrowed.map_or(Ok(()), |_| link_packs(&packs, &cached_packs))?)
    };
    let git_tar = async {
        let index = git("read-tree").args([commit]).env("GIT_INDEX_FILE", dot_git.join("index"));
        tokio::try_join!(index.run(), objects)?;
        fs::copy(dot_git.join("index"), draft.path().join("index"))?;
        Ok(bundle(dot_git.clone(), draft.path().join("git.tar")).await?)
    };
    let tree_tar = git("archive").args(["--format=tar", commit, "-o"]).args([draft.path().join("tree.tar")]);
    tokio::try_join!(git_tar, tree_tar.run()).map_err(|error| error.because(Reason::CheckoutFailed))?;
    Ok(fs::rename(draft.keep(), entry.join(commit))?)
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

/// Moves the folder `dot_git` into a tar archive, under the name `.git`.
pub(crate) async fn bundle(dot_git: PathBuf, archive: PathBuf) -> io::Result<()> {
    let work = move || {
        let mut builder = tar::Builder::new(io::BufWriter::with_capacity(1 << 18, File::create(archive)?));
        builder.sparse(false);
        builder.append_dir_all(".git", &dot_git)?;
        builder.into_inner()?.into_inner()?;
        fs::remove_dir_all(dot_git)
    };
    tokio::task::spawn_blocking(work).await?
}
