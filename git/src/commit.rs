//! Makes a task's commit, and knows it again.
//!
//! Each commit is sealed with a digest of its task, tree, parent and base. One that a person has amended, rebased or
//! built on no longer matches, so telling whose it is needs no record that a crash could lose.

use muster_proto::{
    ids::{TaskId, digest},
    status::Reason,
};

use crate::{Bench, Error};

const BASE: &str = "Muster-Base: ";
const SEAL: &str = "Muster-Seal: ";

pub struct Draft<'a> {
    pub task: &'a TaskId,
    pub content: &'a Sealed,
    pub parent: &'a str,
    pub message: &'a str,
    /// The name and the address.
    pub author: Option<(&'a str, &'a str)>,
    pub sign_off: bool,
    pub sign: bool,
}

/// What one of Muster's commits holds: the tree that a patch makes of a base commit.
#[derive(Debug, PartialEq)]
pub struct Sealed {
    pub base: String,
    pub tree: String,
}

impl Sealed {
    fn seal(&self, task: &TaskId, parents: &[&str]) -> String {
        digest(&(task, &self.tree, parents, &self.base))
    }
}

impl Bench<'_> {
    /// The same tree that was verified, since it too is made from the patch's text alone.
    pub async fn apply(&self, base: &str, patch: Vec<u8>) -> Result<Sealed, Error> {
        self.git("read-tree").args([base]).run().await?;
        let apply = self.git("apply").args(["--cached", "--whitespace=nowarn"]).input(patch);
        apply.run().await.map_err(|error| error.because(Reason::PatchRefused))?;
        Ok(Sealed { base: base.to_owned(), tree: self.git("write-tree").line().await? })
    }

    pub async fn commit(&self, draft: Draft<'_>) -> Result<String, Error> {
        let Draft { task, content, parent, message, author, sign_off, sign } = draft;
        let setting = async |key| self.git_as_user("config").args([key]).line().await.ok().filter(|it| !it.is_empty());
        let (name, address) = match author {
            Some((name, address)) => (name.to_owned(), address.to_owned()),
            None => (setting("user.name").await.zip(setting("user.email").await))
                .unwrap_or(("Muster".into(), "muster@noreply.invalid".into())),
        };
        let (message, seal) = (message.trim(), content.seal(task, &[parent]));
        let gap = if ends_in_trailers(message) { "\n" } else { "\n\n" };
        let mut text = format!("{message}{gap}{BASE}{}\n{SEAL}{seal}\n", content.base);
        if sign_off {
            text += &format!("Signed-off-by: {name} <{address}>\n");
        }
        let mut git = self.git_as_user("commit-tree");
        for role in ["AUTHOR", "COMMITTER"] {
            git = git.env(format!("GIT_{role}_NAME"), &name).env(format!("GIT_{role}_EMAIL"), &address);
        }
        git.args([if sign { "--gpg-sign" } else { "--no-gpg-sign" }, "-p", parent, &content.tree])
            .input(text)
            .line()
            .await
    }

    /// What a fetched commit holds, if Muster made it for this task and nobody has changed that since.
    pub async fn sealed(&self, commit: &str, task: &TaskId) -> Result<Option<Sealed>, Error> {
        let text = self.git("cat-file").args(["commit", commit]).line().await?;
        let (head, message) = text.split_once("\n\n").unwrap_or_default();
        let parents: Vec<&str> = head.lines().filter_map(|line| line.strip_prefix("parent ")).collect();
        let last =
            |text: &str, key: &str| text.lines().rev().find_map(|line| line.strip_prefix(key)).map(str::to_owned);
        let content = last(message, BASE).zip(last(head, "tree ")).map(|(base, tree)| Sealed { base, tree });
        Ok(content.filter(|content| last(message, SEAL) == Some(content.seal(task, &parents))))
    }
}

/// Git and the forges read trailers from the last paragraph only, so Muster's join those that are there.
fn ends_in_trailers(message: &str) -> bool {
    let is_trailer = |line: &str| line.split_once(": ").is_some_and(|(key, _)| !key.contains(' '));
    message.rsplit_once("\n\n").is_some_and(|(_, last)| last.lines().all(is_trailer))
}
