//! Carries connections as packets over the sandbox's one stream. Both ends use this.

use std::{collections::HashMap, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use crate::protocol::Packet;

pub const CHUNK: usize = 64 << 10;
/// How many chunks of one connection may be under way. A slow reader so holds up nobody else.
const WINDOW: usize = 4;
const MOST_OPEN: usize = 256;

/// Dropping it ends every connection.
pub struct Tunnels {
    outbox: (mpsc::Sender<Packet>, mpsc::Receiver<Packet>),
    open: HashMap<u32, (mpsc::Sender<Vec<u8>>, Arc<Semaphore>)>,
    carriers: JoinSet<u32>,
}

impl Default for Tunnels {
    fn default() -> Self {
        Self { outbox: mpsc::channel(64), open: HashMap::new(), carriers: JoinSet::new() }
    }
}

impl Tunnels {
    pub fn is_full(&self) -> bool {
        self.carriers.len() >= MOST_OPEN
    }

    /// The other end opens none while it is full, but hears of an ending a little sooner or later.
    pub fn is_overrun(&self) -> bool {
        self.carriers.len() >= MOST_OPEN * 4
    }

    pub fn carry(&mut self, id: u32, stream: impl AsyncRead + AsyncWrite + Send + 'static) {
        let (sender, mut inbox) = mpsc::channel(WINDOW);
        let (credit, outbox) = (Arc::new(Semaphore::new(WINDOW)), self.outbox.0.clone());
        self.open.insert(id, (sender, credit.clone()));
        self.carriers.spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(stream);
            let send = async {
                while let Ok(permit) = credit.acquire().await {
                    permit.forget();
                    let mut bytes = Vec::with_capacity(CHUNK);
                    let read = reader.read_buf(&mut bytes).await.unwrap_or(0);
                    if outbox.send(Packet::Data { id, bytes: bytes.into() }).await.is_err() || read == 0 {
                        break;
                    }
                }
            };
            let receive = async {
                while let Some(bytes) = inbox.recv().await.filter(|bytes| !bytes.is_empty()) {
                    // One that has stopped listening may still have an answer to give.
                    let _ = writer.write_all(&bytes).await;
                    let _ = outbox.send(Packet::Taken { id }).await;
                }
                let _ = writer.shutdown().await;
            };
            tokio::join!(send, receive);
            id
        });
    }

    /// Never waits. A packet for no open connection is ignored, and one past the window ends its connection.
    pub fn receive(&mut self, packet: Packet) {
        match packet {
            Packet::Data { id, bytes } => {
                if let Some((inbox, credit)) = self.open.get(&id)
                    && (bytes.len() > CHUNK || inbox.try_send(bytes.into_vec()).is_err())
                {
                    credit.close();
                    self.open.remove(&id);
                }
            }
            Packet::Taken { id } => {
                if let Some((_, credit)) = self.open.get(&id)
                    && credit.available_permits() < WINDOW
                {
                    credit.add_permits(1);
                }
            }
            Packet::Open { .. } => {}
        }
    }

    /// The next packet for the other end, or nothing when a connection has ended.
    pub async fn next(&mut self) -> Option<Packet> {
        tokio::select! {
            packet = self.outbox.1.recv() => packet,
            Some(Ok(id)) = self.carriers.join_next() => {
                self.open.remove(&id);
                None
            }
        }
    }
}
