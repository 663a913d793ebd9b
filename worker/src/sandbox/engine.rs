//! The Docker engine: starts sandboxes, and removes what Muster's workers left behind.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bollard::{
    Docker,
    query_parameters::{
        AttachContainerOptions, ListContainersOptions, ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
    },
};
use futures::{TryFutureExt, future::join_all};
use jiff::Timestamp;
use muster_proto::{
    ids::{RunId, unique},
    task_spec::TaskSpec,
};
use tokio::sync::{Mutex, watch};

use super::{
    Sandbox, SandboxError, container,
    image::{Image, files_for},
    lost,
};
use crate::{egress::ClientSettings, metrics};

/// On each container and volume. Its value tells one worker's from another's.
const OWNER: &str = "muster.owner";
/// A container that has not started by then has lost its worker.
const ABANDONED_AFTER: i64 = 30;
const VOLUMES_KEPT: i64 = 3600;

/// A prepared image, and when its name was last looked up.
type Slot = Arc<Mutex<Option<(Arc<Image>, Instant)>>>;

pub struct Engine {
    pub(super) docker: Docker,
    pub version: String,
    pub cpus: u64,
    pub memory: u64,
    pub(crate) client_settings: Arc<ClientSettings>,
    owner: String,
    /// By the campaign's fingerprint and the image's name.
    images: Mutex<HashMap<String, Slot>>,
    pub(super) activity: watch::Sender<Option<String>>,
    /// How long to wait for a registry that is busy or out of reach.
    pub(crate) pull_patience: Duration,
    pub(super) fault: watch::Sender<Option<String>>,
    /// When the last probe began.
    pub(super) probed: Mutex<tokio::time::Instant>,
    /// Probes after a fault, since a run's sandbox last started.
    pub(super) recoveries: AtomicU32,
}

impl Engine {
    pub async fn connect() -> Result<Self, SandboxError> {
        let connect = || async {
            let docker = Docker::connect_with_defaults()?.negotiate_version().await?;
            Ok((docker.info().await?, docker))
        };
        let (info, docker) = answered(Duration::from_secs(45), connect).await?;
        Ok(Self {
            docker,
            version: info.server_version.unwrap_or_default(),
            cpus: info.ncpu.unwrap_or(1).max(1).unsigned_abs(),
            memory: info.mem_total.unwrap_or(0).unsigned_abs(),
            owner: unique(),
            client_settings: Arc::default(),
            images: Mutex::default(),
            activity: watch::Sender::default(),
            pull_patience: Duration::from_secs(15),
            fault: watch::Sender::default(),
            probed: Mutex::new(tokio::time::Instant::now()),
            recoveries: AtomicU32::default(),
        })
    }

    pub fn activity(&self) -> Option<String> {
        self.activity.borrow().clone()
    }

    pub(super) fn labels(&self) -> HashMap<String, String> {
        HashMap::from([(OWNER.into(), self.owner.clone())])
    }

    /// The work's image, pulled and prepared once however many runs want it.
    pub(crate) async fn image(
        &self,
        work: &TaskSpec,
        fingerprint: &str,
        is_learning: bool,
    ) -> Result<Arc<Image>, SandboxError> {
        let key = format!("{fingerprint} {is_learning} {}", work.sandbox.image);
        let slot = {
            let mut images = self.images.lock().await;
            if images.len() > 64 {
                images.retain(|other, _| other.starts_with(fingerprint));
            }
            images.entry(key).or_default().clone()
        };
        let (mut slot, name) = (slot.lock().await, &work.sandbox.image);
        if let Some((image, checked)) = slot.as_mut().filter(|(image, _)| !image.is_spoilt.load(Relaxed)) {
            if checked.elapsed() < Duration::from_secs(1) {
                return Ok(image.clone());
            }
            // The tag may have been built again.
            if self.insist(|| self.find_or_pull(name)).await?.is_ok_and(|found| found.id.as_ref() == Some(&image.id)) {
                *checked = Instant::now();
                return Ok(image.clone());
            }
        }
        let files = files_for(work, is_learning).await?;
        let image = Arc::new(self.insist(|| self.prepare(name, &files)).await?.map_err(|why| unusable(work, &why))?);
        image.has_worked.store(
            slot.as_ref().is_some_and(|(earlier, _)| earlier.id == image.id && earlier.has_worked.load(Relaxed)),
            Relaxed,
        );
        Ok(slot.insert((image, Instant::now())).0.clone())
    }

    pub(crate) async fn start(&self, image: &Image, work: &TaskSpec, run: &RunId) -> Result<Sandbox, SandboxError> {
        let started = Instant::now();
        match self.insist(|| self.launch(image, &work.sandbox, run)).await? {
            Ok(sandbox) => {
                metrics::SANDBOX_START.with_label_values(&[""; 0]).observe(started.elapsed().as_secs_f64());
                image.has_worked.store(true, Relaxed);
                self.recoveries.store(0, Relaxed);
                Ok(sandbox)
            }
            Err(why) => {
                image.is_spoilt.store(true, Relaxed);
                Err(if image.has_worked.load(Relaxed) { SandboxError::Lost(why) } else { unusable(work, &why) })
            }
        }
    }

