//! Discovery and pull requests.

use anyhow::Result;
use clap::Subcommand;
use muster_proto::{ids::Name, spec::Spec};
use tokio_util::sync::CancellationToken;

use crate::{Exit, api::Api, args::Global};

#[derive(Subcommand)]
pub enum Command {}

pub async fn dispatch(_global: &Global, command: Command) -> Result<Exit> {
    match command {}
}

/// Replaces each entry of `repos` that is a query by the repositories that it finds, and says what was left out.
pub async fn discover(_api: &Api, _spec: &mut Spec) -> Result<()> {
    Ok(())
}

/// After a campaign's tasks have ended: waits for what it publishes by itself.
pub async fn settle(_api: &Api, _name: &Name, _stop: &CancellationToken) -> Result<()> {
    Ok(())
}
