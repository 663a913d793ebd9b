//! A success means that the patch's own tree passed, and a green run that no repository was passed over.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::json;

use crate::use_agent;

const PINNED: &str = "echo 1 > package.json; echo 1 > package-lock.json; echo 1 > generated; echo old > a";

#[test]
fn what_setup_or_a_check_renews_joins_the_patch_and_a_rewritten_patch_does_not_pass() {
    let project = Project::default();
    let cases = [
        ("lock", "cp package.json package-lock.json", ":"),
        ("generated", "cp package.json generated", ":"),
        ("stale-lock", "sed s/$/.0/ package.json > package-lock.json", ":"),
        ("lock-by-check", ":", "cp package.json package-lock.json"),
        ("restless", "grep -q 1 package.json || echo x >> package-lock.json", ":"),
        ("fixed-by-check", ":", "echo 3 > package.json"),
    ];
    for (name, setup, check) in cases {
        project.repo(name, &format!("{PINNED}; echo '{setup}' > setup.sh; echo '{check}' > check.sh"));
    }
    project.campaign(json!({"setup": "sh setup.sh", "script": "echo 2 > package.json", "verify": "sh check.sh"}));
    project.run().exits(1);
    let endings = json!({
        "lock": "success", "generated": "success", "stale-lock": "success", "lock-by-check": "success",
        "restless": "setup_alters_patch", "fixed-by-check": "verify_failed",
    });
    assert_eq!(project.endings(), endings);
    let trees = ["lock", "generated", "stale-lock", "lock-by-check"]
        .map(|name| project.in_patched_clone(name, "cat package.json package-lock.json generated | xargs"));
    assert_eq!(trees, ["2 2 1\n", "2 1 2\n", "2 2.0 1\n", "2 2 1\n"]);
    assert_eq!(
        project.task("fixed-by-check")["detail"],
        "a check changes package.json, so what passed is not the patch"
    );
}

#[test]
fn run_checks_checks_what_verification_will_and_leaves_nothing_in_the_patch() {
    let checks = || Reply::tool("run_checks", json!({}));
    let model = Model::playing([Reply::shell("echo 2 > pin"), checks(), Reply::shell("echo 2 > a"), checks()]);
    let project = Project::default();
    project.repo("x", "echo 1 > pin; echo 1 > a");
    let verify = "echo report > junit.xml; cmp a ~/installed";
    use_agent(&project, &model, json!({"setup": "cp pin ~/installed", "verify": verify}));
    project.run().exits(0);
    let results = project.results("x");
    assert_has(&results[1], "exit 1\na /sandbox/home/installed differ");
    assert_eq!(results[3], "Every check passes.");
    assert_eq!(project.in_patched_clone("x", "git status --short"), " M a\n M pin\n");
}

#[test]
fn an_empty_reply_is_asked_for_again_and_then_climbs_the_ladder() {
    let model = Model::start(|call| match (&*call.repo, call.body["model"].as_str().unwrap(), call.step) {
        ("once", _, 0) | ("always", "cheap", _) | ("never", ..) => Reply::text(" "),
        ("once", _, 1) | ("always", _, 0) => Reply::shell("echo new > a"),
        _ => Reply::done(),
    });
    let project = Project::with_repos(["always", "never", "once"]);
    use_agent(&project, &model, json!({"model": ["cheap", "strong"]}));
    project.write("muster.toml", ["cheap", "strong"].map(|name| model.table(name, muster_testkit::Api::Chat)).concat());
    project.run().exits(1);
    assert_eq!(project.endings(), json!({"always": "success", "never": "no_answer", "once": "success"}));
    let calls = |name| model.calls().iter().filter(|call| call.repo == name).count();
    let made = ["always", "never", "once"].map(|name| json!([project.task(name)["model"], calls(name)]));
    assert_eq!(made, [json!(["strong", 5]), json!(["strong", 6]), json!(["cheap", 3])]);
}

#[test]
fn a_failed_baseline_and_a_missing_profile_are_failures_that_quote_their_error() {
    let project = Project::default();
    project.repo("green", "echo old > a; echo true > test.sh");
    project.repo("red", "echo old > a; echo 'echo ImportError: no yaml; echo 1 failed; false' > test.sh");
    project.repo("odd", "echo old > a");
    let profile = json!({"if_file": "test.sh", "baseline": "sh test.sh", "verify": "sh test.sh"});
    project.campaign(json!({"script": "echo new > a", "profiles": [profile]}));
    let quoted = "exited 1: sh test.sh → ImportError: no yaml";
    assert_has(&project.run().exits(1).stdout, quoted);
    assert_has(&project.read("muster-out/c/summary.md"), quoted);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"success": 1, "failed": 2}));
    assert_has(&project.read("muster-out/c/junit.xml"), r#"tests="3" failures="2" errors="0" skipped="0""#);

    project
        .sh("for name in red odd; do cd repos/$name; echo true > test.sh; git add .; git commit -qm mend; cd -; done");
    assert_has(&project.muster("retry c --latest").exits(0).stderr, "2 tasks will go on");
}

#[test]
fn a_file_that_is_moved_onto_one_that_setup_makes_is_not_lost() {
    let project = Project::with_repos(["x"]);
    project.campaign(json!({"setup": "echo made > b", "script": "mv a b"}));
    project.run().exits(1);
    assert_eq!(
        project.task("x")["detail"],
        "a cannot be in a patch: it was moved to b, which `setup` or `baseline` makes"
    );
}
