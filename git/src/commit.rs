//! Makes a task's commit, and knows it again.
//!
//! Each commit is sealed with a digest of its task, tree, parent, message and time. One that a person has amended, rebased or
//! built on no longer matches, so telling whose it is needs no record that a crash could lose.

use std::time::UNIX_EPOCH;

use muster_proto::{
    ids::{TaskId, digest},
    status::Reason,
};

use crate::{Error, ScratchRepo};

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

/// `message` may hold the seal's own line, which is left out.
fn seal(task: &TaskId, tree: &str, parents: &[&str], message: &str, time: &str) -> String {
    let lines: Vec<&str> = message.trim().lines().filter(|line| !line.starts_with(SEAL)).collect();
    digest(&(task, tree, parents, lines, time))
}

impl ScratchRepo<'_> {
    /// The same tree that was verified, since it too is made from the patch's text alone.
    pub async fn apply(&self, base: &str, patch: Vec<u8>) -> Result<Sealed, Error> {
        self.git("read-tree").args([base]).run().await?;
        let apply = self.git("apply").args(crate::snapshot::TO_THE_INDEX);
        apply.feed(&patch).await.map_err(|error| error.because(Reason::PatchRefused))?;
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
        let (message, time) = (message.trim(), UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string());
        let gap = if ends_in_trailers(message) { "\n" } else { "\n\n" };
        let head = format!("{message}{gap}{BASE}{}\n", content.base);
        let tail = if sign_off { format!("Signed-off-by: {name} <{address}>\n") } else { String::new() };
        let text =
            format!("{head}{SEAL}{}\n{tail}", seal(task, &content.tree, &[parent], &format!("{head}{tail}"), &time));
        let mut git = self.git_as_user("commit-tree").env("GIT_COMMITTER_DATE", format!("@{time} +0000"));
        for role in ["AUTHOR", "COMMITTER"] {
            git = git.env(format!("GIT_{role}_NAME"), &name).env(format!("GIT_{role}_EMAIL"), &address);
        }
        let git = git.args([if sign { "--gpg-sign" } else { "--no-gpg-sign" }, "-p", parent, &content.tree]);
        Ok(String::from_utf8_lossy(&git.feed(text.as_bytes()).await?).trim().to_owned())
    }

    /// What a fetched commit holds, if Muster made it for this task and nobody has changed that since.
    pub async fn sealed(&self, commit: &str, task: &TaskId) -> Result<Option<Sealed>, Error> {
        let text = self.git("cat-file").args(["commit", commit]).line().await?;
        let (head, message) = text.split_once("\n\n").unwrap_or_default();
        let parents: Vec<&str> = head.lines().filter_map(|line| line.strip_prefix("parent ")).collect();
        let last =
            |text: &str, key: &str| text.lines().rev().find_map(|line| line.strip_prefix(key)).map(str::to_owned);
        let content = last(message, BASE).zip(last(head, "tree ")).map(|(base, tree)| Sealed { base, tree });
        let committer = last(head, "committer ").unwrap_or_default();
        let time = committer.rsplit(' ').nth(1).unwrap_or_default();
        Ok(content.filter(|content| last(message, SEAL) == Some(seal(task, &content.tree, &parents, message, time))))
    }
}

/// Git and the forges read trailers from the last paragraph only, so Muster's join those that are there.
fn ends_in_trailers(message: &str) -> bool {
    let is_trailer = |line: &str| line.split_once(": ").is_some_and(|(key, _)| !key.contains(' '));
    message.rsplit_once("\n\n").is_some_and(|(_, last)| last.lines().all(is_trailer))
}
