//! A campaign on three workers, while everything that it runs on is killed, frozen, cut off or refuses to work.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::json;

use crate::{
    Answer, Call, Fleet, Model, Process, Project, Reply,
    docker::Docker,
    fleet::{Nats, http},
    process::Signal,
    project::short_name,
    server::{Link, free_port},
    wait_until,
};

const CALLS_A_TASK: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub tasks: usize,
    /// How often each kind of fault strikes.
    pub rounds: usize,
    /// Three NATS nodes, of which the one that leads the journal is lost for good.
    pub cluster: bool,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillWorker,
    FreezeWorker,
    KillCoordinator,
    FreezeCoordinator,
    Nats,
    CutLink,
    RemoveSandboxes,
    RefuseContainers,
    RestartDocker,
    ProviderOutage,
    /// Every process stands still at once, as on a laptop that sleeps.
    FreezeAll,
}

struct Victim {
    fleet: Fleet,
    standby: Process,
    ports: [u16; 2],
    /// Between the last worker and NATS.
    links: Vec<Link>,
    /// Between each worker and Docker.
    dockers: [Docker; 3],
    provider_is_down: Arc<AtomicBool>,
    lost_a_node: bool,
}

pub fn run(plan: Plan) {
    let mut rng = Rng::with_seed(plan.seed);
    let (provider_is_down, replies) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let (is_down, count) = (provider_is_down.clone(), replies.clone());
    let replies = || replies.load(Relaxed);
    let model = Model::start(move |call| {
        if is_down.load(Relaxed) {
            return Answer::error(503, json!({"message": "overloaded"}));
        }
        count.fetch_add(1, Relaxed);
        let reply = if call.step + 1 < CALLS_A_TASK {
            Reply::shell(&format!("echo {} {} >> a", call.repo, call.step))
        } else {
            Reply::done()
        };
        Reply { delay: Duration::from_millis(300), ..reply }.into()
    });
    let cap = plan.tasks as u64 * 6000 + plan.rounds as u64 * 150_000 + 200_000;
    let project = Project::numbered(plan.tasks);
    let replicas = if plan.cluster { 3 } else { 1 };
    project.write("muster.toml", format!("nats.replicas = {replicas}\n{}max_output_tokens = 1000", model.config()));
    project.campaign(
        json!({"instruction": "Append.", "verify": "test $(wc -l < a) = 3", "budget": {"campaign_tokens": cap}}),
    );
    let mut victim = Victim::start(project, plan.cluster, provider_is_down);
    let mut client = victim.fleet.project.start("run campaign.yaml");

    use Fault::*;
    let of_the_fleet = [KillWorker, FreezeWorker, KillCoordinator, FreezeCoordinator, Nats, CutLink, FreezeAll];
    let around_it = [RemoveSandboxes, RefuseContainers, RestartDocker, ProviderOutage];
    let mut faults = [&of_the_fleet[..], &around_it].concat().repeat(plan.rounds);
    rng.shuffle(&mut faults);
    let (began, mut struck) = (Instant::now(), Vec::new());
    for (index, fault) in faults.iter().enumerate() {
        let due = plan.tasks * CALLS_A_TASK * (index + 1) / (faults.len() + 2);
        let since = replies();
        wait_until("the campaign gets further", || replies() >= due.max(since + 6).min(plan.tasks * CALLS_A_TASK));
        assert!(client.is_running(), "the campaign ended before {fault:?}");
        struck.push(Instant::now());
        println!("{:>4} s, {:>4} calls: {fault:?}", began.elapsed().as_secs(), replies());
        victim.strike(*fault, &mut rng, &|| replies() + 60 > plan.tasks * CALLS_A_TASK);
    }
    let mut calls = 0;
    while client.is_running() {
        wait_until("the campaign gets further", || !client.is_running() || replies() > calls);
        calls = replies();
    }
    client.wait().exits(0);
    audit(&victim.fleet.project, &model, plan, cap, &struck);
    println!("{plan:?}: {} s", began.elapsed().as_secs());
}

