//! The journal, which is also the lease: the leader appends at least once a second, each append names the one before
//! it, and a standby that has seen none for a while appends its own. Whoever loses that race can store nothing more,
//! and so can grant nothing more.

use std::{pin::pin, time::Duration};

use muster_bus::{Bus, Error, Log};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Mode,
    core::Core,
    state::{Batch, Stored},
};

const LEASE: Duration = Duration::from_secs(3);
const RENEW: Duration = Duration::from_secs(1);

pub struct Journal {
    log: Log,
    /// Entries since the last snapshot.
    length: usize,
    renewed: Instant,
    snapshot: Option<AbortOnDropHandle<()>>,
}

impl Journal {
    /// Follows the journal until its writer is gone, and takes its place.
    pub async fn take_over(bus: &Bus, mode: Mode) -> Result<(Self, Stored), Error> {
        let (mut log, mut stored, mut length) = (bus.journal(), Stored::default(), 0);
        let mut vacant_at = Instant::now();
        if let Some(snapshot) = log.restore().await? {
            stored.replay(snapshot);
            vacant_at = Instant::now() + LEASE;
        }
        let (mut is_whole, mut read) = (true, log.position());
        loop {
            while let Some(batch) = log.next::<Batch>().await? {
                vacant_at = Instant::now() + if batch.resigned { Duration::ZERO } else { LEASE };
                // In format 1, a snapshot is an entry like any other.
                is_whole = batch.snapshot || (is_whole && !log.has_gap_after(read).await?);
                (length, read) = (length + 1, log.position());
                stored.replay(batch);
            }
            if is_whole && (mode == Mode::Local || Instant::now() >= vacant_at) {
                let mut journal = Self { log, length, renewed: Instant::now(), snapshot: None };
                journal.renew().await?;
                return Ok((journal, stored));
            }
            sleep(Duration::from_millis(200)).await;
            if !is_whole {
                return Err(Error::nats("entries of the journal gave way to a snapshot that has not been read"));
            }
        }
    }

    /// Stores what has changed in `core`. Now and then it starts a snapshot, which it does not wait for.
    pub async fn store(&mut self, core: &mut Core) -> Result<(), Error> {
        let batch = core.take_batch(false);
        if !batch.is_empty() {
            let entry = self.renewing(self.log.clone().pack(batch)).await?;
            self.note_entry();
            self.log.append_packed(entry).await?;
        } else if self.renewed.elapsed() >= RENEW {
            self.renew().await?;
        }
        if self.length > 2000 + core.state.tasks.len() / 10 && self.snapshot.as_ref().is_none_or(|it| it.is_finished())
        {
            self.snapshot = Some(AbortOnDropHandle::new(tokio::spawn(try_snapshot(self.start_snapshot(core)))));
        }
        Ok(())
    }

    /// Keeps the lease while `slow` runs.
    pub async fn renewing<T>(&mut self, slow: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let mut slow = pin!(slow);
        loop {
            tokio::select! {
                biased;
                done = &mut slow => return done,
                () = sleep_until(self.renewed + RENEW) => self.renew().await?,
            }
        }
    }

    /// Replaces the journal's files with a snapshot, so that no deleted row stays on disk. Only in local mode, and
    /// only just after [`Self::store`]. After the inner error, the journal is as it was.
    pub async fn rewrite(&mut self, core: &mut Core) -> Result<Result<(), Error>, Error> {
        if let Err(error) = self.start_snapshot(core).await {
            return Ok(Err(error));
        }
        self.log.clear().await?;
        // An older release would take an empty journal for a new store.
        self.renew().await.map(Ok)
    }

    /// Lets a standby lead at once. Without NATS, the lease just runs out.
    pub async fn resign(mut self, core: &mut Core) -> Result<(), Error> {
        let last_words = async {
            self.store(core).await?;
            // It makes the next start quick.
            let snapshot = (self.length > 100).then(|| self.start_snapshot(core));
            self.log.append(&Batch { resigned: true, ..Batch::default() }).await?;
            if let Some(snapshot) = snapshot {
                try_snapshot(snapshot).await;
            }
            Ok(())
        };
        timeout(LEASE * 2, last_words).await.unwrap_or(Ok(()))
    }

    /// Every change in `core` must have been stored.
    fn start_snapshot(&mut self, core: &mut Core) -> impl Future<Output = Result<(), Error>> + use<> {
        (self.length, self.snapshot) = (0, None);
        self.log.clone().snapshot(core.take_batch(true))
    }

    async fn renew(&mut self) -> Result<(), Error> {
        self.note_entry();
        self.log.append(&Batch::default()).await
    }

    fn note_entry(&mut self) {
        (self.length, self.renewed) = (self.length + 1, Instant::now());
    }
}

/// Without it, the journal is only longer.
async fn try_snapshot(snapshot: impl Future<Output = Result<(), Error>>) {
    if let Err(error) = snapshot.await {
        tracing::warn!("the journal was not shortened: {error}");
    }
}
