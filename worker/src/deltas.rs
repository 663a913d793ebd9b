//! Large files are logged as deltas, and made whole again for a sandbox or a patch.

use std::{borrow::Cow, collections::BTreeMap};

use muster_proto::{
    delta::Delta,
    event::{Change, Changes, Content},
    units::Blob,
};

use crate::{agent::Agent, run::Stop, workspace::Workspace};

/// A step that changes less than this is logged whole, which spares it a git process.
const SMALL_STEP: usize = 32 << 10;
const SMALL_FILE: usize = 512;

fn size(change: &Change) -> usize {
    if let Content::File { bytes, .. } = &change.now { bytes.0.len() } else { 0 }
}

fn file_name(path: &Blob) -> Option<&[u8]> {
    path.0.rsplit(|byte| *byte == b'/').next()
}

impl Workspace<'_> {
    /// Replaces whole files by deltas against what `agent` has of them, where that halves them.
    pub async fn shrink(&mut self, agent: &Agent, changes: &mut Vec<Change>) -> Result<(), Stop> {
        if changes.iter().map(size).sum::<usize>() < SMALL_STEP {
            return Ok(());
        }
        // A step may report a path several times.
        let last: BTreeMap<Blob, Content> = changes.drain(..).map(|change| (change.path, change.now)).collect();
        changes.extend(last.into_iter().map(|(path, now)| Change { path, now }));
        let gone: Vec<&Blob> = changes.iter().filter(|it| it.now == Content::Deleted).map(|it| &it.path).collect();
        let by_name: BTreeMap<_, &Blob> = gone.iter().map(|path| (file_name(path), *path)).collect();
        // A new file may be a deleted one that has moved.
        let source = |path: &Blob| {
            by_name.get(&file_name(path)).copied().or(gone.first().copied().filter(|_| gone.len() == 1)).cloned()
        };
        let large = changes.iter().enumerate().filter(|(_, change)| size(change) > SMALL_FILE);
        let large: Vec<(usize, Option<Blob>)> = large.map(|(place, change)| (place, source(&change.path))).collect();

        let is_logged =
            |path: &Blob| matches!(agent.changes.get(path), Some(Content::File { .. } | Content::Edited { .. }));
        let paths = large.iter().map(|(place, from)| (&changes[*place].path, from));
        let logged = paths.clone().filter_map(|(path, _)| Some((path.clone(), agent.changes.get(path)?.clone())));
        let logged = self.expand(agent, &logged.collect()).await?.into_owned();
        let wanted: Vec<&Blob> =
            paths.filter(|(path, _)| !is_logged(path)).flat_map(|(path, from)| from.iter().chain([path])).collect();
        let base = self.snapshot(agent).await?.blobs(wanted).await?;
        for (place, from) in large {
            let Change { path, now } = &mut changes[place];
            let Content::File { bytes, executable } = &*now else { continue };
            let (old, from) = match (logged.get(path), base.get(path)) {
                (Some(Content::File { bytes, .. }), _) => (Some(&bytes.0), None),
                _ if is_logged(path) => continue,
                (_, Some(old)) => (Some(old), None),
                _ => (from.as_ref().and_then(|from| base.get(from)), from),
            };
            if let Some(delta) = old.map(|old| Delta::between(old, &bytes.0)).filter(|it| it.size() < bytes.0.len() / 2)
            {
                *now = Content::Edited { delta, executable: *executable, from };
            }
        }
        Ok(())
    }

    /// The same changes, with every file whole.
    pub async fn expand<'c>(&mut self, agent: &Agent, changes: &'c Changes) -> Result<Cow<'c, Changes>, Stop> {
        let source = |(path, now): (&'c Blob, &'c Content)| match now {
            Content::Edited { from, .. } => Some(from.as_ref().unwrap_or(path)),
            _ => None,
        };
        let sources: Vec<&Blob> = changes.iter().filter_map(source).collect();
        if sources.is_empty() {
            return Ok(Cow::Borrowed(changes));
        }
        let base = self.snapshot(agent).await?.blobs(sources).await?;
        let whole = |entry @ (path, now): (&'c Blob, &'c Content)| {
            let now = match (now, source(entry).and_then(|source| base.get(source))) {
                (Content::Edited { delta, executable, .. }, old) => {
                    Content::whole(delta, old.map_or(&[], Vec::as_slice), *executable)
                }
                (now, _) => now.clone(),
            };
            (path.clone(), now)
        };
        Ok(Cow::Owned(changes.iter().map(whole).collect()))
    }
}
