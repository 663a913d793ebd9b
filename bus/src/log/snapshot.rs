//! Snapshots of the journal. A snapshot stands for every entry up to a sequence, which is true whoever stores it and
//! whenever. So it needs no fence, and appends go on while it is written.
//!
//! Each has a bucket of its own, named for that sequence. Deleting the bucket takes its bytes off the disk.

use async_nats::jetstream::object_store::{self, InfoErrorKind, ObjectMetadata};
use futures::TryStreamExt;
use muster_proto::{format::FORMAT, ids::unique};
use serde::{Serialize, de::DeserializeOwned};

use super::{Log, found, to_json};
use crate::{
    Error,
    record::{FORMAT_HEADER, check_format, parse},
};

const BUCKET: &str = "MUSTER_SNAPSHOT_";
const OBJECT: &str = "snapshot";

impl Log {
    /// The newest whole snapshot, if there is one. [`Log::next`] then gives the entries that follow it.
    pub async fn restore<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        let bus = self.bus.clone();
        for (sequence, bucket) in self.snapshots().await?.into_iter().rev() {
            let store = bus.jetstream.get_object_store(&bucket).await.map_err(Error::nats)?;
            let object = match store.info(OBJECT).await {
                Err(error) if error.kind() == InfoErrorKind::NotFound => continue,
                object => object.map_err(Error::nats)?,
            };
            check_format(object.metadata.get(FORMAT_HEADER).map(String::as_str))?;
            let snapshot = parse(bus.chunks(&object).await?).await?;
            self.last = sequence;
            if self.first().await?.is_none() {
                // `clear` was interrupted.
                self.clear().await?;
            }
            return Ok(Some(snapshot));
        }
        Ok(None)
    }

    /// Whether entries were deleted between the sequence `earlier` and the entry that was last read.
    pub async fn has_gap_after(&self, earlier: u64) -> Result<bool, Error> {
        Ok(self.last > earlier + 1 && self.first().await?.is_none_or(|first| first > earlier))
    }

    /// Stores `value` in place of all that this log has read or written, and deletes that. Call it on a clone.
    pub async fn snapshot(self, value: impl Serialize + Send + 'static) -> Result<(), Error> {
        let (json, jetstream) = (to_json(value).await?, &self.bus.jetstream);
        let own = (self.last, format!("{BUCKET}{}_{}", self.last, unique()));
        let num_replicas = self.stream.cached_info().config.num_replicas;
        let store = async {
            let config = object_store::Config { bucket: own.1.clone(), num_replicas, ..Default::default() };
            let store = jetstream.create_object_store(config).await.map_err(Error::nats)?;
            let metadata = [(FORMAT_HEADER.into(), FORMAT.to_string())].into();
            let object = ObjectMetadata { name: OBJECT.into(), metadata, ..Default::default() };
            store.put(object, &mut json.as_slice()).await.map_err(Error::nats)
        };
        if let Err(error) = store.await {
            // If this fails too, the next snapshot deletes it.
            let _ = jetstream.delete_object_store(&own.1).await;
            return Err(error);
        }
        // The last entry stays, since the next append names it. NATS would take a 1 to mean every entry.
        if self.last > 1 {
            self.stream.purge().filter(&self.subject).sequence(self.last).await.map_err(Error::nats)?;
        }
        for (_, bucket) in self.snapshots().await?.iter().filter(|other| **other < own) {
            jetstream.delete_object_store(bucket).await.map_err(Error::nats)?;
        }
        let (prefix, first_kept) = (format!("{}/", self.subject), self.blob_owner());
        self.bus.delete_blobs(|name| name.starts_with(&prefix) && name < first_kept.as_str()).await
    }

    /// Takes every entry off the disk. A snapshot must stand for them all, and there must be no other writer, since
    /// an empty log fences nobody.
    pub async fn clear(&mut self) -> Result<(), Error> {
        self.bus.clear(&self.stream, self.last).await?;
        self.last = 0;
        Ok(())
    }

    async fn first(&self) -> Result<Option<u64>, Error> {
        let read = || async { found(self.stream.get_first_raw_message_by_subject(&self.subject, 1).await) };
        Ok(self.bus.retry(read).await?.map(|entry| entry.sequence))
    }

    /// Each one's sequence and bucket, oldest first.
    async fn snapshots(&self) -> Result<Vec<(u64, String)>, Error> {
        let list = || async { self.bus.jetstream.stream_names().try_collect::<Vec<_>>().await.map_err(Error::nats) };
        let snapshot = |stream: &String| {
            let bucket = stream.strip_prefix("OBJ_")?;
            Some((bucket.strip_prefix(BUCKET)?.split_once('_')?.0.parse().ok()?, bucket.to_owned()))
        };
        let mut all: Vec<_> = self.bus.retry(list).await?.iter().filter_map(snapshot).collect();
        all.sort();
        Ok(all)
    }
}
