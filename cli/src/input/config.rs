//! Loads `muster.toml`, with `MUSTER_*` variables over it.

use std::path::Path;

use anyhow::{Context, Result};
use config::{Environment, File, FileFormat};
use muster_proto::config::Config;

use super::{Source, providers, resolve};
use crate::args::Global;

/// The config with `models` added, and with prices and windows from the price list.
pub async fn with_models(global: &Global, models: &[String]) -> Result<Config> {
    let (mut config, listed) = read(global, models)?;
    providers::add_prices(&mut config, &listed).await;
    Ok(config)
}

/// The config of a command that calls no model.
pub fn plain(global: &Global) -> Result<Config> {
    Ok(read(global, &[])?.0)
}

fn read(global: &Global, models: &[String]) -> Result<(Config, Vec<providers::Listed>)> {
    let usual = Path::new("muster.toml");
    let source = match global.config.as_deref().or(usual.exists().then_some(usual)) {
        Some(path) => Source::read(path)?,
        None => Source { path: usual.into(), text: String::new() },
    };
    // Read alone first, since the layered reading below knows no line numbers.
    let located = |key: &str, error: &toml::de::Error| {
        let line =
            error.span().map(|span| source.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
        source.error(line, key, error.message())
    };
    let document = toml::Deserializer::parse(&source.text).map_err(|error| located("", &error))?;
    serde_path_to_error::deserialize::<_, Config>(document)
        .map_err(|error| located(&error.path().to_string(), error.inner()))?;

    // Other variables begin with MUSTER_ too: the token, and those that Kubernetes sets for a service.
    let keys = serde_json::to_value(Config::default())?;
    let is_key = |name: &str| {
        name.strip_prefix("MUSTER_").and_then(|rest| keys.get(rest.split("__").next()?.to_lowercase())).is_some()
    };
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let overrides = Environment::with_prefix("MUSTER")
        .prefix_separator("_")
        .separator("__")
        .try_parsing(true)
        .list_separator(",")
        .with_list_parse_key("allowed_repos")
        .with_list_parse_key("limits.images")
        .with_list_parse_key("limits.runtimes")
        .with_list_parse_key("limits.hosts")
        .with_list_parse_key("network.no_proxy")
        .with_list_parse_key("network.allow_private")
        .source(Some(variables.filter(|(name, _)| is_key(name)).collect()));
    let layers =
        config::Config::builder().add_source(File::from_str(&source.text, FileFormat::Toml)).add_source(overrides);
    let mut config: Config =
        layers.build().and_then(|all| all.try_deserialize()).context("a MUSTER_* variable is wrong")?;

    let nats = &mut config.nats;
    let files = [&mut nats.credentials_file, &mut nats.ca_file, &mut nats.cert_file, &mut nats.key_file];
    for path in files.into_iter().flatten().chain(&mut config.network.ca_file).chain([&mut config.state_dir]) {
        *path = resolve(source.folder(), path);
    }
    let listed = providers::fill(&mut config, models);
    config.check().map_err(|invalid| source.invalid(&invalid))?;
    Ok((config, listed))
}
