//! The read-only mirror. In a sandbox, a registry's own name leads to the loopback, so lock files keep its real
//! address, and an address that a repository has written down works too.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use axum::{
    body::Body,
    http::{HeaderValue, Method, Request, Response, StatusCode, header},
    response::IntoResponse,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    client::proxy::matcher::{Intercept, Matcher},
    rt::TokioIo,
};
use muster_proto::{
    config::{Config, secret},
    event::Passage,
    registry::{Ecosystem, Registry},
    spec::Invalid,
};
use rustls::pki_types::CertificateDer;
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio_rustls::TlsAcceptor;
use url::Url;

use super::{Pass, Stopped, downloads::Downloads, secrets::Secrets, trust};

/// Below a registry, these give out logins and not packages.
const ACCOUNT_PATHS: &[&str] = &["-/npm/v1/tokens", "-/npm/v1/user", "-/user/", "auth/", "api/v1/me"];

pub struct Mirror {
    /// Each scheme, host and port that it answers for, and where in the sandbox.
    pub origins: Vec<(Url, SocketAddr)>,
    pub authority: CertificateDer<'static>,
    tls: TlsAcceptor,
    upstreams: Vec<Upstream>,
    http: reqwest::Client,
    downloads: Downloads,
    secrets: Secrets,
}

struct Upstream {
    name: String,
    index: Url,
    prefixes: Vec<Url>,
    login: Option<HeaderValue>,
}

impl Mirror {
    pub fn new(config: &Config, routes: &Matcher) -> Result<Self, Invalid> {
        let mut upstreams = Vec::new();
        for (name, registry) in &config.registries {
            let wrong = |problem: String| Invalid::new(format!("registries.{name}.token_env"), problem);
            let login = login(registry).map_err(wrong)?;
            upstreams.push(Upstream {
                name: name.clone(),
                index: registry.index(),
                prefixes: registry.prefixes(),
                login,
            });
        }
        let mut roots: Vec<Url> =
            upstreams.iter().flat_map(|it| &it.prefixes).filter_map(|it| it.join("/").ok()).collect();
        roots.sort();
        roots.dedup();
        let proxies: Vec<_> = roots.iter().filter_map(|root| routes.intercept(&root.as_str().parse().ok()?)).collect();
        let logins = upstreams.iter().filter_map(|upstream| upstream.login.as_ref());
        let secrets = Secrets::of(logins.chain(proxies.iter().filter_map(Intercept::basic_auth)));
        let hosts: Vec<String> = roots.iter().filter_map(Url::host_str).map(Into::into).collect();
        let placed = |root: Url| {
            let address = match hosts.iter().position(|host| Some(&**host) == root.host_str()) {
                _ if matches!(root.host_str(), Some("localhost" | "127.0.0.1")) => Ipv4Addr::LOCALHOST,
                place => Ipv4Addr::from(Ipv4Addr::new(127, 77, 0, 1).to_bits() + place.unwrap_or(0) as u32),
            };
            let port = root.port_or_known_default().unwrap_or(443);
            (root, (address, port).into())
        };
        let broken = |problem: String| Invalid::new("registries", problem);
        let origins = roots.into_iter().map(placed).collect();
        let (tls, authority) = trust::server(hosts).map_err(|error| broken(error.to_string()))?;
        // A redirect to another origin is followed without the login.
        let http = muster_http::client(&config.network)?
            .connect_timeout(Duration::from_secs(30))
            .read_timeout(Duration::from_secs(120));
        let http = http.referer(false).build().map_err(|error| broken(error.to_string()))?;
        let downloads = Downloads::new(config.state_dir.join("downloads"), config.download_cache_size.0);
        Ok(Self { origins, authority, tls, upstreams, http, downloads, secrets })
    }

    pub async fn probe(&self, name: &str) -> Result<String, String> {
        let upstream =
            self.upstreams.iter().find(|upstream| upstream.name == name).ok_or("there is no such registry")?;
        let sent = self.request(upstream, Method::GET, upstream.index.clone()).send().await;
        match sent.map_err(|error| Stopped::failed(error.without_url()).1)?.status() {
            // Many have no page at their root.
            status if status.is_success() || matches!(status.as_u16(), 400 | 404 | 405) => {
                Ok(format!("answers ({status})"))
            }
            status => Err(upstream.complaint(status)),
        }
    }

