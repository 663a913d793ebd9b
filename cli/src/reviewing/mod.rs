//! Grouped review, and the pages.

use anyhow::Result;
use clap::Subcommand;

use crate::{Exit, args::Global};

#[derive(Subcommand)]
pub enum Command {}

pub async fn dispatch(_global: &Global, command: Command) -> Result<Exit> {
    match command {}
}
