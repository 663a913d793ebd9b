//! A run's own time. It stands still while the run waits for a permit or for its turn to run a command.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

const NAP: Duration = Duration::from_secs(1);
/// A nap that lasts this much longer shows that the process was frozen.
const STALL: Duration = Duration::from_secs(3);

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

    /// Time in which this process was frozen is taken back.
    pub async fn reaches(&self, limit: Duration) {
        let mut state = self.state.subscribe();
        loop {
            let running = state.borrow_and_update().1.is_some();
            if running && self.used() >= limit {
                return;
            }
            let (began, nap) = (Instant::now(), limit.saturating_sub(self.used()).min(NAP));
            tokio::select! {
                () = tokio::time::sleep(nap), if running => {}
                _ = state.changed() => {}
            }
            if running && began.elapsed() > nap + STALL {
                let used = self.used().saturating_sub(began.elapsed() - nap);
                self.state.send_modify(|state| *state = (used, state.1.map(|_| Instant::now())));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_frozen_process_uses_none_of_a_runs_time() {
        let (clock, began) = (Clock::new(Duration::ZERO), Instant::now());
        let freeze = async {
            tokio::time::sleep(Duration::from_millis(2500)).await;
            tokio::time::advance(Duration::from_secs(3600)).await;
        };
        tokio::join!(clock.reaches(Duration::from_secs(10)), freeze);
        assert_eq!((clock.used().as_secs(), began.elapsed().as_secs()), (10, 3609));
    }
}
