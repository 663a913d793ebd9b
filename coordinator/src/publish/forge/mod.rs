//! GitHub, GitLab and Gitea. Their APIs are alike, so each file does one thing for all three.

mod access;
mod client;
mod feedback;
mod people;
mod projects;
mod requests;
mod token;
mod watch;

use std::time::Duration;

use muster_git::{Credential, Remote};
use muster_proto::{
    config::Config,
    forge::{self, ForgeKind},
    spec::Invalid,
    status::Reason,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{Mutex, OnceCell};

pub use self::{
    access::Grants,
    feedback::Remark,
    people::People,
    projects::Project,
    requests::{Found, Text},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("the forge's rate limit holds for another {} s", .0.as_secs())]
    Limited(Duration),
    /// Nothing will work until the operator mends it.
    #[error("{0}")]
    Token(String),
    /// Worth another attempt.
    #[error("{0}")]
    Passing(String),
    /// With the HTTP status.
    #[error("{1}")]
    Refused(u16, String),
    #[error("{0}")]
    Lasting(String),
}

impl From<muster_git::Error> for Fault {
    fn from(error: muster_git::Error) -> Self {
        match &error {
            muster_git::Error::Task(failure) if failure.reason == Reason::FetchFailed => {
                Self::Passing(error.to_string())
            }
            muster_git::Error::Io(_) => Self::Passing(error.to_string()),
            _ => Self::Lasting(error.to_string()),
        }
    }
}

/// Nothing, in place of a refusal with one of these statuses.
fn unless<T>(statuses: &[u16], result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(Fault::Refused(status, _)) if statuses.contains(&status) => Ok(None),
        other => other.map(Some),
    }
}

/// Who waits out a limit or a passing fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Retries {
    InTheCall,
    /// The queue has its own, durable, way.
    ByTheCaller,
}

pub struct Forge {
    pub name: String,
    pub config: forge::Forge,
    kind: ForgeKind,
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
            kind: own.kind,
            config: own,
            http: http.map_err(|error| Invalid::new("network", error.to_string()))?,
            retries,
            minted: Mutex::default(),
            account: OnceCell::new(),
        })
    }

    /// The address is made here, and never taken from an answer, so the token goes to the configured host only.
    pub async fn remote(&self, project: &str) -> Result<Remote, Fault> {
        let credential = Credential { url: self.config.url.clone(), token: self.token().await? };
        Ok(Remote { url: self.config.clone_url(project), credential: Some(credential) })
    }

    /// The API's path for a repository.
    fn at(&self, project: &str) -> String {
        match self.kind {
            ForgeKind::Gitlab => format!("/projects/{}", encoded(project)),
            _ => format!("/repos/{}", project.split('/').map(encoded).collect::<Vec<_>>().join("/")),
        }
    }

    fn at_request(&self, project: &str, number: u64) -> String {
        format!("{}/{}/{number}", self.at(project), self.requests())
    }

    fn requests(&self) -> &'static str {
        if self.kind == ForgeKind::Gitlab { "merge_requests" } else { "pulls" }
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
