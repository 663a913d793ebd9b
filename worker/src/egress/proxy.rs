//! The HTTP proxy for `allow_hosts`.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use axum::{
    body::Body,
    http::{HeaderName, HeaderValue, Method, Request, Response, Uri, header},
};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{client::proxy::matcher::Intercept, rt::TokioIo};
use muster_proto::event::Passage;
use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream},
    net::{TcpStream, lookup_host},
    sync::mpsc,
    time::timeout,
};
use url::Url;

use super::{Pass, Stopped, private_addresses, secrets::Secrets};

const PATIENCE: Duration = Duration::from_secs(30);
/// A client acts on these.
const KEPT_OF_AN_ERROR: [HeaderName; 2] = [header::WWW_AUTHENTICATE, header::RETRY_AFTER];

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub async fn serve(pass: &Pass, stream: DuplexStream) {
    let (tunnelled, mut tunnel) = mpsc::unbounded_channel();
    let answer = |mut request: Request<Incoming>| {
        let (target, tunnelled) = (target(&request), tunnelled.clone());
        let to = target.as_ref().map_or_else(|| request.uri().to_string(), |(name, port)| format!("{name}:{port}"));
        let attempt = async move {
            let (name, port) = target.ok_or_else(|| Stopped::refused("this is a proxy, for http and https"))?;
            if request.method() == Method::TRACE {
                return Err(Stopped::refused("refused. A proxy answers TRACE with its own login"));
            }
            let is_tunnel = request.method() == Method::CONNECT;
            let (far, through) = connect(pass, &name, port, is_tunnel).await?;
            if !is_tunnel {
                return Ok((Passage::Connected, forward(request, far, through).await?));
            }
            let _ = tunnelled.send((hyper::upgrade::on(&mut request), tunnel_to(&name, port, far, through).await?));
            Ok((Passage::Connected, Response::default()))
        };
        async { Ok::<_, Infallible>(pass.logged(to, attempt).await) }
    };
    let server = hyper::server::conn::http1::Builder::new();
    // How a connection ends is the two parties' own affair.
    let _ = server.serve_connection(TokioIo::new(stream), service_fn(answer)).with_upgrades().await;
    if let Ok((near, mut far)) = tunnel.try_recv()
        && let Ok(near) = near.await
    {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut far).await;
    }
}

fn target(request: &Request<Incoming>) -> Option<(String, u16)> {
    let address = match *request.method() {
        Method::CONNECT => Url::parse(&format!("https://{}", request.uri().authority()?)).ok()?,
        _ => Url::parse(&request.uri().to_string()).ok().filter(|url| url.scheme() == "http")?,
    };
    Some((address.host_str()?.to_owned(), address.port_or_known_default()?))
}

/// A connection to the host, or to the organisation's proxy. The addresses that were checked are the ones used.
async fn connect(
    pass: &Pass,
    name: &str,
    port: u16,
    is_tunnel: bool,
) -> Result<(TcpStream, Option<Intercept>), Stopped> {
    let host = if matches!(port, 80 | 443) { name.to_owned() } else { format!("{name}:{port}") };
    if !pass.hosts.iter().any(|host| host.covers(name, port)) {
        return Err(Stopped::refused(format!("refused. To allow it, add {host} to `{}.allow_hosts`", pass.by)));
    }
    let address = format!("{}://{name}:{port}", if is_tunnel { "https" } else { "http" });
    let through = pass.gateway.routes.intercept(&address.parse().map_err(Stopped::failed)?);
    let mut addresses = match resolve(format!("{name}:{port}")).await {
        // Behind a proxy, outside names often resolve only there.
        Err(_) if through.is_some() => Vec::new(),
        found => found?,
    };
    if let Some(private) =
        private_addresses::forbidden(name, addresses.iter().map(SocketAddr::ip), &pass.gateway.allow_private)
    {
        let remedy = "which the operator's `network.allow_private` does not list";
        return Err(Stopped::refused(format!("refused. {name} is at the private address {private}, {remedy}")));
    }
    if let Some(proxy) = through.as_ref().map(Intercept::uri) {
        addresses = resolve(format!("{}:{}", proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(80))).await?;
    }
    let stream = timeout(PATIENCE, TcpStream::connect(&addresses[..])).await.map_err(Stopped::failed)?;
    let stream = stream.map_err(Stopped::failed)?;
    let _ = stream.set_nodelay(true);
    Ok((stream, through))
}

async fn resolve(host: String) -> Result<Vec<SocketAddr>, Stopped> {
    Ok(timeout(PATIENCE, lookup_host(host)).await.map_err(Stopped::failed)?.map_err(Stopped::failed)?.collect())
}

async fn tunnel_to(
    name: &str,
    port: u16,
    far: TcpStream,
    through: Option<Intercept>,
) -> Result<Box<dyn Stream>, Stopped> {
    if through.is_none() {
        return Ok(Box::new(far));
    }
    let request = Request::connect(format!("{name}:{port}")).body(Body::empty()).map_err(Stopped::failed)?;
    let response = send(request, far, through).await?;
    if !response.status().is_success() {
        return Err(Stopped(Passage::Failed, format!("the organisation's proxy answered {}", response.status())));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(Stopped::failed)?)))
}

async fn forward(
    request: Request<Incoming>,
    far: TcpStream,
    through: Option<Intercept>,
) -> Result<Response<Body>, Stopped> {
    let mut request = request.map(Body::new);
    // These would ask the organisation's proxy for more than one request.
    for name in ["proxy-authorization", "proxy-connection", "upgrade", "connection"] {
        request.headers_mut().remove(name);
    }
    if through.is_some() {
        // The login could not be found in a compressed answer.
        request.headers_mut().remove("accept-encoding");
    }
    let secrets = through.as_ref().and_then(Intercept::basic_auth).map(|login| Secrets::of([login]));
    let response = send(request, far, through).await?.map(Body::new);
    Ok(match secrets {
        Some(secrets) => without_login(response, &secrets),
        None => response,
    })
}

/// A proxy's error page may quote the request, login and all, in any encoding. It looks like the host's own, so no
/// error page is passed on.
fn without_login(response: Response<Body>, secrets: &Secrets) -> Response<Body> {
    let (head, body) = response.into_parts();
    let is_error = head.status.as_u16() >= 400;
    let mut clean = Response::new(match is_error {
        true => format!("Muster: {}. Its page is left out, as it could hold the proxy's login\n", head.status).into(),
        false => secrets.screen(body),
    });
    *clean.status_mut() = head.status;
    for (name, value) in &head.headers {
        if (!is_error || KEPT_OF_AN_ERROR.contains(name)) && !secrets.are_in(value.as_bytes()) {
            clean.headers_mut().append(name, value.clone());
        }
    }
    clean
}

async fn send(
    mut request: Request<Body>,
    far: TcpStream,
    through: Option<Intercept>,
) -> Result<Response<Incoming>, Stopped> {
    // The host that was allowed, whatever the request's own header says.
    let host = request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
    let host = HeaderValue::from_str(host.unwrap_or_default()).map_err(Stopped::failed)?;
    request.headers_mut().insert(header::HOST, host);
    match through {
        Some(proxy) => {
            request.headers_mut().extend(proxy.basic_auth().map(|it| (header::PROXY_AUTHORIZATION, it.clone())))
        }
        None => *request.uri_mut() = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from),
    }
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(far)).await.map_err(Stopped::failed)?;
    // It ends when the response is dropped.
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(Stopped::failed)
}
