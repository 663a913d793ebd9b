//! Reads requests from stdin and answers on stdout, until stdin closes.

use std::{
    fs,
    io::{self, Read, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    time::Duration,
};

use regex::bytes::Regex;
use rustix::process::{self, DumpableBehavior};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{
    command::{Shell, kill_all},
    files::Files,
    listeners::{self, Notice},
    protocol::{Answer, HOME, Message, NO_FOLDER, Reply, Request, WORKSPACE, frame},
    tree::Tree,
};

pub fn serve() -> io::Result<()> {
    // A time-out kills every process in sight, which is right only inside a container.
    if !process::getpid().is_init() {
        return Err(io::Error::other("the executor runs only as PID 1 of a sandbox"));
    }
    // Commands have the same uid. This keeps them out of /proc/1/fd and /proc/1/mem.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if !Path::new("/bin/sh").exists() {
        return Err(io::Error::other("the image has no /bin/sh"));
    }
    if !fs::metadata("/etc/hosts").is_ok_and(|hosts| hosts.len() > 0) {
        return Err(io::Error::other("the sandbox's /etc volume is not filled"));
    }
    fs::create_dir_all(WORKSPACE)?;
    fs::create_dir_all(HOME)?;
    std::env::set_current_dir("/sandbox")?;

    let (sender, requests) = sync_channel(4);
    let (notices, unheard) = unbounded_channel();
    let packets = notices.clone();
    // Started now, since no thread can start once a command has used up the pids.
    std::thread::spawn(move || {
        let _ = listen(&sender, &packets);
        std::process::exit(0)
    });
    let mut executor = Executor {
        tree: Tree::new(WORKSPACE.into()),
        shell: Shell::default(),
        folder: WORKSPACE.into(),
        searched: None,
        notices,
        unheard: Some(unheard),
    };
    // A worker that died before it attached never closes stdin.
    let mut patience = Duration::from_secs(60);
    while let Ok(request) = requests.recv_timeout(patience) {
        patience = Duration::MAX;
        send(&Message::Reply(executor.answer(request, &requests)))?;
    }
    Ok(())
}

pub fn send(message: &Message) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(&frame(message))?;
    stdout.flush()
}

fn listen(requests: &SyncSender<Request>, packets: &UnboundedSender<Notice>) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    // Only for speed, with a large checkout.
    let _ = rustix::pipe::fcntl_setpipe_size(&stdin, 1 << 18);
    loop {
        let mut length = [0; 4];
        stdin.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        stdin.read_exact(&mut bytes)?;
        match postcard::from_bytes(&bytes).map_err(io::Error::other)? {
            Request::Packet(packet) => drop(packets.send(Notice::Packet(packet))),
            request => requests.send(request).map_err(io::Error::other)?,
        }
    }
}

struct Executor {
    tree: Tree,
    shell: Shell,
    /// Where commands and relative paths start.
    folder: PathBuf,
    searched: Option<Regex>,
    notices: UnboundedSender<Notice>,
    /// Until `Begin` says whether there are listeners.
    unheard: Option<UnboundedReceiver<Notice>>,
}

impl Executor {
    fn answer(&mut self, request: Request, requests: &Receiver<Request>) -> Reply {
        let done = |()| Answer::Text(String::new());
        let mut files = Files { tree: &self.tree, folder: &self.folder, searched: &mut self.searched };
        let answer = match request {
            Request::Ping | Request::Chunk(_) | Request::Packet(_) => Ok(done(())),
            Request::Unpack => self.tree.unpack(requests).map(done),
            Request::Begin { folder, env, files, listeners } => {
                self.connect(files, &listeners).and_then(|()| self.begin(&folder, env)).map(done)
            }
            Request::Wipe => self.wipe().map(done),
            Request::Apply(changes) => self.tree.apply(changes).map(done),
            Request::Scan => Ok(Answer::Changes(self.tree.scan(true))),
            Request::Forget => Ok(Answer::Changes(self.tree.scan(false))),
            Request::Run { command, env, timeout_ms, head, tail } => {
                let _ = self.notices.send(Notice::CommandRuns(true));
                let ran = self.shell.run(&command, env, &self.folder, Duration::from_millis(timeout_ms), (head, tail));
                let _ = self.notices.send(Notice::CommandRuns(false));
                ran.map(Answer::Ran)
            }
            Request::List { path } => files.list(&path).map(Answer::Text),
            Request::Read { path, first, lines, bytes } => match path.strip_prefix("output:") {
                Some(number) => {
                    self.shell.output(number).and_then(|text| files.page(text, first, lines, bytes)).map(Answer::Text)
                }
                None => files.read(&path, first, lines, bytes).map(Answer::File),
            },
            Request::Search { pattern, path, glob } => files.search(&pattern, &path, glob.as_deref()).map(Answer::Text),
            Request::Edit { path, old, new, all } => files.edit(&path, &old, &new, all).map(Answer::File),
            Request::Write { path, content, seen } => files.write(&path, &content, &seen).map(Answer::File),
        };
        answer.map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull => "the sandbox's disk cap is reached".to_owned(),
            _ => error.to_string(),
        })
    }

    fn wipe(&mut self) -> io::Result<()> {
        kill_all();
        for folder in ["/sandbox", "/tmp", "/dev/shm", "/dev/mqueue"] {
            for entry in fs::read_dir(folder).into_iter().flatten() {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    fs::remove_dir_all(entry.path())?
                } else {
                    fs::remove_file(entry.path())?
                }
            }
        }
        self.tree = Tree::new(WORKSPACE.into());
        [WORKSPACE, HOME].into_iter().try_for_each(fs::create_dir)
    }

    fn connect(&mut self, files: Vec<(String, String)>, addresses: &[SocketAddr]) -> io::Result<()> {
        for (path, text) in files {
            Path::new(&path).parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, text)?;
        }
        self.unheard
            .take()
            .filter(|_| !addresses.is_empty())
            .map_or(Ok(()), |notices| listeners::open(addresses, notices))
    }

    fn begin(&mut self, folder: &str, env: Vec<(String, String)>) -> io::Result<()> {
        self.folder = Path::new(WORKSPACE).join(folder).components().collect();
        if !self.folder.canonicalize().is_ok_and(|real| real == self.folder && real.is_dir()) {
            return Err(io::Error::other(format!("{NO_FOLDER} {folder:?}")));
        }
        self.shell = Shell::new(env);

        Ok(())
    }
}
