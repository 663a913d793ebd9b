//! Runs one command in a fresh shell, within its time and with its output bounded.

mod escapes;

use std::{
    collections::VecDeque,
    io::{self, PipeReader, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{self, Pid, Signal, WaitOptions},
};

use self::escapes::Escapes;
use crate::{
    caps::Watch,
    highlights::highlights,
    protocol::{Cap, HOME, Ran},
};

const NON_INTERACTIVE: &[(&str, &str)] = &[
    ("CI", "true"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("EDITOR", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("HOME", HOME),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("TERM", "dumb"),
    ("USER", "muster"),
];
/// Makes the command, and not the executor, the one that dies when memory runs out.
/// It shares the command's first line, so that line numbers stay right.
const PRELUDE: &str = "echo 1000 2>/dev/null >/proc/self/oom_score_adj; ";
/// How much of each end of an output is kept for paging.
const KEPT: usize = 1 << 20;
const GRACE: Duration = Duration::from_millis(500);

static SHELL: LazyLock<&str> = LazyLock::new(|| {
    ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists()).unwrap_or("/bin/sh")
});

#[derive(Default)]
pub struct Shell {
    env: Vec<(String, String)>,
    /// Pipes that background processes still write to. Closing one would kill its writer.
    leftovers: VecDeque<PipeReader>,
    /// The last few outputs that were too long to give back, by number.
    outputs: VecDeque<(u32, Vec<u8>)>,
}

impl Shell {
    pub fn new(campaign: Vec<(String, String)>) -> Self {
        let path = format!("{HOME}/.local/bin:{}:/muster/bin", std::env::var("PATH").unwrap_or_default());
        let usual = NON_INTERACTIVE.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        // Without SHELL, bash looks the user up at each start.
        let found = [("PATH".into(), path), ("SHELL".into(), SHELL.to_string())];
        Self { env: usual.chain(found).chain(campaign).collect(), ..Self::default() }
    }

    /// `room` is how much of the output's head and tail to give back.
    pub fn run(
        &mut self,
        command: &str,
        env: Vec<(String, String)>,
        folder: &Path,
        limit: Duration,
        room: (usize, usize),
    ) -> io::Result<Ran> {
        let mut caps = Watch::begin();
        let (pipe, child) = self.spawn(command, &env, folder).or_else(|error| {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error);
            }
            kill_all();
            self.spawn(command, &env, folder)
        })?;
        let deadline = Instant::now() + limit;
        let mut output = Output { pipe: Some(pipe), ..Output::default() };
        let mut nap = Duration::from_micros(50);
        let exit = loop {
            if let Some(exit) = reap(Some(child)).exit {
                break Some(exit);
            }
            if Instant::now() >= deadline {
                kill_all();
                break None;
            }
            self.leftovers.retain_mut(|pipe| !matches!(read_ready(pipe, 0, &mut [0; 65_536]), Some(0)));
            let wait_ms = caps.look();
            if output.pipe.is_some() {
                output.read(wait_ms);
            } else {
                // The pipe closes just before the process can be reaped.
                sleep(nap);
                nap = (nap * 2).min(Duration::from_millis(wait_ms.unsigned_abs()));
            }
        };
        // Bounded, since a process in the background may write for ever.
        for _ in 0..32 {
            if !output.read(0) {
                break;
            }
        }
        self.leftovers.extend(output.pipe.take());
        if self.leftovers.len() > 32 {
            self.leftovers.pop_front();
        }
        let mut whole = output.head;
        if output.total > 2 * KEPT as u64 {
            whole.extend(b"\n[the middle of the output was not kept]\n");
        }
        whole.extend(output.tail);
        let caps_hit = caps.hit(&whole);
        if caps_hit.contains(&Cap::Pids) {
            kill_all();
        }
        let (head, rest) = whole.split_at(whole.len().min(room.0));
        let (middle, tail) = rest.split_at(rest.len().saturating_sub(room.1));
        let skipped = output.total - (head.len() + tail.len()) as u64;
        let (head, tail, highlights) =
            (head.to_vec().into(), tail.to_vec().into(), highlights(middle, (room.0 + room.1) / 4));
        let page = self.outputs.back().map_or(1, |(number, _)| number + 1);
        if skipped > 0 {
            self.outputs.drain(..self.outputs.len().saturating_sub(2));
            self.outputs.push_back((page, whole));
        }
        Ok(Ran { exit, head, skipped, tail, highlights, page, caps_hit })
    }

    pub fn output(&self, number: &str) -> io::Result<&[u8]> {
        let kept = self.outputs.iter().find(|(page, _)| number.parse() == Ok(*page));
        kept.map(|(_, whole)| &whole[..])
            .ok_or_else(|| io::Error::other("that output is no longer kept. Run the command again"))
    }

    fn spawn(&self, command: &str, env: &[(String, String)], folder: &Path) -> io::Result<(PipeReader, Pid)> {
        let (reader, writer) = io::pipe()?;
        // An earlier command may have removed it.
        std::fs::create_dir_all(folder)?;
        let child = Command::new(*SHELL)
            .args(["-c", &format!("{PRELUDE}{command}")])
            .envs(self.env.iter().chain(env).map(|(name, value)| (name, value)))
            .current_dir(folder)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()
            .map_err(|error| io::Error::new(error.kind(), format!("the shell did not start: {error}")))?;
        Ok((reader, Pid::from_child(&child)))
    }
}

#[derive(Default)]
struct Output {
    pipe: Option<PipeReader>,
    escapes: Escapes,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Output {
    /// Whether anything came within `wait_ms`.
    fn read(&mut self, wait_ms: i64) -> bool {
        let mut buffer = [0; 65_536];
        let Some(read) = self.pipe.as_mut().and_then(|pipe| read_ready(pipe, wait_ms, &mut buffer)) else {
            return false;
        };
        if read == 0 {
            self.pipe = None;
        }
        let plain = self.escapes.strip(&buffer[..read]);
        let (head, rest) = plain.split_at(plain.len().min(KEPT - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        self.tail.drain(..self.tail.len().saturating_sub(KEPT));
        self.total += plain.len() as u64;
        read > 0
    }
}

fn read_ready(pipe: &mut PipeReader, wait_ms: i64, buffer: &mut [u8]) -> Option<usize> {
    let wait = Timespec { tv_sec: 0, tv_nsec: wait_ms * 1_000_000 };
    let ready = poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&wait)).is_ok_and(|count| count > 0);
    ready.then(|| pipe.read(buffer).unwrap_or(0))
}

struct Reaped {
    exit: Option<i32>,
    children_left: bool,
}

/// Collects every dead child, and gives the exit code of `wanted` if it is among them.
fn reap(wanted: Option<Pid>) -> Reaped {
    let mut exit = None;
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if Some(pid) == wanted => {
                exit = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            }
            Ok(Some(_)) => {}
            Ok(None) => return Reaped { exit, children_left: true },
            Err(_) => return Reaped { exit, children_left: false },
        }
    }
}

/// Ends every other process in the sandbox, whatever its session: TERM, then KILL.
pub fn kill_all() {
    for (signal, patience) in [(Signal::TERM, GRACE), (Signal::KILL, GRACE * 10)] {
        // This is kill(-1), which spares the caller. It fails only if there is nobody to signal.
        let _ = process::kill_process_group(Pid::INIT, signal);
        let give_up = Instant::now() + patience;
        while reap(None).children_left && Instant::now() < give_up {
            sleep(Duration::from_millis(2));
        }
    }
}
