//! A real NATS, coordinator and workers, each a process of its own.

use std::{net::TcpStream, process::Command};

use serde_json::Value;

use crate::{Process, Project, server::free_port, wait_until};

pub struct Nats {
    pub port: u16,
    config: std::path::PathBuf,
    pub process: Process,
}

impl Nats {
    /// `settings` are further lines of its configuration.
    pub fn start(project: &Project, port: u16, settings: &str) -> Self {
        let name = format!("nats-{port}");
        let store = project.path().join(&name);
        let jetstream = format!("jetstream {{ store_dir: {store:?}, sync_interval: always }}");
        project.write(
            &format!("{name}.conf"),
            format!("server_name: {name}\nlisten: 127.0.0.1:{port}\n{jetstream}\n{settings}"),
        );
        let config = store.with_extension("conf");
        Self { port, process: Self::spawn(&config, port), config }
    }

    pub fn cluster(project: &Project) -> Vec<Self> {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
        let node = |port| {
            Self::start(
                project,
                free_port(),
                &format!("cluster {{ name: c, no_advertise: true, listen: 127.0.0.1:{port}, routes: {routes:?} }}"),
            )
        };
        ports.map(node).into()
    }

    fn spawn(config: &std::path::Path, port: u16) -> Process {
        let process = Process::start(Command::new("nats-server").arg("--config").arg(config));
        wait_until("NATS listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        process
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Self::spawn(&self.config, self.port);
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }
}

/// The project's commands go to this fleet. Fields drop in order, so the workers go first.
pub struct Fleet {
    pub workers: Vec<Process>,
    pub coordinator: Process,
    pub port: u16,
    pub nats: Vec<Nats>,
    pub project: Project,
}

impl Fleet {
    pub fn start(project: Project) -> Self {
        let nats = Nats::start(&project, free_port(), "");
        Self::on(project, vec![nats])
    }

    pub fn on(mut project: Project, nats: Vec<Nats>) -> Self {
        let port = free_port();
        let repos = project.path().join("repos").display().to_string();
        project.env.entry("MUSTER_ALLOWED_REPOS".into()).or_insert(repos);
        project.env.insert("MUSTER_SERVER".into(), format!("http://127.0.0.1:{port}"));
        let coordinator = start_coordinator(&project, &nats, port);
        let fleet = Self { workers: Vec::new(), coordinator, port, nats, project };
        wait_until("the coordinator leads", || fleet.http("GET", "/readyz", "", None).0 == 200);
        fleet
    }

    pub fn nats_urls(&self) -> String {
        urls(&self.nats)
    }

    pub fn new_coordinator(&self, port: u16) -> Process {
        start_coordinator(&self.project, &self.nats, port)
    }

    pub fn new_worker(&self, options: &str) -> Process {
        self.project.start(&format!("worker --nats {} {options}", self.nats_urls()))
    }

    pub fn add_worker(&mut self, slots: usize) {
        self.workers.push(self.new_worker(&format!("--slots {slots}")));
    }

    /// The status and the body. The status is 0 if nothing answers.
    pub fn http(&self, method: &str, path: &str, token: &str, body: Option<&Value>) -> (u16, String) {
        http(method, &format!("http://127.0.0.1:{}{path}", self.port), token, body)
    }

    /// A request with the token that may do everything, which must succeed.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let (status, text) = self.http(method, path, &self.project.env["MUSTER_TOKEN"], body);
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }
}

impl Drop for Fleet {
    /// A worker that drains removes its volumes.
    fn drop(&mut self) {
        let mut live: Vec<_> =
            self.workers.iter_mut().filter_map(|worker| worker.is_running().then_some(worker)).collect();
        live.iter().for_each(|worker| worker.signal(crate::process::Signal::TERM));
        let began = std::time::Instant::now();
        while live.iter_mut().any(|worker| worker.is_running()) && began.elapsed().as_secs() < 5 {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}

fn start_coordinator(project: &Project, nats: &[Nats], port: u16) -> Process {
    project.start(&format!("coordinator --nats {} --listen 127.0.0.1:{port}", urls(nats)))
}

fn urls(nats: &[Nats]) -> String {
    nats.iter().map(Nats::url).collect::<Vec<_>>().join(",")
}

pub fn http(method: &str, url: &str, token: &str, body: Option<&Value>) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args([
        "-sg",
        "--noproxy",
        "*",
        "-m",
        "60",
        "-w",
        "%{http_code}",
        "-X",
        method,
        url,
        "-H",
        &format!("Authorization: Bearer {token}"),
    ]);
    let file = tempfile::NamedTempFile::new().unwrap();
    if let Some(body) = body {
        std::fs::write(&file, body.to_string()).unwrap();
        curl.args(["-H", "Content-Type: application/json", "--data-binary", &format!("@{}", file.path().display())]);
    }
    let mut text = Process::start(&mut curl).wait().stdout;
    let status = text.split_off(text.len() - 3).parse().unwrap();
    (status, text)
}
