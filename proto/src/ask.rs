//! Asks the coordinator, and waits out its restarts.

use std::time::Duration;

use async_nats::HeaderMap;
use bytes::Bytes;

use crate::{
    bus::{Bus, Error, REQUESTS, persist},
    message::{Ask, Request},
};

const PATIENCE: Duration = Duration::from_secs(3);

impl Bus {
    pub async fn ask_once<A: Ask>(&self, question: &A) -> Result<A::Answer, Error> {
        self.exchange::<A>(self.pack_question(question).await?).await
    }

    /// Asks until there is an answer. Every request is safe to repeat.
    pub async fn ask<A: Ask>(&self, question: A) -> Result<A::Answer, Error> {
        loop {
            // A large question is stored once for a minute of attempts, which is well before it expires.
            let attempts = async {
                let message = self.pack_question(&question).await?;
                persist(|| self.exchange::<A>(message.clone())).await
            };
            match attempts.await {
                Err(Error::Nats(error)) => tracing::debug!(error, "the coordinator did not answer"),
                other => return other,
            }
        }
    }

    async fn pack_question(&self, question: &impl Ask) -> Result<(HeaderMap, Bytes), Error> {
        self.pack(REQUESTS, &Into::<Request>::into(question.clone())).await
    }

    async fn exchange<A: Ask>(&self, (headers, payload): (HeaderMap, Bytes)) -> Result<A::Answer, Error> {
        let request = async_nats::Request::new().headers(headers).payload(payload).timeout(None);
        let sent = tokio::time::timeout(PATIENCE, self.client.send_request(REQUESTS, request));
        let answer = sent.await.map_err(Error::nats)?.map_err(Error::nats)?;
        self.unpack(answer.headers.as_ref(), &answer.payload).await
    }
}
