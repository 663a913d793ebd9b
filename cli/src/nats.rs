//! Local mode's private NATS: a child process that stops when `muster` does.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::config::Config;
use muster_worker::Engine;
use rustix::process::{self, Pid, Signal};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{Exit, local, output};

pub struct Server {
    child: Child,
    pub url: String,
}

/// An installed `nats-server`, or one copied out of the official image.
pub async fn program(config: &Config) -> Result<PathBuf> {
    let own = config.state_dir.join("nats-server");
    let path = std::env::var_os("PATH").unwrap_or_default();
    // `deploy/demo` unpacks one there.
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(std::env::home_dir().map(|it| it.join(".cache")));
    let tools = cache.map(|cache| cache.join("muster-tools/bin"));
    let folders = std::env::split_paths(&path).chain(tools).chain(["/usr/sbin".into(), config.state_dir.clone()]);
    if let Some(found) = folders.map(|folder| folder.join("nats-server")).find(|program| program.is_file()) {
        return Ok(found);
    }
    output::note(format!("Copying nats-server out of the image {}", config.nats_image));
    let copy = async { Engine::connect().await?.copy_out(&config.nats_image, "/nats-server").await };
    let bytes = copy
        .await
        .context("nats-server is not installed: install 2.10.23 or newer, or let Docker pull `nats_image`")?;
    local::make_state_dir(&config.state_dir)?;
    let draft = own.with_extension("part");
    fs::write(&draft, bytes)?;
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755))?;
    fs::rename(draft, &own)?;
    Ok(own)
}

impl Server {
    /// Must be awaited on the main thread: the kernel stops the child when the thread that started it ends.
    /// The child holds `lock` too, so that no other NATS opens the store before this one has closed it.
    pub async fn start(config: &Config, token: &SecretString, lock: &fs::File) -> Result<Self> {
        let program = program(config).await?;
        let folder = config.state_dir.join("nats");
        let ports = folder.join("ports");
        let _ = fs::remove_dir_all(&ports);
        fs::create_dir_all(&ports)?;
        let settings = json!({
            "listen": "127.0.0.1:-1",
            "authorization": {"token": token.expose_secret()},
            "ports_file_dir": "ports",
            // The disk is the limit. NATS's own is three quarters of what is free, however much it has stored.
            "jetstream": {"store_dir": ".", "sync_interval": "always", "max_file_store": 1_u64 << 50},
        });
        local::write_private(&folder.join("server.conf"), &output::pretty(&settings)?)?;
        let log = folder.join("server.log");
        let mut child = Command::new("/proc/self/exe")
            .args(["private-nats", &std::process::id().to_string()])
            .args([&std::path::absolute(&program)?, Path::new("server.conf")])
            .current_dir(&folder)
            .env_clear()
            // Otherwise its heap grows to twice the files that it has cached, and each thread reserves another.
            .envs([("GOMEMLIMIT", "400MiB"), ("MALLOC_ARENA_MAX", "1")])
            .stdin(lock.try_clone()?)
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log)?)
            // Ctrl-C must not stop it before the runs have reached their checkpoints.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        loop {
            let file = fs::read_dir(&ports)?.flatten().find_map(|entry| fs::read(entry.path()).ok());
            let listed = file.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()).unwrap_or_default();
            if let Some(url) = listed["nats"][0].as_str() {
                return Ok(Self { child, url: url.to_owned() });
            }
            if child.try_wait()?.is_some() {
                let said = fs::read_to_string(log).unwrap_or_default();
                let version = version(&program).await.unwrap_or_default();
                bail!(
                    "{} ({version}) did not start, and Muster needs 2.10.23 or newer:\n{}",
                    program.display(),
                    said.trim()
                );
            }
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
    }

    pub async fn exited(&mut self) {
        let _ = self.child.wait().await;
    }

    pub async fn stop(mut self) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = process::kill_process(pid, Signal::INT);
        }
        let _ = tokio::time::timeout(Duration::from_secs(5), self.exited()).await;
    }
}

pub async fn version(program: &Path) -> Result<String> {
    let said = Command::new(program).arg("--version").output().await?.stdout;
    Ok(String::from_utf8_lossy(&said).trim().trim_start_matches("nats-server: v").to_owned())
}

/// Asks to be stopped with `parent`, and then becomes the server. A kill could cut short the overwriting of a message.
pub fn become_server(parent: i32, program: &Path, config: &Path) -> Result<Exit> {
    process::set_parent_process_death_signal(Some(Signal::TERM))?;
    ensure!(process::getppid() == Pid::from_raw(parent), "muster has already exited");
    Err(std::process::Command::new(program).arg("--config").arg(config).exec().into())
}
