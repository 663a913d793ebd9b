//! The coordinator alone, with a campaign of 50,000 tasks and workers that only ask.

use std::time::{Duration, Instant};

use futures::{StreamExt, future::join_all};
use muster_bus::Bus;
use muster_proto::{
    ids::RunId,
    message::{
        CallId, Charge, Claim, Claimed, Decision, Finish, Heartbeat, Outcome, RunLease, Settle, Settlement, Signal,
        WantPermit, Worker,
    },
    price::Usage,
};
use muster_testkit::{Fleet, Model, Project, Reply, process, wait_until};
use serde_json::json;

use crate::{Report, median, peer::agent_project, seconds};

const RUNS: usize = 256;

fn campaign_of(tasks: usize, model: &Model) -> Fleet {
    let mut project = Project::default();
    let repos: Vec<String> = (0..tasks).map(|number| format!("http://127.0.0.1:1/acme/service-{number}.git")).collect();
    project.env.insert("MUSTER_ALLOWED_REPOS".into(), "http://127.0.0.1:1/".into());
    let budget = json!({"run_tokens": 1_u64 << 40, "campaign_tokens": 1_u64 << 50});
    Fleet::start(agent_project(project, model, json!({"repos": repos, "budget": budget})))
}

pub fn a_large_campaign(report: &mut Report) {
    let model = Model::playing([Reply::done()]);
    let mut fleet = campaign_of(50_000, &model);
    let accepted = seconds(|| fleet.project.muster("run campaign.yaml --detach").exits(0)).0;
    report.goal("50,000 tasks: accepted", "10 s", format!("{accepted:.1} s"), accepted <= 10.0);
    let status = median((0..9).map(|_| seconds(|| fleet.project.muster("status").exits(0)).0 * 1e3));
    report.goal("the same: `muster status`", "100 ms", format!("{status:.0} ms"), status <= 100.0);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let bus = runtime.block_on(Bus::connect(&fleet.nats_urls(), &Default::default(), None)).unwrap();
    let (permits, _) = runtime.block_on(load(&bus, 100));
    report.goal("the same: permits granted and settled", "2,000 a second", format!("{permits:.0}"), permits >= 2000.0);
    let (_, ended) = runtime.block_on(load(&bus, 5));
    report.goal("the same: tasks of 5 calls started and ended", "", format!("{ended:.0} a second"), true);

    let appends = runtime.block_on(log_appends(&bus));
    report.goal("events of 1 KB that NATS stores in run logs", "", format!("{appends:.0} a second"), true);

    let before = fleet.coordinator.peak_mib().unwrap();
    fleet.coordinator.signal(process::Signal::KILL);
    let (restart, ()) = seconds(|| {
        fleet.coordinator.kill();
        fleet.coordinator = fleet.new_coordinator(fleet.port);
        wait_until("it leads", || fleet.http("GET", "/readyz", "", None).0 == 200);
    });
    let memory = before.max(fleet.coordinator.peak_mib().unwrap());
    report.goal("the same: the coordinator's memory", "300 MiB", format!("{memory} MiB"), memory <= 300);
    let (orderly, ()) = seconds(|| {
        fleet.coordinator.signal(process::Signal::TERM);
        wait_until("it stops", || !fleet.coordinator.is_running());
        fleet.coordinator = fleet.new_coordinator(fleet.port);
        wait_until("it leads", || fleet.http("GET", "/readyz", "", None).0 == 200);
    });
    let measured = format!("{orderly:.1} s; {restart:.1} s after a kill, with the wait for its lease");
    report.goal("the same: restarted", "5 s", measured, orderly.max(restart) <= 5.0);
}

/// Permits and ended tasks a second, over about ten seconds in which each run makes `calls` calls.
async fn load(bus: &Bus, calls: u64) -> (f64, f64) {
    let (queue, began) = (bus.queue().await.unwrap(), Instant::now());
    let holds = std::sync::Mutex::new(vec![None::<RunLease>; RUNS]);
    let slot = async |place: usize| {
        let mut ended = 0;
        while began.elapsed() < Duration::from_secs(10) {
            let mut batch = queue.batch().max_messages(1).expires(Duration::from_secs(1)).messages().await.unwrap();
            let Some(Ok(message)) = batch.next().await else { continue };
            let queued = bus.unpack(message.headers.as_ref(), &message.payload).await.unwrap();
            if let Claimed::Go(task) = bus.ask(Claim { queued, worker: "load".into(), delivery: 1 }).await.unwrap() {
                holds.lock().unwrap()[place] = Some(task.hold.clone());
                work(bus, task.hold, calls).await;
                ended += 1;
            }
            message.ack().await.unwrap();
        }
        ended
    };
    let beat = async {
        loop {
            let worker = Worker {
                id: "load".into(),
                version: String::new(),
                slots: RUNS,
                busy: RUNS,
                draining: false,
                fault: None,
                activity: None,
            };
            let holds = holds.lock().unwrap().iter().flatten().cloned().collect();
            bus.ask(Heartbeat { worker, holds, verifying: Vec::new(), gone: false }).await.unwrap();
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let ended: u64 = tokio::select! {
        ended = join_all((0..RUNS).map(slot)) => ended.into_iter().sum(),
        () = beat => 0,
    };
    let rate = ended as f64 / began.elapsed().as_secs_f64();
    (rate * calls as f64, rate)
}

async fn log_appends(bus: &Bus) -> f64 {
    let (began, event) = (Instant::now(), "x".repeat(1000));
    let run = async |_| {
        let mut log = bus.run_log("load", &RunId::generate());
        for _ in 0..40 {
            log.append(&event).await.unwrap();
        }
    };
    join_all((0..RUNS).map(run)).await;
    (RUNS * 40) as f64 / began.elapsed().as_secs_f64()
}

async fn work(bus: &Bus, hold: RunLease, calls: u64) {
    for number in 1..=calls {
        let call = CallId { epoch: hold.epoch, number };
        let want =
            WantPermit { run: hold.run.clone(), call, input_bound: 2000, input_estimate: 1000, output_wanted: 1000 };
        while !matches!(bus.ask(want.clone()).await.unwrap(), Decision::Granted(_)) {}
        let charge = Charge::Used(Usage { input: 1000, output: 100, ..Usage::default() });
        let signal = Signal { health: muster_proto::message::Health::Answered, ..Signal::default() };
        bus.ask(Settle { run: hold.run.clone(), settlement: Settlement { call, charge }, signal }).await.unwrap();
    }
    bus.ask(Finish { hold, outcome: Outcome::default() }).await.unwrap();
}
