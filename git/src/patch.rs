//! Turns the changed bytes that a sandbox reported into a patch against the base commit.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
};

use bstr::ByteSlice;
use muster_proto::{
    event::{Change, Changes, Content},
    status::{Failure, Reason},
    units::Blob,
};

use crate::{Error, Snapshot, snapshot::Scratch};

const MOST_FILES: usize = 10_000;
const LARGEST_PATCH: usize = 8 << 20;

#[derive(Clone, Debug, Default)]
pub struct Patch {
    /// For `git apply`.
    pub text: Vec<u8>,
    pub paths: BTreeSet<Blob>,
    /// The same with every file shown as text, if `text` has one in binary form.
    as_text: Option<Vec<u8>>,
}

impl Patch {
    /// Every changed line, also of a file that its attributes mark as binary.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.as_text.as_ref().unwrap_or(&self.text).lines()
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }
}

fn refused(why: impl std::fmt::Display) -> Error {
    Error::Task(Failure::new(Reason::PatchRefused, why))
}

impl Snapshot {
    /// What a person's patch changes.
    pub async fn changes_of(&self, patch: &[u8]) -> Result<Vec<Change>, Error> {
        let scratch = self.scratch()?;
        let read = async {
            scratch.stage(patch).await?;
            let listing = scratch.git("diff-index").args(["--cached", "--raw", "-z", &self.commit]).run().await?;
            let mut changes = Vec::new();
            for [entry, path] in records(&listing).collect::<Vec<_>>().as_chunks().0 {
                let show = |how: &'static str| {
                    scratch.git("cat-file").args([OsStr::new(how), OsStr::from_bytes(&[b":0:", *path].concat())]).run()
                };
                let now = match entry.split_str(" ").nth(1).unwrap_or_default() {
                    b"000000" => Content::Deleted,
                    b"120000" => Content::Link { target: Blob(show("blob").await?) },
                    mode => Content::File { bytes: Blob(show("--filters").await?), executable: mode == b"100755" },
                };
                changes.push(Change { path: Blob(path.to_vec()), now });
            }
            Ok::<_, Error>(changes)
        };
        read.await.map_err(|error| error.because(Reason::PatchRefused))
    }

    pub async fn patch(&self, changes: &Changes) -> Result<Patch, Error> {
        if changes.is_empty() {
            return Ok(Patch::default());
        }
        build(self, changes).await.map_err(|error| error.because(Reason::PatchRefused))
    }
}

async fn build(snapshot: &Snapshot, all: &Changes) -> Result<Patch, Error> {
    let (scratch, commit) = (&snapshot.scratch()?, &snapshot.commit);
    let listing = scratch.git("ls-files").args(["--stage", "-z"]).run().await?;
    let base: Vec<(&[u8], &[u8])> = records(&listing).filter_map(|record| record.split_once_str("\t")).collect();
    let tracked: BTreeSet<&[u8]> = base.iter().map(|(_, path)| *path).collect();
    let submodules: Vec<&[u8]> =
        base.iter().filter(|(stage, _)| stage.starts_with(b"160000")).map(|(_, path)| *path).collect();
    // A file that was made and removed again is no change.
    let changes: Vec<(&Blob, &Content)> =
        all.iter().filter(|(path, now)| **now != Content::Deleted || tracked.contains(&path.0[..])).collect();
    if changes.len() > MOST_FILES {
        return Err(refused(format!(
            "{} files changed, and a patch takes 10,000. One is {}",
            changes.len(),
            changes[0].0
        )));
    }
    for (path, now) in &changes {
        check(path, now, &submodules)?;
    }

    let mut all_paths = tracked.iter().copied().chain(changes.iter().map(|(path, _)| &path.0[..]));
    let converted = match all_paths.any(is_attributes) {
        true => converted_files(snapshot, scratch, &changes).await?,
        false => BTreeSet::new(),
    };
    stage(scratch, &changes, &converted).await?;
    if changes.iter().any(|(path, _)| is_attributes(&path.0)) {
        // Other filters that the patch brings in are set up nowhere yet, so plain git would not run them either.
        refuse_filtered(scratch, &converted, |filter| filter == b"lfs").await?;
    }

    // `git apply` cannot make a folder where it renames a link away.
    let links: BTreeSet<&[u8]> =
        base.iter().filter(|(stage, _)| stage.starts_with(b"120000")).map(|(_, path)| *path).collect();
    let renames = if changes.iter().any(|(path, _)| links.contains(&path.0[..])) { "--no-renames" } else { "-M" };
    let diff = |options: &[&str]| scratch.git("diff-index").args(["--cached"]).args(options).args([commit]);
    let text = diff(&["--patch", "--binary", renames]).at_most(LARGEST_PATCH + 1);
    let (text, names) = tokio::try_join!(text.run(), diff(&["--name-only", "-z"]).run())?;
    if text.len() > LARGEST_PATCH {
        return Err(refused(format!("the patch is over 8 MiB. Its largest files: {}", largest(all))));
    }
    let as_text = if text.contains_str("\nGIT binary patch\n") {
        Some(diff(&["--patch", "--text", renames]).run().await?)
    } else {
        None
    };
    Ok(Patch { text, as_text, paths: records(&names).map(|path| Blob(path.to_vec())).collect() })
}

