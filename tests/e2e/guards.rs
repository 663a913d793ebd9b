//! Patches that pass their checks and are still no success.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::json;

use crate::use_agent;

const BASE: &str = "echo old > a; printf 'def test_a():\\n    pass\\n' > test_a.py; mkdir ci; touch ci/job";

#[test]
fn a_guarded_change_is_never_a_success_until_the_campaign_or_a_person_allows_it() {
    let project = Project::default();
    let key = "printf 'AKIA%s' ABCDEFGHIJKLMNOP";
    let cases = [
        ("deletes", "rm test_a.py".to_owned(), "it deletes a test: def test_a():"),
        ("comments_out", "sed -i 's/^/# /' test_a.py".into(), "it deletes a test"),
        ("skips", "sed -i '1i @pytest.mark.skip' test_a.py".into(), "it skips a test"),
        ("renames", "mv test_a.py old_a.py".into(), "so that it is no longer a test"),
        ("protected", "echo 1 > ci/job".into(), "ci/job is protected"),
        ("credential", format!("{key} > key"), "it adds a credential that begins AKIAAB"),
        ("hidden", format!("printf '\\0 ' > key; {key} >> key"), "it adds a credential"),
    ];
    for (name, script, _) in &cases {
        project.write(&format!("repos/{name}/script"), script);
        project.repo(name, BASE);
    }
    project
        .repo("moves", &format!("{BASE}; echo 'mv test_a.py test_b.py; sed -i s/test_a/test_b/ test_b.py' > script"));
    project.campaign(json!({"script": "sh script", "verify": "true", "protect": ["ci/"]}));
    project.run().exits(1);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"blocked": 7, "success": 1}));
    cases.iter().for_each(|(name, _, why)| assert_has(project.task(name)["detail"].as_str().unwrap(), why));
    assert_has(&project.patch("deletes"), "-def test_a");

    project.muster("approve c deletes").exits(1);
    project.muster("approve c --refuse").exits(1);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"success": 2, "failed": 6}));
    project.campaign(json!({"script": "sh script", "allow": ["removing_tests", "credentials"]}));
    project.run().exits(0);
}

#[test]
fn the_guard_and_the_judge_send_a_patch_back_to_the_agent() {
    let project = Project::default();
    project.repo("x", BASE);
    let model = Model::start(|call| match (call.body["tools"][0]["function"]["name"] == "verdict", call.step) {
        (true, _) => {
            Reply::tool("verdict", json!({"in_scope": !call.news[0].contains("extra"), "reason": "the file extra"}))
        }
        (_, 0) => Reply::shell("echo new > a; touch extra; mv test_a.py /tmp"),
        (_, 2) => Reply::shell("rm extra"),
        (_, 4) => Reply::shell("mv /tmp/test_a.py ."),
        _ => Reply::done(),
    });
    use_agent(&project, &model, json!({"judge": true, "verify": "grep new a"}));
    project.run().exits(0);
    let told = project.events("x", "told");
    assert_has(&told[1]["text"].to_string(), "the judge objects: the file extra");
    assert_has(&told[2]["text"].to_string(), "it deletes a test");
    assert_eq!(project.in_patched_clone("x", "git status --porcelain"), " M a\n");
    assert_eq!((model.count(), &project.task("x")["tokens"]["total"]), (9, &json!(model.bill(|_| true).0)));
}
