//! What a reviewer has said stays with the task, and a rejection with the patch.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::json;

use super::tickets;
use crate::use_agent;

#[test]
fn a_note_outlives_a_failed_run_a_retry_and_an_edit_until_it_is_forgotten() {
    let model = Model::start(|call| match (call.news.concat().contains("changelog"), call.step) {
        (true, 0) if call.attempt == 0 => Reply::tool("give_up", json!({"reason": "not now"})),
        (true, 0) => Reply::shell("echo noted > CHANGELOG"),
        _ => Reply::done(),
    });
    let project = Project::with_repos(["x"]);
    let ask_for =
        |word: &str| use_agent(&project, &model, json!({"script": format!("echo {word} > a"), "verify": "true"}));
    let tree = || project.in_patched_clone("x", "cat * | xargs");
    ask_for("new");
    project.run().exits(0);
    project.muster(&format!("review c --reject {} --note changelog", tickets(&project)[0])).exits(1);
    project.muster("retry c").exits(0);
    assert_eq!(tree(), "noted new\n");

    ask_for("newer");
    project.run().exits(0);
    assert_eq!(tree(), "noted newer\n");
    project.muster("retry c x --forget").exits(0);
    assert_eq!(tree(), "newer\n");
}

#[test]
fn a_rejected_patch_is_not_reused_and_stays_rejected_wherever_it_is_made_again() {
    let (model, project) = (Model::playing([Reply::shell("echo new > a")]), Project::with_repos(["x"]));
    let run = |name: &str, verify: &str| {
        use_agent(&project, &model, json!({"name": name, "verify": verify}));
        let task = project.muster("run campaign.yaml --json").json()["tasks"][0].take();
        json!([task["status"], task["rejected"], task["reused_from"].is_string(), model.count()])
    };
    run("c", "true");
    assert_eq!(run("copy", "true"), json!(["success", false, true, 2]));
    project.muster(&format!("review c --reject {}", tickets(&project)[0])).exits(0);
    assert_eq!(run("copy", "true"), json!(["success", true, true, 2]));
    assert_eq!(run("anew", "true"), json!(["success", true, false, 4]));
    assert_has(&project.muster("publish anew").stderr, "Left out: 1 rejected.");

    assert_eq!(run("c", "grep new a"), json!(["success", true, false, 4]));
    assert_eq!(run("c", "test -e b"), json!(["failed", false, false, 4]));
}
