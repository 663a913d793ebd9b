//! Asks the coordinator, and waits out its restarts.

use std::time::Duration;

use muster_proto::{
    bus::{Bus, Error, REQUESTS},
    message::{Ask, Request},
};

const PATIENCE: Duration = Duration::from_secs(3);

pub async fn ask_once<A: Ask>(bus: &Bus, question: &A) -> Result<A::Answer, Error> {
    let (headers, payload) = bus.pack(REQUESTS, &Into::<Request>::into(question.clone())).await?;
    let request = async_nats::Request::new().headers(headers).payload(payload).timeout(None);
    let sent = tokio::time::timeout(PATIENCE, bus.client.send_request(REQUESTS, request));
    let answer = sent.await.map_err(Error::nats)?.map_err(Error::nats)?;
    bus.unpack(answer.headers.as_ref(), &answer.payload).await
}

/// Asks until there is an answer. Every request is safe to repeat.
pub async fn ask<A: Ask>(bus: &Bus, question: A) -> Result<A::Answer, Error> {
    loop {
        match ask_once(bus, &question).await {
            Err(Error::Nats(error)) => tracing::debug!(error, "the coordinator did not answer"),
            other => return other,
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(100..300))).await;
    }
}
