//! Ctrl-C and SIGTERM: the first asks for a clean stop, and the second exits at once. A closed terminal asks for a clean
//! stop too, however many times it sends SIGHUP.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub fn stop_token() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stop.is_cancelled() {
                std::process::exit(130);
            }
            stop.cancel();
        }
    });
    if !is_under_nohup() {
        let (mut hangup, stop) = (signal(SignalKind::hangup())?, token.clone());
        tokio::spawn(async move {
            hangup.recv().await;
            stop.cancel();
        });
    }
    Ok(token)
}

/// SIGHUP is the lowest bit in the mask of ignored signals.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 == 1)
}
