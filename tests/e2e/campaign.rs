//! The main job: phases, verification, and the results.

use muster_testkit::{
    Model, PYTHON, Project, Reply, assert_has,
    forge::{Forge, Kind},
};
use serde_json::{Value, json};

use crate::use_agent;

fn edit(old: &str, new: &str) -> Reply {
    Reply::tool("edit_file", json!({"path": "a", "old": old, "new": new}))
}

#[test]
fn an_instruction_becomes_a_verified_patch_for_each_repository() {
    let (project, model) = (Project::with_repos(["x", "y"]), Model::playing([edit("old", "new")]));
    use_agent(&project, &model, json!({"verify": "grep new a"}));
    let run = project.run().exits(0);
    assert_has(&run.stderr, "c: 2 tasks with main, capped at 50,000,000 tokens");
    assert_has(&run.stdout, "c: 2 success.");

    let metadata: Value =
        serde_json::from_slice(&std::fs::read(project.artifact("x", "metadata.json")).unwrap()).unwrap();
    let (tokens, millionths) = model.bill(|call| call.repo == "x");
    let fields =
        ["repo", "base_commit", "task", "model", "status", "reason", "steps", "verified", "cost_usd", "artifacts"];
    let base = project.sh("git -C repos/x rev-parse HEAD");
    assert_eq!(
        json!(fields.map(|field| &metadata[field])),
        json!([
            "repos/x",
            base.trim(),
            "Make `a` say new.",
            "main",
            "success",
            null,
            2,
            true,
            millionths as f64 / 1e6,
            ["change.patch", "events.jsonl"]
        ])
    );
    assert_eq!(metadata["tokens"]["total"], tokens);
    assert_eq!(project.in_patched_clone("x", "cat a"), "new\n");
    assert_eq!(project.sh("git -C repos/x status --porcelain; cat repos/x/a"), "old\n");
    assert_eq!(project.containers(&project.tasks()), [""; 0]);

    assert_has(&project.muster("status c").exits(0).stdout, "repos/y     success  1");
    assert_eq!(project.muster("status --json").exits(0).json()["campaigns"][0]["counts"], json!({"success": 2}));
    assert_has(&project.muster("show c x").exits(0).stdout, r#"| edit_file {"path":"a","old":"old","new":"new"}"#);
    assert_eq!(project.muster("diff c y").exits(0).stdout, format!("# repos/y: success\n{}", project.patch("y")));
    assert_eq!(model.count(), 4);
}

#[test]
fn each_phase_ends_a_task_with_its_own_reason() {
    let project = Project::default();
    let cases = [
        ("success", "true"),
        ("not_applicable", "echo exit 1 > only_if"),
        ("only_if_error", "echo exit 2 > only_if"),
        ("setup_failed", "echo false > setup"),
        ("baseline_failed", "echo false > baseline"),
        ("baseline_error", "echo no-such-command > baseline"),
        ("script_failed", "echo 'echo half > a; false' > script"),
        ("verify_failed", "echo false > verify"),
        ("no_change", "echo true > script"),
        ("phase_timeout", "echo sleep 999 > verify"),
        ("setup_alters_patch", "echo 'echo more >> a' > setup"),
    ];
    let phases = "touch only_if setup baseline verify; echo 'echo new >> a' > script; echo old > a";
    cases.iter().for_each(|(name, script)| project.repo(name, &format!("{phases}; {script}")));
    project.repo("empty_and_failing", &format!("{phases}; echo true > script; echo false > verify"));
    project.repo("altered_only_when_patched", &format!("{phases}; echo 'sed -i s/new/other/ a' > setup"));
    project.campaign(json!({
        "only_if": "sh only_if", "setup": "sh setup", "baseline": ["true", "sh baseline"], "script": "sh script",
        "verify": {"run": "sh verify", "timeout": "3s"},
    }));
    let run = project.run().exits(1);

    let mut expected = json!({"empty_and_failing": "verify_failed", "altered_only_when_patched": "setup_alters_patch"});
    cases.iter().for_each(|(name, _)| expected[name] = json!(name));
    assert_eq!(project.endings(), expected);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"success": 1, "failed": 9, "timeout": 1, "skipped": 2}));
    assert_has(&run.stdout, "2 failed (verify_failed): Read the output with `muster show`.");
    assert_eq!(project.in_patched_clone("script_failed", "cat a"), "half\n");
    assert_has(&project.read("muster-out/c/junit.xml"), r#"tests="13" failures="10" errors="0" skipped="2""#);
}

