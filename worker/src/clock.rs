//! A run's own time. It stands still while the run waits for a permit or for its turn to run a command.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

pub struct Clock {
    /// The time used before, and since when more is being used.
    state: watch::Sender<(Duration, Option<Instant>)>,
}

impl Clock {
    pub fn new(used: Duration) -> Self {
        Self { state: watch::Sender::new((used, Some(Instant::now()))) }
    }

    pub fn used(&self) -> Duration {
        let (before, since) = *self.state.borrow();
        before + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub async fn stopped<T>(&self, wait: impl Future<Output = T>) -> T {
        self.state.send_replace((self.used(), None));
        let value = wait.await;
        self.state.send_replace((self.used(), Some(Instant::now())));
        value
    }

    pub async fn reaches(&self, limit: Duration) {
        let mut state = self.state.subscribe();
        loop {
            let running = state.borrow_and_update().1.is_some();
            tokio::select! {
                () = tokio::time::sleep(limit.saturating_sub(self.used())), if running => return,
                _ = state.changed() => {}
            }
        }
    }
}