fn check(path: &Blob, now: &Content, submodules: &[&[u8]]) -> Result<(), Error> {
    if let Content::Unavailable { why } = now {
        return Err(refused(format!("{path} cannot be in a patch: {why}")));
    }
    let odd = |part: &[u8]| {
        // Windows and macOS read these as `.git` too, so git would drop them in silence.
        let name = part.split_str("\\").map(|name| name.split_str(":").next().unwrap_or(name));
        let mut names = name.map(|name| name.trim_end_with(|c| c == '.' || c == ' ').to_ascii_lowercase());
        matches!(part, b"" | b"." | b"..") || part.len() > 255 || names.any(|name| name == b".git" || name == b"git~1")
    };
    if path.0.len() > 2048 || path.0.contains(&0) || path.0.split_str("/").any(odd) {
        return Err(refused(format!("git cannot hold the path {path}")));
    }
    let within =
        |inner: &[u8], outer: &[u8]| inner.strip_prefix(outer).is_some_and(|rest| matches!(rest, [] | [b'/', ..]));
    if let Some(submodule) = submodules.iter().find(|it| within(&path.0, it) || within(it, &path.0)) {
        return Err(refused(format!(
            "{path} is in the submodule {}, which a patch cannot change",
            submodule.as_bstr()
        )));
    }
    Ok(())
}

fn is_attributes(path: &[u8]) -> bool {
    path.ends_with(b".gitattributes")
}

/// The files that go through git's built-in conversions. Refuses those that need a filter, such as LFS.
async fn converted_files<'a>(
    snapshot: &Snapshot,
    scratch: &Scratch,
    changes: &[(&'a Blob, &Content)],
) -> Result<BTreeSet<&'a Blob>, Error> {
    let file = |(path, now): &(&'a Blob, &'_ Content)| matches!(now, Content::File { .. }).then_some(*path);
    let mut files: BTreeSet<&Blob> = changes.iter().filter_map(file).collect();
    refuse_filtered(scratch, &files, |filter| !matches!(filter, b"unspecified" | b"unset" | b"set")).await?;
    // A file that was committed with CRLF against its attributes would have every line changed.
    let mut deleted = Vec::new();
    for batch in changes.chunks(500) {
        let paths = batch.iter().map(|(path, _)| OsStr::from_bytes(&path.0));
        let ends = scratch.git("ls-files").args(["--eol", "-z", "--"]).args(paths).run().await?;
        for (info, path) in records(&ends).filter_map(|record| record.split_once_str("\t")) {
            let has_crlf = info.starts_with(b"i/crlf") || info.starts_with(b"i/mixed");
            match batch.iter().find(|(it, _)| has_crlf && it.0 == path) {
                Some((path, Content::Deleted)) => deleted.push(*path),
                Some((path, Content::File { bytes, .. })) if bytes.0.contains_str("\r\n") => {
                    if info.starts_with(b"i/mixed") && info.contains_str("attr/text eol=crlf") {
                        let why = "has mixed line ends that its `eol=crlf` would rewrite; run `git add --renormalize` on it first";
                        return Err(refused(format!("{path} {why}")));
                    }
                    // With no attribute so far, it is converted only if the patch itself asks for that.
                    if !info.trim_end().ends_with(b"attr/") {
                        files.remove(path);
                    }
                }
                _ => {}
            }
        }
    }
    // So would one that has only moved.
    let moved: BTreeSet<Vec<u8>> = snapshot.blobs(deleted).await?.into_values().collect();
    for (path, now) in changes {
        if matches!(now, Content::File { bytes, .. } if moved.contains(&bytes.0)) {
            files.remove(path);
        }
    }
    Ok(files)
}

