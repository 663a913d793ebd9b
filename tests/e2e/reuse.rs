//! Equal runs, and replays.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::json;

use crate::use_agent;

#[test]
fn an_equal_run_reuses_a_verified_result_and_a_retry_or_a_new_commit_does_not() {
    let (project, model) = (Project::with_repos(["same", "moved"]), Model::playing([Reply::shell("echo new >> a")]));
    use_agent(&project, &model, json!({"name": "first", "verify": "grep new a"}));
    let first = project.muster("run campaign.yaml --json").exits(0).json()["tasks"][1].take();
    project.sh("git -C repos/moved commit -qm moved --allow-empty");
    use_agent(&project, &model, json!({"verify": "grep new a"}));
    project.run().exits(0);
    let same = project.task("same");
    assert_eq!(
        json!([same["reused_from"], same["run_fingerprint"], same["tokens"]["total"], model.count()]),
        json!([first["run_id"], first["run_fingerprint"], 0, 6])
    );
    assert_eq!(project.in_patched_clone("same", "cat a"), "old\nnew\n");
    project.muster("retry c same").exits(0);
    assert_eq!(model.count(), 8);
}

#[test]
fn a_replay_calls_no_model_and_shows_where_it_differs() {
    let (project, model) =
        (Project::with_repos(["x"]), Model::playing([Reply::shell("cat a"), Reply::shell("sed -i s/old/new/ a")]));
    use_agent(&project, &model, json!({"verify": "grep new a"}));
    project.run().exits(0);
    project.sh("rm muster.toml; cd repos/x; echo other > a; git commit -qam other");
    assert_eq!(project.muster("replay c").exits(0).stdout, "repos/x: success (replay), the same outcome\n");
    let differences = project.muster("replay c --spec campaign.yaml --json").exits(1).json()[0]["differences"].take();
    let expected = [
        "a result first differs at step 1: \"old\" is now \"other\"",
        "it ended as success, and now as replay_diverged",
        "the patch differs",
    ];
    assert_eq!((differences, model.count()), (json!(expected), 3));
    assert_has(&project.muster("status").stdout, "c-replay");
}
