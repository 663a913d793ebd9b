//! Asks the coordinator, and waits out its restarts.

use std::time::Duration;

use async_nats::{HeaderMap, Message};
use bytes::Bytes;
use muster_proto::{
    format::WIRE,
    message::{Ask, Request},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Bus, Error, REQUESTS,
    record::{FORMAT_HEADER, header},
    retry,
};

const PATIENCE: Duration = Duration::from_secs(3);
const WIRE_HEADER: &str = "Muster-Wire";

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
                retry(|| self.exchange::<A>(message.clone())).await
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

    /// The message for a request or an answer. If it is too large for NATS, it points to a payload under `owner`.
    pub async fn pack(&self, owner: &str, value: &impl Serialize) -> Result<(HeaderMap, Bytes), Error> {
        let (mut headers, payload) = self.pack_record(owner, value).await?;
        headers.insert(WIRE_HEADER, WIRE.to_string());
        Ok((headers, payload))
    }

    /// Reads a request or an answer, which must have this release's wire version.
    pub async fn receive<T: DeserializeOwned>(&self, message: &Message) -> Result<T, Error> {
        check_wire(message)?;
        self.unpack(message.headers.as_ref(), &message.payload).await
    }

    async fn exchange<A: Ask>(&self, message: (HeaderMap, Bytes)) -> Result<A::Answer, Error> {
        match tokio::time::timeout(PATIENCE, self.request(message)).await {
            Ok(answer) => self.receive(&answer?).await,
            Err(silence) => self.check_coordinator().await.and(Err(Error::nats(silence))),
        }
    }

    /// Fails if a coordinator of another wire version is there. One of version 1 ignores requests in a later format,
    /// so this asks it something harmless in its own.
    pub(crate) async fn check_coordinator(&self) -> Result<(), Error> {
        let mut headers = HeaderMap::new();
        headers.insert(FORMAT_HEADER, "1");
        headers.insert(WIRE_HEADER, WIRE.to_string());
        let question = r#"{"get_work": {"campaign": "none", "fingerprint": ""}}"#;
        match tokio::time::timeout(PATIENCE / 10, self.request((headers, question.into()))).await {
            Ok(Ok(answer)) => check_wire(&answer),
            _ => Ok(()),
        }
    }

    async fn request(&self, (headers, payload): (HeaderMap, Bytes)) -> Result<Message, Error> {
        let request = async_nats::Request::new().headers(headers).payload(payload).timeout(None);
        self.client.send_request(REQUESTS, request).await.map_err(Error::nats)
    }
}

/// Version 1 had no header for it.
fn check_wire(message: &Message) -> Result<(), Error> {
    let version = header(message.headers.as_ref(), WIRE_HEADER).unwrap_or("1");
    if version == WIRE.to_string() { Ok(()) } else { Err(Error::Wire(version.into())) }
}