    pub(super) async fn serve(&self, pass: &Pass, origin: &Url, stream: DuplexStream) {
        if origin.scheme() == "http" {
            return self.converse(pass, origin, stream).await;
        }
        match self.tls.accept(stream).await {
            Ok(stream) => self.converse(pass, origin, stream).await,
            Err(error) => {
                let why = format!("TLS failed ({error}). The program must trust the file that SSL_CERT_FILE names");
                pass.logged(origin.to_string(), async { Err(Stopped(Passage::Failed, why)) }).await;
            }
        }
    }

    async fn converse(&self, pass: &Pass, origin: &Url, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let answer = |request: Request<Incoming>| async move {
            let mut url = origin.clone();
            url.set_path(request.uri().path());
            url.set_query(request.uri().query());
            let (to, accept) = (format!("{} {url}", request.method()), request.headers().get(header::ACCEPT));
            Ok::<_, Infallible>(pass.logged(to, self.fetch(request.method(), url, accept)).await)
        };
        let _ =
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)).await;
    }

    /// Of a request, only its address and `Accept` go on, and both are the key in the cache.
    async fn fetch(
        &self,
        method: &Method,
        url: Url,
        accept: Option<&HeaderValue>,
    ) -> Result<(Passage, Response<Body>), Stopped> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            return Err(Stopped::refused("refused. The mirror is read-only"));
        }
        let matches = self.upstreams.iter().filter_map(|upstream| Some((upstream.match_length(&url)?, upstream)));
        let outside = || Stopped::refused("refused. It is under no registry's `url` or `downloads` in the config");
        let (_, upstream) = matches.max_by_key(|(length, _)| *length).ok_or_else(outside)?;
        let mut entry = self.downloads.find(&url, accept).await;
        if let Some(response) = entry.take_if_final() {
            return Ok((Passage::Cached, response));
        }
        let request = self.request(upstream, method.clone(), url).headers(entry.validators());
        let request = accept.into_iter().fold(request, |request, accept| request.header(header::ACCEPT, accept));
        let response = request.send().await.map_err(|error| Stopped::failed(error.without_url()))?;
        match response.status() {
            StatusCode::NOT_MODIFIED if let Some(kept) = entry.take() => Ok((Passage::Cached, kept)),
            StatusCode::OK => {
                Ok((Passage::Downloaded, entry.fill(response, method).map(|body| self.secrets.screen(body))))
            }
            status @ (StatusCode::NOT_FOUND | StatusCode::GONE) => Ok((Passage::NotFound, status.into_response())),
            status => Err(Stopped(Passage::Failed, upstream.complaint(status))),
        }
    }

    fn request(&self, upstream: &Upstream, method: Method, url: Url) -> reqwest::RequestBuilder {
        let login = upstream.login.iter().filter(|_| url.origin() == upstream.index.origin());
        self.http.request(method, url.clone()).headers(login.map(|it| (header::AUTHORIZATION, it.clone())).collect())
    }
}

impl Upstream {
    /// The length of the prefix that covers `url`, unless a server could read the path as leading elsewhere.
    fn match_length(&self, url: &Url) -> Option<usize> {
        let prefix = self.prefixes.iter().find(|prefix| url.as_str().starts_with(prefix.as_str()))?;
        let rest = percent_encoding::percent_decode_str(&url.path()[prefix.path().len()..]).decode_utf8_lossy();
        let odd_part = rest.split('/').any(|part| part == "." || part.starts_with(".."));
        let odd = odd_part || rest.starts_with('/') || rest.contains("//") || rest.contains(['\\', '%', ';']);
        let is_account =
            ACCOUNT_PATHS.iter().any(|path| rest.to_lowercase().starts_with(path)) && !rest.contains("/-/");
        (!odd && !is_account).then_some(prefix.as_str().len())
    }

    fn complaint(&self, status: StatusCode) -> String {
        let hint = if matches!(status.as_u16(), 401 | 403) { ". Check its `token_env` and `user`" } else { "" };
        format!("the registry `{}` answered {status}{hint}", self.name)
    }
}

fn login(registry: &Registry) -> Result<Option<HeaderValue>, String> {
    let Some(variable) = &registry.token_env else { return Ok(None) };
    let token = secret(variable).map_err(|error| error.to_string())?;
    let value = match (&registry.user, token.expose_secret()) {
        (Some(user), token) => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{token}"))),
        (None, token) if registry.kind == Ecosystem::Cargo => token.to_owned(),
        (None, token) => format!("Bearer {token}"),
    };
    let mut value = HeaderValue::from_str(&value).map_err(|_| "it has a character that no header can hold")?;
    value.set_sensitive(true);
    Ok(Some(value))
}