/// By the attributes that the scratch index has now.
async fn refuse_filtered(scratch: &Scratch, files: &BTreeSet<&Blob>, counts: fn(&[u8]) -> bool) -> Result<(), Error> {
    let filters = scratch.git("check-attr").args(["--cached", "--stdin", "-z", "filter"]).feed(&joined(files)).await?;
    match filters.split_str("\0").collect::<Vec<_>>().as_chunks().0.iter().find(|[_, _, filter]| counts(filter)) {
        Some([path, _, filter]) => {
            let (path, filter) = (path.as_bstr(), filter.as_bstr());
            Err(refused(format!("{path} is stored through the `{filter}` filter, so a patch cannot change it")))
        }
        None => Ok(()),
    }
}

/// No link is ever made on this side, so no write can be led out of the scratch folder.
async fn stage(scratch: &Scratch, changes: &[(&Blob, &Content)], converted: &BTreeSet<&Blob>) -> Result<(), Error> {
    let (mut entries, mut verbatim, mut blobs) = (Vec::new(), Vec::new(), String::new());
    for &(path, now) in changes {
        let (mode, bytes) = match now {
            Content::File { bytes, executable } => (if *executable { 0o100755 } else { 0o100644 }, bytes),
            Content::Link { target } => (0o120000, target),
            Content::Edited { .. } => return Err(refused(format!("{path} is known only as a delta"))),
            Content::Deleted | Content::Unavailable { .. } => {
                entries.extend([format!("0 {:040}\t", 0).as_bytes(), &path.0, b"\0"].concat());
                continue;
            }
        };
        if converted.contains(path) {
            let file = scratch.work_tree().join(OsStr::from_bytes(&path.0));
            file.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| refused(format!("{path}: {error}")))?;
            fs::write(&file, &bytes.0)?;
            fs::set_permissions(file, fs::Permissions::from_mode(mode & 0o777))?;
        } else {
            fs::write(scratch.path().join(verbatim.len().to_string()), &bytes.0)?;
            blobs += &format!("../{}\n", verbatim.len());
            verbatim.push((mode, path));
        }
    }
    if !verbatim.is_empty() {
        let ids =
            scratch.git("hash-object").args(["-w", "--no-filters", "--stdin-paths"]).feed(blobs.as_bytes()).await?;
        for ((mode, path), id) in verbatim.iter().zip(ids.lines()) {
            entries.extend([format!("{mode:o} {}\t", id.as_bstr()).as_bytes(), &path.0, b"\0"].concat());
        }
    }
    let update = || scratch.git("update-index").args(["--add", "--replace", "-z"]);
    if !entries.is_empty() {
        update().args(["--index-info"]).feed(&entries).await?;
    }
    if !converted.is_empty() {
        update().args(["--stdin"]).feed(&joined(converted)).await?;
    }
    Ok(())
}

pub(crate) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_str("\0").filter(|record| !record.is_empty())
}

fn joined(paths: &BTreeSet<&Blob>) -> Vec<u8> {
    paths.iter().flat_map(|path| path.0.iter().chain(b"\0")).copied().collect()
}

fn largest(changes: &Changes) -> String {
    let size = |now: &Content| if let Content::File { bytes, .. } = now { bytes.0.len() } else { 0 };
    let mut files: Vec<_> = changes.iter().collect();
    files.sort_by_key(|(_, now)| std::cmp::Reverse(size(now)));
    files.iter().take(5).map(|(path, _)| path.to_string()).collect::<Vec<_>>().join(", ")
}
