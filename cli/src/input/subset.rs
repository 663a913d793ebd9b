//! Cuts a spec down to some of its repositories.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::{Result, bail};
use muster_proto::{
    ids::TaskId,
    repo::{Entry, Repo},
    spec::Spec,
};

use super::address::{Forges, anchored};
use crate::args::Global;

/// Keeps the repositories that `--repo` and `--limit` choose, and those that they come after.
pub fn narrow(global: &Global, spec: &mut Spec, named: &[String], limit: Option<usize>) -> Result<()> {
    let all: Vec<Repo> = spec.repos.iter().map(|entry| entry.0.clone()).collect();
    let mut chosen = if named.is_empty() { all.clone() } else { Vec::new() };
    for text in named {
        let own = anchored(text.clone().into(), Path::new(""), &Forges::new(global));
        let is_meant =
            |repo: &&Repo| repo.answers_to(text) || own.as_ref().is_ok_and(|own| repo.identity().0 == own.identity().0);
        let listed: Vec<Repo> = all.iter().filter(is_meant).cloned().collect();
        if listed.is_empty() {
            Repo::from(text.clone()).check().map_err(anyhow::Error::msg)?;
            let own = own.map_err(|problem| anyhow::anyhow!("--repo {problem}"))?;
            if own.is_path() && !Path::new(&own.url).exists() {
                bail!("--repo {text}: the campaign lists no such repository, and there is no such folder");
            }
            chosen.push(own);
        }
        chosen.extend(listed);
    }
    let mut seen = HashSet::new();
    chosen.retain(|repo| seen.insert(TaskId::of(&spec.name, repo)));
    chosen.truncate(limit.unwrap_or(usize::MAX));
    keep(spec, chosen);
    Ok(())
}

/// Leaves only `chosen`, and those that they come after.
pub fn keep(spec: &mut Spec, mut chosen: Vec<Repo>) {
    let all: Vec<Repo> = spec.repos.drain(..).map(|entry| entry.0).collect();
    let mut seen: HashSet<TaskId> = chosen.iter().map(|repo| TaskId::of(&spec.name, repo)).collect();
    let mut is_new = |repo: &Repo| seen.insert(TaskId::of(&spec.name, repo));
    let mut named: HashMap<String, Vec<&Repo>> = HashMap::new();
    for repo in &all {
        repo.aliases().into_iter().for_each(|alias| named.entry(alias).or_default().push(repo));
    }
    let mut next = 0;
    while let Some(after) = chosen.get(next).map(|repo| repo.after.clone()) {
        let earlier = after.iter().filter_map(|name| named.get(name.trim_end_matches('/'))).flatten();
        chosen.extend(earlier.filter(|repo| is_new(repo)).map(|repo| (*repo).clone()));
        next += 1;
    }
    spec.repos = chosen.into_iter().map(Entry).collect();
}
