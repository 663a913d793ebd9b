//! Times the grouping of 10,000 patches, and the pages of a campaign that has them. The coordinator and NATS are real;
//! this program stands in for the workers. With `-- keep`, the pages stay up until Enter is pressed.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::time::Instant;

use muster_bus::{Bus, REQUESTS};
use muster_proto::{
    api::{Page, Task},
    event::{Event, Record},
    ids::digest,
    message::{Ask, Claim, Claimed, Finish, Heartbeat, Outcome, Queued, Request, Worker},
    status::{Failure, Reason},
    units::Blob,
};
use muster_testkit::{BUSYBOX, Fleet, Project};
use serde_json::json;
use tokio::task::JoinSet;

const PATCHES: usize = 10_000;
const FAILURES: usize = 500;

/// Five hunks, of which no two patches have the same text. One patch has an odd hunk too.
fn patch(number: usize) -> Vec<u8> {
    let call = |name: &str, rest: &str| {
        let line = |sign, call| format!("{sign}    {name}_{number} = {call}{rest}\n");
        line('-', "datetime.utcnow()") + &line('+', "datetime.now(timezone.utc)")
    };
    let hunks = [
        "-from datetime import datetime\n+from datetime import datetime, timezone\n".to_owned(),
        call("created", ""),
        call("expires", &format!(" + timedelta(days={})", number % 30)),
        format!("-    get(url_{number})\n+    get(url_{number}, timeout={})\n", if number == 7777 { 3000 } else { 30 }),
        format!("+    log.info('step {}')\n", number % 100),
    ];
    let around = format!(" def step_{number}():\n     prepare()\n     check()\n");
    let hunks = hunks.map(|hunk| format!("@@ -10,7 +10,7 @@\n{around}{hunk}     done()\n \n \n")).concat();
    let path = format!("src/module_{}.py", number % 50);
    format!("diff --git a/{path} b/{path}\nindex 1..2 100644\n--- a/{path}\n+++ b/{path}\n{hunks}").into_bytes()
}

fn main() {
    let patches: Vec<_> = (0..PATCHES).map(patch).collect();
    let began = Instant::now();
    let groups = muster_coordinator::count_groups(&patches);
    let (hunks, seconds) = (groups.iter().sum::<usize>(), began.elapsed().as_secs_f64());
    println!("{PATCHES} patches, {hunks} hunks, {} groups, in memory on one thread: {seconds:.2} s", groups.len());

    let mut project = Project::default();
    project.env.insert("MUSTER_ALLOWED_REPOS".into(), "http://127.0.0.1:1/".into());
    let fleet = Fleet::start(project);
    let repo =
        |number| json!({"url": format!("http://127.0.0.1:1/{number}"), "name": format!("acme/service-{number}")});
    let repos: Vec<_> = (0..PATCHES + FAILURES).map(repo).collect();
    let spec =
        json!({"name": "c", "repos": repos, "sandbox": {"image": BUSYBOX}, "script": "codemod", "verify": "test"});
    fleet.api("POST", "/v1/campaigns", Some(&spec));
    tokio::runtime::Runtime::new().unwrap().block_on(work(&fleet));

    let token = &fleet.project.env["MUSTER_TOKEN"];
    let time = |what: &str, method: &str, path: &str, body| {
        let began = Instant::now();
        let (status, text) = fleet.http(method, path, token, body);
        assert_eq!(status, 200, "{text}");
        println!("{what}: {} ms, {} KiB", began.elapsed().as_millis(), text.len() / 1024);
    };
    time("review, reading every patch from NATS", "GET", "/campaigns/c/review", None);
    time("review again", "GET", "/campaigns/c/review", None);
    let review = fleet.api("GET", "/v1/campaigns/c/review?limit=1000", None);
    assert_eq!(review["groups"][0]["title"], json!(["get(…) → get(…, timeout=3000)"]));
    let largest = review["groups"].as_array().unwrap().last().unwrap();
    let ruling = json!({"verdict": "approve", "tickets": [largest["ticket"]]});
    time("approving a group in every patch", "POST", "/v1/campaigns/c/review", Some(&ruling));
    time("the campaign", "GET", "/campaigns/c", None);
    time("its last page of tasks, by cost", "GET", "/campaigns/c?sort=cost&page=999", None);
    time("a search of its tasks", "GET", "/campaigns/c?q=service-77", None);
    time("the report", "GET", "/v1/campaigns/c/report.html", None);
    if std::env::args().any(|argument| argument == "keep") {
        println!("http://127.0.0.1:{}/#token={token}", fleet.port);
        std::io::stdin().lines().next();
    }
}

async fn ask<A: Ask>(bus: &Bus, request: A) -> A::Answer {
    let (headers, payload) = bus.pack(REQUESTS, &Into::<Request>::into(request)).await.unwrap();
    let answer = bus.client.request_with_headers(REQUESTS, headers, payload).await.unwrap();
    bus.unpack(answer.headers.as_ref(), &answer.payload).await.unwrap()
}

async fn work(fleet: &Fleet) {
    let bus = Bus::connect(&fleet.nats_urls(), &Default::default(), None).await.unwrap();
    let (id, version) = ("bench".into(), "0".into());
    let worker = Worker { id, version, slots: 200, busy: 0, draining: false, fault: None, activity: None };
    loop {
        ask(&bus, Heartbeat { worker: worker.clone(), holds: Vec::new(), verifying: Vec::new(), gone: false }).await;
        let pending: Page<Task> =
            serde_json::from_value(fleet.api("GET", "/v1/tasks?status=pending&limit=200", None)).unwrap();
        if pending.items.is_empty() {
            return;
        }
        JoinSet::from_iter(pending.items.into_iter().map(|task| finish(bus.clone(), task))).join_all().await;
    }
}

async fn finish(bus: Bus, task: Task) {
    let Some(run) = task.run_id else { return };
    let claim = Claim { queued: Queued { run: run.clone(), ticket: 1 }, worker: "bench".into(), delivery: 1 };
    let Claimed::Go(assignment) = ask(&bus, claim).await else { return };
    let number: usize = task.repo.rsplit('-').next().unwrap().parse().unwrap();
    let output =
        format!("`verify` exited 1: test\n{}ImportError: no module_{}", "a line of output\n".repeat(500), number % 20);
    let failure = (number >= PATCHES).then(|| Failure::new(Reason::VerifyFailed, output));
    let patch = Blob(patch(number));
    let outcome = Outcome { failure, files_changed: 1, patch_digest: digest(&patch), ..Outcome::default() };
    let event = Event::Finished { outcome: outcome.clone(), patch, findings: Vec::new() };
    let record = Record { at: Default::default(), elapsed_ms: 0, event };
    bus.run_log(&assignment.scope, &run).append(&record).await.unwrap();
    ask(&bus, Finish { hold: assignment.hold, outcome }).await;
}
