//! A container, and the conversation with the executor in it. Dropping it closes the stream, which
//! ends the executor, and Docker removes the container.

mod check;
mod container;
mod engine;
mod health;
mod image;
mod pull;
mod scanners;

use std::{pin::Pin, sync::Arc, time::Duration};

use bollard::container::{AttachContainerResults, LogOutput};
use futures::{StreamExt, TryStreamExt};
use muster_executor::{
    protocol::{self, Answer, Cap, FileAnswer, LARGEST_FRAME, Message, Packet, Request, frame},
    tunnel::{CHUNK, Tunnels},
};
use muster_proto::{
    event::{Change, Changes, Content},
    text::{gap, shorten},
    units::{Blob, Span},
};
use rustix::io::Errno;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::{
    codec::{FramedRead, LengthDelimitedCodec},
    io::StreamReader,
};

pub use self::{engine::Engine, image::Image, scanners::Scanners};
use crate::egress::Pass;

/// How much of a command's output is kept.
pub const OUTPUT_BYTES: usize = 14_000;
/// How long the executor may take, beyond a command's own limit.
const PATIENCE: Duration = Duration::from_secs(300);
const JUST_NOW: Duration = Duration::from_millis(100);
const ARCHIVE_CHUNK: usize = 1 << 18;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("Docker does not answer ({0}). Start it, or set DOCKER_HOST")]
    NoDocker(String),
    /// Docker starts no sandbox, whatever its image.
    #[error("{0}")]
    Sick(String),
    /// No sandbox with this image and these settings can work.
    #[error("{0}")]
    Unusable(String),
    #[error("the sandbox was lost: {0}")]
    Lost(String),
}

fn lost(error: impl ToString) -> SandboxError {
    SandboxError::Lost(error.to_string())
}

pub struct Sandbox {
    input: Pin<Box<dyn AsyncWrite + Send>>,
    replies: FramedRead<Pin<Box<dyn AsyncRead + Send>>, LengthDelimitedCodec>,
    /// Whether anything has run or been put in place since the last scan.
    touched: bool,
    answered: Option<Instant>,
}

pub struct Output {
    /// Absent after a time-out.
    pub exit: Option<i32>,
    pub hit_a_cap: bool,
    pub text: String,
    /// Where the whole can be read, if `text` is not all of it.
    pub page: Option<u32>,
    pub ms: u64,
}

impl Output {
    fn not_run(why: String) -> Self {
        Self { exit: Some(126), hit_a_cap: false, page: None, text: why, ms: 0 }
    }
}

pub struct Extras {
    pub env: Vec<(String, String)>,
    /// How much of the output to give back.
    pub room: usize,
    pub pass: Option<Arc<Pass>>,
    /// Whether the command is a check, whose exit code is a verdict.
    pub is_check: bool,
}

impl Default for Extras {
    fn default() -> Self {
        Self { env: Vec::new(), room: OUTPUT_BYTES, pass: None, is_check: false }
    }
}

/// The inner error is the request's own, and leaves the sandbox usable.
type Asked<T> = Result<Result<T, String>, SandboxError>;

impl Sandbox {
    fn new(AttachContainerResults { output, input }: AttachContainerResults) -> Self {
        // The executor writes to stderr only as it dies.
        let stdout = output.map_err(std::io::Error::other).map(|chunk| match chunk? {
            LogOutput::StdErr { message } => {
                Err(std::io::Error::other(shorten(String::from_utf8_lossy(&message).trim(), 1000)))
            }
            other => Ok(other.into_bytes()),
        });
        let reader: Pin<Box<dyn AsyncRead + Send>> = Box::pin(StreamReader::new(stdout));
        let replies = LengthDelimitedCodec::builder().max_frame_length(LARGEST_FRAME).new_read(reader);
        Self { input, replies, touched: false, answered: None }
    }

    async fn send(&mut self, request: &Request) -> Result<(), SandboxError> {
        let write = async {
            self.input.write_all(&frame(request)).await?;
            self.input.flush().await
        };
        timeout(PATIENCE, write).await.map_err(lost)?.map_err(lost)
    }

