//! GitHub, GitLab and Gitea, behind one [`Forge`].
//!
//! `api.rs` has the trait for all that differs between them, and `github.rs`, `gitlab.rs` and `gitea.rs` implement it.
//! No other file asks which kind of forge it talks to.

mod access;
mod api;
mod checks;
mod client;
mod comments;
mod error;
mod gitea;
mod github;
mod github_like;
mod gitlab;
mod people;
mod project;
mod pull_request;
mod reviews;
mod state;
mod token;

use std::time::Duration;

use muster_git::{Credential, Remote};
use muster_proto::{config::Config, forge, spec::Invalid};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{Mutex, OnceCell};

pub use self::{
    access::{Grants, Scopes},
    comments::Remark,
    error::ForgeError,
    people::People,
    project::Project,
    pull_request::{PullText, RemotePull},
    state::{Mergeable, ObservedState, PullBranches},
};

/// Who waits out a limit or a transient error.
#[derive(Clone, Copy, PartialEq)]
pub enum Retries {
    InTheCall,
    /// The queue has its own, durable, way.
    ByTheCaller,
}

pub struct Forge {
    pub name: String,
    pub config: forge::ForgeConfig,
    api: &'static dyn api::Api,
    http: reqwest::Client,
    retries: Retries,
    minted: Mutex<Option<token::Minted>>,
    account: OnceCell<String>,
}

impl Forge {
    pub fn new(config: &Config, name: &str, retries: Retries) -> Result<Self, Invalid> {
        let known: Vec<_> = config.forges.keys().collect();
        let unknown = || Invalid::new("forge", format!("muster.toml has no [forges.{name}], only {known:?}"));
        let own = config.forges.get(name).ok_or_else(unknown)?.clone();
        let http = muster_http::client(&config.network)?.redirect(reqwest::redirect::Policy::none());
        let http = http.connect_timeout(Duration::from_secs(15)).timeout(Duration::from_secs(120)).build();
        Ok(Self {
            name: name.to_owned(),
            api: api::of(own.kind),
            config: own,
            http: http.map_err(|error| Invalid::new("network", error.to_string()))?,
            retries,
            minted: Mutex::default(),
            account: OnceCell::new(),
        })
    }

    /// The address is made here, and never taken from an answer, so the token goes to the configured host only.
    pub async fn remote(&self, project: &str) -> Result<Remote, ForgeError> {
        let credential = Credential { url: self.config.url.clone(), token: self.token().await? };
        Ok(Remote { url: self.config.clone_url(project), credential: Some(credential) })
    }

    fn pull_path(&self, project: &str, number: u64) -> String {
        format!("{}/{number}", self.api.pulls_path(project))
    }

    fn merge_path(&self, project: &str, number: u64) -> String {
        format!("{}/merge", self.pull_path(project, number))
    }
}

/// The name of the forge that has this address, and the repository's path there.
pub fn locate<'a>(config: &'a Config, address: &'a str) -> Option<(&'a String, &'a str)> {
    config.forges.iter().find_map(|(name, forge)| Some((name, forge.project(address)?)))
}

/// One part of a path, or one value of a query.
fn encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

#[derive(Clone, Debug, serde::Deserialize)]
struct Account {
    /// Negative for Gitea's built-in accounts.
    id: i64,
    /// Gitea gives both.
    login: Option<String>,
    username: Option<String>,
}

impl Account {
    fn name(&self) -> &str {
        self.login.as_deref().or(self.username.as_deref()).unwrap_or_default()
    }
}
