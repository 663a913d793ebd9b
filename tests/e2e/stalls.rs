//! A stall or a sleep of the whole machine costs time, and no work.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use muster_bus::Bus;
use muster_proto::message::GetWork;
use muster_testkit::{
    Fleet, Model, Project, Reply,
    process::Signal,
    server::{Link, free_port},
    wait_until,
};
use serde_json::json;

use crate::use_agent;

/// Longer than a shared NATS is waited for, and than the API's client waits for a shared coordinator's answer.
const STALL: Duration = Duration::from_secs(62);

#[test]
fn a_local_run_outlasts_a_stall_of_muster_of_its_nats_and_of_both() {
    let stall = |(muster, nats): (bool, bool)| {
        let model = Model::playing([Reply::shell("echo 1 >> a"), Reply { held: true, ..Reply::shell("echo 2 >> a") }]);
        let project = Project::with_repos(["x"]);
        use_agent(&project, &model, json!({"verify": "grep 2 a"}));
        let run = project.start("run campaign.yaml");
        wait_until("the second call is out", || model.count() == 2);
        let nats = nats.then(|| project.sh("ls .muster/nats/ports | tr -dc 0-9"));
        let stalled = nats.into_iter().chain(muster.then(|| run.id().to_string())).collect::<Vec<_>>().join(" ");
        project.sh(&format!("kill -STOP {stalled}"));
        model.release();
        std::thread::sleep(STALL);
        project.sh(&format!("kill -CONT {stalled}"));
        run.wait().exits(0);
        assert_eq!(project.in_patched_clone("x", "cat a"), "old\n1\n2\n");
        assert_eq!(model.calls().iter().map(|call| call.step).collect::<Vec<_>>(), [0, 1, 2]);
    };
    std::thread::scope(|threads| {
        for who in [(true, false), (false, true), (true, true)] {
            threads.spawn(move || stall(who));
        }
    });
}

/// A fleet whose first coordinator has stopped, and has left so many entries that the next writes a snapshot.
fn due_for_a_snapshot(project: Project, runtime: &tokio::runtime::Runtime) -> (Fleet, Bus) {
    let mut fleet = Fleet::start(project);
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    fleet.coordinator.kill();
    let bus = runtime.block_on(async {
        let bus = Bus::connect(&fleet.nats_urls(), &Default::default(), None).await.unwrap();
        let (jetstream, entry) = (async_nats::jetstream::new(bus.client.clone()), bus.journal().newest().await);
        let entry: serde_json::Value = entry.unwrap().unwrap();
        let (headers, payload) = bus.pack("", &emptied(entry)).await.unwrap();
        let append =
            async |_| jetstream.publish_with_headers("muster.journal", headers.clone(), payload.clone()).await?.await;
        futures::stream::iter(0..2000).map(append).buffered(100).try_collect::<Vec<_>>().await.unwrap();
        bus
    });
    (fleet, bus)
}

fn emptied(mut entry: serde_json::Value) -> serde_json::Value {
    entry.as_object_mut().unwrap().values_mut().filter_map(|it| it.as_object_mut()).for_each(|rows| rows.clear());
    entry
}

#[test]
fn neither_a_slow_snapshot_nor_a_slow_batch_costs_the_lease_and_the_snapshot_holds_up_no_answer() {
    let project = Project::with_repos(["x"]);
    project.write("notes", "note\n".repeat(500_000));
    project.campaign(json!({"script": "true", "files": ["notes"]}));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (mut fleet, bus) = due_for_a_snapshot(project, &runtime);

    // The spec takes five seconds to send.
    let link = Link::slow(format!("127.0.0.1:{}", fleet.nats[0].port), 600_000);
    let options = format!("--nats nats://{} --listen 127.0.0.1:{}", link.server.address, fleet.port);
    fleet.coordinator = fleet.project.start(&format!("coordinator {options}"));
    wait_until("it leads", || fleet.coordinator.stderr().contains("leading"));
    let (began, mut slowest) = (Instant::now(), Duration::ZERO);
    let (port, late_port) = (free_port(), free_port());
    let (standby, late) = (fleet.new_coordinator(port), fleet.new_coordinator(late_port));
    let jetstream = runtime.block_on(async { async_nats::jetstream::new(bus.client.clone()) });
    wait_until("the snapshot has replaced the entries", || {
        let asked = Instant::now();
        runtime.block_on(bus.ask(GetWork { campaign: "c".parse().unwrap(), fingerprint: String::new() })).unwrap();
        slowest = slowest.max(asked.elapsed());
        runtime.block_on(jetstream.get_stream("MUSTER_JOURNAL")).unwrap().cached_info().state.messages < 100
    });
    assert!(began.elapsed().as_secs() >= 3 && slowest.as_secs() < 2, "{slowest:?} in {:?}", began.elapsed());

    late.signal(Signal::STOP);
    fleet.project.campaign(json!({"name": "d", "script": "true", "files": ["notes"]}));
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    assert!(!standby.stderr().contains("leading"));

    // A standby that slept through the deletion of `c`, and through the snapshot that replaced that entry.
    drop(standby);
    fleet.project.muster("cancel c").exits(0);
    fleet.project.muster("delete c").exits(0);
    fleet.coordinator.kill();
    fleet.coordinator = fleet.new_coordinator(fleet.port);
    for _ in 0..51 {
        ["resume", "pause"].iter().for_each(|it| wait_until("it is done", || order(&fleet, it)));
    }
    let campaigns = fleet.api("GET", "/v1/campaigns", None);
    fleet.coordinator.signal(Signal::TERM);
    wait_until("it has resigned", || !fleet.coordinator.is_running());
    late.signal(Signal::CONT);
    fleet.port = late_port;
    wait_until("the standby leads", || fleet.http("GET", "/readyz", "", None).0 == 200);
    assert_eq!(fleet.api("GET", "/v1/campaigns", None), campaigns);
}

fn order(fleet: &Fleet, verb: &str) -> bool {
    fleet.http("POST", &format!("/v1/campaigns/d/{verb}"), &fleet.project.env["MUSTER_TOKEN"], None).0 == 200
}
