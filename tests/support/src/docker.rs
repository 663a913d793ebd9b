//! A proxy before the real Docker, which refuses, drops and stalls what it is told to.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
    sync::watch,
};

use crate::{server::Server, sh};

/// What becomes of one request.
pub enum Treatment {
    Pass,
    /// An HTTP status, and Docker's message.
    Refuse(u16, &'static str),
    Drop,
}

type Rule = Box<dyn FnMut(&str) -> Treatment + Send>;

struct Shared {
    socket: String,
    rule: Mutex<Rule>,
    is_stalled: watch::Sender<bool>,
    cuts: watch::Sender<()>,
}

pub struct Docker {
    server: Server,
    shared: Arc<Shared>,
}

impl Docker {
    pub fn start() -> Self {
        let host = sh(&std::env::temp_dir(), "docker context inspect --format '{{.Endpoints.docker.Host}}'");
        let shared = Arc::new(Shared {
            socket: host.trim().trim_start_matches("unix://").into(),
            rule: Mutex::new(Box::new(|_| Treatment::Pass)),
            is_stalled: watch::Sender::new(false),
            cuts: watch::Sender::new(()),
        });
        let all = shared.clone();
        let server = Server::start("127.0.0.1:0", |listener| async move {
            while let Ok((near, _)) = listener.accept().await {
                let (shared, mut cuts) = (all.clone(), all.cuts.subscribe());
                tokio::spawn(async move {
                    tokio::select! { _ = cuts.changed() => {}, _ = shared.carry(near) => {} }
                });
            }
        });
        Self { server, shared }
    }

    /// The value for DOCKER_HOST.
    pub fn host(&self) -> String {
        format!("tcp://{}", self.server.address)
    }

    /// `rule` gets each request's first line.
    pub fn treat(&self, rule: impl FnMut(&str) -> Treatment + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// Refuses the requests that have `part` in their first line.
    pub fn refuse(&self, part: &'static str) {
        self.treat(
            move |line| if line.contains(part) { Treatment::Refuse(500, "out of luck") } else { Treatment::Pass },
        );
    }

    /// As a Docker that stops: every stream ends, and no request is answered.
    pub fn stop(&self) {
        self.treat(|_| Treatment::Drop);
        self.shared.cuts.send_replace(());
    }

    /// Holds back every answer, and all that the sandboxes say.
    pub fn stall(&self) {
        self.shared.is_stalled.send_replace(true);
    }

    pub fn mend(&self) {
        self.treat(|_| Treatment::Pass);
        self.shared.is_stalled.send_replace(false);
    }
}

impl Shared {
    /// Carries one request, and has the connection closed after it.
    async fn carry(&self, mut near: TcpStream) -> std::io::Result<()> {
        near.set_nodelay(true)?;
        let (from_near, mut to_near) = near.split();
        let (mut from_near, mut head) = (BufReader::new(from_near), String::new());
        while from_near.read_line(&mut head).await? > "\r\n".len() {}
        let treatment = self.rule.lock().unwrap()(head.lines().next().unwrap_or_default());
        match treatment {
            Treatment::Pass => {}
            Treatment::Drop => return Ok(()),
            Treatment::Refuse(status, message) => {
                let body = serde_json::json!({"message": message}).to_string();
                let head = format!("HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {}", body.len());
                to_near.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
                return tokio::io::copy(&mut from_near, &mut tokio::io::sink()).await.map(drop);
            }
        }
        if !head.to_lowercase().contains("upgrade") {
            head = head.replacen("\r\n", "\r\nConnection: close\r\n", 1);
        }
        let (mut from_far, mut to_far) = UnixStream::connect(&self.socket).await?.into_split();
        to_far.write_all(head.as_bytes()).await?;
        let answer = async {
            let mut buffer = vec![0; 1 << 16];
            while let read @ 1.. = from_far.read(&mut buffer).await? {
                let _ = self.is_stalled.subscribe().wait_for(|stalled| !stalled).await;
                to_near.write_all(&buffer[..read]).await?;
            }
            Ok(())
        };
        tokio::select! { sent = tokio::io::copy(&mut from_near, &mut to_far) => sent.map(drop), answered = answer => answered }
    }
}
