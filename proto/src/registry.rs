//! `[registries.NAME]`: a package registry that sandboxes may read through the worker.

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::{config::check_variable, spec::Invalid};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub kind: Ecosystem,
    /// What the package manager would be given.
    pub url: Url,
    /// Further prefixes that it serves files from.
    #[serde(default)]
    pub downloads: Vec<Url>,
    pub token_env: Option<String>,
    /// With one, the token is sent as the password of a basic login.
    pub user: Option<String>,
    /// The npm scopes that it serves. With none, it serves every package.
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ecosystem {
    Pypi,
    Npm,
    Cargo,
    Maven,
    Go,
    /// No package manager is pointed at it.
    Files,
}

impl Registry {
    pub(crate) fn check(&self, name: &str) -> Result<(), Invalid> {
        let check = Invalid::unless;
        let word = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        check(word(name), "kind", "a registry's name has only letters, digits, `-` and `_`")?;
        for url in self.downloads.iter().chain([&self.url]) {
            let plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
            check(
                matches!(url.scheme(), "http" | "https") && plain && !url.as_str().contains(['\'', '$', '&']),
                "url",
                "must be a plain http or https address; a login goes in `user` and `token_env`",
            )?;
            let named = matches!(url.host(), Some(Host::Domain(_))) || url.host_str() == Some("127.0.0.1");
            check(named, "url", "must have a host name, since that is how a sandbox finds the mirror")?;
        }
        let scope = |scope: &String| scope.strip_prefix('@').is_some_and(|name| word(&name.replace('.', "-")));
        let scopes = self.scopes.iter().all(scope) && (self.scopes.is_empty() || self.kind == Ecosystem::Npm);
        check(scopes, "scopes", "are npm's, and look like \"@acme\"")?;
        check(self.user.is_none() || self.token_env.is_some(), "user", "goes with `token_env`")?;
        check_variable("token_env", self.token_env.as_deref())
    }

    /// Whether a package manager asks it for every package. With two such, either could supply the other's names.
    pub(crate) fn is_sole(&self) -> bool {
        self.scopes.is_empty() && !matches!(self.kind, Ecosystem::Cargo | Ecosystem::Files)
    }

    /// `url`, with its closing slash.
    pub fn index(&self) -> Url {
        as_folder(&self.url)
    }

    /// All that may be read. Each ends in a slash.
    pub fn prefixes(&self) -> Vec<Url> {
        let index = self.index();
        // These keep their files beside the index, not under it.
        let beside = match self.kind {
            Ecosystem::Pypi => index.path().ends_with("/simple/"),
            Ecosystem::Cargo => index.path().ends_with("/index/"),
            _ => false,
        };
        let root = index.join("..").ok().filter(|_| beside).unwrap_or(index);
        self.downloads.iter().map(as_folder).chain([root]).collect()
    }
}

fn as_folder(url: &Url) -> Url {
    let mut folder = url.clone();
    folder.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    folder
}
