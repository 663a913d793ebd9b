//! Local mode: stopping, going on, changing the spec, and several commands on one state folder.

use muster_testkit::{Model, Project, Reply, assert_has, process::Signal, wait_until};
use serde_json::json;

use crate::use_agent;

/// The second reply waits for the test.
fn two_steps() -> Model {
    Model::playing([Reply::shell("echo 1 >> a"), Reply { held: true, ..Reply::shell("echo 2 >> a") }])
}

#[test]
fn after_ctrl_c_the_same_command_goes_on_and_pays_for_nothing_twice() {
    let (project, model) = (Project::numbered(3), two_steps());
    use_agent(&project, &model, json!({"verify": "grep 2 a"}));
    let run = project.start("run campaign.yaml --slots 2");
    wait_until("two second calls are out", || model.count() == 4);
    run.signal(Signal::INT);
    wait_until("it is stopping", || run.stderr().contains("Stopping"));
    model.release();
    run.wait().exits(1);
    let id = project.task("r000")["run_id"].clone();
    assert_eq!(project.muster("status c --json").exits(1).json()["campaign"]["counts"], json!({"pending": 3}));
    assert_eq!(model.count(), 4);

    project.run().exits(0);
    assert_eq!((model.count(), &project.task("r000")["run_id"]), (9, &id));
    assert_eq!(project.in_patched_clone("r000", "cat a"), "old\n1\n2\n");
    assert_eq!(project.summary()["campaign"]["tokens"]["total"], model.bill(|_| true).0);
}

#[test]
fn a_kill_costs_one_call_and_leaves_nothing_running() {
    let (project, model) = (Project::with_repos(["x"]), two_steps());
    use_agent(&project, &model, json!({}));
    let mut run = project.start("run campaign.yaml");
    wait_until("the second call is out", || model.count() == 2);
    let (tasks, nats) = (project.live_tasks(), project.sh(&format!("pgrep -P {} nats-server", run.id())));
    run.kill();
    wait_until("the sandbox is gone", || project.containers(&tasks).is_empty());
    wait_until("NATS is gone", || {
        project.sh(&format!("cat /proc/{}/cmdline 2>/dev/null || true", nats.trim())).is_empty()
    });
    model.release();

    // Another campaign's run does not start this one's work.
    project.sh("sed 's/\"c\"/\"other\"/; s/\"instruction\".*/\"script\": \"true\",/' campaign.yaml > other.yaml; echo moved > repos/x/a; git -C repos/x commit -qam moved");
    project.muster("run other.yaml").exits(0);
    assert_eq!(model.count(), 2);

    project.sh("rm -r .muster/repos");
    project.run().exits(0);
    assert_eq!(model.calls().iter().map(|call| call.step).collect::<Vec<_>>(), [0, 1, 1, 2]);
    assert_has(&project.patch("x"), " old\n+1\n+2\n");
    let lost_call_in_full = project.task("x")["tokens"]["total"].as_u64().unwrap() - model.bill(|_| true).0;
    assert!(lost_call_in_full > 8000, "{lost_call_in_full}");
}

#[test]
fn a_changed_spec_starts_again_and_a_changed_budget_or_list_does_not() {
    let project = Project::with_repos(["x"]);
    project.write("fix.sh", "echo 1 > a");
    let spec = json!({"files": ["fix.sh"], "script": "sh /muster/files/fix.sh"});
    project.campaign(spec.clone());
    project.run().exits(0);
    let first = project.task("x")["run_id"].clone();

    project.repo("y", "touch a");
    project.campaign(json!({"files": spec["files"], "script": spec["script"], "budget": {"run_steps": 3}}));
    project.run().exits(0);
    assert_eq!(project.task("x")["run_id"], first);

    project.write("fix.sh", "echo 2 > a");
    assert_has(&project.run().exits(0).stderr, "The spec has changed. Tasks that start again: 2.");
    assert_eq!(
        (project.in_patched_clone("x", "cat a"), project.sh("ls muster-out/c/runs | wc -l")),
        ("2\n".into(), "2\n".into())
    );
    assert_has(&project.muster(&format!("show c {}", first.as_str().unwrap())).exits(0).stdout, "the script changed a");
}

#[test]
fn a_retry_keeps_the_base_commit_unless_told_otherwise() {
    let project = Project::with_repos(["x"]);
    project.campaign(json!({"script": "grep mended a && touch b"}));
    project.run().exits(1);
    project.sh("cd repos/x; echo mended > a; git commit -qam mended");
    project.muster("retry c --reason script_failed").exits(1);
    project.muster("retry c --latest").exits(0);
    assert_eq!(project.task("x")["earlier_runs"].as_array().unwrap().len(), 2);
    project.muster("delete c").exits(0);
    assert_has(&project.muster("status c").exits(2).stderr, "there is no campaign `c`");
}

#[test]
fn a_second_run_attaches_and_takes_over_when_the_first_ends() {
    let project = Project::with_repos(["x"]);
    let model = Model::playing([Reply { held: true, ..Reply::shell("echo new > a") }]);
    use_agent(&project, &model, json!({}));
    let first = project.start("run campaign.yaml");
    wait_until("the call is out", || model.count() == 1);
    project.sh(
        "sed 's/\"c\"/\"other\"/; s/\"instruction\".*/\"script\": \"sleep 3; touch b\",/' campaign.yaml > other.yaml",
    );
    let second = project.start("run other.yaml");
    wait_until("the second runs", || project.muster("status other").stdout.contains("1 running"));
    model.release();
    first.wait().exits(0);
    assert_has(&second.wait().exits(0).stdout, "other: 1 success");
}