    async fn ask(&mut self, request: Request, pass: Option<Arc<Pass>>) -> Asked<Answer> {
        let limit = match request {
            Request::Run { timeout_ms, .. } => Duration::from_millis(timeout_ms) + PATIENCE,
            Request::Ping | Request::Read { .. } | Request::Edit { .. } | Request::Write { .. } => {
                Duration::from_secs(60)
            }
            _ => PATIENCE,
        };
        self.send(&request).await?;
        let reply = timeout(limit, self.reply(pass)).await.map_err(lost)??;
        self.answered = Some(Instant::now());
        Ok(reply)
    }

    /// Until the reply comes, serves the connections that the command makes.
    async fn reply(&mut self, pass: Option<Arc<Pass>>) -> Asked<Answer> {
        let (mut tunnels, mut servers) = (Tunnels::default(), JoinSet::new());
        loop {
            let bytes = tokio::select! {
                bytes = self.replies.next() => bytes.ok_or_else(|| lost("its container is gone"))?.map_err(lost)?,
                Some(_) = servers.join_next() => continue,
                packet = tunnels.next() => {
                    if let Some(packet) = packet {
                        self.send(&Request::Packet(packet)).await?;
                    }
                    continue;
                }
            };
            match (postcard::from_bytes(&bytes).map_err(lost)?, &pass) {
                (Message::Reply(reply), _) => return Ok(reply),
                (Message::Packet(Packet::Open { .. }), _) if tunnels.is_overrun() => {
                    return Err(lost("the executor opened too many connections"));
                }
                (Message::Packet(Packet::Open { id, listener_index }), Some(pass)) => {
                    let (near, far) = tokio::io::duplex(CHUNK);
                    tunnels.carry(id, near);
                    servers.spawn(pass.clone().serve(listener_index, far));
                }
                (Message::Packet(packet), _) => tunnels.receive(packet),
            }
        }
    }

    pub async fn text(&mut self, request: Request) -> Asked<String> {
        Ok(self.file(request).await?.map(|answer| answer.text))
    }

    /// An answer that is about no one file has no path.
    pub async fn file(&mut self, request: Request) -> Asked<FileAnswer> {
        match self.ask(request, None).await? {
            Ok(Answer::File(answer)) => Ok(Ok(answer)),
            Ok(Answer::Text(text)) => Ok(Ok(FileAnswer { text, ..FileAnswer::default() })),
            Ok(_) => Err(lost("the executor answered out of turn")),
            Err(why) => Ok(Err(why)),
        }
    }

    /// Fails if the sandbox is gone. An answer that has only just come is proof enough.
    pub async fn ping(&mut self) -> Result<(), SandboxError> {
        if self.answered.is_some_and(|at| at.elapsed() < JUST_NOW) {
            return Ok(());
        }
        self.ask(Request::Ping, None).await.map(drop)
    }

    pub async fn unpack(&mut self, mut archives: impl AsyncRead + Unpin) -> Asked<()> {
        self.send(&Request::Unpack).await?;
        loop {
            let mut chunk = Vec::with_capacity(ARCHIVE_CHUNK);
            if (&mut archives).take(ARCHIVE_CHUNK as u64).read_to_end(&mut chunk).await.map_err(lost)? == 0 {
                return Ok(self.text(Request::Chunk(chunk.into())).await?.map(drop));
            }
            self.send(&Request::Chunk(chunk.into())).await?;
        }
    }

    /// Every file of `changes` is whole.
    pub async fn apply(&mut self, changes: &Changes) -> Asked<()> {
        self.touched = true;
        let changes = changes.iter().map(|(path, now)| {
            let now = match now.clone() {
                Content::File { bytes, executable } => protocol::Content::File { bytes: bytes.0.into(), executable },
                Content::Link { target } => protocol::Content::Link(target.0.into()),
                Content::Deleted => protocol::Content::Deleted,
                // An empty stand-in, so that the model can remove or rewrite it.
                Content::Unavailable { .. } | Content::Edited { .. } => {
                    protocol::Content::File { bytes: Default::default(), executable: false }
                }
            };
            protocol::Change { path: path.0.clone().into(), tracked: false, now }
        });
        Ok(self.text(Request::Apply(changes.collect())).await?.map(drop))
    }

