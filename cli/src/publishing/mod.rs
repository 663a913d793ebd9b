//! Discovery and pull requests.

mod commands;
mod plan;
mod tracking;

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use anyhow::Result;
use clap::{Args, Subcommand};
use muster_proto::{
    ids::CampaignName,
    pull::{Chosen, Close, Merge, Method, Publish},
};

use self::commands::Verb;
pub use self::{
    plan::discover,
    tracking::{check_published, print_requests, refresh, set_aside, settle, summary},
};
use crate::{
    Exit,
    args::{Global, Watch},
};

#[derive(Subcommand)]
pub enum Command {
    /// List a campaign's repositories, and check that they could be published to. It spends nothing without --sample
    Plan(Planning),
    /// Push a branch and open a pull request for each task that succeeded, or update the one that it has
    Publish {
        #[command(flatten)]
        target: Target,
        /// Show what would be published, and ask no forge
        #[arg(long)]
        dry_run: bool,
        /// Open at most N new requests
        #[arg(long, value_name = "N")]
        limit: Option<NonZeroU32>,
        /// Also publish results that no `verify` has checked
        #[arg(long)]
        unverified: bool,
        /// Publish only patches that were approved with `muster review`
        #[arg(long)]
        approved: bool,
        /// Go on after --stop, or after most checks failed
        #[arg(long)]
        resume: bool,
        /// Also push a patch that undoes a change which a reviewer asked for
        #[arg(long)]
        take_back: bool,
        /// Open no more requests. The queue is kept
        #[arg(long, conflicts_with_all = ["tasks", "dry_run", "limit", "unverified", "approved", "resume", "take_back"])]
        stop: bool,
    },
    /// Merge the pull requests that are green, each at the commit that was checked
    Merge {
        #[command(flatten)]
        target: Target,
        /// merge, squash or rebase [default: the first of these that the repository allows]
        #[arg(long)]
        method: Option<Method>,
        /// Also merge those that had no check within `checks_timeout`
        #[arg(long)]
        without_checks: bool,
        #[arg(long)]
        delete_branch: bool,
    },
    /// Close pull requests, and take those not yet opened off the queue
    Close {
        #[command(flatten)]
        target: Target,
        /// Not if someone else has pushed to it
        #[arg(long)]
        delete_branch: bool,
    },
    /// Verify pull requests again where the base has moved, and give failed checks and review comments to the agent
    Upkeep {
        campaign: CampaignName,
        /// Repositories or task ids [default: all]
        tasks: Vec<String>,
        #[command(flatten)]
        watch: Watch,
    },
}

#[derive(Args)]
pub struct Planning {
    file: PathBuf,
    /// A configured model, or provider/name. Repeat it for a ladder from cheap to strong
    #[arg(long)]
    model: Vec<String>,
    /// Run N of the repositories, and quote the cost of all
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    #[command(flatten)]
    watch: Watch,
}

#[derive(Args)]
pub struct Target {
    campaign: CampaignName,
    /// Repositories or task ids [default: all]
    tasks: Vec<String>,
    /// With --server: queue it, and do not wait
    #[arg(long)]
    detach: bool,
}

pub async fn dispatch(global: &Global, command: Command) -> Result<Exit> {
    match command {
        Command::Plan(options) => plan::plan(global, options).await,
        Command::Publish { target, stop: true, .. } => commands::stop(global, &target.campaign).await,
        Command::Publish { target, dry_run, limit, unverified, approved, resume, take_back, .. } => {
            let order =
                Publish { tasks: target.tasks.clone(), limit, dry_run, unverified, approved, resume, take_back };
            commands::publish(global, &target, &order).await
        }
        Command::Merge { target, method, without_checks, delete_branch } => {
            let order = Merge { tasks: target.tasks.clone(), method, without_checks, delete_branch };
            commands::give(global, &target, Verb::Merge { without_checks }, &order).await
        }
        Command::Close { target, delete_branch } => {
            commands::give(global, &target, Verb::Close, &Close { tasks: target.tasks.clone(), delete_branch }).await
        }
        Command::Upkeep { campaign, tasks, watch } => {
            commands::upkeep(global, &campaign, &Chosen { tasks }, &watch).await
        }
    }
}
