//! One fault at a time in a shared fleet.

use futures::StreamExt;
use muster_bus::{Bus, REQUESTS};
use muster_proto::message::{GetWork, Queued, Request};
use muster_testkit::{
    Fleet, Model, Project, Reply, assert_has, fleet::Nats, process::Signal, server::free_port, wait_until,
};
use serde_json::json;

use crate::use_agent;

/// A fleet whose one run has its second call out, on its one worker.
fn in_mid_run(budget: serde_json::Value) -> (Fleet, Model) {
    let model = Model::playing([Reply::shell("echo 1 >> a"), Reply { held: true, ..Reply::shell("echo 2 >> a") }]);
    let project = Project::with_repos(["x"]);
    use_agent(&project, &model, json!({"verify": "grep 2 a", "budget": budget}));
    let mut fleet = Fleet::start(project);
    fleet.add_worker(1);
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    wait_until("the second call is out", || model.count() == 2);
    (fleet, model)
}

#[track_caller]
fn ends_well(fleet: &Fleet, model: &Model, steps: &[usize]) {
    model.release();
    fleet.project.run().exits(0);
    assert_eq!(fleet.project.in_patched_clone("x", "cat a"), "old\n1\n2\n");
    assert_eq!(model.calls().iter().map(|call| call.step).collect::<Vec<_>>(), steps);
    assert_eq!(fleet.project.events("x", "finished").len(), 1);
}

#[test]
fn a_dead_workers_run_resumes_elsewhere_with_its_files_and_its_conversation() {
    let (mut fleet, model) = in_mid_run(json!({}));
    fleet.workers[0].kill();
    let killed = std::time::Instant::now();
    fleet.project.env.insert("MUSTER_STATE_DIR".into(), "another-machine".into());
    fleet.add_worker(1);
    ends_well(&fleet, &model, &[0, 1, 1, 2]);
    println!("resumed after {:?}", model.calls()[2].at - killed);
}

#[test]
fn a_frozen_worker_can_neither_spend_nor_write_when_it_thaws() {
    let (mut fleet, model) = in_mid_run(json!({}));
    fleet.workers[0].signal(Signal::STOP);
    fleet.add_worker(1);
    wait_until("another worker has the run", || model.count() == 3);
    fleet.workers[1].signal(Signal::STOP);
    model.release();
    fleet.workers[0].signal(Signal::CONT);
    wait_until("the first has let go", || {
        let workers = fleet.api("GET", "/v1/workers", None);
        workers.as_array().unwrap().iter().any(|worker| worker["busy"] == 0)
    });
    fleet.workers[1].signal(Signal::CONT);
    ends_well(&fleet, &model, &[0, 1, 1, 2]);
    assert_eq!(
        fleet.project.events("x", "replied")[1]["settlement"]["call"]["epoch"],
        fleet.project.events("x", "claimed")[1]["epoch"]
    );
}

#[test]
fn sigterm_drains_and_repeats_nothing() {
    let (mut fleet, model) = in_mid_run(json!({}));
    let worker = fleet.workers.remove(0);
    worker.signal(Signal::TERM);
    wait_until("it drains", || fleet.api("GET", "/v1/workers", None)[0]["draining"] == true);
    model.release();
    worker.wait().exits(0);
    assert_eq!((fleet.api("GET", "/v1/workers", None), model.count()), (json!([]), 2));
    fleet.add_worker(1);
    ends_well(&fleet, &model, &[0, 1, 2]);
    assert_eq!(fleet.project.task("x")["tokens"]["total"], model.bill(|_| true).0);
}

#[test]
fn a_standby_takes_over_from_a_frozen_leader_which_then_stands_by() {
    let (mut fleet, model) = in_mid_run(json!({}));
    let port = free_port();
    let _standby = fleet.new_coordinator(port);
    let ready = |port| muster_testkit::fleet::http("GET", &format!("http://127.0.0.1:{port}/readyz"), "", None).0;
    wait_until("the standby answers", || ready(port) == 503);
    fleet.coordinator.signal(Signal::STOP);
    wait_until("the standby leads", || ready(port) == 200);
    model.release();
    fleet.coordinator.signal(Signal::CONT);
    assert_eq!(ready(fleet.port), 503);
    fleet.project.env.get_mut("MUSTER_SERVER").unwrap().push_str(&format!(",http://127.0.0.1:{port}"));
    ends_well(&fleet, &model, &[0, 1, 2]);
    assert_eq!(fleet.project.task("x")["tokens"]["total"], model.bill(|_| true).0);
}

#[test]
fn a_task_that_keeps_killing_its_worker_fails() {
    let (mut fleet, model) = in_mid_run(json!({"retries": 0}));
    for calls in 2..5 {
        wait_until("the call is out again", || model.count() == calls);
        fleet.workers.pop();
        fleet.add_worker(1);
    }
    fleet.project.run().exits(1);
    assert_eq!((fleet.project.endings(), model.count()), (json!({"x": "worker_lost"}), 4));
    assert_has(&fleet.project.patch("x"), "+1");
}

