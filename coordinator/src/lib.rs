//! Campaigns, scheduling, permits and the HTTP API.
//!
//! [`core::Core`] makes every decision, without I/O. [`service`] feeds it requests and the time, writes
//! what it changed to the journal, and only then lets its answers out.

mod after;
mod campaigns;
mod control;
mod core;
mod edits;
mod endings;
mod feedback;
mod fingerprint;
mod http;
mod idempotency;
mod learn;
mod ledger;
mod metrics;
mod migrate;
mod pages;
mod permits;
mod policy;
mod publish;
mod rate_limiter;
mod report;
mod review;
mod round_robin;
mod runs;
mod schedule;
mod service;
mod sessions;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod views;
mod webhooks;

pub use crate::{
    core::{Mode, Settings},
    policy::admit,
    report::{code_span, junit, markdown},
    review::count_groups,
    service::{Error, serve},
};
