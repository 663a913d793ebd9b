//! The real `muster` binary, on real NATS, Docker and git, with a scripted model.
#![expect(clippy::unwrap_used, reason = "test code")]

mod api;
mod apply;
mod budget;
mod campaign;
mod chaos;
mod checks;
mod commands;
mod context;
mod deltas;
mod docker;
mod edits;
mod forges;
mod formats;
mod guards;
mod harness;
mod images;
mod input;
mod learning;
mod lists;
mod network;
mod outages;
mod patches;
mod plugins;
mod profiles;
mod providers;
mod recovery;
mod registries;
mod replies;
mod report;
mod repositories;
mod resume;
mod reuse;
mod review;
mod rows;
mod samples;
mod sandbox;
mod stalls;
mod storage;
mod store;
mod tools;
mod verification;
mod waves;

use muster_testkit::{Model, Project};
use serde_json::{Value, json};

/// Makes the project an agent's campaign against `model`, with `keys` over the defaults.
fn use_agent(project: &Project, model: &Model, mut keys: Value) {
    project.write("muster.toml", model.config());
    keys["instruction"] = json!("Make `a` say new.");
    project.campaign(keys);
}

/// Runs `muster` on a terminal, with `keys` typed into it.
fn at_a_terminal(project: &Project, arguments: &str, keys: &str) -> String {
    let command = project.command("");
    let env =
        command.get_envs().filter_map(|(name, value)| Some(format!("{}='{}' ", name.display(), value?.display())));
    let muster = format!("env -i {} {} {arguments}", env.collect::<String>(), command.get_program().display());
    project.write("keys", keys);
    project.sh(&format!("timeout 120 script -qec \"{muster}\" /dev/null < keys")).replace("\r\n", "\n")
}
