//! A sandbox's only ways out: a proxy to the hosts that a command may reach, and a read-only mirror of the
//! operator's registries. Both are served here, on connections that the executor passes over its stream.

mod client_settings;
mod downloads;
mod mirror;
mod private_addresses;
mod proxy;
mod secrets;
mod trust;

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::{
    body::Body,
    http::{Response, StatusCode},
    response::IntoResponse,
};
use hyper_util::client::proxy::matcher::Matcher;
use muster_proto::{
    config::Config,
    event::{Connection, Passage},
    host::Host,
    network::Private,
    spec::Invalid,
    task_spec::TaskSpec,
    text::{headline, with_causes},
};
use tokio::io::DuplexStream;

pub use self::client_settings::ClientSettings;
use self::mirror::Mirror;

const PROXY: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 17_480);
/// Each is logged, so there is a limit.
const MOST_CONNECTIONS: usize = 20_000;

pub struct Gateway {
    routes: Matcher,
    allow_private: Vec<Private>,
    mirror: Option<Mirror>,
    pub(crate) client_settings: Arc<ClientSettings>,
}

impl Gateway {
    pub fn new(config: &Config) -> Result<Self, Invalid> {
        let routes = muster_http::routes(&config.network)?;
        let mirror = (!config.registries.is_empty()).then(|| Mirror::new(config, &routes)).transpose()?;
        Ok(Self {
            routes,
            allow_private: config.network.allow_private.clone(),
            client_settings: Arc::new(ClientSettings::new(config, mirror.as_ref())?),
            mirror,
        })
    }

    /// Whether a registry answers, and takes its token.
    pub async fn probe(&self, registry: &str) -> Result<String, String> {
        self.mirror.as_ref().ok_or("there is no registry")?.probe(registry).await
    }

    /// Where the executor listens: the mirror's origins, and then the proxy if a command may want it.
    pub(crate) fn listeners(&self, work: &TaskSpec) -> Vec<SocketAddr> {
        let origins = self.mirror.iter().flat_map(|mirror| &mirror.origins).map(|(_, address)| *address);
        origins.chain((work.names_hosts() || !work.setup.is_empty()).then_some(PROXY)).collect()
    }
}

/// What one command may reach, and what it did.
pub struct Pass {
    gateway: Arc<Gateway>,
    /// The key that holds `hosts`: a phase, or `agent`.
    by: String,
    hosts: Vec<Host>,
    connections: Mutex<Vec<Connection>>,
}

/// Why a request got nowhere.
struct Stopped(Passage, String);

impl Stopped {
    fn refused(why: impl Into<String>) -> Self {
        Self(Passage::Refused, why.into())
    }

    fn failed(error: impl std::error::Error) -> Self {
        Self(Passage::Failed, with_causes(&error))
    }
}

impl Pass {
    pub fn new(gateway: Arc<Gateway>, by: String, hosts: &[Host]) -> Self {
        Self { gateway, by, hosts: hosts.to_vec(), connections: Mutex::default() }
    }

    pub async fn serve(self: Arc<Self>, listener_index: usize, stream: DuplexStream) {
        match self.gateway.mirror.as_ref().and_then(|mirror| Some((mirror, mirror.origins.get(listener_index)?))) {
            Some((mirror, (origin, _))) => mirror.serve(&self, origin, stream).await,
            None => proxy::serve(&self, stream).await,
        }
    }

    pub fn connections(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the command's output, since most programs hide a proxy's own words.
    pub fn problems(&self) -> String {
        let connections = self.connections();
        let bad = connections.iter().filter(|it| matches!(it.result, Passage::Refused | Passage::Failed));
        let (mut seen, line) = (BTreeSet::new(), |it: &Connection| format!("\n[Muster: {}: {}]", it.to, it.detail));
        bad.filter(|it| seen.insert(&it.detail)).take(5).map(line).collect()
    }

    /// The entry is made first, so that an attempt that the command's end cuts short is logged too.
    async fn logged(
        &self,
        to: String,
        attempt: impl Future<Output = Result<(Passage, Response<Body>), Stopped>>,
    ) -> Response<Body> {
        let (by, to, detail) = (self.by.clone(), headline(&to, 500), "there was no answer in time".into());
        let place = {
            let mut connections = self.connections();
            if connections.len() >= MOST_CONNECTIONS {
                return (StatusCode::FORBIDDEN, "Muster: a command may make 20,000 requests\n").into_response();
            }
            connections.push(Connection { by, to, result: Passage::Failed, detail });
            connections.len() - 1
        };
        let (result, detail, response) = match attempt.await {
            Ok((result, response)) => (result, String::new(), response),
            Err(Stopped(result, why)) => {
                let status = if result == Passage::Refused { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
                (result, headline(&why, 500), (status, format!("Muster: {why}\n")).into_response())
            }
        };
        if let Some(connection) = self.connections().get_mut(place) {
            (connection.result, connection.detail) = (result, detail);
        }
        response
    }
}
