//! The command line: arguments, progress and output. It wires the coordinator and the worker together.

mod api;
mod apply;
mod args;
mod asked;
mod compare;
mod control;
mod doctor;
mod edit;
mod export;
mod findings;
mod init;
mod input;
mod inspect;
mod local;
mod nats;
mod output;
mod progress;
mod publishing;
mod quote;
mod recipes;
mod replay;
mod reviewing;
mod run;
mod sample;
mod services;
mod session;
mod signals;
mod timeline;

use std::{io::IsTerminal, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use muster_proto::{
    api::{Approval, Selection},
    units::Blob,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;

use crate::args::{Cli, Command, Global};

/// How a command ended, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Good = 0,
    NotAllGood = 1,
    BadSetup = 2,
}

impl Exit {
    fn good_if(good: bool) -> Self {
        if good { Self::Good } else { Self::NotAllGood }
    }
}

pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    let ended = match command {
        Command::PrivateNats { parent, program, config } => nats::become_server(parent, &program, &config),
        command => start(&global, command),
    };
    ExitCode::from(ended.unwrap_or_else(|error| {
        output::note(format!("error: {error:#}"));
        Exit::BadSetup
    }) as u8)
}

fn start(global: &Global, command: Command) -> Result<Exit> {
    let is_service = matches!(command, Command::Coordinator { .. } | Command::Worker { .. });
    let filter = EnvFilter::try_from_env("MUSTER_LOG")
        .unwrap_or(if is_service { "warn,muster=info" } else { "error,muster=warn" }.into());
    // To report that stderr is closed would panic.
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).log_internal_errors(false).with_writer(std::io::stderr);
    if global.log_json {
        logs.json().init()
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).init()
    }
    // This fails only if one is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    allow_many_files();

    // Without optimisation, a run's nested futures take more than the usual 2 MiB.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(8 << 20).build()?;
    let exit = runtime.block_on(dispatch(global, command));
    runtime.shutdown_background();
    exit
}

/// Each run holds a few sockets and files, and a shell's usual limit is 1,024.
fn allow_many_files() {
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(65_536).max(files.current.unwrap_or(0));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..files });
}

async fn dispatch(global: &Global, command: Command) -> Result<Exit> {
    match command {
        Command::Init { profiles } => init::init(global, profiles),
        Command::Doctor { file, model } => doctor::doctor(global, file.as_deref(), &model).await,
        Command::Run(run) => run::run(global, run).await,
        Command::Retry { campaign, which, latest, patch, hint, forget, watch } => {
            let patch = patch.map(|path| input::read_bounded(&path).map(Blob)).transpose()?;
            run::act(global, campaign, "retry", Selection { latest, patch, hint, forget, ..which.selection() }, watch)
                .await
        }
        Command::Approve { campaign, tasks, refuse, answer, watch } => {
            run::act(global, campaign, "approve", Approval { tasks, refuse, answer }, watch).await
        }
        Command::Compare(options) => compare::compare(global, options).await,
        Command::Recipes { campaign, number } => recipes::recipes(global, campaign, number).await,
        Command::Replay(options) => replay::replay(global, options).await,
        Command::Resume { campaign, watch } => run::resume(global, campaign, watch).await,
        Command::Status { campaign } => inspect::status(global, campaign).await,
        Command::Show { campaign, task, run, full } => inspect::show(global, campaign, task, run, full).await,
        Command::Diff { campaign, tasks } => inspect::diff(global, campaign, tasks).await,
        Command::Export { campaign, out } => run::export(global, campaign, out).await,
        Command::Apply { campaign, tasks, to } => apply::apply(global, campaign, tasks, to).await,
        Command::Cancel { campaign, which } => control::cancel(global, campaign, which.selection()).await,
        Command::Pause { campaign } => control::pause(global, campaign).await,
        Command::Delete { campaign } => control::delete(global, campaign).await,
        Command::Publishing(command) => Box::pin(publishing::dispatch(global, command)).await,
        Command::Reviewing(command) => Box::pin(reviewing::dispatch(global, command)).await,
        Command::Coordinator { nats, listen } => services::coordinator(global, &nats, &listen).await,
        Command::Worker { nats, pools, listen } => services::worker(global, &nats, pools, listen).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "muster", &mut script);
            output::raw(&script)?;
            Ok(Exit::Good)
        }
        Command::PrivateNats { .. } => Ok(Exit::BadSetup),
    }
}
