//! One commit with no history, as the cache keeps it and as a sandbox gets it for a throw-away `.git`.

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

/// A cleaner of old files may have taken a part of it.
pub(crate) fn is_whole(entry: &Path, commit: &str) -> bool {
    let folder = folder(entry, commit);
    folder.join("index").exists() && pack_files(&folder.join("objects/pack")).len() == 2
}

/// Makes it, unless it is there. `objects` is a store that has the commit.
pub(crate) async fn make(entry: &Path, commit: &str, objects: &Path) -> Result<(), Error> {
    if is_whole(entry, commit) {
        return Ok(());
    }
    let _ = fs::remove_dir_all(folder(entry, commit));
    let (repository, draft) = (entry.join("git"), tempfile::tempdir_in(entry)?);
    let packs = draft.path().join("objects/pack");
    fs::create_dir_all(&packs)?;
    fs::create_dir_all(draft.path().join("refs/heads"))?;
    fs::write(draft.path().join("HEAD"), "ref: refs/heads/main\n")?;
    fs::write(draft.path().join("config"), include_str!("sandbox.gitconfig"))?;
    fs::write(draft.path().join("refs/heads/main"), format!("{commit}\n"))?;
    fs::write(draft.path().join("shallow"), format!("{commit}\n"))?;

    let own_objects = draft.path().join("objects");
    let git = |verb| Git::isolated(&repository, verb).env("GIT_OBJECT_DIRECTORY", &own_objects).borrowing(objects);
    let index = git("read-tree").args([commit]).env("GIT_INDEX_FILE", draft.path().join("index"));
    let pack = async {
        // After a first fetch, the cache's one pack has this commit and no history.
        if objects.starts_with(&repository)
            && fetched_commits(&repository) == [commit]
            && let files @ [_, _] = &pack_files(&objects.join("pack"))[..]
        {
            return Ok(files.iter().try_for_each(|file| link_into(&packs, file))?);
        }
        let pack = git("pack-objects").args(["--quiet", "--revs", "--window=0", "--delta-base-offset"]);
        pack.args([packs.join("pack")]).feed(format!("--shallow {commit}\n{commit}\n").as_bytes()).await.map(drop)
    };
    tokio::try_join!(index.run(), pack).map_err(|error| error.because(Reason::CheckoutFailed))?;
    Ok(fs::rename(draft.keep(), folder(entry, commit))?)
}

/// Each pack and its index.
fn pack_files(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|path| path.extension().is_some_and(|it| it == "pack" || it == "idx")).collect()
}

fn link_into(folder: &Path, file: &Path) -> io::Result<()> {
    let link = folder.join(file.file_name().unwrap_or_default());
    fs::hard_link(file, &link).or_else(|_| fs::copy(file, &link).map(drop))
}
