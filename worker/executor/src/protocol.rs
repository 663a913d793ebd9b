//! Each message is a big-endian `u32` length and that many bytes of postcard. One reply follows each request.
//! Packets go both ways beside them, while a command runs.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf;

pub const WORKSPACE: &str = "/sandbox/repo";
pub const HOME: &str = "/sandbox/home";
pub const FILES: &str = "/muster/files";
/// How the one error of `Begin` that is the task's own starts.
pub const NO_FOLDER: &str = "the base commit has no folder";
pub const LARGEST_FRAME: usize = 96 << 20;
/// The most that one scan reports of changed files' contents.
pub const MOST_CHANGED_BYTES: u64 = 32 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Ping,
    /// The base commit's checkout follows: tar archives, in chunks. An empty chunk ends them.
    Unpack,
    Chunk(ByteBuf),
    /// Sets up what commands run in.
    Begin {
        folder: String,
        env: Vec<(String, String)>,
        /// Settings for package managers: paths, and their text.
        files: Vec<(String, String)>,
        /// Where to take connections for the worker.
        listeners: Vec<SocketAddr>,
    },
    Packet(Packet),
    /// Ends every process and deletes every file, so that another repository can be scanned.
    Wipe,
    Apply(Vec<Change>),
    /// Reports what changed since the last scan.
    Scan,
    /// The same without contents, for changes that are no part of the patch.
    Forget,
    Run {
        env: Vec<(String, String)>,
        command: String,
        timeout_ms: u64,
        head: usize,
        tail: usize,
    },
    List {
        path: String,
    },
    Read {
        path: String,
        first: usize,
        lines: usize,
        bytes: usize,
    },
    Search {
        pattern: String,
        path: String,
        glob: Option<String>,
    },
    Edit {
        path: String,
        old: String,
        new: String,
        all: bool,
    },
    /// Refused if the file's hash is no longer the one in `seen`.
    Write {
        path: String,
        content: String,
        seen: Vec<(String, String)>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Packet {
    /// From the executor. `listener_index` is a place in `listeners`.
    Open { id: u32, listener_index: usize },
    /// Empty when its sender has no more.
    Data { id: u32, bytes: ByteBuf },
    /// One `Data` was passed on, so another may be sent.
    Taken { id: u32 },
}

/// What the executor sends.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Reply(Reply),
    Packet(Packet),
}

/// An `Err` is the request's own failure, in words for the model.
pub type Reply = Result<Answer, String>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Text(String),
    File(FileAnswer),
    Changes(Vec<Change>),
    Ran(Ran),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FileAnswer {
    pub text: String,
    /// From the workspace's root.
    pub path: String,
    pub hash_before: String,
    pub hash: String,
    /// Nothing was written. `text` has the fresh contents.
    pub stale: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub path: ByteBuf,
    /// Whether the base commit has the path.
    pub tracked: bool,
    pub now: Content,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Content {
    File { bytes: ByteBuf, executable: bool },
    Link(ByteBuf),
    Deleted,
    Unavailable(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ran {
    /// Absent after a time-out.
    pub exit: Option<i32>,
    pub head: ByteBuf,
    /// The number of bytes between `head` and `tail`.
    pub skipped: u64,
    pub tail: ByteBuf,
    /// The errors and the warnings, grouped, from between them.
    pub highlights: String,
    /// The whole can be read as the file `output:N`.
    pub page: u32,
    pub caps_hit: Vec<Cap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cap {
    Memory,
    Pids,
    Disk,
}

pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).expect("a Vec has room");
    let length = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}
