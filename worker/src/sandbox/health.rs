//! Tells a fault of Docker from a fault of a campaign's image, by starting a sandbox that needs no such image.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use bollard::{
    errors::Error::DockerResponseServerError,
    query_parameters::{CreateImageOptions, InspectImageOptions},
};
use futures::TryStreamExt;
use muster_proto::{backoff::Backoff, ids::RunId};
use tokio::time::{Instant, sleep, timeout};

use super::{Engine, SandboxError, engine::answered, image::archive, lost};

/// Made on the spot, and kept. It holds one empty file.
const PROBE_IMAGE: &str = "muster-probe:1";
const PING_LIMIT: Duration = Duration::from_secs(10);
const PROBE_LIMIT: Duration = Duration::from_secs(60);
const FIRST_WAIT: Duration = Duration::from_millis(250);
const BETWEEN_PROBES: Backoff = Backoff { first: FIRST_WAIT, longest: Duration::from_secs(16) };
const ATTEMPTS: u32 = 3;

impl Engine {
    /// Why Docker cannot be used. Once there is a reason, only a probe that passes takes it away.
    pub(crate) async fn fault(&self) -> Option<String> {
        if let Err(error) = answered(PING_LIMIT, || self.docker.ping()).await {
            self.fault.send_replace(Some(error.to_string()));
        }
        self.fault.borrow().clone()
    }

    /// Probes Docker whenever it has a fault, after a wait that grows until a run's sandbox starts.
    pub(crate) async fn recover(&self) {
        while self.fault.subscribe().wait_for(Option::is_some).await.is_ok() {
            sleep(BETWEEN_PROBES.wait(self.recoveries.fetch_add(1, Relaxed))).await;
            self.probe().await;
        }
    }

    /// Repeats a step that fails while Docker is sound. The inner error is then the image's, or its settings'.
    pub(super) async fn insist<T, F: Future<Output = Result<T, SandboxError>>>(
        &self,
        step: impl Fn() -> F,
    ) -> Result<Result<T, String>, SandboxError> {
        let mut attempts = 0;
        loop {
            let error = match step().await {
                Err(SandboxError::Lost(error)) => error,
                other => return other.map(Ok),
            };
            if self.fault.borrow().is_none() {
                self.probe().await;
            }
            if let Some(fault) = self.fault.borrow().clone() {
                return Err(SandboxError::Sick(fault));
            }
            attempts += 1;
            if attempts == ATTEMPTS {
                return Ok(Err(error));
            }
            sleep(FIRST_WAIT * attempts).await;
        }
    }

    /// Sets or clears the fault. Runs that fail together share one probe.
    pub(crate) async fn probe(&self) {
        let (asked, mut began) = (Instant::now(), self.probed.lock().await);
        if *began > asked {
            return;
        }
        *began = Instant::now();
        let probed = timeout(PROBE_LIMIT, Box::pin(self.start_probe())).await.unwrap_or_else(|late| Err(lost(late)));
        let fault = match (probed, answered(PING_LIMIT, || self.docker.ping()).await) {
            (_, Err(silence)) => Some(silence.to_string()),
            (Err(SandboxError::Lost(why)), _) => Some(format!("Docker cannot start a container: {why}")),
            (probed, _) => probed.err().map(|error| error.to_string()),
        };
        self.fault.send_replace(fault);
    }

    async fn start_probe(&self) -> Result<(), SandboxError> {
        if self.docker.inspect_image(PROBE_IMAGE, None::<InspectImageOptions>).await.is_err() {
            // The executor wants a /bin/sh to exist.
            let files = archive([("bin/sh".into(), 0o644, &[][..])].into_iter()).map_err(lost)?;
            let options =
                CreateImageOptions { from_src: Some("-".into()), repo: Some(PROBE_IMAGE.into()), ..Default::default() };
            let steps = self.docker.create_image(Some(options), Some(bollard::body_full(files.into())), None);
            match steps.try_collect::<Vec<_>>().await {
                // An engine whose policy forbids imports is judged by its pings.
                Err(DockerResponseServerError { status_code: 401..=405, .. }) => return Ok(()),
                imported => imported.map_err(lost)?,
            };
        }
        let image = self.prepare(PROBE_IMAGE, &[]).await?;
        let launched = self.launch(&image, &Default::default(), &RunId::generate()).await.map(drop);
        self.discard(&image).await;
        launched
    }
}