#[test]
fn the_models_word_and_its_own_sandbox_count_for_nothing() {
    let project = Project::default();
    project.repo("x", "echo old > a; echo ok > .gitignore");
    let model = Model::playing([Reply::shell("echo new > a; touch ok /tmp/ok ~/ok")]);
    let verify = "test -e ok || test -e /tmp/ok || test -e ~/ok";
    use_agent(&project, &model, json!({"verify": verify, "budget": {"verify_rounds": 2}}));
    project.run().exits(1);
    assert_eq!((project.endings(), model.count()), (json!({"x": "verify_failed"}), 4));
    assert_has(&project.patch("x"), "+new");
}

#[test]
fn a_failed_verification_goes_back_to_the_agent() {
    let (project, model) =
        (Project::with_repos(["x"]), Model::playing([edit("old", "nwe"), Reply::done(), edit("nwe", "new")]));
    use_agent(&project, &model, json!({"verify": "cat a; grep -q new a"}));
    project.run().exits(0);
    assert_has(&model.calls()[2].news[0], "`verify` exited 1: cat a; grep -q new a\nnwe");
}

#[test]
fn the_agent_starts_only_where_the_script_is_not_enough() {
    let project = Project::with_repos(["easy"]);
    project.repo("hard", "echo OLD > a");
    project.write("codemod/fix.sh", "#!/bin/sh\nsed -i s/old/new/ a; echo 1 > b; ! touch /muster/files/x\n");
    let model = Model::playing([edit("OLD", "new")]);
    use_agent(
        &project,
        &model,
        json!({"files": ["codemod"], "script": "/muster/files/codemod/fix.sh", "verify": "grep new a"}),
    );
    project.run().exits(0);
    assert_eq!(model.calls().iter().map(|call| &*call.repo).collect::<Vec<_>>(), ["hard", "hard"]);
    assert_eq!(project.in_patched_clone("hard", "cat a b"), "new\n1\n");
}

#[test]
fn checks_see_new_files_through_git() {
    let project = Project::with_repos(["x"]);
    let script = "git log --format=%s | grep -x base && test -z \"$(git status --porcelain)\" && git mv a b && git commit -qm moved";
    project.campaign(json!({"sandbox": {"image": PYTHON}, "script": script, "verify": "git grep -q old; test $? = 1"}));
    project.run().exits(1);
    assert_eq!(project.endings(), json!({"x": "verify_failed"}));
}

#[test]
fn a_verify_that_lacks_its_command_is_blamed_on_the_image() {
    let project = Project::with_repos(["x"]);
    for (verify, advice) in [("no-such-command", "The image lacks a command"), ("false", "Sharpen the instruction")] {
        project.campaign(json!({"script": "echo new > a", "verify": verify}));
        assert_has(&project.run().exits(1).stdout, advice);
    }
}

#[test]
fn a_report_is_not_called_unverified() {
    let project = Project::with_repos(["x"]);
    let model = muster_testkit::Model::start(|_| muster_testkit::Reply::done());
    crate::use_agent(&project, &model, json!({"mode": "report"}));
    let (run, status) = (project.run().exits(0), project.muster("status c"));
    let files = ["junit.xml", "summary.md"].map(|file| project.read(&format!("muster-out/c/{file}")));
    for text in [run.stdout, run.stderr, status.stdout].iter().chain(&files) {
        assert!(!text.to_lowercase().contains("unverified"), "{text}");
    }
}