impl Victim {
    fn start(project: Project, cluster: bool, provider_is_down: Arc<AtomicBool>) -> Self {
        let nats = if cluster { Nats::cluster(&project) } else { vec![Nats::start(&project, free_port(), "")] };
        let links = nats.iter().map(|node| Link::to(format!("127.0.0.1:{}", node.port))).collect();
        let mut fleet = Fleet::on(project, nats);
        let ports = [fleet.port, free_port()];
        fleet
            .project
            .env
            .insert("MUSTER_SERVER".into(), ports.map(|port| format!("http://127.0.0.1:{port}")).join(","));
        let (standby, dockers) = (fleet.new_coordinator(ports[1]), [(); 3].map(|()| Docker::start()));
        let mut victim = Self { standby, fleet, ports, links, dockers, provider_is_down, lost_a_node: false };
        victim.fleet.workers = (0..3).map(|index| victim.worker(index)).collect();
        victim
    }

    fn worker(&self, index: usize) -> Process {
        let linked: Vec<_> = self.links.iter().map(|link| format!("nats://{}", link.server.address)).collect();
        let urls = if index == 2 { linked.join(",") } else { self.fleet.nats_urls() };
        let mut command = self.fleet.project.command(&format!("worker --slots 3 --nats {urls}"));
        Process::start(command.env("DOCKER_HOST", self.dockers[index].host()))
    }

    fn leader(&self) -> usize {
        let leads = |port: &u16| http("GET", &format!("http://127.0.0.1:{port}/readyz"), "", None).0 == 200;
        let mut leader = None;
        wait_until("a coordinator leads", || {
            leader = self.ports.iter().position(leads);
            leader.is_some()
        });
        leader.unwrap_or(0)
    }

    /// A long fault ends early if the campaign is `nearly_over`, so that the next one still finds work to hit.
    fn strike(&mut self, fault: Fault, rng: &mut Rng, nearly_over: &dyn Fn() -> bool) {
        let worker = rng.usize(..3);
        let last = |seconds| {
            let end = Instant::now() + Duration::from_secs(seconds);
            wait_until("the fault is over", || Instant::now() > end || nearly_over());
        };
        let freeze = |processes: &[&Process], seconds| {
            processes.iter().for_each(|process| process.signal(Signal::STOP));
            last(seconds);
            processes.iter().for_each(|process| process.signal(Signal::CONT));
        };
        match fault {
            Fault::KillWorker => {
                self.fleet.workers[worker].kill();
                self.fleet.workers[worker] = self.worker(worker);
            }
            Fault::FreezeWorker => freeze(&[&self.fleet.workers[worker]], 18),
            Fault::FreezeCoordinator => freeze(&[[&self.fleet.coordinator, &self.standby][self.leader()]], 7),
            Fault::FreezeAll => {
                let nats =
                    self.fleet.nats.iter_mut().filter_map(|node| node.process.is_running().then_some(&node.process));
                let all = nats.chain(&self.fleet.workers).chain([&self.fleet.coordinator, &self.standby]);
                freeze(&all.collect::<Vec<_>>(), 18);
            }
            Fault::RefuseContainers => {
                self.dockers[worker].refuse("/containers/create");
                last(8);
                self.dockers[worker].mend();
            }
            Fault::RestartDocker => {
                self.dockers.iter().for_each(Docker::stop);
                sleep(Duration::from_secs(rng.u64(1..4)));
                self.dockers.iter().for_each(Docker::mend);
            }
            Fault::ProviderOutage => {
                self.provider_is_down.store(true, Relaxed);
                last(8);
                self.provider_is_down.store(false, Relaxed);
            }
            Fault::KillCoordinator => {
                let leader = self.leader();
                [&mut self.fleet.coordinator, &mut self.standby][leader].kill();
                *[&mut self.fleet.coordinator, &mut self.standby][leader] =
                    self.fleet.new_coordinator(self.ports[leader]);
            }
            Fault::Nats if self.fleet.nats.len() == 1 => {
                self.fleet.nats[0].process.kill();
                sleep(Duration::from_secs(rng.u64(1..4)));
                self.fleet.nats[0].restart();
            }
            Fault::Nats if !self.lost_a_node => {
                self.fleet.nats.iter_mut().max_by_key(|node| last_election(node)).unwrap().process.kill();
                self.lost_a_node = true;
            }
            Fault::Nats => {
                let mut live = self.fleet.nats.iter_mut().filter_map(|node| node.process.is_running().then_some(node));
                live.next().unwrap().restart();
            }
            Fault::CutLink => {
                self.links.iter().for_each(|link| link.set_cut(true));
                last(18);
                self.links.iter().for_each(|link| link.set_cut(false));
            }
            Fault::RemoveSandboxes => {
                let project = &self.fleet.project;
                project.sh(&format!("docker rm -f {} || true", project.containers(&project.live_tasks()).join(" ")));
            }
        }
    }
}

