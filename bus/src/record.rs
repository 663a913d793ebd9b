//! How a value becomes a message. One that is too large for NATS goes to a bucket, and the message names it.

use async_nats::{
    HeaderMap,
    jetstream::object_store::{ObjectInfo, ObjectStore},
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use muster_proto::{format::FORMAT, ids::unique};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Bus, Error, REQUESTS};

pub(crate) const FORMAT_HEADER: &str = "Muster-Format";
pub(crate) const BLOB_HEADER: &str = "Muster-Blob";

/// A record's JSON, piece by piece.
pub type Chunks = BoxStream<'static, Result<Bytes, Error>>;

impl Bus {
    fn store_of(&self, blob: &str) -> &ObjectStore {
        if blob.starts_with(REQUESTS) { &self.transit } else { &self.blobs }
    }

    /// The message for `value`. If that is too large for NATS, it points into the object store, under `owner`.
    pub(crate) async fn pack_record(&self, owner: &str, value: &impl Serialize) -> Result<(HeaderMap, Bytes), Error> {
        self.pack_json(owner, serde_json::to_vec(value)?).await
    }

    pub(crate) async fn pack_json(&self, owner: &str, json: Vec<u8>) -> Result<(HeaderMap, Bytes), Error> {
        let mut headers = HeaderMap::new();
        headers.insert(FORMAT_HEADER, FORMAT.to_string());
        if json.len() <= self.client.server_info().max_payload / 2 {
            return Ok((headers, json.into()));
        }
        let name = format!("{owner}/{}", unique());
        let store = self.store_of(&name);
        self.write(|| async { store.put(name.as_str(), &mut json.as_slice()).await.map_err(Error::nats) }).await?;
        headers.insert(BLOB_HEADER, name);
        Ok((headers, Bytes::new()))
    }

    /// Reads a stored record, of any format up to this release's.
    pub async fn unpack<T: DeserializeOwned>(&self, headers: Option<&HeaderMap>, payload: &[u8]) -> Result<T, Error> {
        match self.blob(headers).await? {
            Some(chunks) => parse(chunks).await,
            None => Ok(serde_json::from_slice(payload)?),
        }
    }

    /// Checks a message's format, and opens the payload that it points to, if any.
    pub(crate) async fn blob(&self, headers: Option<&HeaderMap>) -> Result<Option<Chunks>, Error> {
        check_format(header(headers, FORMAT_HEADER))?;
        let Some(name) = header(headers, BLOB_HEADER) else { return Ok(None) };
        let store = self.store_of(name);
        let info = self.retry(|| async { store.info(name).await.map_err(Error::nats) }).await?;
        self.chunks(&info).await.map(Some)
    }

    /// Asks for one chunk at a time. The library's reader has NATS push them, however slowly they are read.
    pub(crate) async fn chunks(&self, object: &ObjectInfo) -> Result<Chunks, Error> {
        let state = (self.clone(), self.bucket_stream(&object.bucket).await?, chunk_subject(object));
        let chunks = stream::try_unfold((state, 1), |(state, from)| async move {
            let (bus, stream, subject) = &state;
            let read = || async { stream.direct_get_next_for_subject(subject, Some(from)).await.map_err(Error::nats) };
            let chunk = bus.retry(read).await?;
            Ok(Some((chunk.payload, (state, chunk.sequence + 1))))
        });
        Ok(chunks.take(object.chunks).boxed())
    }
}

pub(crate) fn chunk_subject(object: &ObjectInfo) -> String {
    format!("$O.{}.C.{}", object.bucket, object.nuid)
}

pub(crate) async fn parse<T: DeserializeOwned>(mut chunks: Chunks) -> Result<T, Error> {
    let mut json = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        json.extend_from_slice(&chunk);
    }
    Ok(serde_json::from_slice(&json)?)
}

pub(crate) fn check_format(format: Option<&str>) -> Result<(), Error> {
    let format = format.unwrap_or("unknown");
    if format.parse().is_ok_and(|format: u32| format <= FORMAT) { Ok(()) } else { Err(Error::Newer(format.into())) }
}

pub(crate) fn header<'a>(headers: Option<&'a HeaderMap>, name: &str) -> Option<&'a str> {
    Some(headers?.get(name)?.as_str())
}
