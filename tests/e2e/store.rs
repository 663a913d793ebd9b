//! What was stored opens again, and what is deleted is gone.

use std::{io::Write, process::Command};

use futures::StreamExt;
use muster_bus::REQUESTS;
use muster_testkit::{Fleet, Model, Process, Project, Reply, assert_has, fleet::Nats, server::free_port, wait_until};
use serde_json::json;

/// The repositories and the campaign that `store-1.tar.gz` was made from. Its campaign paused at its
/// cap, with three tasks ended and `paused` two steps into its run.
fn stored_campaign(model: &Model, cap: u64) -> Project {
    let mut project = Project::default();
    let names = ["large", "failed", "skipped", "paused"];
    let same_commits = "export GIT_AUTHOR_DATE=2027-01-01T00:00Z GIT_COMMITTER_DATE=2027-01-01T00:00Z";
    names.iter().for_each(|name| {
        project.repo(name, &format!("{same_commits}; echo old > a; echo 'test {name} != $1' > is-not"))
    });
    project.write(
        "gitconfig",
        format!("[url \"{}/repos/\"]\ninsteadOf = https://git.example.com/\n", project.path().display()),
    );
    project.env.insert("GIT_CONFIG_GLOBAL".into(), project.path().join("gitconfig").display().to_string());
    project.write("muster.toml", model.config() + "max_output_tokens = 1000");
    project.campaign(json!({
        "repos": names.map(|name| format!("https://git.example.com/{name}")),
        "instruction": "Append.",
        "only_if": "sh is-not skipped",
        "script": "sh is-not failed && { sh is-not large || yes | head -c 800000 > done; }",
        "verify": "test -e done",
        "budget": {"campaign_tokens": cap},
    }));
    project
}

fn model() -> Model {
    let step = |command| Reply { output_tokens: Some(1000), thinks: true, ..Reply::shell(command) };
    Model::playing([step("echo 1 >> a"), step("printf '\\377\\n' >> a"), step("touch done")])
}

#[test]
fn a_store_of_format_1_opens_whole_and_its_run_goes_on() {
    let model = model();
    let project = stored_campaign(&model, 100_000);
    project.sh(&format!("tar xzf {}/tests/fixtures/store-1.tar.gz", env!("CARGO_MANIFEST_DIR")));
    project.muster("export c").exits(1);
    let mut endings =
        json!({"large": "success", "failed": "script_failed", "skipped": "not_applicable", "paused": "pending"});
    assert_eq!(
        (project.endings(), project.summary()["campaign"]["tokens"]["output"].take()),
        (endings.clone(), json!(2000))
    );
    assert_eq!(project.in_patched_clone("large", "wc -c < done"), "800000\n");

    assert_has(&project.run().exits(1).stderr, "Results that stand: 3.");
    endings["paused"] = json!("success");
    assert_eq!(project.endings(), endings);
    assert_eq!(model.calls().iter().map(|call| call.step).collect::<Vec<_>>(), [2, 3]);
    assert_eq!(project.in_patched_clone("paused", "cat -v a"), "old\n1\nM-^?\n");
}

#[test]
fn a_newer_format_is_refused() {
    let project = Project::default();
    let mut fleet = Fleet::start(project);
    fleet.coordinator.kill();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let jetstream = async_nats::jetstream::new(async_nats::connect(fleet.nats_urls()).await.unwrap());
        let headers = headers(&[("Muster-Format", "3")]);
        jetstream.publish_with_headers("muster.journal", headers, "{}".into()).await.unwrap().await.unwrap();
    });
    let refusal = fleet.new_coordinator(fleet.port).wait().exits(2).stderr;
    assert_has(&refusal, "found data in format 3, and this Muster reads format 2: upgrade Muster");
}

fn headers(pairs: &[(&str, &str)]) -> async_nats::HeaderMap {
    let mut headers = async_nats::HeaderMap::new();
    pairs.iter().for_each(|(name, value)| headers.insert(*name, *value));
    headers
}