#[test]
fn a_campaign_without_verify_is_unverified_everywhere() {
    let project = Project::with_repos(["x"]);
    project.campaign(json!({"script": "echo new > a"}));
    assert_has(&project.run().exits(0).stdout, "1 success (unverified)");
    assert_eq!(
        (&project.task("x")["verified"], &project.summary()["campaign"]["verified"]),
        (&json!(false), &json!(false))
    );
    for command in ["status", "status c", "show c", "diff c", "apply c"] {
        assert_has(&project.muster(command).stdout, "(unverified)");
    }
    assert_has(&project.read("muster-out/c/junit.xml"), "(unverified)");
    assert_has(&project.read("muster-out/c/summary.md"), "Unverified");
}

#[test]
fn a_campaign_whose_baselines_mostly_fail_pauses() {
    let project = Project::numbered(8);
    project.campaign(json!({"baseline": "false", "script": "true"}));
    assert_has(
        &project.muster("run campaign.yaml --slots 1").exits(1).stdout,
        "Paused (baselines): `baseline` failed in 3 of 3",
    );
    assert_eq!(project.summary()["campaign"]["counts"], json!({"pending": 5, "failed": 3}));
    project.run().exits(1);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"failed": 8}));
}

#[test]
fn after_orders_tasks_and_a_failure_blocks_those_behind_it() {
    let project = Project::with_repos(["app", "lib", "stuck"]);
    project.repo("bad", "touch bad");
    let repos = json!([{"url": "repos/app", "after": ["lib"]}, {"url": "repos/stuck", "after": ["repos/bad"]}, "repos/lib", "repos/bad"]);
    project.campaign(json!({"repos": repos, "script": "test ! -e bad && echo new > a"}));
    assert_has(&project.run().exits(1).stdout, "repos/stuck  waits for repos/bad (failed)");
    assert_eq!(
        project.endings(),
        json!({"app": "success", "stuck": "blocked", "lib": "success", "bad": "script_failed"})
    );
    assert!(project.task("app")["started_at"].as_str() >= project.task("lib")["finished_at"].as_str());
}

#[test]
fn text_from_a_repository_stays_text() {
    let project = Project::with_repos(["x"]);
    project.campaign(json!({"script": "printf '\\033[2J<b>&'; false # @name | `x`"}));
    project.run().exits(1);
    assert!(!project.muster("show c").stdout.contains('\x1b'));
    assert_has(&project.read("muster-out/c/junit.xml"), "\n&lt;b&gt;&amp;</failure>");
    assert_has(&project.read("muster-out/c/summary.md"), "false # @name \\| 'x' → <b>&` |");
}

#[test]
fn init_writes_a_campaign_that_doctor_accepts_and_overwrites_nothing() {
    let (project, model) = (Project::default(), Model::playing([]));
    project.write("muster.toml", model.config());
    assert_eq!(
        project.muster("init --json").exits(0).json(),
        json!({"campaign.yaml": "written", "muster.toml": "kept"})
    );
    project.write("campaign.yaml", project.read("campaign.yaml").replace("python:3.13", PYTHON));
    assert_has(&project.muster("doctor").exits(2).stdout, "my-repository: does not exist");
    project.repo("x", "touch a");
    project.write("campaign.yaml", project.read("campaign.yaml").replace("../my-repository", "repos/x"));
    let checks = project.muster("doctor --json").exits(0).json();
    let names: Vec<_> = checks.as_array().unwrap().iter().map(|check| check["check"].as_str().unwrap()).collect();
    assert_eq!(names, ["docker", "git", "nats", "model main", "ast-grep", "campaign", "image muster-python:local"]);
}

