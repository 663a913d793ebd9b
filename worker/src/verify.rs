//! Verification: the patch on the base commit, in a fresh sandbox, through `setup` and the checks.
//!
//! The checks must see the patch's own tree. So what `setup` renews because of the patch joins it, and a patch that
//! `setup` or a check rewrites does not pass.

use std::{sync::LazyLock, time::Instant};

use muster_git::Patch;
use muster_proto::{
    event::{Change, Changes},
    phase::Phase,
    status::{Failure, Reason},
    units::Blob,
};
use regex::bytes::Regex;

use crate::{
    agent::{Agent, merge},
    metrics,
    run::Stop,
    workspace::{Refused, Workspace, refusal},
};

static LOCK_FILE: LazyLock<Regex> = LazyLock::new(|| {
    named(r"[^/]*[.-]lock(b|file|\.json|\.ya?ml|\.hcl)?|go(\.work)?\.sum|npm-shrinkwrap\.json|pylock[^/]*\.toml")
});
static MANIFEST: LazyLock<Regex> = LazyLock::new(|| {
    named(concat!(
        r"Cargo\.toml|(package|composer|deno)\.json|pnpm-workspace\.yaml|pyproject\.toml|setup\.(py|cfg)|Pipfile|",
        r"[^/]*requirements[^/]*|go\.(mod|work)|Gemfile|[^/]*\.(gemspec|csproj|tf|gradle|gradle\.kts)|",
        r"libs\.versions\.toml|mix\.exs|pubspec\.yaml|Podfile|Chart\.yaml|flake\.nix",
    ))
});

fn named(names: &str) -> Regex {
    Regex::new(&format!("(?-u)(^|/)({names})$")).expect("a valid pattern")
}

pub struct Verified {
    pub patch: Patch,
    /// The files that joined the patch.
    pub renewed: Vec<Change>,
}

/// Why one pass through the checks proves nothing.
enum Unproven {
    Failed(Failure),
    /// The phase changed these files because of the patch.
    Renews(Phase, Vec<Change>),
}

impl From<Failure> for Unproven {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Workspace<'_> {
    /// The patch for `changes`, if it passes; otherwise what the agent is to be told.
    pub async fn verify(&mut self, agent: &Agent, changes: &Changes) -> Result<Result<Verified, Failure>, Stop> {
        let started = Instant::now();
        let verified = Box::pin(self.verify_renewing(agent, changes)).await?;
        if self.context.work.has_checks() {
            let result = if verified.is_ok() { "passed" } else { "failed" };
            metrics::VERIFICATION.with_label_values(&[result]).observe(started.elapsed().as_secs_f64());
        }
        Ok(verified)
    }

    async fn verify_renewing(&mut self, agent: &Agent, changes: &Changes) -> Result<Result<Verified, Failure>, Stop> {
        let (mut all, mut renewed, mut renewers) = (changes.clone(), Vec::new(), Vec::new());
        loop {
            match self.check(agent, &all).await? {
                Ok(patch) => return Ok(Ok(Verified { patch, renewed })),
                Err(Unproven::Failed(failure)) => return Ok(Err(failure)),
                Err(Unproven::Renews(phase, again)) if renewers.contains(&phase) => {
                    return Ok(Err(rewritten(phase, &again[0].path)));
                }
                Err(Unproven::Renews(phase, more)) => {
                    merge(&mut all, more.clone(), &Default::default());
                    renewed.extend(more);
                    renewers.push(phase);
                }
            }
        }
    }

    async fn check(&mut self, agent: &Agent, changes: &Changes) -> Result<Result<Patch, Unproven>, Stop> {
        macro_rules! or_unproven {
            ($result:expr) => {
                match $result {
                    Ok(value) => value,
                    Err(why) => return Ok(Err(why.into())),
                }
            };
        }
        let (work, failed) = (self.context.work, |refused: Refused| refused.because(Reason::VerifyFailed));
        let patch = or_unproven!(self.patch(agent, changes).await?);
        let mut altered = agent.altered.iter().flatten();
        if let Some(path) = altered.find(|path| patch.paths.contains(path) && !is_lock_of(&patch, path)) {
            let detail = format!("`setup` or `baseline` changes {path}, so the patch would hold that change too");
            return Ok(Err(Failure::new(Reason::SetupAltersPatch, detail).into()));
        }
        if !work.has_checks() {
            return Ok(Ok(patch));
        }
        let checkout = or_unproven!(refusal(self.snapshot(agent).await?.checkout_with(&patch).await)?);
        let mut sandbox = or_unproven!(self.open(checkout).await?);
        if !work.setup.is_empty() {
            or_unproven!(self.phase(&mut sandbox, Phase::Setup).await?.map_err(failed));
            or_unproven!(own_tree(Phase::Setup, sandbox.scan().await?, &patch, agent));
        }
        for (phase, command) in work.checks() {
            or_unproven!(self.command(&mut sandbox, phase, command).await?.map_err(failed));
        }
        Ok(own_tree(Phase::Verify, sandbox.scan().await?, &patch, agent).map(|()| patch))
    }
}

/// Whether the tree is still the patch's own, after `phase` has changed these files.
fn own_tree(phase: Phase, changed: Vec<(Change, bool)>, patch: &Patch, agent: &Agent) -> Result<(), Unproven> {
    let mut renewed = Vec::new();
    for (change, is_tracked) in changed {
        let (path, is_patched) = (&change.path, patch.paths.contains(&change.path));
        let is_lock = (is_tracked || is_patched) && is_lock_of(patch, path);
        if is_patched && !is_lock {
            return Err(rewritten(phase, path).into());
        }
        // What `setup` also changes on the base commit is no doing of the patch's.
        let is_usual = agent.altered.as_ref().is_some_and(|altered| altered.contains(path));
        if is_lock || (phase == Phase::Setup && is_tracked && !is_usual && !patch.is_empty()) {
            renewed.push(change);
        }
    }
    if renewed.is_empty() { Ok(()) } else { Err(Unproven::Renews(phase, renewed)) }
}

/// Returns true if `path` is a lock file, and the patch changes a manifest.
fn is_lock_of(patch: &Patch, path: &Blob) -> bool {
    LOCK_FILE.is_match(&path.0) && patch.paths.iter().any(|path| MANIFEST.is_match(&path.0))
}

fn rewritten(phase: Phase, path: &Blob) -> Failure {
    match phase {
        Phase::Setup => Failure::new(
            Reason::SetupAltersPatch,
            format!("`setup` changes {path}, so the checks would not see it as the patch has it"),
        ),
        _ => Failure::new(Reason::VerifyFailed, format!("a check changes {path}, so what passed is not the patch")),
    }
}
