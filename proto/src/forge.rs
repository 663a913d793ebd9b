//! `[forges.NAME]`, and what discovery finds there.

use std::{collections::BTreeMap, num::NonZeroU32};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    config::{check_address, check_variable},
    repo::Repo,
    spec::Invalid,
    units::Span,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForgeConfig {
    pub kind: ForgeKind,
    pub url: String,
    pub token_env: Option<String>,
    pub read_token_env: Option<String>,
    /// In place of `token_env`, on GitHub.
    pub app: Option<App>,
    /// Where the API is, if not in its usual place under `url`.
    pub api_url: Option<String>,
    /// These three are GitHub's own limits there, and none elsewhere, unless set.
    pub writes_per_minute: Option<NonZeroU32>,
    pub writes_per_hour: Option<NonZeroU32>,
    /// How often in an hour tracking looks at some request.
    pub looks_per_hour: Option<NonZeroU32>,
    /// Between two looks at a request that awaits its checks. Other requests wait ten times as long.
    pub poll: Option<Span>,
}

/// An installation of a GitHub App.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct App {
    pub id: u64,
    pub installation_id: u64,
    /// Holds the key in PEM form.
    pub private_key_env: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    Gitea,
    Github,
    Gitlab,
}

impl ForgeConfig {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        check_address(&self.url)?;
        for (key, address) in [("url", &self.url), ("api_url", &self.api())] {
            let plain = check_address(address).is_ok() && !address.contains(['@', '?', '#']);
            Invalid::unless(plain, key, "must be an http or https address, without a login or a query")?;
        }
        if let Some(app) = &self.app {
            Invalid::unless(self.kind == ForgeKind::Github, "app", "only GitHub has Apps")?;
            Invalid::unless(self.token_env.is_none(), "app", "takes the place of `token_env`")?;
            check_variable("app.private_key_env", Some(&app.private_key_env))?;
        }
        check_variable("token_env", self.token_env.as_deref())?;
        check_variable("read_token_env", self.read_token_env.as_deref())
    }

    fn root(&self) -> &str {
        self.url.trim_end_matches('/')
    }

    /// The API's address, without a slash at its end.
    pub fn api(&self) -> String {
        let root = self.root();
        match (&self.api_url, self.kind) {
            (Some(given), _) => given.trim_end_matches('/').to_owned(),
            (None, ForgeKind::Github) if root.ends_with("://github.com") || root.ends_with(".ghe.com") => {
                root.replacen("://", "://api.", 1)
            }
            (None, ForgeKind::Github) => format!("{root}/api/v3"),
            (None, ForgeKind::Gitlab) => format!("{root}/api/v4"),
            (None, ForgeKind::Gitea) => format!("{root}/api/v1"),
        }
    }

    pub fn clone_url(&self, project: &str) -> String {
        format!("{}/{project}.git", self.root())
    }

    /// The address of what a person wrote as `owner/name`. Only GitLab has groups within groups.
    pub fn address(&self, written: &str) -> Option<String> {
        let project = written.trim_end_matches('/').trim_end_matches(".git");
        let (owner, name) = project.split_once('/')?;
        // Before a longer path, a name with a dot is more likely another host than a group.
        let fits = !name.contains('/') || (self.kind == ForgeKind::Gitlab && !owner.contains('.'));
        (fits && crate::repo::is_account(project)).then(|| self.clone_url(project))
    }

    /// The same for `host/owner/name`, if that is this forge's host.
    pub fn address_with_host(&self, written: &str) -> Option<String> {
        let (scheme, _) = self.url.split_once("://")?;
        self.project(&format!("{scheme}://{written}")).map(|project| self.clone_url(project))
    }

    /// The `owner/name` of an address on this forge, by HTTP or by SSH.
    pub fn project<'a>(&self, address: &'a str) -> Option<&'a str> {
        let by_ssh = || {
            let (login, path) = match address.split_once("://") {
                Some(("ssh", rest)) => rest.split_once('/')?,
                Some(_) => return None,
                None => address.split_once(':')?,
            };
            let host = login.rsplit('@').next()?.split(':').next()?;
            (url::Url::parse(&self.url).ok()?.host_str()? == host).then_some(path)
        };
        let path = address.strip_prefix(self.root()).filter(|rest| rest.starts_with('/')).or_else(by_ssh)?;
        let path = path.trim_matches('/');
        Some(path.strip_suffix(".git").unwrap_or(path)).filter(|it| it.contains('/') && crate::repo::is_account(it))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Planning {
    /// Also check that the forges' tokens may publish.
    pub access: bool,
}

/// A spec's repositories, with each query answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub repos: Vec<Repo>,
    /// How many of them the campaign does not have yet.
    pub new: usize,
    /// How many a query found and did not take, for each reason.
    pub left_out: BTreeMap<String, usize>,
    /// Who each forge takes the token for, and what could not be checked.
    pub notes: Vec<String>,
    /// What would stop publishing.
    pub problems: Vec<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn github(url: &str) -> ForgeConfig {
        serde_json::from_value(json!({"kind": "github", "url": url})).unwrap()
    }

    #[test]
    fn each_kind_of_github_has_its_api_in_its_own_place() {
        assert_eq!(
            ["https://github.com/", "https://acme.ghe.com", "https://git.test"].map(|url| github(url).api()),
            ["https://api.github.com", "https://api.acme.ghe.com", "https://git.test/api/v3"]
        );
    }

    #[test]
    fn only_an_address_on_the_forge_is_one_of_its_projects() {
        let forge = github("https://git.test");
        for url in
            ["https://git.test/a/b.git", "https://git.test/a/b/", "git@git.test:a/b.git", "ssh://git.test:22/a/b"]
        {
            assert_eq!(forge.project(url), Some("a/b"), "{url}");
        }
        for url in ["https://git.test.example/a/b", "git@other.test:a/b", "https://git.test/a/../b", "/git.test/a/b"] {
            assert_eq!(forge.project(url), None, "{url}");
        }
    }
}