#[test]
fn a_worker_with_a_broken_disk_or_docker_takes_no_tasks_until_it_is_mended() {
    let mut fleet = Fleet::start(Project::numbered(3));
    let docker = fleet.project.sh("docker context inspect --format '{{.Endpoints.docker.Host}}'");
    fleet.project.sh(&format!("ln -s {} docker.sock", docker.trim().trim_start_matches("unix://")));
    let socket = format!("unix://{}/docker.sock", fleet.project.path().display());
    fleet.project.env.insert("DOCKER_HOST".into(), socket);
    fleet.add_worker(2);
    let worker = || fleet.api("GET", "/v1/workers", None)[0].clone();
    wait_until("it is there", || !worker().is_null());

    fleet.project.sh("rmdir .muster/repos; touch .muster/repos");
    fleet.project.campaign(json!({"script": "echo new > a", "budget": {"retries": 0}}));
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    wait_until("it reports its disk", || {
        worker()["fault"].to_string().contains("cache folder") && worker()["busy"] == 0
    });
    fleet.project.sh("mv docker.sock away; rm .muster/repos");
    wait_until("it reports its Docker", || {
        worker()["fault"].to_string().contains("Docker does not answer") && worker()["busy"] == 0
    });
    assert!(fleet.api("GET", "/v1/campaigns/c", None)["counts"].get("failed").is_none());
    fleet.project.sh("mv away docker.sock");
    fleet.project.run().exits(0);
}

#[test]
fn a_worker_refuses_a_model_on_which_it_and_the_coordinator_disagree() {
    let (project, model) = (Project::with_repos(["x"]), Model::playing([]));
    use_agent(&project, &model, json!({}));
    let mut fleet = Fleet::start(project);
    fleet.project.env.insert("MUSTER_MODELS__MAIN__MODEL".into(), "dearer".into());
    fleet.add_worker(1);
    assert_has(&fleet.project.run().exits(2).stdout, "is \"dearer\" here, and \"main\" at the coordinator");
    assert_eq!(model.count(), 0);
}

#[test]
fn a_long_outage_of_nats_repeats_nothing() {
    let (mut fleet, model) = in_mid_run(json!({}));
    fleet.add_worker(1);
    wait_until("both workers are there", || fleet.project.muster("doctor").stdout.contains("2 workers"));
    fleet.nats[0].process.kill();
    // Longer than a silent worker keeps its runs.
    std::thread::sleep(std::time::Duration::from_secs(18));
    fleet.nats[0].restart();
    wait_until("both workers are back", || fleet.project.muster("doctor").stdout.contains("2 workers"));
    ends_well(&fleet, &model, &[0, 1, 2]);
    assert_eq!(fleet.project.events("x", "claimed").len(), 1);
}

#[test]
fn a_cancelled_task_keeps_the_commit_that_it_fetched() {
    let (fleet, model) = in_mid_run(json!({}));
    fleet.project.muster("cancel c").exits(0);
    fleet.project.sh("cd repos/x; echo moved > a; git commit -qam moved");
    model.release();
    fleet.project.muster("retry c x").exits(0);
    assert_has(&fleet.project.patch("x"), " old\n+1\n+2\n");
}

#[test]
fn a_large_request_that_is_repeated_is_stored_once_and_expires() {
    let project = Project::default();
    let nats = Nats::start(&project, free_port(), "");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let bus = Bus::connect(&nats.url(), &Default::default(), None).await.unwrap();
        let heard = bus.client.subscribe(REQUESTS).await.unwrap();
        let question = GetWork { campaign: "c".parse().unwrap(), fingerprint: "x".repeat(1_000_000) };
        tokio::select! {
            answer = bus.ask(question) => panic!("nobody answers, yet {answer:?}"),
            _ = heard.take(2).count() => {}
        }
        let jetstream = async_nats::jetstream::new(bus.client.clone());
        let mut kept = Vec::new();
        for name in ["OBJ_MUSTER_BLOBS", "OBJ_MUSTER_TRANSIT"] {
            let info = jetstream.get_stream(name).await.unwrap().cached_info().clone();
            kept.push((info.state.bytes / 1_000_000, info.config.max_age.as_secs()));
        }
        assert_eq!(kept, [(0, 0), (1, 600)]);
    });
}

#[test]
fn a_worker_hands_back_work_with_a_key_that_it_does_not_know() {
    let project = Project::default();
    let nats = Nats::start(&project, free_port(), "");
    let _worker = project.start(&format!("worker --nats {}", nats.url()));
    let queued = Queued { run: "r".parse().unwrap(), ticket: 1 };
    let assignment = json!({"go": {
        "hold": {"run": "r", "epoch": 1}, "campaign": "c", "scope": "s", "fingerprint": "f", "repo": {"url": "/r"},
        "budget": {}, "guidance": muster_proto::learn::Guidance::default(), "resumptions": {"retries": 0, "edits": 0, "models": 0},
    }});
    let pause = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let bus = Bus::connect(&nats.url(), &Default::default(), None).await.unwrap();
        let mut heard = bus.client.subscribe(REQUESTS).await.unwrap();
        bus.enqueue(&queued).await.unwrap();
        loop {
            let message = heard.next().await.unwrap();
            let answer = match bus.receive(&message).await.unwrap() {
                Request::Claim(_) => assignment.clone(),
                Request::GetWork(_) => json!({"tests": "pytest"}),
                Request::Leave(leave) => break leave.pause.unwrap(),
                _ => json!({"abandon": [], "hand_back": []}),
            };
            let (headers, payload) = bus.pack(REQUESTS, &answer).await.unwrap();
            bus.client.publish_with_headers(message.reply.unwrap(), headers, payload).await.unwrap();
        }
    });
    assert_has(&pause.message, "cannot read this campaign (unknown field `tests`");
}
