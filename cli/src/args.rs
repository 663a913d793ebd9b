//! The commands and their options.

use std::{num::NonZeroU16, path::PathBuf};

use clap::{Args, Parser, Subcommand};
use muster_proto::{
    api::Selection,
    ids::{CampaignName, RunId},
    status::{Reason, Status},
};

/// Applies one change to many repositories, each in a container without a network.
///
/// Exits 0 when every task is `success` or `skipped`, 1 when not, and 2 for bad input or set-up.
#[derive(Parser)]
#[command(name = "muster", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    pub global: Global,
}

#[derive(Args)]
pub struct Global {
    /// The operator's settings [default: ./muster.toml, if there is one]
    #[arg(long, global = true, env = "MUSTER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A coordinator, or several with commas between them. Its token is read from MUSTER_TOKEN
    #[arg(long, global = true, env = "MUSTER_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// Report in JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Log in JSON. MUSTER_LOG sets the level
    #[arg(long, global = true, env = "MUSTER_LOG_JSON")]
    pub log_json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a campaign.yaml and a muster.toml to start from
    Init {
        /// Give it a profile for each of these languages, or for all of them
        #[arg(long, value_name = "LANGUAGE", num_args = 0.., value_delimiter = ',')]
        profiles: Option<Vec<crate::init::Language>>,
    },
    /// Check Docker, NATS, git, the proxy, registries, the models' keys, and a campaign's images
    Doctor {
        /// [default: ./campaign.yaml, if there is one]
        file: Option<PathBuf>,
        /// Check this model too
        #[arg(long)]
        model: Vec<String>,
    },
    /// Run a campaign, or go on where it stopped
    Run(Run),
    /// List campaigns and workers, or one campaign's tasks
    Status { campaign: Option<CampaignName> },
    /// Show a run's timeline
    Show {
        campaign: CampaignName,
        /// A repository, a task id or a run id. Needless if there is only one task
        task: Option<String>,
        /// An earlier run of the task
        #[arg(long)]
        run: Option<RunId>,
        /// Do not shorten any output
        #[arg(long)]
        full: bool,
    },
    /// Print patches: of the tasks named, or of all that succeeded
    Diff { campaign: CampaignName, tasks: Vec<String> },
    /// Apply the patches that succeeded to local checkouts, unless that would overwrite local changes
    Apply {
        campaign: CampaignName,
        tasks: Vec<String>,
        /// A folder of clones, each named as its repository is
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
    },
    /// Write the results folder, and run nothing
    Export {
        campaign: CampaignName,
        /// [default: muster-out/CAMPAIGN]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Start ended tasks again: those chosen, or all that failed or timed out
    Retry {
        campaign: CampaignName,
        #[command(flatten)]
        which: Which,
        /// Fetch each ref again, in place of the commit that the task first had
        #[arg(long)]
        latest: bool,
        /// Go on from your own correction of one task: a patch against its base commit
        #[arg(long, value_name = "FILE", conflicts_with = "latest")]
        patch: Option<PathBuf>,
        /// Words for the agent, in these tasks and in all that start later
        #[arg(long, value_name = "TEXT")]
        hint: Option<String>,
        /// Start from nothing: without these tasks' earlier patches, notes and answers, or the campaign's hints
        #[arg(long)]
        forget: bool,
        #[command(flatten)]
        watch: Watch,
    },
    /// Let tasks that wait for a person go on: those named, or all. If there are none, start the next wave
    Approve {
        campaign: CampaignName,
        tasks: Vec<String>,
        /// Say no
        #[arg(long)]
        refuse: bool,
        /// Words for the agent: an answer, or why you refuse
        #[arg(long, value_name = "TEXT")]
        answer: Option<String>,
        #[command(flatten)]
        watch: Watch,
    },
    /// List the recipes that a campaign has learned, or print one
    Recipes { campaign: CampaignName, number: Option<u32> },
    /// Run variants of a campaign on one random sample, and compare their success, tokens and time
    Compare(Compare),
    /// Run a campaign's recorded replies against real sandboxes, and show where the outcome differs
    Replay(Replay),
    /// End unfinished tasks: those chosen, or all
    Cancel {
        campaign: CampaignName,
        #[command(flatten)]
        which: Which,
    },
    /// Stop a campaign at its checkpoints
    Pause { campaign: CampaignName },
    /// Let a paused campaign go on
    Resume {
        campaign: CampaignName,
        #[command(flatten)]
        watch: Watch,
    },
    /// Delete a campaign that is not running, with its results and its record of spending
    Delete { campaign: CampaignName },
    #[command(flatten)]
    Reviewing(crate::reviewing::Command),
    #[command(flatten)]
    Publishing(crate::publishing::Command),
    /// Serve campaigns, permits and the HTTP API. Needs MUSTER_TOKEN
    Coordinator {
        /// One server or several, with commas between them
        #[arg(long, value_name = "URL", default_value = "nats://127.0.0.1:4222")]
        nats: String,
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7480")]
        listen: String,
    },
    /// Run tasks from the queue. SIGTERM drains
    Worker {
        /// One server or several, with commas between them
        #[arg(long, value_name = "URL", default_value = "nats://127.0.0.1:4222")]
        nats: String,
        #[command(flatten)]
        pools: Pools,
        /// Serve /metrics and /healthz here
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    PrivateNats { parent: i32, program: PathBuf, config: PathBuf },
}

#[derive(Args)]
pub struct Run {
    pub file: PathBuf,
    /// Run only this repository, whether or not the file lists it
    #[arg(long = "repo", value_name = "REPO")]
    pub repos: Vec<String>,
    /// Run only the first N repositories
    #[arg(long, value_name = "N")]
    pub limit: Option<std::num::NonZeroUsize>,
    /// A configured model, or provider/name. Repeat it for a ladder from cheap to strong
    #[arg(long)]
    pub model: Vec<String>,
    /// Do not ask before an edit discards successes
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub watch: Watch,
}

#[derive(Args)]
pub struct Compare {
    /// Each is a variant. The first gives the repositories and the cap
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    /// Try each file with each of these models
    #[arg(long)]
    pub model: Vec<String>,
    /// How many tasks
    #[arg(long, value_name = "N", default_value = "20")]
    pub sample: std::num::NonZeroUsize,
    #[command(flatten)]
    pub watch: Watch,
}

#[derive(Args)]
pub struct Replay {
    pub campaign: CampaignName,
    /// Repositories
    pub tasks: Vec<String>,
    /// The results folder with the recording [default: muster-out/CAMPAIGN]
    #[arg(long, value_name = "DIR")]
    pub from: Option<PathBuf>,
    /// Replay under this spec, on its repositories as they are now
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    #[command(flatten)]
    pub watch: Watch,
}

#[derive(Args, Clone)]
pub struct Watch {
    /// The results folder [default: muster-out/CAMPAIGN]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// With --server: start it, and do not wait
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub pools: Pools,
}

#[derive(Args, Clone, Copy)]
pub struct Pools {
    /// Runs at once [default: one for each 2 GiB of the Docker host's memory, up to four for each CPU]
    #[arg(long, value_name = "N")]
    pub slots: Option<NonZeroU16>,
    /// Commands at once [default: four for each CPU]
    #[arg(long, value_name = "N")]
    pub commands: Option<NonZeroU16>,
}

#[derive(Args)]
pub struct Which {
    /// Repositories or task ids
    tasks: Vec<String>,
    #[arg(long)]
    status: Vec<Status>,
    #[arg(long)]
    reason: Vec<Reason>,
}

impl Which {
    pub fn selection(self) -> Selection {
        Selection { tasks: self.tasks, statuses: self.status, reasons: self.reason, ..Selection::default() }
    }
}

impl Pools {
    pub fn options(self, config: muster_proto::config::Config, local: bool) -> muster_worker::Options {
        let count = |number: NonZeroU16| usize::from(number.get());
        muster_worker::Options { config, slots: self.slots.map(count), commands: self.commands.map(count), local }
    }
}
