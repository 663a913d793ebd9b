//! `muster doctor`. It spends nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use muster_bus::{self as bus};
use muster_coordinator::{Mode, Settings, admit};
use muster_proto::{
    config::Config,
    model::Model,
    network::Network,
    repo::{Entry, Repo},
    spec::Spec,
    task_spec::Layers,
    text::counted,
};
use muster_worker::{Engine, Gateway, model::Client};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::{
    Exit,
    args::Global,
    input::{self, Source},
    local, nats, output, session,
};

const MOST_MISSING: usize = 20;

/// What was checked, and what was found.
type Checks = Vec<(String, Result<String>)>;

pub async fn doctor(global: &Global, file: Option<&Path>, models: &[String]) -> Result<Exit> {
    let usual = Path::new("campaign.yaml");
    let file = file.or(usual.exists().then_some(usual));
    let mut checks = Checks::new();
    if let Some(servers) = &global.server {
        checks.push(("fleet".into(), fleet(servers).await));
    } else {
        let loaded = file.map(|file| input::spec::load(global, file, models));
        let models = match &loaded {
            Some(Ok((spec, _))) => &spec.model,
            _ => models,
        };
        let config = input::config::with_models(global, models).await?;
        let engine = Engine::connect().await;
        let docker = engine.as_ref().map(|it| format!("{}, {} CPUs, {} MiB", it.version, it.cpus, it.memory >> 20));
        checks.push(("docker".into(), docker.map_err(|error| anyhow!("{error}"))));
        checks.push(("git".into(), muster_git::version().await.map_err(Into::into)));
        checks.push(("nats".into(), nats_server(&config).await));
        network(&config, &mut checks).await;
        for (name, settings) in &config.models {
            checks.push((format!("model {name}"), model(name, settings, &config.network).await));
        }
        match loaded {
            Some(Ok((spec, source))) => campaign(&spec, &source, config, engine.ok(), &mut checks).await,
            Some(Err(error)) => checks.push(("campaign".into(), Err(error))),
            None => {}
        }
    }
    let good = checks.iter().all(|(_, result)| result.is_ok());
    let rows = checks
        .into_iter()
        .map(|(name, result)| (name, result.is_ok(), result.unwrap_or_else(|error| format!("{error:#}"))));
    if global.json {
        output::json(
            &rows.map(|(name, ok, detail)| json!({"check": name, "ok": ok, "detail": detail})).collect::<Vec<_>>(),
        )?;
    } else {
        rows.for_each(|(name, ok, detail)| {
            output::say(format!("{:4}  {name}: {detail}", if ok { "ok" } else { "FAIL" }))
        });
    }
    Ok(if good { Exit::Good } else { Exit::BadSetup })
}

async fn fleet(servers: &str) -> Result<String> {
    let workers = session::remote(servers)?.workers().await?;
    if let Some((id, fault)) = workers.iter().find_map(|worker| Some((&worker.id, worker.fault.as_ref()?))) {
        return Err(anyhow!("the worker {id} takes no tasks: {fault}"));
    }
    ensure!(!workers.is_empty(), "the coordinator answers, but has no worker: start `muster worker`");
    Ok(format!(
        "{}, with {} slots",
        counted(workers.len(), "worker"),
        workers.iter().map(|worker| worker.slots).sum::<usize>()
    ))
}

async fn network(config: &Config, checks: &mut Checks) {
    let network = &config.network;
    if network.ca_file.is_some() {
        let count = network.authorities().map(|all| counted(all.len(), "certificate"));
        checks.push(("ca_file".into(), count.map_err(Into::into)));
    }
    if let Some(address) = &network.proxy {
        checks.push(("proxy".into(), proxy(address).await));
    }
    let settings = Settings { config: config.clone(), mode: Mode::Local };
    for name in config.forges.keys() {
        checks.push((format!("forge {name}"), settings.check_forge(name).await.map_err(anyhow::Error::msg)));
    }
    let gateway = Gateway::new(config);
    for name in config.registries.keys() {
        let probed = async { gateway.as_ref().map_err(Clone::clone)?.probe(name).await.map_err(anyhow::Error::msg) };
        checks.push((format!("registry {name}"), probed.await));
    }
}

async fn proxy(address: &str) -> Result<String> {
    let addresses = reqwest::Url::parse(address)?.socket_addrs(|| None)?;
    tokio::time::timeout(Duration::from_secs(10), tokio::net::TcpStream::connect(&addresses[..])).await??;
    Ok("takes connections; the checks below go through it".into())
}

async fn nats_server(config: &Config) -> Result<String> {
    let version = nats::version(&nats::program(config).await?).await?;
    bus::check_version(&version)?;
    Ok(version)
}

async fn model(name: &str, settings: &Model, network: &Network) -> Result<String> {
    let status = Client::new(name, settings, network)
        .map_err(anyhow::Error::msg)?
        .probe()
        .await
        .map_err(|fault| anyhow!(fault.message))?;
    let price = if settings.usd_per_mtok.is_some() { "has a price" } else { "has no price" };
    if status.is_success() {
        return Ok(format!("answers, and {price}"));
    }
    Ok(format!("HTTP {}, so the address and the key are not confirmed; it {price}", status.as_u16()))
}

async fn campaign(spec: &Spec, source: &Source, config: Config, engine: Option<Engine>, checks: &mut Checks) {
    if let Some(Entry(repo)) = spec.repos.iter().find(|entry| !entry.0.is_local() && !entry.0.is_query()) {
        checks.push((format!("git fetch of {repo}"), fetch(&config, repo).await));
    }
    let paths: BTreeSet<String> = spec.repos.iter().filter_map(|entry| local_path(&entry.0)).collect();
    // Git also tries a path with `.git` after it.
    let is_missing = |path: &String| !Path::new(path).exists() && !Path::new(&format!("{path}.git")).exists();
    for path in paths.into_iter().filter(is_missing).take(MOST_MISSING) {
        checks.push((format!("repository {path}"), Err(anyhow!("does not exist: correct `repos`"))));
    }
    if spec.learn.is_some() {
        let absent = "not on PATH, so recipes have only what the image has";
        checks.push((
            "ast-grep".into(),
            Ok(muster_worker::ast_grep().map_or(absent.into(), |path| path.display().to_string())),
        ));
    }
    let admitted = admit(spec, &Settings { config, mode: Mode::Local }).map_err(|invalid| source.invalid(&invalid));
    checks.push(("campaign".into(), admitted.map(|admitted| counted(admitted.repos.len(), "task"))));
    if let (Some(engine), Ok(work)) = (engine, spec.work()) {
        let forms = work.forms(&spec.repos[0].0).map(Layers::resolve);
        for (image, work) in forms.map(|work| (work.sandbox.image.clone(), work)).collect::<BTreeMap<_, _>>() {
            let tried = engine.try_out(&work).await.map(|()| "a sandbox starts".into());
            checks.push((format!("image {image}"), tried.map_err(Into::into)));
        }
    }
}

fn local_path(repo: &Repo) -> Option<String> {
    if repo.is_path() {
        return repo.forge.is_none().then(|| repo.url.clone());
    }
    let escaped = repo.url.strip_prefix("file://").filter(|path| path.starts_with('/'))?;
    Some(percent_decode_str(escaped).decode_utf8_lossy().into_owned())
}

/// Git has its own code for TLS and proxies, so the other checks say nothing of it.
async fn fetch(config: &Config, repo: &Repo) -> Result<String> {
    local::make_state_dir(&config.state_dir)?;
    Ok(muster_worker::repository_cache(config, true)?.snapshot(repo, None).await?.commit)
}
