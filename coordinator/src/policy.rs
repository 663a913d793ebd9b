//! Holds a spec against the operator's config: what it may ask for, and what it gets by default.

use std::{collections::HashMap, fmt::Display, sync::Arc};

use muster_proto::{
    config::{Config, Limits},
    ids::{TaskId, digest},
    learn::Learn,
    model::Identity,
    pull::PullRequest,
    repo::Repo,
    sandbox::Sandbox,
    spec::{Budget, Invalid, Spec},
    task_spec::TaskSpec,
    waves::Waves,
};

use crate::{Mode, Settings, after, fingerprint::Fingerprints};

/// A spec that may run.
pub struct Admitted {
    pub fingerprints: Arc<Fingerprints>,
    /// Of the whole of the work, and the models.
    pub fingerprint: String,
    /// Whether some task has no checks.
    pub unverified: bool,
    pub pull_request: Option<PullRequest>,
    pub learn: Option<Learn>,
    pub waves: Option<Waves>,
    /// For a sample: no task takes the result of an equal run, or keeps that of another model.
    pub fresh: bool,
    pub models: Vec<Identity>,
    pub budget: Budget,
    /// Without repeats.
    pub repos: Vec<(TaskId, Repo)>,
    /// For each of `repos`, the places in `repos` of those that it waits for.
    pub after: Vec<Vec<usize>>,
}

pub fn admit(spec: &Spec, settings: &Settings) -> Result<Admitted, Invalid> {
    let config = &settings.config;
    let (asked, mut spec) = (&spec.sandbox, spec.clone());
    for profile in &mut spec.profiles {
        profile.sandbox = profile.sandbox.over(&spec.sandbox);
        bound_sandbox(&mut profile.sandbox, &config.limits)?;
    }
    bound_sandbox(&mut spec.sandbox, &config.limits)?;
    let work = spec.work()?;
    let lowered = lowered(&config.limits, &spec.sandbox, asked);
    let forms = || spec.repos.iter().flat_map(|entry| work.forms(&entry.0));
    if let Some(limit) = &config.limits.hosts
        && let Some(host) = forms().flat_map(|it| it.hosts()).find(|host| !limit.iter().any(|it| it.includes(host)))
    {
        return Err(Invalid::new("allow_hosts", format!("{host} is not in this fleet's `limits.hosts`")));
    }
    let (has_agent, unverified) = (forms().any(|it| it.has_agent()), forms().any(|it| !it.has_checks()));
    if spec.pull_request.as_ref().is_some_and(|request| request.auto && !request.unverified) {
        let problem = "would publish nothing, since no task has checks: add `verify`, or set `pull_request.unverified`";
        Invalid::unless(forms().any(|it| it.has_checks()), "pull_request.auto", problem)?;
    }
    let budget = bound_budget(spec.budget.clone(), &config.limits)?;
    if let Some(name) = work.harness.mcp.iter().find(|name| !config.mcp.contains_key(*name)) {
        return Err(Invalid::new("mcp", format!("the config has no [mcp.{name}]")));
    }
    let models =
        if has_agent && work.harness.recordings.is_none() { ladder(&spec.model, config, &budget)? } else { Vec::new() };
    let undiscovered = spec.repos.iter().any(|entry| entry.0.is_query());
    let mut places: HashMap<TaskId, usize> = HashMap::new();
    let mut repos: Vec<(TaskId, Repo)> = Vec::new();
    for repo in spec.repos.into_iter().map(|entry| entry.0).filter(|repo| !repo.is_query()) {
        check_repo(&repo, settings)?;
        let id = TaskId::of(&spec.name, &repo);
        match *places.entry(id.clone()).or_insert(repos.len()) {
            place if place < repos.len() => repos[place].1.after.extend(repo.after),
            _ => repos.push((id, repo)),
        }
    }
    let served_models: Vec<_> = models.iter().map(|model| (model.api, &model.model)).collect();
    let fingerprint = digest(&(&work, &served_models));
    // `after` may name a repository that is still to be found.
    let after = if undiscovered { vec![Vec::new(); repos.len()] } else { after::resolve(&repos)? };
    Ok(Admitted {
        after,
        fingerprints: Arc::new(Fingerprints::new(Arc::new(TaskSpec { lowered, ..work }), &models)),
        fingerprint,
        unverified,
        pull_request: spec.pull_request,
        learn: spec.learn,
        waves: spec.waves,
        fresh: false,
        models,
        budget,
        repos,
    })
}

