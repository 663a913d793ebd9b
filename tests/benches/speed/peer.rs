//! The same repositories, commands and image for Muster and for mini-swe-agent, with a model that answers at once.

use std::{
    process::Command,
    sync::{Arc, Mutex},
    time::Instant,
};

use muster_testkit::{Fleet, Model, PYTHON, Process, Project, Reply, server::Recorder, sh};
use serde_json::{Value, json};

use crate::{Report, median, step_ms, watch};

const TASKS: usize = 24;
pub const STEPS: usize = 20;

struct Measured {
    seconds: f64,
    mib: u64,
    calls: Vec<Instant>,
}

pub fn beside_the_peer(report: &mut Report) {
    let python = install();
    let checked = json!({"verify": "grep -q 19 a"});
    // In turns, so that a slow minute of the machine's falls on both.
    let rounds: Vec<[Measured; 3]> = (0..5)
        .map(|_| [peer(&python, TASKS, 16), muster(TASKS, 16, json!({})), muster(TASKS, 16, checked.clone())])
        .collect();
    let [theirs, ours, verified] =
        [0, 1, 2].map(|place| TASKS as f64 / median(rounds.iter().map(|round| round[place].seconds)));
    for (what, rate, goal) in
        [("tasks a second, start-up included", ours, 5.0), ("the same with clean verification", verified, 4.0)]
    {
        let measured = format!("{rate:.1}, against {theirs:.2}: {:.1}x", rate / theirs);
        report.goal(what, &format!("{goal}x the peer's"), measured, rate / theirs >= goal);
    }
    let [theirs, ours] = [peer(&python, 3, 1), muster(3, 1, json!({}))].map(|it| step_ms(&it.calls));
    report.goal(
        "time a step, checkpoint and permit included",
        "a tenth of the peer's",
        format!("{ours:.1} ms, against {theirs:.0} ms"),
        ours * 10.0 <= theirs,
    );
    let [theirs, whole] = [0, 1].map(|place| median(rounds.iter().map(|round| round[place].mib as f64)));
    let ours = worker_mib();
    let measured = format!("{ours} MiB, against {theirs} MiB; `muster run`, with its coordinator, {whole} MiB");
    report.goal("a worker's memory at 16 slots", "a quarter of the peer's", measured, ours as f64 * 4.0 <= theirs);
    let [quiet, loud] = ["true", "yes | head -c 1000000000"].map(|command| {
        let model = Model::playing([Reply::shell(command)]);
        let project = agent_project(Project::numbered(1), &model, json!({}));
        watch(project.start("run campaign.yaml")).1
    });
    report.goal(
        "memory under a gigabyte of output",
        "flat",
        format!("{loud} MiB, and {quiet} MiB without"),
        loud <= quiet + 4,
    );
}

pub fn appending() -> Model {
    Model::start(
        |call| if call.step < STEPS { Reply::shell(&format!("echo {} >> a", call.step)) } else { Reply::done() },
    )
}

pub fn agent_project(project: Project, model: &Model, mut keys: Value) -> Project {
    (keys["instruction"], keys["sandbox"]["image"]) = (json!("Append."), json!(PYTHON));
    project.write("muster.toml", model.config());
    project.campaign(keys);
    project
}

fn muster(tasks: usize, slots: usize, keys: Value) -> Measured {
    let model = appending();
    let project = agent_project(Project::numbered(tasks), &model, keys);
    let (seconds, mib, finished) = watch(project.start(&format!("run campaign.yaml --slots {slots}")));
    finished.exits(0);
    assert!(project.patch("r000").contains("+19"));
    Measured { seconds, mib, calls: model.calls().iter().map(|call| call.at).collect() }
}

fn worker_mib() -> u64 {
    let model = appending();
    let mut fleet = Fleet::start(agent_project(Project::numbered(TASKS), &model, json!({})));
    fleet.add_worker(16);
    fleet.project.run().exits(0);
    fleet.workers[0].peak_mib().unwrap()
}

fn peer(python: &str, tasks: usize, threads: usize) -> Measured {
    let (project, calls) = (Project::numbered(tasks), Arc::<Mutex<Vec<Instant>>>::default());
    let times = calls.clone();
    let model = Recorder::start(move |request, number| {
        times.lock().unwrap().push(Instant::now());
        let command = match request.body.matches("\"tool_call_id\"").count() {
            step @ 0..STEPS => format!("echo {step} >> a"),
            _ => "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff".into(),
        };
        let function = json!({"name": "bash", "arguments": json!({"command": command}).to_string()});
        let message = json!({"role": "assistant", "content": "", "tool_calls": [{"id": format!("c{number}"), "type": "function", "function": function}]});
        let choice = json!({"index": 0, "finish_reason": "tool_calls", "message": message});
        let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
        let body = json!({"id": "c", "object": "chat.completion", "created": 1, "model": "scripted", "choices": [choice], "usage": usage});
        (200, vec![("content-type", "application/json".into())], body.to_string().into())
    });
    let mut command = Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/benches/speed/peer.py"));
    command.args([&model.server.url(), PYTHON, &threads.to_string()]).current_dir(project.path());
    command.envs([("LITELLM_LOCAL_MODEL_COST_MAP", "True"), ("MSWEA_SILENT_STARTUP", "1")]).env("HOME", project.path());
    let (seconds, mib, finished) = watch(Process::start(&mut command));
    // It leaves its containers to a background job, which is not on its clock and must not be on Muster's.
    let ids = finished.exits(0).stdout.lines().filter(|line| line.len() == 64).collect::<Vec<_>>().join(" ");
    project.sh(&format!("docker rm -f {ids} > /dev/null 2>&1 || true; sleep 2"));
    Measured { seconds, mib, calls: std::mem::take(&mut calls.lock().unwrap()) }
}

fn install() -> String {
    let script = r#". deploy/setup/lib.sh; python="$TOOLS/peer/bin/python"
        "$python" -c 'import importlib.metadata as m; m.version("mini-swe-agent")' 2>/dev/null ||
            { python3 -m venv "$TOOLS/peer" && "$python" -m pip install -q mini-swe-agent==2.4.6 litellm==1.100.5; }
        printf %s "$python""#;
    sh(env!("CARGO_MANIFEST_DIR").as_ref(), script)
}
