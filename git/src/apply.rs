//! Applies a patch to a person's own checkout, unless that would touch their work.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use bstr::ByteSlice;

use crate::{Error, command::Git};

#[derive(Debug, PartialEq)]
pub enum Applied {
    Now,
    Already,
    /// Nothing was written, for this reason.
    Refused(String),
}

pub async fn apply_to_checkout(checkout: &Path, base_commit: &str, patch: &[u8]) -> Result<Applied, Error> {
    let git = |verb| Git::as_user(checkout, verb).env("GIT_LITERAL_PATHSPECS", "1").env("GIT_OPTIONAL_LOCKS", "0");
    // Outside a work tree, or below its root, `git apply` would succeed without doing all of it.
    let place = git("rev-parse").args(["--is-inside-work-tree", "--show-prefix"]).line().await;
    if !place.is_ok_and(|answer| answer == "true") {
        return Ok(Applied::Refused(format!("{} is not the root of a git checkout", checkout.display())));
    }
    let apply = |options: &[&str]| git("apply").args(["--whitespace=nowarn"]).args(options).feed(patch);
    // A rename is listed by its new name, so the reverse gives the old one.
    let listing = [apply(&["--numstat", "-z"]).await?, apply(&["--numstat", "-z", "--reverse"]).await?].concat();
    let paths = listing.split_str("\0").filter_map(|record| record.splitn_str(3, "\t").nth(2));
    let paths: Vec<&OsStr> = paths.map(OsStr::from_bytes).collect();

    let local = git("status").args(["--porcelain", "--untracked-files=all", "--"]).args(&paths).line().await?;
    let since_base = git("diff").args(["--name-only", base_commit, "HEAD", "--"]).args(&paths).line().await;
    let refusal = match since_base {
        _ if !local.is_empty() => format!("it would overwrite local changes:\n{local}"),
        Ok(files) if !files.is_empty() => format!("these files differ from the commit that was verified:\n{files}"),
        Err(_) => format!("the checkout does not have the base commit {base_commit}"),
        Ok(_) => {
            match apply(&[]).await {
                Err(Error::Git { stderr, .. }) => return Ok(Applied::Refused(stderr)),
                other => other?,
            };
            // `git add -A` would miss these, and so commit a move as a deletion.
            let ignored = git("ls-files").args(["--others", "--ignored", "--exclude-standard", "-z", "--"]);
            let ignored = ignored.args(&paths).run().await?;
            if !ignored.is_empty() {
                let from_stdin = ["--pathspec-from-file=-", "--pathspec-file-nul"];
                git("add").args(["--force", "--intent-to-add"]).args(from_stdin).feed(&ignored).await?;
            }
            return Ok(Applied::Now);
        }
    };
    // A wrong mode is only a warning to git.
    let reverse = git("apply").args(["--whitespace=nowarn", "--check", "--reverse"]).strict();
    let already = reverse.feed(patch).await.is_ok();
    Ok(if already { Applied::Already } else { Applied::Refused(refusal) })
}
