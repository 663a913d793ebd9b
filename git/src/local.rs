//! A repository on this machine, whose objects can be read where they lie, as a local `git clone` does.

use std::path::{Path, PathBuf};

use crate::command::Git;

pub(crate) struct Local {
    pub objects: PathBuf,
    pub commit: String,
}

/// Nothing unless `url` is the very folder of a repository that has `wanted`. A fetch then says what is wrong.
pub(crate) async fn find(url: &str, wanted: &str) -> Option<Local> {
    let folder = Some(Path::new(url)).filter(|folder| folder.is_absolute())?;
    // A partial clone would fetch what it lacks, in a way that its own config names.
    let ask = || Git::as_user(folder, "rev-parse").env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
    // Unlike a fetch, this would take a missing branch named `2024` for the start of a commit's id.
    let is_exact = wanted == "HEAD" || (wanted.len() == 40 && wanted.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if !is_exact && !ask().args(["--verify", "--symbolic-full-name", wanted]).line().await.ok()?.starts_with("refs/") {
        return None;
    }
    let said = ask().args(["--git-dir", "--verify", &format!("{wanted}^{{commit}}")]).line().await.ok()?;
    let (git_dir, commit) = said.split_once('\n').filter(|(git_dir, _)| matches!(*git_dir, ".git" | "."))?;
    Some(Local { objects: folder.join(git_dir).join("objects"), commit: commit.to_owned() })
}
