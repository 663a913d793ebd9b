//! A repository on this machine, whose objects can be read where they lie, as a local `git clone` does.

use std::path::{Path, PathBuf};

use crate::{
    command::Git,
    fetch::{as_branch, is_commit_id},
};

pub(crate) struct Local {
    pub objects: PathBuf,
    pub commit: String,
}

/// Nothing unless `url` is the very folder of a repository that has the commit. A fetch then says what is wrong.
pub(crate) async fn find(url: &str, name: Option<&str>, pinned: Option<&str>) -> Option<Local> {
    let folder = Some(Path::new(url)).filter(|folder| folder.is_absolute())?;
    // A partial clone would fetch what it lacks, in a way that its own config names.
    let git = |verb: &str| Git::as_user(folder, verb).env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
    let wanted = match pinned.or(name.is_none_or(|name| name == "HEAD").then_some("HEAD")) {
        Some(exact) => exact.to_owned(),
        None => exact(name?, git).await?,
    };
    let said = git("rev-parse").args(["--git-dir", "--verify", &format!("{wanted}^{{commit}}")]).line().await.ok()?;
    let (git_dir, commit) = said.split_once('\n').filter(|(git_dir, _)| matches!(*git_dir, ".git" | "."))?;
    Some(Local { objects: folder.join(git_dir).join("objects"), commit: commit.to_owned() })
}

/// The full name of the branch or the tag, or the commit's id. Any other name, and an ambiguous one, is left to a fetch.
async fn exact(name: &str, git: impl Fn(&str) -> Git) -> Option<String> {
    let full = as_branch(name).map_or(vec![name.to_owned()], |branch| vec![branch, format!("refs/tags/{name}")]);
    // This also lists what is below each name.
    let listing = git("for-each-ref").args(["--format=%(refname)", "--"]).args(&full).line().await.ok()?;
    let found = full.into_iter().find(|full| listing.lines().any(|line| line == full));
    if is_commit_id(name) { found.is_none().then(|| name.to_owned()) } else { found }
}
