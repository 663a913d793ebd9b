//! What crosses the wire or is stored, and the NATS layout that carries it.

pub mod api;
mod ask;
pub mod bus;
pub mod config;
pub mod event;
pub mod forge;
pub mod harness;
pub mod host;
pub mod ids;
pub mod learn;
pub mod log;
pub mod message;
pub mod model;
pub mod network;
pub mod phase;
pub mod price;
pub mod profile;
pub mod pull;
pub mod registry;
pub mod repo;
pub mod review;
pub mod row;
pub mod sandbox;
pub mod spec;
pub mod statistics;
pub mod status;
pub mod template;
pub mod text;
pub mod timeline;
pub mod units;
pub mod waves;
pub mod work;

/// The format of every stored record and message. Raise it, and add a migration and a fixture,
/// when an older release could no longer read what this one writes.
pub const FORMAT: u32 = 1;
