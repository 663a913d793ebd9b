//! Paid work outlives edits of the spec.

use muster_testkit::{Api, Fleet, Model, Project, Reply, assert_has, wait_until};
use serde_json::{Value, json};

use crate::{at_a_terminal, use_agent};

/// It makes `a` say new, and adds the file `b` when it is told that a check wants one.
fn model() -> Model {
    Model::start(|call| match call.step {
        0 if call.news.concat().contains("exited 1: test -e b") => Reply::shell("touch b"),
        0 => Reply::shell("echo new > a"),
        _ => Reply::done(),
    })
}

fn field(project: &Project, name: &str) -> Value {
    project.tasks().iter().map(|task| task[name].clone()).collect()
}

#[test]
fn patches_are_verified_again_for_no_tokens_and_the_agent_goes_on_from_one_that_now_fails() {
    let (model, project) = (model(), Project::default());
    project.repo("has-b", "echo old > a; touch b");
    project.repo("lacks-b", "echo old > a");
    let run = |keys: Value, code| {
        use_agent(&project, &model, keys);
        project.run().exits(code).stderr
    };
    run(json!({"verify": "grep new a"}), 0);
    let paid = ["patch_digest", "base_commit", "tokens_all_runs", "made_by"].map(|name| field(&project, name));
    project.sh("cd repos/has-b; echo later > a; git commit -qam later");

    let said = run(json!({"verify": ["grep new a", "true"], "sandbox": {"memory": "3GiB"}}), 0);
    assert_has(&said, "Patches that are verified again, for no tokens unless they now fail: 2.");
    assert_eq!(project.events("has-b", "ran").len(), 2);
    run(json!({"verify": "grep new a", "setup": "false"}), 1);
    run(json!({"verify": "grep new a", "only_if": "test -e b"}), 0);
    assert_eq!(project.endings(), json!({"has-b": "success", "lacks-b": "not_applicable"}));
    run(json!({"verify": "grep new a"}), 0);
    assert_eq!(["patch_digest", "base_commit", "tokens_all_runs", "made_by"].map(|name| field(&project, name)), paid);
    assert_eq!(model.count(), 4);

    run(json!({"verify": ["grep new a", "test -e b"]}), 0);
    assert_eq!((project.in_patched_clone("lacks-b", "cat a b"), model.count()), ("new\n".into(), 6));

    let runs = field(&project, "run_id");
    use_agent(&project, &model, json!({"verify": ["grep new a", "test -e b"], "model": ["other", "main"]}));
    project.write("muster.toml", model.config() + &model.table("other", Api::Chat) + "[limits]\nmemory = '1GiB'");
    assert_has(&project.run().exits(0).stderr, "Results that stand: 2.");
    assert_eq!((field(&project, "run_id"), field(&project, "model")), (runs, json!(["main", "main"])));
}

#[test]
fn a_guard_that_a_person_waived_stays_waived_and_a_new_one_applies_to_every_patch() {
    let (model, project) = (Model::playing([Reply::shell("echo new > a; touch b")]), Project::with_repos(["x"]));
    let run = |verify: &str, protect: &str| {
        use_agent(&project, &model, json!({"verify": verify, "protect": [protect], "budget": {"verify_rounds": 0}}));
        project.run();
        project.task("x")["status"].clone()
    };
    assert_eq!(run("true", "a"), "blocked");
    project.muster("approve c").exits(0);
    assert_eq!((run("grep new a", "a"), model.count()), (json!("success"), 2));
    assert_eq!(run("grep new a", "b"), "blocked");
    let calls = model.count();
    assert_eq!((run("grep new a", "c"), model.count()), (json!("success"), calls));
}

#[test]
fn a_script_runs_again_in_a_new_environment_and_the_agents_part_stands_if_it_makes_the_same() {
    let (model, project) = (model(), Project::with_repos(["x"]));
    let run = |version: &str, other: &str| {
        let sandbox = json!({"env": {"VERSION": version, "OTHER": other}});
        use_agent(
            &project,
            &model,
            json!({"script": "echo $VERSION > pin", "verify": "grep new a", "sandbox": sandbox}),
        );
        project.run().exits(0);
        (project.in_patched_clone("x", "cat pin a | xargs"), model.count())
    };
    let made = [run("2", "a"), run("2", "b"), run("3", "b")];
    assert_eq!(made, [("2 new\n".into(), 2), ("2 new\n".into(), 2), ("3 new\n".into(), 4)]);
}

