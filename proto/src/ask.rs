//! Asks the coordinator, and waits out its restarts.

use std::time::Duration;

use crate::{
    bus::{Bus, Error, REQUESTS},
    message::{Ask, Request},
};

const PATIENCE: Duration = Duration::from_secs(3);

impl Bus {
    pub async fn ask_once<A: Ask>(&self, question: &A) -> Result<A::Answer, Error> {
        let (headers, payload) = self.pack(REQUESTS, &Into::<Request>::into(question.clone())).await?;
        let request = async_nats::Request::new().headers(headers).payload(payload).timeout(None);
        let sent = tokio::time::timeout(PATIENCE, self.client.send_request(REQUESTS, request));
        let answer = sent.await.map_err(Error::nats)?.map_err(Error::nats)?;
        self.unpack(answer.headers.as_ref(), &answer.payload).await
    }

    /// Asks until there is an answer. Every request is safe to repeat.
    pub async fn ask<A: Ask>(&self, question: A) -> Result<A::Answer, Error> {
        loop {
            match self.ask_once(&question).await {
                Err(Error::Nats(error)) => tracing::debug!(error, "the coordinator did not answer"),
                other => return other,
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(100..300))).await;
        }
    }
}
