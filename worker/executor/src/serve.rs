//! Reads requests from stdin and answers on stdout, until stdin closes.

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    time::Duration,
};

use rustix::process::{self, DumpableBehavior};

use crate::{
    command::Shell,
    files::{Files, page},
    protocol::{Answer, HOME, Reply, Request, WORKSPACE, frame},
    tree::Tree,
    unpack::unpack,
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

    let (sender, requests) = sync_channel(4);
    // Started now, since no thread can start once a command has used up the pids.
    std::thread::spawn(move || {
        let _ = listen(&sender);
        std::process::exit(0)
    });
    let mut executor =
        Executor { tree: Tree::new(WORKSPACE.into()), shell: Shell::default(), folder: WORKSPACE.into() };
    // A worker that died before it attached never closes stdin.
    let mut patience = Duration::from_secs(60);
    while let Ok(request) = requests.recv_timeout(patience) {
        patience = Duration::MAX;
        let reply = executor.answer(request, &requests);
        let mut stdout = io::stdout().lock();
        stdout.write_all(&frame(&reply))?;
        stdout.flush()?;
    }
    Ok(())
}

fn listen(requests: &SyncSender<Request>) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    loop {
        let mut length = [0; 4];
        stdin.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        stdin.read_exact(&mut bytes)?;
        requests.send(postcard::from_bytes(&bytes).map_err(io::Error::other)?).map_err(io::Error::other)?;
    }
}

struct Executor {
    tree: Tree,
    shell: Shell,
    /// Where commands and relative paths start.
    folder: PathBuf,
}

impl Executor {
    fn answer(&mut self, request: Request, requests: &Receiver<Request>) -> Reply {
        let done = |()| Answer::Text(String::new());
        let files = Files { tree: &self.tree, folder: &self.folder };
        let answer = match request {
            Request::Ping | Request::Chunk(_) => Ok(done(())),
            Request::Unpack => unpack(requests).map(done),
            Request::Begin { folder, env } => self.begin(&folder, env).map(done),
            Request::Apply(changes) => self.tree.apply(changes).map(done),
            Request::Scan => Ok(Answer::Changes(self.tree.scan(true))),
            Request::Forget => Ok(Answer::Changes(self.tree.scan(false))),
            Request::Run { command, env, timeout_ms, head, tail } => self
                .shell
                .run(&command, env, &self.folder, Duration::from_millis(timeout_ms), (head, tail))
                .map(Answer::Ran),
            Request::List { path } => files.list(&path).map(Answer::Text),
            Request::Read { path, first, lines, bytes } => match path.strip_prefix("output:") {
                Some(number) => {
                    self.shell.output(number).and_then(|text| page(text, first, lines, bytes)).map(Answer::Text)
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

    fn begin(&mut self, folder: &str, env: Vec<(String, String)>) -> io::Result<()> {
        self.folder = Path::new(WORKSPACE).join(folder).components().collect();
        if !self.folder.canonicalize().is_ok_and(|real| real == self.folder && real.is_dir()) {
            return Err(io::Error::other(format!("the base commit has no folder {folder:?}")));
        }
        self.shell = Shell::new(env);
        self.tree.track();
        Ok(())
    }
}