#[test]
fn a_run_that_is_under_way_goes_on_under_the_new_checks() {
    let step = |command| Reply { output_tokens: Some(1000), thinks: true, ..Reply::shell(command) };
    let model = Model::playing([step("echo 1 >> a"), step("echo 2 >> a"), step("echo 3 >> a")]);
    let project = Project::with_repos(["x"]);
    use_agent(&project, &model, json!({"verify": "false", "budget": {"run_steps": 2}}));
    project.run().exits(1);
    use_agent(&project, &model, json!({"verify": "grep 3 a", "baseline": "grep old a"}));
    project.run().exits(0);
    assert_eq!(model.calls().iter().map(|call| call.step).collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert_eq!(project.in_patched_clone("x", "xargs < a"), "old 1 2 3\n");
    assert_eq!(project.task("x")["tokens_all_runs"], model.bill(|_| true).0);
}

#[test]
fn a_profiles_files_reach_its_tasks_alone_and_an_edit_of_them_redoes_no_other() {
    let project = Project::default();
    ["go", "node"].iter().for_each(|name| project.repo(name, &format!("touch {name}.mod")));
    ["go", "node"].iter().for_each(|name| project.write(&format!("{name}/fix.sh"), format!("echo {name} > a")));
    project.write("shared.sh", "touch shared");
    let profile = |name| json!({"if_file": format!("{name}.mod"), "files": [format!("{name}/fix.sh")]});
    let script = "sh /muster/files/fix.sh; sh /muster/files/shared.sh";
    project.campaign(json!({"script": script, "files": ["shared.sh"], "profiles": [profile("go"), profile("node")]}));
    project.run().exits(0);
    let node = project.task("node")["run_id"].clone();
    project.write("go/fix.sh", "echo golang > a");
    project.run().exits(0);
    assert_eq!(["go", "node"].map(|name| project.in_patched_clone(name, "cat a shared")), ["golang\n", "node\n"]);
    assert_eq!(project.task("node")["run_id"], node);
}

#[test]
fn plan_says_what_an_edit_would_redo_and_a_terminal_is_asked_first() {
    let (model, project) = (model(), Project::with_repos(["x"]));
    let ask_for = |more: &str| use_agent(&project, &model, json!({"constraints": {"must": [more]}}));
    ask_for("Be brief.");
    project.run().exits(0);
    ask_for("Be kind.");
    let (tokens, millionths) = model.bill(|_| true);
    let edit = json!({
        "kept": 0, "verified_again": 0, "resumed": 0, "restarted": 1, "discarded": 1,
        "tokens": tokens, "cost_usd": millionths as f64 / 1e6,
    });
    assert_eq!(project.muster("plan campaign.yaml --json").exits(0).json()["edit"], edit);
    assert_has(&project.muster("plan campaign.yaml").stdout, "Tasks that start again: 1. Successes among them: 1.");

    let question = "Discard the results of 1 successful task? [y/N]";
    let refused = at_a_terminal(&project, "run campaign.yaml; true", "n\n");
    assert_eq!((refused.contains(question), refused.contains("nothing was changed"), model.count()), (true, true, 2));
    assert_eq!((at_a_terminal(&project, "run campaign.yaml", "y\n").contains(question), model.count()), (true, 4));
    ask_for("Be quick.");
    assert_eq!((at_a_terminal(&project, "run campaign.yaml --yes", "").contains(question), model.count()), (false, 6));
}

#[test]
fn a_run_stops_when_another_submits_something_else_under_its_name() {
    let others = [json!({"script": "echo second > a"}), json!({"script": "sleep 600", "repos": ["repos/y"]})];
    let mut fleet = Fleet::start(Project::with_repos(["x", "y"]));
    fleet.add_worker(2);
    for (other, what) in others.into_iter().zip(["another spec", "other tasks"]) {
        let project = &fleet.project;
        project.campaign(json!({"script": "sleep 600"}));
        let first = project.start("run campaign.yaml");
        wait_until("it has begun", || first.stderr().contains("by script alone"));
        project.campaign(other);
        project.muster("run campaign.yaml --detach").exits(0);
        project.muster("cancel c");
        assert_has(&first.wait().exits(2).stderr, &format!("another command has submitted `c` with {what}"));
    }
}

#[test]
fn a_patch_keeps_a_file_that_a_new_setup_makes_too() {
    let (model, project) = (Model::playing([Reply::shell("echo 1 > lock")]), Project::with_repos(["x"]));
    for setup in ["true", "echo 1 > lock"] {
        use_agent(&project, &model, json!({"setup": setup, "verify": "test -e lock"}));
        project.run().exits(0);
        assert_eq!((project.in_patched_clone("x", "cat lock"), model.count()), ("1\n".into(), 2));
    }
}
