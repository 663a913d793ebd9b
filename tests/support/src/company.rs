//! An organisation's network: a proxy that wants a login, behind which every name leads to one of the test's own
//! servers, under a certificate from the organisation's own authority.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Project,
    server::{Recorder, Server},
};

const PASSWORD: &str = "p@ss:50%/proxy";
pub const REGISTRY_TOKEN: &str = "registry-7d1f0c94be";

pub struct Company {
    proxy: Server,
    tunnels: Arc<Mutex<Vec<String>>>,
}

impl Company {
    /// `sites` are names, and the plain HTTP servers behind them. Adds `[network]` to the project's config.
    pub fn start(project: &mut Project, sites: &[(&str, SocketAddr)]) -> Self {
        let sites: HashMap<String, SocketAddr> = sites.iter().map(|(name, at)| (name.to_string(), *at)).collect();
        let (tls, authority) = certify(sites.keys().cloned().collect());
        let tunnels = Arc::<Mutex<Vec<String>>>::default();
        let seen = tunnels.clone();
        let proxy = Server::start("127.0.0.1:0", |listener| async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(tunnel(stream, sites.clone(), tls.clone(), seen.clone()));
            }
        });
        project.write("ca.pem", authority);
        project.env.insert("PROXY_PASSWORD".into(), PASSWORD.into());
        let login = "proxy_user = 'me'\nproxy_password_env = 'PROXY_PASSWORD'";
        let before = std::fs::read_to_string(project.path().join("muster.toml")).unwrap_or_default();
        project.write(
            "muster.toml",
            format!("{before}\n[network]\nproxy = '{}'\n{login}\nca_file = 'ca.pem'\n", proxy.url()),
        );
        Self { proxy, tunnels }
    }

    pub fn url(&self) -> String {
        self.proxy.url()
    }

    /// The names that tunnels were made to, each once.
    pub fn visited(&self) -> Vec<String> {
        let mut names = self.tunnels.lock().unwrap().clone();
        names.sort();
        names.dedup();
        names
    }
}

fn certify(names: Vec<String>) -> (TlsAcceptor, String) {
    let (authority_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "Example Inc.");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let own = CertificateParams::new(names).unwrap().signed_by(&key, &Issuer::from_params(&authority, &authority_key));
    #[expect(deprecated, reason = "the provider that Muster itself uses")]
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![own.unwrap().into()], key.serialize_der().try_into().unwrap()).unwrap();
    let der = authority.self_signed(&authority_key).unwrap();
    let lines: String = der.der().chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\r\n").collect();
    (Arc::new(config).into(), format!("-----BEGIN CERTIFICATE-----\r\n{lines}-----END CERTIFICATE-----\r\n"))
}

async fn tunnel(
    stream: TcpStream,
    sites: HashMap<String, SocketAddr>,
    tls: TlsAcceptor,
    seen: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.contains(&BASE64_STANDARD.encode(format!("me:{PASSWORD}"))) {
        if !head.is_empty() {
            let challenge = "Proxy-Authenticate: Basic realm=\"company\"\r\nContent-Length: 0";
            stream.write_all(format!("HTTP/1.1 407 Login\r\n{challenge}\r\n\r\n").as_bytes()).await?;
            head.clear();
        }
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
    }
    let name = head.trim_start_matches("CONNECT ").split(':').next().unwrap().to_owned();
    let Some(site) = sites.get(&name) else { return stream.write_all(b"HTTP/1.1 502 Unknown\r\n\r\n").await };
    seen.lock().unwrap().push(name);
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let (mut near, mut far) = (tls.accept(stream).await?, TcpStream::connect(site).await?);
    tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop)
}

/// Serves a folder, with `ETag`s. If it is private, only to [`REGISTRY_TOKEN`].
pub fn registry(folder: PathBuf, is_private: bool) -> Recorder {
    Recorder::start(move |request, _| {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("muster:{REGISTRY_TOKEN}")));
        if is_private
            && ![REGISTRY_TOKEN, &format!("Bearer {REGISTRY_TOKEN}"), &basic].contains(&request.header("authorization"))
        {
            return (401, vec![], vec![]);
        }
        let path =
            percent_encoding::percent_decode_str(request.path[1..].split('?').next().unwrap()).decode_utf8_lossy();
        let (file, is_page) = (folder.join(&*path), path.ends_with('/'));
        let Ok(bytes) = std::fs::read(if is_page { file.join("index.html") } else { file }) else {
            return (404, vec![], vec![]);
        };
        let tag = format!("\"{}\"", hex::encode(ring::digest::digest(&ring::digest::SHA256, &bytes)));
        match request.header("if-none-match") == tag {
            true => (304, vec![], vec![]),
            false => (
                200,
                vec![("etag", tag), ("content-type", if is_page { "text/html" } else { "application/json" }.into())],
                bytes,
            ),
        }
    })
}
