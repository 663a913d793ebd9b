//! Sandboxes that have run nothing but `only_if`. Starting a container is most of a skipped task's time.

use std::time::{Duration, Instant};

use muster_executor::protocol::Request;
use tokio::sync::Mutex;

use super::Sandbox;

const KEPT_IDLE: Duration = Duration::from_secs(1);

/// Each with what it is for: an image, and caps.
#[derive(Default)]
pub struct Scanners(Mutex<Vec<(String, Sandbox, Instant)>>);

impl Scanners {
    pub async fn take(&self, kind: &str) -> Option<Sandbox> {
        let mut idle = self.0.lock().await;
        let place = idle.iter().rposition(|(other, ..)| other == kind)?;
        Some(idle.remove(place).1)
    }

    /// One that cannot be wiped is dropped.
    pub async fn give(&self, kind: String, mut sandbox: Sandbox) {
        if let Ok(Ok(_)) = sandbox.text(Request::Wipe).await {
            self.0.lock().await.push((kind, sandbox, Instant::now()));
        }
    }

    pub async fn clear(&self) {
        self.0.lock().await.clear();
    }

    pub async fn expire(&self) {
        self.0.lock().await.retain(|(.., since)| since.elapsed() < KEPT_IDLE);
    }
}
