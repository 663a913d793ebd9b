//! Takes connections on the sandbox's loopback while a command runs, and hands them to the worker.

use std::{io, net::SocketAddr};

use tokio::{net::TcpListener, sync::mpsc};

use crate::{
    protocol::{Message, Packet},
    serve::send,
    tunnel::Tunnels,
};

pub enum Notice {
    Packet(Packet),
    /// Each command has hosts of its own, so no connection outlives it.
    CommandRuns(bool),
}

/// All on one thread, since each thread counts against the sandbox's pids.
pub fn open(addresses: &[SocketAddr], notices: mpsc::UnboundedReceiver<Notice>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (arrived, arrivals) = mpsc::channel(1);
    for (listener_index, address) in addresses.iter().enumerate() {
        let refused = |error| io::Error::other(format!("the sandbox cannot listen on {address}: {error}"));
        let (listener, arrived) = (runtime.block_on(TcpListener::bind(address)).map_err(refused)?, arrived.clone());
        runtime.spawn(async move {
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    let _ = stream.set_nodelay(true);
                    let _ = arrived.send((listener_index, stream)).await;
                }
            }
        });
    }
    std::thread::Builder::new().spawn(move || runtime.block_on(relay(notices, arrivals))).map(drop)
}

async fn relay(
    mut notices: mpsc::UnboundedReceiver<Notice>,
    mut arrivals: mpsc::Receiver<(usize, tokio::net::TcpStream)>,
) -> io::Result<()> {
    let (mut tunnels, mut is_running, mut id) = (Tunnels::default(), false, 0);
    loop {
        tokio::select! {
            biased;
            Some(notice) = notices.recv() => match notice {
                Notice::Packet(packet) => tunnels.receive(packet),
                Notice::CommandRuns(now) => (tunnels, is_running) = (Tunnels::default(), now),
            },
            Some((listener_index, stream)) = arrivals.recv(), if !tunnels.is_full() => if is_running {
                id += 1;
                send(&Message::Packet(Packet::Open { id, listener_index }))?;
                tunnels.carry(id, stream);
            },
            packet = tunnels.next() => packet.map_or(Ok(()), |packet| send(&Message::Packet(packet)))?,
        }
    }
}
