//! A fault of Docker costs time, and no work. So does a worker or a terminal that goes away.

use std::process::Command;

use muster_testkit::{
    BUSYBOX, Fleet, Model, Process, Project, Reply, assert_has,
    docker::{Docker, Treatment},
    process::Signal,
    wait_until,
};
use serde_json::json;

use crate::use_agent;

fn behind_proxy(project: &mut Project) -> Docker {
    let docker = Docker::start();
    project.env.insert("DOCKER_HOST".into(), docker.host());
    docker
}

/// One task, whose first reply is held. It has no retry to fall back on.
fn held_task() -> (Project, Model) {
    let project = Project::with_repos(["x"]);
    let model = Model::playing([Reply { held: true, ..Reply::shell("echo new > a") }]);
    use_agent(&project, &model, json!({"verify": "grep -q new a", "budget": {"retries": 0}}));
    (project, model)
}

#[track_caller]
fn assert_no_call_was_repeated(project: &Project, model: &Model) {
    assert_eq!(project.endings(), json!({"x": "success"}));
    assert_eq!(model.calls().iter().map(|call| call.step).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn a_worker_that_cannot_start_containers_says_so_and_takes_no_task_until_it_can() {
    let mut fleet = Fleet::start(Project::numbered(6));
    let docker = behind_proxy(&mut fleet.project);
    fleet.add_worker(2);
    wait_until("it is there", || !fleet.api("GET", "/v1/workers", None)[0].is_null());
    docker.refuse("/start");
    fleet.project.campaign(json!({"script": "echo new > a", "budget": {"retries": 0}}));
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    let states = |fleet: &Fleet| {
        let workers = fleet.api("GET", "/v1/workers", None);
        workers.as_array().unwrap().iter().map(|worker| json!([worker["fault"], worker["busy"]])).collect::<Vec<_>>()
    };
    let sick = json!(["Docker cannot start a container: Docker responded with status code 500: out of luck", 0]);
    wait_until("it has handed its runs back", || states(&fleet) == [sick.clone()]);

    docker.refuse("/containers/create");
    fleet.add_worker(2);
    wait_until("one that starts so is sick too", || states(&fleet) == [sick.clone(), sick.clone()]);
    fleet.project.env.remove("DOCKER_HOST");
    fleet.add_worker(2);
    fleet.project.run().exits(0);
    let claims = (0..6).map(|number| fleet.project.events(&format!("r00{number}"), "claimed").len());
    assert!(claims.sum::<usize>() <= 6 + 2);
    assert!(!fleet.workers[0].stderr().contains("taking tasks again"));

    docker.mend();
    wait_until("all are well", || states(&fleet) == vec![json!([null, 0]); 3]);
}

#[test]
fn a_local_run_outlasts_refusals_a_restart_and_a_stall() {
    let (mut project, model) = held_task();
    let docker = behind_proxy(&mut project);
    docker.refuse("/containers/create");
    let run = project.start("run campaign.yaml");
    let outlast = |fault: &str| {
        let before = run.stderr().matches("taking tasks again").count();
        wait_until(fault, || run.stderr().rsplit("taking tasks again").next().unwrap().contains(fault));
        docker.mend();
        wait_until("it goes on", || run.stderr().matches("taking tasks again").count() > before);
    };
    outlast("Docker cannot start a container");
    wait_until("the call is out", || model.count() == 1);
    docker.stall();
    outlast("no answer in 10 s");
    docker.stop();
    outlast("Docker does not answer");
    docker.refuse("/containers/create");
    model.release();
    outlast("Docker cannot start a container");
    run.wait().exits(0);
    assert_no_call_was_repeated(&project, &model);
}

#[test]
fn a_dropped_request_and_a_busy_registry_only_delay_a_run() {
    let mut project = Project::with_repos(["x"]);
    let docker = behind_proxy(&mut project);
    let mut pulls = vec![Treatment::Refuse(200, ""), Treatment::Drop, Treatment::Refuse(429, "toomanyrequests")];
    let mut drops = vec!["/version", "/_ping", "/containers/create", "/archive", "/attach"];
    docker.treat(move |line| match drops.iter().position(|part| line.contains(part)) {
        Some(place) => {
            drops.remove(place);
            Treatment::Drop
        }
        None if line.contains("fromImage=muster") => pulls.pop().unwrap(),
        None if line.contains("/images/muster-busybox") && !pulls.is_empty() => Treatment::Refuse(404, "no such image"),
        None => Treatment::Pass,
    });
    project.campaign(json!({"script": "echo new > a", "budget": {"retries": 0}}));
    let said = project.run().exits(0).stderr;
    assert_has(&said, &format!("waiting 1 s to pull {BUSYBOX} again: Docker responded with status code 429"));
    assert_has(&said, &format!("waiting 2 s to pull {BUSYBOX} again"));
    assert_eq!(project.endings(), json!({"x": "success"}));
}

#[test]
fn an_image_that_can_work_nowhere_still_pauses_the_campaign() {
    let project = Project::numbered(3);
    let no_shell = project.sh("echo x > f; tar c f | docker import -");
    let foreign = project.sh("mkdir bin; printf '\\177ELF\\0' > bin/sh; chmod +x bin/sh; tar c bin | docker import -");
    let cases = [
        (no_shell.trim(), "the image has no /bin/sh"),
        (foreign.trim(), "is for another architecture"),
        ("127.0.0.1:1/absent", "Check its name"),
    ];
    let runs = cases.map(|(image, _)| {
        project.campaign(json!({"script": "true", "sandbox": {"image": image}}));
        (project.run(), project.summary()["campaign"]["counts"].clone())
    });
    project.sh(&format!("docker rmi {} {foreign}", no_shell.trim()));
    for ((run, counts), (_, advice)) in runs.into_iter().zip(cases) {
        assert_has(&run.exits(2).stdout, advice);
        assert_eq!(counts, json!({"pending": 3}));
    }
}

#[test]
fn a_worker_that_is_told_to_stop_while_the_coordinator_is_down_exits_and_loses_nothing() {
    let (project, model) = held_task();
    let mut fleet = Fleet::start(project);
    fleet.add_worker(1);
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    wait_until("the call is out", || model.count() == 1);
    fleet.coordinator.kill();
    let mut worker = fleet.workers.remove(0);
    worker.signal(Signal::TERM);
    // Longer than it waits for the coordinator.
    std::thread::sleep(std::time::Duration::from_secs(8));
    assert!(worker.is_running(), "it gave up the call that was out");
    model.release();
    wait_until("the worker exits", || !worker.is_running());
    worker.wait().exits(0);

    fleet.coordinator = fleet.new_coordinator(fleet.port);
    fleet.add_worker(1);
    fleet.project.run().exits(0);
    assert_no_call_was_repeated(&fleet.project, &model);
}

#[test]
fn a_closed_terminal_stops_a_local_run_cleanly_unless_it_is_under_nohup() {
    let (mut project, model) = held_task();
    project.env.insert("MUSTER_LOG".into(), "muster=info".into());
    let muster = project.command("");
    let start = |program: &str, arguments: &[&str]| {
        let env = muster.get_envs().filter_map(|(name, value)| Some((name, value?)));
        Process::start(Command::new(program).args(arguments).env_clear().envs(env).current_dir(project.path()))
    };
    let path = muster.get_program().to_str().unwrap();
    let mut terminal = start("script", &["-qc", &format!("exec {path} run campaign.yaml"), "/dev/null"]);
    wait_until("the call is out", || model.count() == 1);
    terminal.kill();
    let state = || project.muster("status c --json").json()["campaign"]["state"].clone();
    wait_until("it is stopping", || state() != "running");
    model.release();
    wait_until("the results are written", || project.path().join("muster-out/c/summary.json").exists());
    assert_eq!(project.summary()["campaign"]["state"], "paused");
    project.sh("flock .muster/lock true");

    let run = start("nohup", &[path, "run", "campaign.yaml"]);
    wait_until("it has begun", || run.stderr().contains("c: 1 task"));
    run.signal(Signal::HUP);
    run.wait().exits(0);
    assert_no_call_was_repeated(&project, &model);
}