fn ladder(asked: &[String], config: &Config, budget: &Budget) -> Result<Vec<Identity>, Invalid> {
    let only_one = config.models.keys().next().filter(|_| config.models.len() == 1);
    let names: Vec<&String> = match asked {
        [] => config.default_model.as_ref().or(only_one).into_iter().collect(),
        names => names.iter().collect(),
    };
    let remedy = "pass `--model provider/name`, or add a `[models.NAME]` table and `default_model` to muster.toml";
    Invalid::unless(!names.is_empty(), "model", &format!("an `instruction` needs a model: {remedy}"))?;
    Invalid::unless(names.len() <= 8, "model", "a ladder has at most 8 models")?;
    let identify = |name: &String| match config.models.get(name) {
        None => {
            let known: Vec<_> = config.models.keys().collect();
            Err(Invalid::new("model", format!("{name:?} is not among the configured models {known:?}: {remedy}")))
        }
        Some(model) if model.usd_per_mtok.is_none() && budget.campaign_usd.or(config.daily_usd).is_some() => {
            Err(Invalid::new("model", no_price(name)))
        }
        Some(model) => Ok(model.identity(name)),
    };
    names.into_iter().map(identify).collect()
}

pub fn no_price(model: &str) -> String {
    format!("{model:?} has no known price, so a dollar cap cannot hold: set `usd_per_mtok` under [models.{model:?}]")
}

/// The value to use: what was asked if the limit allows it, or else the default, lowered to the limit.
fn bound<T: PartialOrd + Copy + Display>(
    key: &str,
    asked: Option<T>,
    default: T,
    limit: Option<T>,
) -> Result<T, Invalid> {
    match (asked, limit) {
        (Some(asked), Some(limit)) if asked > limit => {
            Err(Invalid::new(key, format!("is above this fleet's limit of {limit}")))
        }
        (None, Some(limit)) if default > limit => Ok(limit),
        _ => Ok(asked.unwrap_or(default)),
    }
}

fn bound_sandbox(sandbox: &mut Sandbox, limits: &Limits) -> Result<(), Invalid> {
    let image = sandbox.image.is_empty()
        || limits.images.is_empty()
        || limits.images.iter().any(|prefix| is_under(&sandbox.image, prefix));
    Invalid::unless(image, "sandbox.image", &format!("is not under this fleet's `limits.images` {:?}", limits.images))?;
    let runtime = sandbox.runtime.as_ref().is_none_or(|name| name == "runsc" || limits.runtimes.contains(name));
    Invalid::unless(runtime, "sandbox.runtime", "is neither `runsc` nor in this fleet's `limits.runtimes`")?;
    sandbox.cpus = Some(bound("sandbox.cpus", sandbox.cpus, sandbox.cpus(), limits.cpus)?);
    sandbox.memory = Some(bound("sandbox.memory", sandbox.memory, sandbox.memory(), limits.memory)?);
    sandbox.pids = Some(bound("sandbox.pids", sandbox.pids, sandbox.pids(), limits.pids)?);
    Ok(())
}

/// The caps of `bounded` that are at a limit below their default, and that `asked` does not set.
pub fn lowered(limits: &Limits, bounded: &Sandbox, asked: &Sandbox) -> Option<Sandbox> {
    fn cap<T: PartialOrd + Copy>(limit: Option<T>, bounded: Option<T>, asked: Option<T>, default: T) -> Option<T> {
        limit.filter(|limit| asked.is_none() && bounded == Some(*limit) && *limit < default)
    }
    let usual = Sandbox::default();
    let lowered = Sandbox {
        cpus: cap(limits.cpus, bounded.cpus, asked.cpus, usual.cpus()),
        memory: cap(limits.memory, bounded.memory, asked.memory, usual.memory()),
        pids: cap(limits.pids, bounded.pids, asked.pids, usual.pids()),
        ..Sandbox::default()
    };
    (lowered != usual).then_some(lowered)
}