    pub(super) async fn launch(
        &self,
        image: &Image,
        caps: &muster_proto::sandbox::Sandbox,
        run: &RunId,
    ) -> Result<Sandbox, SandboxError> {
        let mut labels = self.labels();
        labels.insert("muster.run".into(), run.to_string());
        let created = self
            .docker
            .create_container(None, container::sandbox(image, caps, self.cpus, labels))
            .await
            .map_err(lost)?;
        let launch = async {
            // Docker only warns when it drops a cap. What it says of forwarding is about networks, of which there are none.
            if let Some(warning) = created.warnings.iter().find(|warning| !warning.contains("forwarding")) {
                return Err(SandboxError::Unusable(format!(
                    "Docker cannot give a sandbox all that it needs: {warning}"
                )));
            }
            let options =
                AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
            let mut sandbox =
                Sandbox::new(self.docker.attach_container(&created.id, Some(options)).await.map_err(lost)?);
            self.docker.start_container(&created.id, None).await.map_err(lost)?;
            sandbox.ping().await?;
            Ok(sandbox)
        };
        let launched = launch.await;
        if launched.is_err() {
            self.remove(&created.id).await;
        }
        launched
    }

    /// Starts a sandbox for the work and runs a command in it, to show that both can be done.
    pub async fn try_out(&self, work: &TaskSpec) -> Result<(), SandboxError> {
        let tried = async {
            let image = self.image(work, "", false).await?;
            let mut sandbox = self.start(&image, work, &RunId::generate()).await?;
            match sandbox.run("true", work.sandbox.command_timeout(), Default::default(), &work.sandbox).await? {
                output if output.exit == Some(0) => Ok(()),
                output => Err(SandboxError::Unusable(output.text)),
            }
        };
        let tried = tried.await;
        self.clean_up().await;
        tried
    }

    pub(super) async fn remove(&self, container: &str) {
        // It may be gone already. If not, a later sweep tries again.
        let _ = self
            .docker
            .remove_container(container, Some(RemoveContainerOptions { force: true, v: true, link: false }))
            .await;
    }

    /// Removes all of this worker's containers and volumes.
    pub(crate) async fn clean_up(&self) {
        let label = format!("{OWNER}={}", self.owner);
        let clean = async {
            while let containers @ [_, ..] = &self.containers(&[("label", &label)]).await[..] {
                join_all(containers.iter().map(|(id, _)| self.remove(id))).await;
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            self.remove_volumes(&label, i64::MAX).await;
        };
        let _ = tokio::time::timeout(Duration::from_secs(20), clean).await;
    }

    /// Removes what a killed worker cannot: containers that never started, and volumes that nothing uses.
    pub(crate) async fn sweep(&self) {
        let now = Timestamp::now().as_second();
        for (id, created) in self.containers(&[("label", OWNER), ("status", "created")]).await {
            if now - created > ABANDONED_AFTER {
                self.remove(&id).await;
            }
        }
        // A worker that still wants one fills new ones.
        self.remove_volumes(OWNER, now - VOLUMES_KEPT).await;
    }

    async fn containers(&self, by: &[(&str, &str)]) -> Vec<(String, i64)> {
        let options = ListContainersOptions { all: true, filters: filters(by), ..Default::default() };
        let all = self.docker.list_containers(Some(options)).await.unwrap_or_default();
        all.into_iter().filter_map(|container| container.id.zip(container.created)).collect()
    }

    async fn remove_volumes(&self, label: &str, made_before: i64) {
        let options = ListVolumesOptions { filters: filters(&[("label", label), ("dangling", "true")]) };
        let listed = self.docker.list_volumes(Some(options)).await;
        for volume in listed.ok().and_then(|list| list.volumes).unwrap_or_default() {
            let made = volume.created_at.and_then(|time| time.parse::<Timestamp>().ok());
            if made.is_none_or(|made| made.as_second() < made_before) {
                let _ = self.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await;
            }
        }
    }
}

fn filters(by: &[(&str, &str)]) -> Option<HashMap<String, Vec<String>>> {
    Some(by.iter().map(|(key, value)| (key.to_string(), vec![value.to_string()])).collect())
}

fn unusable(work: &TaskSpec, why: &str) -> SandboxError {
    SandboxError::Unusable(format!("No sandbox starts from {}: {why}", work.sandbox.image))
}

/// Asks a second time, since one connection may be dropped.
pub(super) async fn answered<T, F: Future<Output = Result<T, bollard::errors::Error>>>(
    limit: Duration,
    request: impl Fn() -> F,
) -> Result<T, SandboxError> {
    match tokio::time::timeout(limit, request().or_else(|_| request())).await {
        Ok(answer) => answer.map_err(|error| SandboxError::NoDocker(error.to_string())),
        Err(_) => Err(SandboxError::NoDocker(format!("no answer in {} s", limit.as_secs()))),
    }
}
