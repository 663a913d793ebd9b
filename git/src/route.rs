//! How git reaches another host: the organisation's proxy and authorities, and a forge's token.

use std::{io, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::network::{Network, pem};
use secrecy::{ExposeSecret, SecretString};
use tempfile::NamedTempFile;

use crate::command::Git;

/// A forge's token, for addresses under `url`.
pub struct Credential {
    pub url: String,
    pub token: SecretString,
}

pub(crate) struct Route {
    /// With the hosts that are reached without it.
    proxy: Option<(SecretString, String)>,
    authorities: Option<NamedTempFile>,
}

impl Route {
    pub fn new(network: &Network) -> io::Result<Self> {
        let proxy = network.proxy_with_login().map_err(io::Error::other)?.map(|proxy| (proxy, network.direct()));
        let bundle = |_| {
            let file = NamedTempFile::new()?;
            std::fs::write(&file, pem(&network.all_authorities().map_err(io::Error::other)?)).map(|()| file)
        };
        Ok(Self { proxy, authorities: network.ca_file.as_ref().map(bundle).transpose()? })
    }

    /// A command that may use the user's credentials, and can never ask for one.
    pub fn git(&self, repository: &Path, verb: &str, forge: Option<&Credential>) -> Git {
        let mut git = Git::as_user(repository, verb)
            .env("GIT_DIR", repository)
            .env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_HTTP_LOW_SPEED_LIMIT", "1")
            .env("GIT_HTTP_LOW_SPEED_TIME", "300")
            .env("GIT_ASKPASS", "")
            .env("GCM_INTERACTIVE", "never")
            .env("SSH_ASKPASS", "false")
            .env("SSH_ASKPASS_REQUIRE", "force");
        // These go in the environment, where `ps` does not show them.
        let mut settings = Vec::new();
        if let Some(bundle) = &self.authorities {
            git = git.env("GIT_SSL_CAINFO", bundle.path());
        }
        if let Some((proxy, direct)) = &self.proxy {
            git = git.env("NO_PROXY", direct).env("no_proxy", direct);
            settings.push(("http.proxy".to_owned(), proxy.expose_secret().to_owned()));
        }
        if let Some(forge) = forge {
            let basic = BASE64_STANDARD.encode(format!("x-access-token:{}", forge.token.expose_secret()));
            // Bound to the forge's address, and never redirected.
            settings.push((format!("http.{}.extraHeader", forge.url), format!("Authorization: Basic {basic}")));
            settings.push(("http.followRedirects".to_owned(), "false".to_owned()));
        }
        let taken: usize = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or(0);
        let git = git.env("GIT_CONFIG_COUNT", (taken + settings.len()).to_string());
        settings.into_iter().zip(taken..).fold(git, |git, ((key, value), index)| {
            git.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value)
        })
    }
}
