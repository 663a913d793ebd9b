//! Small servers of the tests' own.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, Uri},
    response::{IntoResponse, Response},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::Runtime,
    sync::watch,
};

pub struct Server {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Server {
    pub fn start<F: Future + Send + 'static>(address: &str, serve: impl FnOnce(TcpListener) -> F) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(address)).unwrap();
        let address = listener.local_addr().unwrap();
        let served = serve(listener);
        runtime.spawn(async { drop(served.await) });
        Self { address, runtime: Some(runtime) }
    }

    pub fn http(address: &str, router: Router) -> Self {
        use axum::serve::ListenerExt;
        Self::start(address, |listener| async {
            axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).await
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Seen {
    pub(crate) fn new(method: Method, uri: Uri, headers: HeaderMap, body: &[u8]) -> Self {
        Self { method: method.to_string(), path: uri.to_string(), headers, body: String::from_utf8_lossy(body).into() }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub type Plain = (u16, Vec<(&'static str, String)>, Vec<u8>);

pub fn respond((status, headers, body): Plain) -> Response {
    (
        axum::http::StatusCode::from_u16(status).unwrap(),
        axum::response::AppendHeaders(headers),
        axum::body::Body::from(body),
    )
        .into_response()
}

/// An HTTP server that keeps every request.
pub struct Recorder {
    pub server: Server,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Recorder {
    /// `answer` also gets the number of requests that came before.
    pub fn start(answer: impl Fn(&Seen, usize) -> Plain + Send + Sync + 'static) -> Self {
        let (seen, answer) = (Arc::<Mutex<Vec<Seen>>>::default(), Arc::new(answer));
        let all = seen.clone();
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let request = Seen::new(method, uri, headers, &body);
            let mut all = all.lock().unwrap();
            all.push(request.clone());
            respond(answer(&request, all.len() - 1))
        };
        Self { server: Server::http("127.0.0.1:0", Router::new().fallback(handler)), seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

/// A TCP link that can be cut. While it is, it swallows everything, as a dead cable does.
pub struct Link {
    pub server: Server,
    is_cut: watch::Sender<bool>,
}

impl Link {
    pub fn to(target: String) -> Self {
        Self::slow(target, u32::MAX)
    }

    /// Carries only so much towards `target`.
    pub fn slow(target: String, bytes_a_second: u32) -> Self {
        let is_cut = watch::Sender::new(false);
        let state = is_cut.subscribe();
        let server = Server::start("127.0.0.1:0", |listener| async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (target, mut state, mut mended) = (target.clone(), state.clone(), state.clone());
                tokio::spawn(async move {
                    let carry = async {
                        let mut far = tokio::net::TcpStream::connect(target).await?;
                        near.set_nodelay(true).and(far.set_nodelay(true))?;
                        let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
                        tokio::select! {
                            sent = trickle(&mut from_near, &mut to_far, bytes_a_second) => sent,
                            received = tokio::io::copy(&mut from_far, &mut to_near) => received.map(drop),
                        }
                    };
                    tokio::select! { biased; _ = state.wait_for(|cut| *cut) => {}, _ = carry => return }
                    let _ = mended.wait_for(|cut| !cut).await;
                });
            }
        });
        Self { server, is_cut }
    }

    pub fn set_cut(&self, cut: bool) {
        self.is_cut.send_replace(cut);
    }
}

async fn trickle(from: &mut ReadHalf<'_>, to: &mut WriteHalf<'_>, bytes_a_second: u32) -> std::io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&buffer[..length]).await?;
        let millis = length as u64 * 1000 / u64::from(bytes_a_second);
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
    }
    // What is on its way back still arrives.
    to.shutdown().await?;
    std::future::pending().await
}

/// A port that is free, below the range from which the kernel hands out its own.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    loop {
        let port =
            10_000 + (std::process::id() * 200 + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) % 20_000;
        if std::net::TcpListener::bind(("127.0.0.1", port as u16)).is_ok() {
            return port as u16;
        }
    }
}
