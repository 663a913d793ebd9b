//! A scripted model makes each mistake.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::json;

use crate::use_agent;

#[test]
fn a_write_over_what_a_command_changed_is_refused_with_the_fresh_contents() {
    let write = || Reply::tool("write_file", json!({"path": "./a", "content": "mine\n"}));
    let edit = Reply::tool("edit_file", json!({"path": "a", "old": "old", "new": "new"}));
    let model = Model::playing([
        Reply::tool("read_file", json!({"path": "a"})),
        Reply::shell("echo more >> a"),
        edit,
        write(),
        write(),
    ]);
    let project = Project::with_repos(["x"]);
    use_agent(&project, &model, json!({}));
    project.run().exits(0);
    assert_eq!(project.of_results("x", "decision"), json!(["ran", "ran", "ran", "state_stale", "ran"]));
    assert_has(&project.results("x")[3], "It is now:\n1\tnew\n2\tmore\n");
    assert_eq!(project.of_results("x", "note")[1], "Checkpoint 1. Changed: a.");
    let (asked, validated) = (project.of_results("x", "asked"), project.of_results("x", "validated"));
    assert_eq!(
        (&asked[0], &validated[0]),
        (&json!(r#"{"path":"a"}"#), &json!({"path": "a", "offset": null, "limit": null}))
    );
}

#[test]
fn a_loop_is_warned_of_and_then_stopped_and_giving_up_is_a_failure() {
    let project = Project::with_repos(["same", "alternating", "heeds", "gives_up"]);
    let model = Model::start(|call| match &*call.repo {
        "alternating" => Reply::shell(["ls", "cat a"][call.step % 2]),
        "heeds" if call.step == 3 => Reply::shell("echo new > a"),
        "heeds" if call.step > 3 => Reply::done(),
        "gives_up" => Reply::tool("give_up", json!({"reason": "no such API"})),
        _ => Reply::shell("ls"),
    });
    use_agent(&project, &model, json!({}));
    project.run().exits(1);
    assert_eq!(
        project.endings(),
        json!({"same": "loop", "alternating": "loop", "heeds": "success", "gives_up": "gave_up"})
    );
    let of = |name, field: &str| project.task(name)[field].clone();
    assert_eq!(
        json!([
            of("same", "steps"),
            of("alternating", "steps"),
            of("same", "class"),
            of("gives_up", "class"),
            of("gives_up", "detail")
        ]),
        json!([6, 7, "model", "prompt", "no such API"])
    );
    assert_has(
        &model.calls().iter().find(|call| call.repo == "heeds" && call.step == 3).unwrap().news[1],
        "You are repeating",
    );
}

#[test]
fn the_model_can_roll_back() {
    let back = Reply::tool("roll_back", json!({"checkpoint": 1}));
    let model = Model::playing([
        Reply::shell("echo 1 >> a"),
        Reply::shell("echo wrong > a; touch junk"),
        back,
        Reply::shell("ls; echo 2 >> a"),
    ]);
    let project = Project::with_repos(["x"]);
    use_agent(&project, &model, json!({}));
    project.run().exits(0);
    assert_eq!(
        (project.results("x")[3].as_str(), project.in_patched_clone("x", "ls; cat a")),
        ("exit 0\na\n", "a\nold\n1\n2\n".into())
    );
}

#[test]
fn a_question_or_an_off_list_command_frees_the_slot_until_a_person_answers() {
    let project = Project::with_repos(["asks", "off_list", "refused", "denied"]);
    let model = Model::start(|call| match (&*call.repo, call.step) {
        ("asks", 0) => Reply::tool("ask_person", json!({"question": "Which one?"})),
        ("denied", 0) => Reply::shell("echo $(git push)")
            .and("write_file", json!({"path": "src/../other", "content": ""}))
            .and("git_diff", json!({})),
        (_, 0) => Reply::shell("ls && touch src"),
        (_, 1) => Reply::shell("echo new > a"),
        _ => Reply::done(),
    });
    let policy = json!({"allow": ["echo", "ls"], "deny": ["git push"], "write": ["a", "src"]});
    use_agent(&project, &model, json!({"policy": policy, "tools": ["run_command", "write_file", "ask_person"]}));
    assert_has(
        &project.muster("run campaign.yaml --slots 1").exits(1).stdout,
        "repos/asks  the agent asks: Which one?",
    );
    assert_eq!(
        project.endings(),
        json!({"asks": "blocked", "denied": "success", "off_list": "blocked", "refused": "blocked"})
    );
    assert_eq!(project.of_results("denied", "decision"), json!(["denied", "denied", "invalid", "ran"]));
    project.run().exits(1);
    assert_eq!(model.count(), 6);

    project.muster("approve c asks --answer Both.").exits(1);
    project.muster("approve c refused --refuse --answer No.").exits(1);
    project.muster("approve c").exits(0);
    assert_eq!(project.of_results("asks", "note")[0], "The person says: Both.");
    assert_eq!(project.results("refused")[0], "Error: not run: a person refused. No.");
    assert_eq!(["off_list", "refused"].map(|name| project.in_patched_clone(name, "ls")), ["a\nsrc\n", "a\n"]);
    assert_eq!(model.count(), 12);
    assert_has(&project.muster("status c").stdout, "admin approved repos/off_list");
}

#[test]
fn a_retry_goes_on_from_a_persons_correction() {
    let model = Model::start(|call| match call.news.concat().contains("made already") {
        true => Reply::shell("echo 2 >> a"),
        false => Reply::done(),
    });
    let project = Project::default();
    project.repo("x", "echo old > a; touch gone");
    use_agent(
        &project,
        &model,
        json!({"verify": "test -x b && test -L link && test ! -e gone && grep 2 a", "budget": {"verify_rounds": 0}}),
    );
    project.run().exits(1);
    project.sh("git clone -q repos/x mine; cd mine; echo 1 >> a; touch b; chmod +x b; ln -s a link; rm gone; git add -A; git diff --cached > ../fix.patch");
    project.muster("retry c x --patch fix.patch").exits(0);
    assert_eq!(project.in_patched_clone("x", "cat link"), "old\n1\n2\n");
}
