//! Runs git.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt, path::Path, process::Stdio};

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use crate::Error;

/// Set by git for its hooks, and wrong for any other repository.
const REPOSITORY_VARIABLES: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
];

pub struct Git {
    command: Command,
    verb: String,
    most_output: usize,
    strict: bool,
}

impl Git {
    /// With the user's environment and configuration.
    pub fn as_user(folder: &Path, verb: &str) -> Self {
        let mut command = Command::new("git");
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        command.current_dir(folder).env("LC_ALL", "C").stdout(Stdio::piped());
        command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", verb]);
        Self { command, verb: verb.to_owned(), most_output: usize::MAX, strict: false }
    }

    /// In one of Muster's own repositories, with nothing of the user's.
    pub fn isolated(repository: &Path, verb: &str) -> Self {
        let mut git = Self::as_user(repository, verb);
        git.command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_DIR", repository)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ATTR_NOSYSTEM", "1")
            .env("GIT_LITERAL_PATHSPECS", "1")
    }

    pub fn args<S: AsRef<OsStr>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Lets it read another repository's objects.
    pub fn borrowing(self, objects: &Path) -> Self {
        // Quoted, since a colon in it would start a second path.
        let escaped = objects.as_os_str().as_bytes().replace("\\", "\\\\").replace("\"", "\\\"");
        self.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", OsStr::from_bytes(&[b"\"", &escaped[..], b"\""].concat()))
    }

    pub fn within(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn output_to(mut self, pipe: io::PipeWriter) -> Self {
        self.command.stdout(pipe);
        self
    }

    /// A warning counts as a failure.
    pub fn strict(self) -> Self {
        Self { strict: true, ..self }
    }

    /// Once it has written this many bytes, it is stopped, and they are its output.
    pub fn at_most(self, most_output: usize) -> Self {
        Self { most_output, ..self }
    }

    pub async fn run(self) -> Result<Vec<u8>, Error> {
        self.feed(&[]).await
    }

    /// Runs it with `input` on stdin.
    pub async fn feed(mut self, input: &[u8]) -> Result<Vec<u8>, Error> {
        // In its own process group, so that Ctrl-C reaches Muster alone and ssh can be ended with git.
        self.command.process_group(0).stdin(Stdio::piped()).stderr(Stdio::piped());
        let spawned = self.command.spawn();
        let mut child = spawned.map_err(|error| io::Error::new(error.kind(), format!("git did not start: {error}")))?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // Git's own message says more than a broken pipe would.
                let _ = stdin.write_all(input).await;
            }
        };
        let stdout = read(child.stdout.take(), self.most_output);
        let ((), stdout, output) = tokio::join!(feed, stdout, child.wait_with_output());
        group.0 = None;
        let (stdout, output) = (stdout?, output?);
        let stderr = output.stderr.trim().to_str_lossy().into_owned();
        match output.status.success() && (stderr.is_empty() || !self.strict) {
            true => Ok(stdout),
            // The closed pipe ended it.
            false if stdout.len() == self.most_output => Ok(stdout),
            false if output.status.code().is_none() => {
                Err(io::Error::other(format!("git {} ended by {}", self.verb, output.status)).into())
            }
            false if stderr.contains("No space left on device") => Err(io::Error::other(stderr).into()),
            false => Err(Error::Git { verb: self.verb, stderr }),
        }
    }

    pub async fn line(self) -> Result<String, Error> {
        Ok(self.run().await?.trim().to_str_lossy().into_owned())
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(most as u64).read_to_end(&mut bytes).await?;
    }
    // Growing leaves up to as much again unused, and a patch is kept for long.
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// Ends a command that is no longer awaited. TERM lets git remove its lock files.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::TERM);
            let _ = kill_process_group(group, Signal::CONT);
        }
    }
}

pub async fn version() -> Result<String, Error> {
    Git::as_user(Path::new("/"), "version").line().await
}
