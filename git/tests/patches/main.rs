//! The executor's scans and the patch that is made of them, against real git. No container is needed for that.

mod cases;
mod random;

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc,
};

use muster_executor::{
    Tree,
    protocol::{self, Request},
};
use muster_git::{Cache, Error, Snapshot};
use muster_proto::{
    event::{Changes, Content},
    network::Network,
    units::Blob,
};
use tempfile::TempDir;

/// Gives the output, whether or not the commands fail.
fn sh(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir(folder).env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
    shell.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CEILING_DIRECTORIES", std::env::temp_dir());
    for role in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{role}_NAME"), "A").env(format!("GIT_{role}_EMAIL"), "a@localhost");
    }
    String::from_utf8_lossy(&shell.output().expect("sh starts").stdout).into_owned()
}

struct Base {
    folder: TempDir,
    snapshot: Snapshot,
    /// What a sandbox is sent.
    archives: Vec<u8>,
}

impl Base {
    /// One commit, of what `script` stages.
    async fn new(script: &str) -> io::Result<Self> {
        let folder = TempDir::new()?;
        sh(folder.path(), &format!("git init -q --template= -b main repo; cd repo\n{script}\ngit commit -qm base"));
        let cache = Cache::new(&folder.path().join("cache"), Vec::new(), &Network::default())?;
        let repo = folder.path().join("repo").display().to_string().into();
        let snapshot = cache.snapshot(&repo, None).await.map_err(io::Error::other)?;
        let (mut reader, writer) = io::pipe()?;
        let reading = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes).map(|_| bytes)
        });
        snapshot.checkout().write(writer).await.map_err(io::Error::other)?;
        Ok(Self { folder, snapshot, archives: reading.join().expect("it reads")? })
    }

    fn new_folder(&self) -> PathBuf {
        tempfile::tempdir_in(self.folder.path()).expect("room for a folder").keep()
    }

    fn sandbox(&self) -> Sandbox {
        let root = self.new_folder();
        let (chunks, requests) = mpsc::channel();
        chunks.send(Request::Chunk(self.archives.clone().into())).expect("it is received");
        drop(chunks);
        let mut tree = Tree::new(root.clone());
        tree.unpack(&requests).expect("it unpacks");
        Sandbox { root, tree, changes: Changes::new() }
    }

    /// A fresh sandbox with the same changes, as after a crash.
    fn restore(&self, lost: Sandbox) -> Sandbox {
        let changes = lost.changes.iter().map(|(path, now)| {
            let now = match now.clone() {
                Content::File { bytes, executable } => protocol::Content::File { bytes: bytes.0.into(), executable },
                Content::Link { target } => protocol::Content::Link(target.0.into()),
                Content::Deleted => protocol::Content::Deleted,
                Content::Unavailable { .. } | Content::Edited { .. } => {
                    protocol::Content::File { bytes: Default::default(), executable: false }
                }
            };
            protocol::Change { path: path.0.clone().into(), tracked: false, now }
        });
        let mut fresh = self.sandbox();
        fresh.tree.apply(changes.collect()).expect("the changes apply");
        fresh.tree.scan(false);
        Sandbox { changes: lost.changes, ..fresh }
    }

    /// The output of `script` in a copy of the repository whose index has the patch, or why there is no patch.
    async fn patched(&self, sandbox: &Sandbox, script: &str) -> Result<String, String> {
        let patch = match self.snapshot.patch(&sandbox.changes).await {
            Err(Error::Task(failure)) => return Err(failure.detail),
            other => other.expect("git runs"),
        };
        let folder = self.new_folder();
        fs::write(folder.join("patch"), patch.text).expect("room for the patch");
        Ok(sh(&folder, &format!("cp -r ../repo/.git .; git apply --cached --allow-empty patch && {script}")))
    }
}

struct Sandbox {
    root: PathBuf,
    tree: Tree,
    changes: Changes,
}

impl Sandbox {
    /// Runs a script or one step of an agent.
    fn step(&mut self, script: &str) {
        sh(&self.root, script);
        self.changes.extend(self.tree.scan(true).into_iter().map(|change| {
            let now = match change.now {
                protocol::Content::File { bytes, executable } => {
                    Content::File { bytes: Blob(bytes.into_vec()), executable }
                }
                protocol::Content::Link(target) => Content::Link { target: Blob(target.into_vec()) },
                protocol::Content::Deleted => Content::Deleted,
                protocol::Content::Unavailable(why) => Content::Unavailable { why },
            };
            (Blob(change.path.into_vec()), now)
        }));
    }
}
