//! The variables and files that point a sandbox's programs at the mirror and the proxy.

use std::collections::BTreeMap;

use muster_executor::protocol::HOME;
use muster_proto::{config::Config, network::pem, registry::Ecosystem, spec::Invalid};

use super::{PROXY, mirror::Mirror, trust};

const TRUST_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
];
const JAVA: &str = "JAVA_TOOL_OPTIONS";
/// Above the workspace, where cargo looks whatever the image's `CARGO_HOME` is.
const CARGO_CONFIG: &str = "/sandbox/.cargo/config.toml";

#[derive(Default)]
pub struct ClientSettings {
    /// Lines for `/etc/hosts`.
    pub hosts: String,
    /// Read-only, under `/muster`.
    pub shared: Vec<(&'static str, Vec<u8>)>,
    /// Written into each sandbox.
    pub files: BTreeMap<String, String>,
    /// What the model is told of the registries.
    pub registries: Vec<String>,
    env: BTreeMap<String, String>,
    mirrored: Vec<String>,
}

impl ClientSettings {
    pub(super) fn new(config: &Config, mirror: Option<&Mirror>) -> Result<Self, Invalid> {
        let mut client_settings = Self::default();
        let origins = mirror.map_or(&[][..], |mirror| &mirror.origins);
        for (origin, address) in origins.iter().filter(|(_, address)| address.ip() != PROXY.ip()) {
            let name = origin.host_str().unwrap_or_default();
            client_settings.hosts += &format!("{}\t{name}\n", address.ip());
            client_settings.mirrored.push(name.to_owned());
        }
        if config.network.ca_file.is_some() || origins.iter().any(|(origin, _)| origin.scheme() == "https") {
            let mut all = config.network.all_authorities()?;
            all.extend(mirror.map(|mirror| mirror.authority.clone()));
            client_settings.shared = vec![("trust.pem", pem(&all).into()), ("trust.jks", trust::java_store(&all))];
            TRUST_VARIABLES.iter().for_each(|name| client_settings.set(name, "/muster/trust.pem"));
            client_settings.set(JAVA, "-Djavax.net.ssl.trustStore=/muster/trust.jks");
        }
        for (name, registry) in &config.registries {
            client_settings.point_at(name, registry.kind, registry.index().as_str(), &registry.scopes);
            client_settings.registries.push(registry.index().into());
        }
        Ok(client_settings)
    }

    fn point_at(&mut self, name: &str, kind: Ecosystem, url: &str, scopes: &[String]) {
        let npmrc = format!("{HOME}/.npmrc");
        match kind {
            Ecosystem::Pypi => ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"].iter().for_each(|name| self.set(name, url)),
            Ecosystem::Go => self.set("GOPROXY", url),
            Ecosystem::Npm if scopes.is_empty() => {
                // An audit is a POST, which the mirror refuses.
                self.append(&npmrc, format!("registry={url}\naudit=false\nupdate-notifier=false\n"));
                ["YARN_NPM_REGISTRY_SERVER", "COREPACK_NPM_REGISTRY"].iter().for_each(|name| self.set(name, url));
            }
            Ecosystem::Npm => scopes.iter().for_each(|scope| self.append(&npmrc, format!("{scope}:registry={url}\n"))),
            Ecosystem::Cargo => {
                let own = if name == "crates-io" { "muster-mirror" } else { name };
                // Cargo asks nothing of a private registry unless it has a token to send.
                let login = "token = \"none\"\ncredential-provider = \"cargo:token\"";
                self.append(CARGO_CONFIG, format!("[registries.{own}]\nindex = \"sparse+{url}\"\n{login}\n"));
                if own != name {
                    self.append(CARGO_CONFIG, format!("[source.crates-io]\nreplace-with = \"{own}\"\n"));
                }
            }
            Ecosystem::Maven => {
                let (maven, gradle) =
                    (include_str!("../../settings/maven.xml"), include_str!("../../settings/init.gradle"));
                self.append(&format!("{HOME}/.m2/settings.xml"), maven.replace("{url}", url));
                self.append(&format!("{HOME}/.gradle/init.gradle"), gradle.replace("{url}", url));
            }
            Ecosystem::Files => {}
        }
    }

    fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.to_owned(), value.to_owned());
    }

    fn append(&mut self, path: &str, text: String) {
        *self.files.entry(path.to_owned()).or_default() += &text;
    }

    /// One command's variables. The campaign's own stand, and its options for Java are added to.
    pub fn env(&self, with_proxy: bool, campaign: &BTreeMap<String, String>) -> Vec<(String, String)> {
        let mut env = self.env.clone();
        if with_proxy {
            let direct = [&["localhost", "127.0.0.1", "sandbox"].map(String::from)[..], &self.mirrored].concat();
            let address = format!("http://{PROXY}");
            for (name, value) in [("http_proxy", &address), ("https_proxy", &address), ("no_proxy", &direct.join(","))]
            {
                env.extend([name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone())));
            }
            let java = |scheme| format!(" -D{scheme}.proxyHost={} -D{scheme}.proxyPort={}", PROXY.ip(), PROXY.port());
            let maven = "-Daether.connector.http.useSystemProperties=true";
            *env.entry(JAVA.into()).or_default() +=
                &format!("{}{} -Dhttp.nonProxyHosts={} {maven}", java("http"), java("https"), direct.join("|"));
        }
        env.entry(JAVA.into()).and_modify(|options| options.extend(campaign.get(JAVA).map(|own| format!(" {own}"))));
        env.into_iter().filter(|(name, _)| name == JAVA || !campaign.contains_key(name)).collect()
    }
}
