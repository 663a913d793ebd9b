//! `[network]`: the organisation's proxy and certificate authority, for all that Muster fetches.

use std::path::PathBuf;

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::{
    config::{check_variable, secret},
    host::Host,
    spec::Invalid,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Without one, `HTTPS_PROXY` and its like are obeyed.
    pub proxy: Option<String>,
    pub proxy_user: Option<String>,
    pub proxy_password_env: Option<String>,
    pub no_proxy: Vec<String>,
    /// PEM. It is trusted besides the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// The private networks, and the names on them, that `allow_hosts` may reach.
    pub allow_private: Vec<Private>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a network such as 10.1.0.0/16, or a host")]
pub enum Private {
    Network(IpNet),
    Name(Host),
}

impl Network {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let plain = |url: url::Url| url.scheme() == "http" && url.username().is_empty() && url.password().is_none();
        Invalid::unless(
            self.proxy.as_ref().is_none_or(|proxy| url::Url::parse(proxy).is_ok_and(plain)),
            "network.proxy",
            "must be like http://proxy.example.com:3128; a login goes in `proxy_user` and `proxy_password_env`",
        )?;
        check_variable("network.proxy_password_env", self.proxy_password_env.as_deref())?;
        let paired = self.proxy_user.is_some() == self.proxy_password_env.is_some();
        Invalid::unless(paired, "network.proxy_user", "goes with `proxy_password_env`")
    }

    pub fn proxy_with_login(&self) -> Result<Option<SecretString>, Invalid> {
        let Some(mut address) = self.proxy.as_ref().and_then(|proxy| url::Url::parse(proxy).ok()) else {
            return Ok(None);
        };
        if let Some((user, variable)) = self.proxy_user.as_ref().zip(self.proxy_password_env.as_ref()) {
            let unset = |error: crate::config::Unset| Invalid::new("network.proxy_password_env", error.to_string());
            // The setters encode all that needs it but `%`, and fail only for an address without a host.
            let _ = address.set_username(&user.replace('%', "%25"));
            let _ = address.set_password(Some(&secret(variable).map_err(unset)?.expose_secret().replace('%', "%25")));
        }
        Ok(Some(address.as_str().into()))
    }

    /// What is not sent to the proxy, as `NO_PROXY` has it.
    pub fn direct(&self) -> String {
        self.no_proxy.iter().map(String::as_str).chain(["localhost", "127.0.0.1", "::1"]).collect::<Vec<_>>().join(",")
    }

    /// Those of `ca_file`.
    pub fn authorities(&self) -> Result<Vec<CertificateDer<'static>>, Invalid> {
        let Some(path) = &self.ca_file else { return Ok(Vec::new()) };
        let wrong = |problem: String| Invalid::new("network.ca_file", format!("{}: {problem}", path.display()));
        let all: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
        let all = all.map_err(|error| wrong(error.to_string()))?;
        match rustls::RootCertStore::empty().add_parsable_certificates(all.iter().cloned()) {
            (1.., 0) => Ok(all),
            _ => Err(wrong("it must hold certificates in PEM form, each after -----BEGIN CERTIFICATE-----".into())),
        }
    }

    /// The same and the system's, for programs that take one file in place of their own list.
    pub fn all_authorities(&self) -> Result<Vec<CertificateDer<'static>>, Invalid> {
        Ok([self.authorities()?, rustls_native_certs::load_native_certs().certs].concat())
    }
}

pub fn pem(certificates: &[CertificateDer]) -> String {
    let block = |der: &CertificateDer| {
        let lines: String = der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    certificates.iter().map(block).collect()
}