fn bound_budget(asked: Budget, limits: &Limits) -> Result<Budget, Invalid> {
    fn per_run<T: PartialOrd + Copy + Display>(
        key: &str,
        value: T,
        default: T,
        limit: Option<T>,
    ) -> Result<T, Invalid> {
        bound(key, Some(value).filter(|value| *value != default), default, limit)
    }
    let usual = Budget::default();
    let (tokens, usd) = (asked.campaign_tokens, asked.campaign_usd);
    let default_tokens = if usd.is_some() { limits.campaign_tokens } else { Some(Budget::DEFAULT_CAMPAIGN_TOKENS) };
    let campaign_tokens =
        tokens.or(default_tokens).map(|it| bound("budget.campaign_tokens", tokens, it, limits.campaign_tokens));
    let campaign_usd = usd.or(limits.campaign_usd).map(|it| bound("budget.campaign_usd", usd, it, limits.campaign_usd));
    Ok(Budget {
        run_tokens: per_run("budget.run_tokens", asked.run_tokens, usual.run_tokens, limits.run_tokens)?,
        run_steps: per_run("budget.run_steps", asked.run_steps, usual.run_steps, limits.run_steps)?,
        run_time: per_run("budget.run_time", asked.run_time, usual.run_time, limits.run_time)?,
        campaign_tokens: campaign_tokens.transpose()?,
        campaign_usd: campaign_usd.transpose()?,
        ..asked
    })
}

/// A prefix ends at a boundary: `acme` does not cover `acme-evil`, nor `acme/../other`.
fn is_under(address: &str, prefix: &str) -> bool {
    let climbs =
        address.split(['/', '\\', ':']).any(|part| part == "..") || address.to_ascii_lowercase().contains("%2");
    let at_boundary = |rest: &str| {
        let is_tag = !prefix.contains("://") && rest.starts_with(':') && !rest.contains('/');
        prefix.ends_with(['/', ':']) || matches!(rest, "" | ".git") || rest.starts_with('/') || is_tag
    };
    !climbs && address.strip_prefix(prefix).is_some_and(at_boundary)
}

pub fn check_repo(repo: &Repo, settings: &Settings) -> Result<(), Invalid> {
    let allowed = &settings.config.allowed_repos;
    let free = if repo.is_local() { settings.mode == Mode::Local } else { allowed.is_empty() };
    if repo.is_path() && !repo.url.starts_with('/') {
        return Err(Invalid::new("repos", format!("{repo} is a relative path, which means nothing to a worker")));
    }
    if free || allowed.iter().any(|prefix| is_under(&repo.url, prefix)) {
        return Ok(());
    }
    Err(Invalid::new("repos", format!("{repo} is not under this fleet's `allowed_repos`")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_covers_only_what_is_below_it() {
        let cases = [
            ("https://git.test/acme/api.git", "https://git.test/acme/", true),
            ("https://git.test/acme/api.git", "https://git.test/acme/api", true),
            ("https://git.test/acme-evil/api", "https://git.test/acme", false),
            ("https://git.test.evil.test/a", "https://git.test", false),
            ("https://git.test@evil.test/a", "https://git.test", false),
            ("https://git.test/acme/../other/api", "https://git.test/acme/", false),
            ("https://git.test/acme/%2E%2E/other", "https://git.test/acme/", false),
            ("python:3.13", "python", true),
            ("python-evil:1", "python", false),
            ("python:5000/evil", "python", false),
        ];
        for (address, prefix, expected) in cases {
            assert_eq!(is_under(address, prefix), expected, "{address} under {prefix}");
        }
    }
}