#[test]
fn a_worker_of_another_release_is_told_the_versions_and_gets_no_work() {
    let fleet = Fleet::start(Project::default());
    let worker = json!({"id": "w", "version": "0.1.0", "slots": 1, "busy": 0, "draining": false});
    let beat = json!({"heartbeat": {"worker": worker, "holds": [], "verifying": [], "gone": false}}).to_string();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = async_nats::connect(fleet.nats_urls()).await.unwrap();
        for versions in [&[("Muster-Format", "1")][..], &[("Muster-Format", "2"), ("Muster-Wire", "3")]] {
            let answer = client.request_with_headers(REQUESTS, headers(versions), beat.clone().into()).await.unwrap();
            assert_eq!(answer.headers, Some(headers(&[("Muster-Format", "2"), ("Muster-Wire", "2")])));
            assert_eq!(answer.payload, "null");
        }
    });
    assert_eq!(fleet.api("GET", "/v1/workers", None), json!([]));
}

#[test]
fn a_worker_stops_when_a_coordinator_of_wire_version_1_appears() {
    let project = Project::default();
    let nats = Nats::start(&project, free_port(), "");
    let worker = project.start(&format!("worker --nats {}", nats.url()));
    wait_until("it waits for tasks", || worker.stderr().contains("taking tasks"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(async_nats::connect(nats.url())).unwrap();
    runtime.spawn(async move {
        let (mut requests, own) = (client.subscribe(REQUESTS).await.unwrap(), headers(&[("Muster-Format", "1")]));
        while let Some(request) = requests.next().await {
            if request.headers.unwrap().get("Muster-Format") == own.get("Muster-Format") {
                client.publish_with_headers(request.reply.unwrap(), own.clone(), "null".into()).await.unwrap();
            }
        }
    });
    let refusal = "speaks wire version 1, and this Muster version 2: upgrade the coordinator and its workers";
    assert_has(&worker.wait().exits(2).stderr, refusal);
}

#[test]
fn an_old_nats_is_refused() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let worker = Project::default();
    let worker = worker.start(&format!("worker --nats nats://{}", listener.local_addr().unwrap()));
    let (mut stream, _) = listener.accept().unwrap();
    stream.write_all(b"INFO {\"version\": \"2.9.10\", \"max_payload\": 1000, \"headers\": true}\r\nPONG\r\n").unwrap();
    assert_has(&worker.wait().exits(2).stderr, "NATS 2.9.10 is too old: Muster needs 2.10.23 or newer");
}

#[test]
fn an_idle_campaign_expires_with_its_logs() {
    let project = Project::with_repos(["x"]);
    project.write("muster.toml", "expire_after = '5s'");
    project.campaign(json!({"script": "sleep 6; yes | head -c 800000 > a"}));
    let mut fleet = Fleet::start(project);
    fleet.add_worker(1);
    fleet.project.run().exits(0);
    wait_until("it is gone", || fleet.api("GET", "/v1/campaigns", None)["items"] == json!([]));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let jetstream =
        runtime.block_on(async { async_nats::jetstream::new(async_nats::connect(fleet.nats_urls()).await.unwrap()) });
    let bytes = |name| runtime.block_on(async { jetstream.get_stream(name).await }).unwrap().cached_info().state.bytes;
    wait_until("its logs are gone", || bytes("MUSTER_RUNS") == 0 && bytes("OBJ_MUSTER_BLOBS") < 10_000);
}

#[test]
fn a_coordinator_warns_of_a_nats_without_jetstream() {
    let (project, port) = (Project::default(), free_port());
    let nats = Process::start(Command::new("nats-server").args(["--addr", "127.0.0.1", "--port", &port.to_string()]));
    wait_until("NATS listens", || nats.stderr().contains("Server is ready"));
    let coordinator = project.start(&format!("coordinator --nats nats://127.0.0.1:{port} --listen 127.0.0.1:0"));
    wait_until("it warns", || coordinator.stderr().contains("JetStream does not answer"));
}