    /// What changed since the last scan, and whether the base commit has each path.
    pub async fn scan(&mut self) -> Result<Vec<(Change, bool)>, SandboxError> {
        let convert = |change: protocol::Change| {
            let now = match change.now {
                protocol::Content::File { bytes, executable } => {
                    Content::File { bytes: Blob(bytes.into_vec()), executable }
                }
                protocol::Content::Link(target) => Content::Link { target: Blob(target.into_vec()) },
                protocol::Content::Deleted => Content::Deleted,
                protocol::Content::Unavailable(why) => Content::Unavailable { why: shorten(&why, 200) },
            };
            (Change { path: Blob(change.path.into_vec()), now }, change.tracked)
        };
        Ok(self.changes(Request::Scan).await?.into_iter().map(convert).collect())
    }

    /// Keeps what commands have changed so far out of the patch, and gives those paths.
    pub async fn forget(&mut self) -> Result<Vec<(Blob, bool)>, SandboxError> {
        let changes = if self.touched { self.changes(Request::Forget).await? } else { Vec::new() };
        Ok(changes.into_iter().map(|change| (Blob(change.path.into_vec()), change.tracked)).collect())
    }

    async fn changes(&mut self, request: Request) -> Result<Vec<protocol::Change>, SandboxError> {
        self.touched = false;
        match self.ask(request, None).await? {
            Ok(Answer::Changes(changes)) => Ok(changes),
            _ => Err(lost("the executor answered out of turn")),
        }
    }

    pub async fn run(
        &mut self,
        command: &str,
        limit: Span,
        Extras { mut env, room, pass, is_check }: Extras,
        caps: &muster_proto::sandbox::Sandbox,
    ) -> Result<Output, SandboxError> {
        self.touched = true;
        let started = Instant::now();
        let (timeout_ms, head, tail) = (limit.0.as_millis() as u64, room * 2 / 5, room * 3 / 5);
        let command = match is_check.then(|| check::strict(command)) {
            Some(Ok(strict)) => {
                env.extend(strict.env);
                strict.script
            }
            Some(Err(why)) => return Ok(Output::not_run(why)),
            None => command.to_owned(),
        };
        let ran = match self.ask(Request::Run { env, command, timeout_ms, head, tail }, pass).await? {
            Ok(Answer::Ran(ran)) if ran.head.len() <= head && ran.tail.len() <= tail => ran,
            Ok(_) => return Err(lost("the executor answered out of turn")),
            Err(why) if why.ends_with(&format!("(os error {})", Errno::NOEXEC.raw_os_error())) => {
                return Err(SandboxError::Unusable(format!(
                    "The image {} is for another architecture: {why}",
                    caps.image
                )));
            }
            Err(why) => return Ok(Output::not_run(why)),
        };
        let middle = match (ran.skipped, ran.highlights.as_str()) {
            (0, _) => String::new(),
            (skipped, "") => gap(skipped),
            (skipped, highlights) => {
                format!("{}[Among them:]\n{}[...]\n", gap(skipped), shorten(highlights, room / 4 + 800))
            }
        };
        let mut text = String::from_utf8_lossy(&[&ran.head, middle.as_bytes(), &ran.tail].concat()).into_owned();
        if ran.exit.is_none() {
            text += &format!("\n[It was stopped after {limit}, with every other process in the sandbox.]");
        }
        text.extend(ran.caps_hit.iter().take(3).map(|cap| cap_note(*cap, caps)));
        Ok(Output {
            page: (ran.skipped > 0).then_some(ran.page),
            exit: ran.exit,
            hit_a_cap: !ran.caps_hit.is_empty(),
            text,
            ms: started.elapsed().as_millis() as u64,
        })
    }
}

fn cap_note(cap: Cap, caps: &muster_proto::sandbox::Sandbox) -> String {
    let (what, key) = match cap {
        Cap::Memory => {
            (format!("A process was killed at the sandbox's memory cap of {}", caps.memory()), "`sandbox.memory`")
        }
        Cap::Pids => (
            format!("The sandbox's pids cap of {} processes was reached; all were stopped", caps.pids()),
            "`sandbox.pids`",
        ),
        Cap::Disk => (
            format!("The sandbox's disk cap of {} is reached. Delete something", caps.disk()),
            "`sandbox.disk`, of which /tmp has a quarter and /dev/shm a sixteenth",
        ),
    };
    format!("\n[{what}.]\n[That cap is {key}.]")
}