#[test]
fn a_baseline_that_a_cap_killed_or_that_fails_everywhere_is_not_a_quiet_skip() {
    let project = Project::numbered(3);
    project.campaign(json!({"baseline": "false", "script": "true"}));
    project.run().exits(1);
    project.campaign(json!({"baseline": "tail /dev/zero", "script": "true", "sandbox": {"memory": "64MiB"}}));
    project.muster("run campaign.yaml --limit 1").exits(1);
    assert_eq!(project.endings(), json!({"r000": "baseline_error"}));
}

#[test]
fn the_utcnow_example_passes_by_script_and_by_its_recorded_agent() {
    let project = Project::example("utcnow", muster_testkit::PYTHON);
    project.muster("run script.yaml --out muster-out/c").exits(0);
    let expected = json!({"billing": "success", "clock": "success", "docs": "not_applicable", "reports": "success"});
    assert_eq!(project.endings(), expected);
    project.muster("replay utcnow --from recording --spec agent.yaml").exits(0);
}

/// A campaign that publishes by itself to the forge's `api` and `web`, with `keys` over it.
fn publishing_by_itself(mut keys: Value) -> (Project, Forge) {
    let (mut project, forge) = (Project::default(), Forge::start(Kind::Github));
    ["api", "web"].iter().for_each(|name| forge.repo(name, &[], "echo old > a"));
    project.write("muster.toml", format!("{}token_env = 'FORGE_TOKEN'", forge.config()));
    project.env.insert("FORGE_TOKEN".into(), forge.token.clone());
    keys["repos"] = json!([{"forge": "work", "org": forge.org}]);
    keys["script"] = json!("echo new > a");
    keys["verify"] = json!("grep -q new a");
    keys["pull_request"] = json!({"auto": true});
    project.campaign(keys);
    (project, forge)
}

#[test]
fn a_command_that_could_not_publish_says_so_and_exits_1() {
    let (project, forge) = publishing_by_itself(json!({}));
    forge.push("web", "muster/c", "echo mine > b");
    let said = project.run().exits(1).stderr;
    assert_has(&said, "/web: someone else has pushed to muster/c");
    assert_has(&said, "Not published: 1 task.");
    for command in ["retry c web", "resume c", "approve c"] {
        assert_has(&project.muster(command).exits(1).stderr, "Not published: 1 task.");
    }
    assert_eq!(project.endings(), json!({"api": "success", "web": "success"}));
    assert_eq!(["api", "web"].map(|name| forge.requests(name).len()), [1, 0]);
}

#[test]
fn a_request_that_a_person_took_over_still_counts_as_published() {
    let (project, forge) = publishing_by_itself(json!({}));
    project.run().exits(0);
    forge.push("web", "muster/c", "echo mine > b");
    assert_has(&project.muster("status c").stdout, "/web: someone else has pushed to muster/c");
    project.run().exits(0);
}

#[test]
fn a_replay_publishes_nothing_and_waits_for_no_wave() {
    let (project, forge) = publishing_by_itself(json!({"waves": {"percent": [50], "approve": true}}));
    project.run().exits(1);
    project.muster("approve c").exits(0);
    let replayed = project.muster("replay c --json").exits(0).json();
    assert_eq!([&replayed[0]["same_outcome"], &replayed[1]["same_outcome"]], [true, true]);
    assert_eq!(["api", "web"].map(|name| forge.requests(name).len()), [1, 1]);
}

#[test]
fn a_patch_or_a_report_that_cannot_be_written_is_an_error() {
    let project = Project::with_repos(["x"]);
    project.campaign(json!({"script": "echo new > a"}));
    project.run().exits(0);
    for command in ["diff c", "status c --json"] {
        let full_disk = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let ended = project.command(command).stdout(full_disk).output().unwrap();
        assert_eq!(ended.status.code(), Some(2), "{command}");
        assert_has(&String::from_utf8_lossy(&ended.stderr), "the output cannot be written");
    }
}
