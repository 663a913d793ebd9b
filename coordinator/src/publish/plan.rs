//! A spec's repositories, and whether they could be published to. Nothing is written or spent.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use muster_forge::{Forge, ForgeError, Grants, Retries, locate};
use muster_proto::{
    forge::{Plan, Planning},
    harness::Mode,
    ids::TaskId,
    repo::Repo,
    spec::{Invalid, Spec},
};

use super::{
    discover::{Discovery, each},
    push::cannot_push,
    remotes::Remotes,
};
use crate::Settings;

/// `known` is what the campaign has had so far.
pub async fn plan(settings: &Settings, spec: &Spec, known: &[Repo], how: Planning) -> Result<Plan, Invalid> {
    let remotes = Remotes::new(&settings.config, Retries::InTheCall);
    let mut discovery = Discovery { remotes: &remotes, settings, left_out: BTreeMap::new() };
    let mut repos = Vec::new();
    for (entry, number) in spec.repos.iter().zip(1..) {
        if !entry.0.is_query() {
            repos.push(entry.0.clone());
            continue;
        }
        let found = discovery.answer(&entry.0, known).await;
        repos.extend(found.map_err(|fault| Invalid::new("repos", format!("entry {number}: {fault}")))?);
    }
    let id = |repo: &Repo| TaskId::of(&spec.name, repo);
    // A repeat that is written out may add to `after`.
    let mut ids = HashSet::new();
    repos.retain(|repo| ids.insert(id(repo)) || !repo.after.is_empty());
    for repo in known {
        ids.remove(&id(repo));
    }
    let mut plan = Plan { repos, new: ids.len(), left_out: discovery.left_out, ..Plan::default() };
    if how.access && spec.mode == Mode::Change {
        check_access(&remotes, spec, &mut plan).await;
    }
    Ok(plan)
}

async fn check_access(remotes: &Remotes, spec: &Spec, plan: &mut Plan) {
    let (mut by_forge, mut plain) = (BTreeMap::<_, BTreeSet<_>>::new(), 0);
    for repo in &plan.repos {
        match locate(&remotes.config, &repo.url) {
            Some((forge, project)) => drop(by_forge.entry(forge.clone()).or_default().insert(project.to_owned())),
            None => plain += 1,
        }
    }
    if plain > 0 {
        plan.notes
            .push(format!("On no forge of muster.toml: {plain}. Each would get a branch, by git's own credentials."));
    }
    for (name, projects) in by_forge {
        let checked = async { check_forge(&*remotes.forge(&name)?, &Vec::from_iter(projects), spec, plan).await };
        if let Err(fault) = checked.await {
            plan.problems.push(fault.to_string());
        }
    }
}

async fn check_forge(forge: &Forge, projects: &[String], spec: &Spec, plan: &mut Plan) -> Result<(), ForgeError> {
    let (grants, name) = (forge.grants().await?, &forge.name);
    plan.notes.push(format!("{name}: {}.", describe(&grants)));
    plan.problems.extend(lacking(name, &grants));
    let right = if forge.config.app.is_some() { "the permission `workflows: write`" } else { "the scope `workflow`" };
    match grants.scopes.workflows {
        Some(false) if mentions_workflows(spec) => {
            plan.problems.push(format!("the campaign mentions workflows, and the token of `{name}` lacks {right}"));
        }
        Some(false) => plan.notes.push(format!("{name}: without {right}, a change to .github/workflows is refused.")),
        None => plan.notes.push(format!(
            "{name}: the token also needs to write pull requests, and workflows if the change touches them."
        )),
        Some(true) => {}
    }
    let answers = each(projects, |project| async move {
        match forge.may_push(project).await {
            Err(ForgeError::Refused(_, said)) => Ok(Err(said)),
            answer => answer.map(Ok),
        }
    });
    let (may_fork, mut forks) = (spec.pull_request.as_ref().is_some_and(|request| request.fork), 0);
    for (project, answer) in projects.iter().zip(answers.await?) {
        match answer {
            Ok(true) => {}
            Ok(false) if may_fork => forks += 1,
            Ok(false) => plan.problems.push(cannot_push(project)),
            Err(said) => plan.problems.push(said),
        }
    }
    if forks > 0 {
        plan.notes.push(format!("{name}: {forks} would be published from a fork."));
    }
    Ok(())
}

/// No patch exists yet, so the campaign's own words are all there is to go by.
fn mentions_workflows(spec: &Spec) -> bool {
    let said = (&spec.instruction, &spec.script, &spec.only_if, &spec.verify, &spec.files, &spec.profiles);
    let said = serde_json::to_string(&said).unwrap_or_default().to_lowercase();
    said.contains(".github/workflows") || said.contains("github actions")
}

fn describe(grants: &Grants) -> String {
    let untold = if grants.scopes.missing.is_none() { ", and does not tell its scopes" } else { "" };
    format!("the forge takes the token for {}{untold}", grants.holder)
}

fn lacking(name: &str, grants: &Grants) -> Option<String> {
    let missing = grants.scopes.missing.as_ref().filter(|missing| !missing.is_empty())?;
    Some(format!("the token of `{name}` lacks what publishing needs: {}", missing.join(", ")))
}

impl Settings {
    /// Whether a forge answers and takes its token. Either way, in words for a person.
    pub async fn check_forge(&self, name: &str) -> Result<String, String> {
        let forge = Forge::new(&self.config, name, Retries::ByTheCaller).map_err(|invalid| invalid.problem)?;
        let grants = forge.grants().await.map_err(|fault| fault.to_string())?;
        let can_write = forge.config.token_env.is_some() || forge.config.app.is_some();
        lacking(name, &grants).filter(|_| can_write).map_or_else(|| Ok(describe(&grants)), Err)
    }
}
