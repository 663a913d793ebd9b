//! `muster.toml`. It holds no secret, only names of variables.

use std::{collections::BTreeMap, num::NonZeroU64, path::PathBuf};

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::{
    forge::ForgeConfig,
    host::Host,
    model::Model,
    network::Network,
    registry::Registry,
    spec::Invalid,
    units::{Size, Span, Usd},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub state_dir: PathBuf,
    pub default_model: Option<String>,
    /// Prefixes. If there are none, any remote address is allowed.
    pub allowed_repos: Vec<String>,
    /// The whole fleet's cap for one UTC day.
    pub daily_usd: Option<Usd>,
    /// A campaign that has been idle for this long is deleted.
    pub expire_after: Option<Span>,
    /// The bound on a worker's cache of repositories.
    pub cache_size: Size,
    /// The bound on its cache of what sandboxes downloaded from `registries`.
    pub download_cache_size: Size,
    pub price_list_url: String,
    /// Where local mode gets `nats-server` if none is installed.
    pub nats_image: String,
    pub models: BTreeMap<String, Model>,
    pub forges: BTreeMap<String, ForgeConfig>,
    pub registries: BTreeMap<String, Registry>,
    pub network: Network,
    pub mcp: BTreeMap<String, McpServer>,
    pub limits: Limits,
    pub tokens: BTreeMap<String, Token>,
    pub webhooks: BTreeMap<String, Webhook>,
    pub nats: Nats,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            state_dir: ".muster".into(),
            default_model: None,
            allowed_repos: Vec::new(),
            daily_usd: None,
            expire_after: None,
            cache_size: Size::mib(10 << 10),
            download_cache_size: Size::mib(10 << 10),
            price_list_url: "https://models.dev/api.json".into(),
            nats_image: "nats:2.10.27".into(),
            models: BTreeMap::new(),
            forges: BTreeMap::new(),
            registries: BTreeMap::new(),
            network: Network::default(),
            mcp: BTreeMap::new(),
            limits: Limits::default(),
            tokens: BTreeMap::new(),
            webhooks: BTreeMap::new(),
            nats: Nats::default(),
        }
    }
}

/// A program that runs beside the worker and speaks MCP on its stdin and stdout.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    pub command: Vec<String>,
    /// The worker's variables that it gets, besides PATH and HOME.
    #[serde(default)]
    pub env: Vec<String>,
    pub timeout: Option<Span>,
}

/// The most that a campaign may ask for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Prefixes. If there are none, any image is allowed.
    pub images: Vec<String>,
    /// Container runtimes that a campaign may name, besides `runsc`.
    pub runtimes: Vec<String>,
    /// What `allow_hosts` may name. Any public host, unless set.
    pub hosts: Option<Vec<Host>>,
    pub cpus: Option<f64>,
    pub memory: Option<Size>,
    pub pids: Option<u32>,
    pub run_tokens: Option<NonZeroU64>,
    pub run_steps: Option<NonZeroU64>,
    pub run_time: Option<Span>,
    pub campaign_tokens: Option<NonZeroU64>,
    pub campaign_usd: Option<Usd>,
}

/// A named API token, beside `MUSTER_TOKEN`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub token_env: String,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: String,
    pub secret_env: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nats {
    pub token_env: Option<String>,
    pub user: Option<String>,
    pub password_env: Option<String>,
    pub credentials_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Copies of each stream. Use 3 on a cluster.
    pub replicas: Option<usize>,
}

impl Config {
    pub fn check(&self) -> Result<(), Invalid> {
        let under = |table: &str, name: &str, error: Invalid| {
            Invalid::new(format!("{table}.{name}.{}", error.key), error.problem)
        };
        for (name, model) in &self.models {
            model.check().map_err(|error| under("models", name, error))?;
        }
        for (name, forge) in &self.forges {
            forge.check().map_err(|error| under("forges", name, error))?;
        }
        for (name, registry) in &self.registries {
            registry.check(name).map_err(|error| under("registries", name, error))?;
            let rivals = self.registries.values().filter(|other| other.is_sole() && other.kind == registry.kind);
            Invalid::unless(
                !registry.is_sole() || rivals.count() == 1,
                &format!("registries.{name}.kind"),
                "a package manager is pointed at one registry. Give the others the kind \"files\"",
            )?;
        }
        self.network.check()?;
        for (name, hook) in &self.webhooks {
            check_address(&hook.url)
                .and(check_variable("secret_env", Some(&hook.secret_env)))
                .map_err(|error| under("webhooks", name, error))?;
        }
        for (name, token) in &self.tokens {
            check_variable("token_env", Some(&token.token_env)).map_err(|error| under("tokens", name, error))?;
        }
        let nats = &self.nats;
        check_variable("nats.token_env", nats.token_env.as_deref())?;
        check_variable("nats.password_env", nats.password_env.as_deref())?;
        Invalid::unless(nats.user.is_some() == nats.password_env.is_some(), "nats.user", "goes with `password_env`")?;
        Invalid::unless(nats.cert_file.is_some() == nats.key_file.is_some(), "nats.cert_file", "goes with `key_file`")?;
        let known = self.default_model.as_ref().is_none_or(|name| self.models.contains_key(name));
        Invalid::unless(known, "default_model", "is neither under `[models]` nor a known `provider/name`")
    }
}

pub(crate) fn check_address(url: &str) -> Result<(), Invalid> {
    let usable = url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    Invalid::unless(usable, "url", "must be an http or https address")
}

/// The message does not repeat the value, which may be a pasted secret.
pub(crate) fn check_variable(key: &str, name: Option<&str>) -> Result<(), Invalid> {
    let plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    Invalid::unless(name.is_none_or(plain), key, "must be the name of an environment variable, not its value")
}

#[derive(Debug, thiserror::Error)]
#[error("the environment variable {0} is not set")]
pub struct Unset(pub String);

/// The secret in an environment variable, without the line end that a file often leaves on it.
pub fn secret(variable: &str) -> Result<SecretString, Unset> {
    match std::env::var(variable) {
        Ok(value) if !value.trim().is_empty() => Ok(value.trim().into()),
        _ => Err(Unset(variable.to_owned())),
    }
}
