//! HTTP clients that obey `[network]`: the organisation's proxy and certificate authority.

use hyper_util::client::proxy::matcher::Matcher;
use muster_proto::{network::Network, spec::Invalid};
use secrecy::ExposeSecret;

/// Every client that leaves the machine starts from this builder.
pub fn client(network: &Network) -> Result<reqwest::ClientBuilder, Invalid> {
    let mut client = reqwest::Client::builder().user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")));
    if let Some(address) = network.proxy_with_login()? {
        let proxy = reqwest::Proxy::all(address.expose_secret());
        let proxy = proxy.map_err(|error| Invalid::new("network.proxy", error.without_url().to_string()))?;
        client = client.proxy(proxy.no_proxy(reqwest::NoProxy::from_string(&network.direct())));
    }
    let own = network.authorities()?;
    Ok(client.tls_certs_merge(own.iter().filter_map(|der| reqwest::Certificate::from_der(der).ok())))
}

/// Which addresses go through which proxy, for connections that [`client`] does not make.
pub fn routes(network: &Network) -> Result<Matcher, Invalid> {
    let Some(proxy) = network.proxy_with_login()? else { return Ok(Matcher::from_env()) };
    let routes = Matcher::builder().all(proxy.expose_secret()).no(network.direct()).build_strict();
    routes.map_err(|error| Invalid::new("network.proxy", error.to_string()))
}
