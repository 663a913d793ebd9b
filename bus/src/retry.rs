//! Waits for a NATS that is away, stalled or out of room.

use std::time::Duration;

use async_nats::jetstream::context::AccountErrorKind;
use tokio::time::{Instant, sleep};

use crate::{Bus, Error};

const PATIENCE: Duration = Duration::from_secs(60);
/// An attempt that took longer was stalled itself, and says no more about NATS than any other.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);

/// Repeats `attempt` for a minute while NATS is unreachable or has no leader. Each attempt must end by itself.
pub async fn retry<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> Result<T, Error> {
    let mut waited = Duration::ZERO;
    loop {
        let began = Instant::now();
        // Boxed, since it is large, and would otherwise be a part of every future that touches NATS.
        match Box::pin(attempt()).await {
            Err(Error::Nats(error)) if waited < PATIENCE => {
                tracing::debug!(error, "NATS did not answer; trying again");
                sleep(Duration::from_millis(fastrand::u64(100..300))).await;
            }
            result => return result,
        }
        waited += began.elapsed().min(LONGEST_ATTEMPT);
    }
}

impl Bus {
    /// As [`retry`], but a private NATS may be silent for any time: its owner sees if it exits.
    pub async fn retry<T, F: Future<Output = Result<T, Error>>>(&self, attempt: impl Fn() -> F) -> Result<T, Error> {
        let is_silent =
            || async { self.jetstream.query_account().await.is_err_and(|it| it.kind() == AccountErrorKind::TimedOut) };
        retry(|| async {
            let result = attempt().await;
            while self.is_private() && matches!(result, Err(Error::Nats(_))) && is_silent().await {}
            result
        })
        .await
    }

    /// Repeats a write until the disk has room for it, since what it holds may have been paid for.
    pub(crate) async fn write<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        loop {
            let result = self.retry(&attempt).await;
            let is_full = matches!(result, Err(Error::Full));
            let is_news = self.is_full.send_if_modified(|was| std::mem::replace(was, is_full) != is_full);
            if !is_full {
                return result;
            }
            if is_news && !self.is_private() {
                tracing::warn!("waiting: {}", Error::Full);
            }
            sleep(Duration::from_secs(2)).await;
        }
    }

    /// Resolves while a write waits for room on the disk.
    pub async fn full(&self) {
        let _ = self.is_full.subscribe().wait_for(|is_full| *is_full).await;
    }
}