/// The calls that were paid for.
fn answered(model: &Model) -> Vec<Call> {
    model.calls().into_iter().filter(|call| call.billed != (0, 0)).collect()
}

/// The line of its log, from the time on, in which it last named the journal's leader.
fn last_election(node: &Nats) -> Option<String> {
    let log = node.process.stderr();
    let line = log.lines().rfind(|line| line.contains("leader for") && line.contains("MUSTER_JOURNAL"))?;
    Some(line.split_once(' ')?.1.to_owned())
}

fn audit(project: &Project, model: &Model, plan: Plan, cap: u64, struck: &[Instant]) {
    let faults = struck.len();
    let (tasks, calls) = (project.tasks(), answered(model));
    assert_eq!(project.summary()["campaign"]["counts"], json!({"success": plan.tasks}));
    let (mut resumed, mut repeated) = (0, 0);
    for task in &tasks {
        let name = short_name(task);
        let folder = format!("muster-out/c/{}", task["folder"].as_str().unwrap_or_default());
        let count = |event: &str| {
            project.read(&format!("{folder}/events.jsonl")).matches(&format!("\"event\":\"{event}\"")).count()
        };
        assert_eq!((count("finished"), &task["earlier_runs"]), (1, &json!([])), "{name}");
        assert!(
            project.read(&format!("{folder}/change.patch")).ends_with(&format!("@@\n old\n+{name} 0\n+{name} 1\n")),
            "{name}"
        );
        let (takeovers, extra) =
            (count("claimed") - 1, calls.iter().filter(|call| call.repo == name).count() - CALLS_A_TASK);
        assert!(extra <= takeovers && takeovers <= faults, "{name}: {extra} calls repeated in {takeovers} takeovers");
        let times: Vec<Instant> = calls.iter().filter(|call| call.repo == name).map(|call| call.at).collect();
        // A fault costs a call that was out when it struck, or that was made before the next one.
        let first = struck.iter().rposition(|at| *at < times[0]).unwrap_or(0);
        let met = struck[first..].iter().filter(|at| **at < times[times.len() - 1]).count();
        assert!(extra <= met, "{name}: {extra} calls repeated for {met} faults");
        (resumed, repeated) = (resumed + takeovers, repeated + extra);
    }
    let (billed, recorded) =
        (model.bill(|_| true).0, project.summary()["campaign"]["tokens"]["total"].as_u64().unwrap_or(0));
    assert!(billed <= recorded && recorded <= cap, "billed {billed}, recorded {recorded}, cap {cap}");
    wait_until("no container is left", || project.containers(&tasks).is_empty());
    println!(
        "{faults} faults, {resumed} takeovers, {repeated} calls repeated; billed {billed}, recorded {recorded}, cap {cap}"
    );
}
