//! Waves, the pause for too many failures, and hints.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::{Value, json};

use crate::use_agent;

fn counts(project: &Project) -> Value {
    project.summary()["campaign"]["counts"].clone()
}

#[test]
fn each_wave_waits_for_approval_and_skipped_tasks_are_no_canary() {
    let project = Project::numbered(12);
    project.sh("cd repos; for r in r000 r001; do git -C $r rm -q a; git -C $r commit -qm gone; done");
    project.campaign(
        json!({"only_if": "test -f a", "script": "echo new > a", "waves": {"percent": [20, 50], "approve": true}}),
    );
    assert_has(&project.run().exits(1).stdout, "Wave 1 is done. 0 of 2 tasks failed. `muster approve c`");
    let canary = json!({"pending": 8, "success": 2, "skipped": 2});
    assert_eq!(counts(&project), canary);
    for command in ["run campaign.yaml", "resume c"] {
        project.muster(command).exits(1);
        assert_eq!(counts(&project), canary, "`{command}` approves nothing");
    }
    project.muster("approve c").exits(1);
    assert_eq!(counts(&project), json!({"pending": 5, "success": 5, "skipped": 2}));
    project.muster("approve c").exits(0);
}

#[test]
fn waves_go_on_by_themselves_unless_the_canary_fails() {
    let project = Project::numbered(6);
    project.campaign(json!({"script": "exit 3", "waves": {"percent": [30]}}));
    assert_has(&project.run().exits(1).stdout, "2 of 2 tasks failed, 2 of them as script_failed");
    assert_eq!(counts(&project), json!({"pending": 4, "failed": 2}));
    project.campaign(json!({"script": "echo new > a", "waves": {"percent": [30]}}));
    project.run().exits(0);
    let tasks = project.tasks();
    let time = |place: usize, key: &str| tasks[place][key].as_str().unwrap()[..23].to_owned();
    assert!((2..6).all(|place| time(place, "started_at") >= time(0, "finished_at").max(time(1, "finished_at"))));
}

#[test]
fn a_campaign_that_mostly_fails_pauses_and_a_hint_reaches_the_retried_and_the_later_tasks() {
    let project = Project::numbered(14);
    let model = Model::start(|call| match call.body.to_string().contains("Use echo.") {
        false => Reply::tool("give_up", json!({"reason": "no editor here"})),
        true if call.step == 0 => Reply::shell("echo new > a"),
        true => Reply::done(),
    });
    use_agent(&project, &model, json!({"verify": "grep new a"}));
    let paused = project.muster("run campaign.yaml --slots 1").exits(1);
    assert_has(&paused.stdout, "Paused (failures): 7 of 7 tasks failed, 7 of them as gave_up (no editor here)");
    assert_eq!(counts(&project), json!({"pending": 7, "failed": 7}));
    let mut retry = project.command("retry c --reason gave_up --hint");
    muster_testkit::Process::start(retry.arg("Use echo.")).wait().exits(0);
    assert_eq!(counts(&project), json!({"success": 14}));
}

#[test]
fn the_canary_is_a_share_of_the_tasks_that_apply() {
    let project = Project::numbered(40);
    project.sh("cd repos; for r in r0?[05]; do echo yes > $r/a; git -C $r commit -qam yes; done");
    project.campaign(
        json!({"only_if": "grep -q yes a", "script": "echo new > a", "waves": {"percent": [25], "approve": true}}),
    );
    project.muster("run campaign.yaml --slots 1").exits(1);
    assert_eq!(counts(&project)["success"], 3, "of 8, by an estimate from the first few");
}
