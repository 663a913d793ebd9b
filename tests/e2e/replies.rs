//! What models and their servers get wrong, on each API. The server rejects any invalid history.

use muster_testkit::{Answer, Api, Call, Model, Project, Reply, assert_has};
use serde_json::json;

use crate::use_agent;

const WRITE: &str = r#"{"path": "a", "content": "new"}"#;
/// Each is a repository, whose first reply has that fault.
const FAULTS: [&str; 16] = [
    "broken_json",
    "cut_call",
    "cut_text",
    "empty",
    "parallel",
    "markup",
    "tagged",
    "dsml",
    "fenced",
    "unreadable",
    "thinking",
    "error_inside",
    "broken_off",
    "no_usage",
    "keep_alives",
    "polls",
];

fn script(call: &Call) -> Answer {
    let raw = |name: &str, arguments: &str| Reply { calls: vec![(name.into(), arguments.into())], ..Reply::default() };
    let as_json = format!(r#"{{"name": "write_file", "arguments": {WRITE}}}"#);
    let reply = match (&*call.repo, call.step, call.attempt) {
        ("broken_json", 0, _) => raw("write_file", r#"{"path": "wrong", "content": "#),
        ("cut_call", 0, _) => {
            Reply { cut: true, thinks: true, ..raw("write_file", r#"{"path": "wrong", "content": ""}"#) }
        }
        ("cut_text", 0, _) => Reply { cut: true, ..Reply::text("Let me") },
        ("empty", 0, _) => Reply { thinks: true, ..Reply::default() },
        ("unreadable", 0, _) => Reply::text("<tool_call>{\"name\": \"write_file\", \"argum"),
        ("broken_json" | "cut_call" | "cut_text" | "empty" | "unreadable", 1, _) => raw("write_file", WRITE),
        ("parallel", 0, _) => Reply::shell("printf n > a")
            .and("git_diff", json!({}))
            .and("run_command", json!({"command": "printf ew >> a"})),
        ("markup", 0, _) => raw("functions.write_file<|channel|>commentary", WRITE),
        ("tagged", 0, _) => Reply::text(&format!("Now:\n<tool_call>\n{as_json}\n</tool_call>")),
        ("fenced", 0, _) => Reply::text(&format!("```json\n{as_json}\n```")),
        ("dsml", 0, _) => Reply::text(include_str!("../fixtures/dsml.txt")),
        ("thinking", 0..3, _) => Reply { thinks: true, ..raw("write_file", WRITE) },
        ("error_inside", 0, 0) => Reply { fails_inside: true, ..Reply::shell("touch wrong") },
        ("broken_off", 0, 0) => Reply { breaks_off: true, ..Reply::shell("touch wrong") },
        ("keep_alives", 0, 0) => return Answer::KeepAlivesForEver,
        ("no_usage", 0, _) => Reply { no_usage: true, ..raw("write_file", WRITE) },
        ("polls", 1..5, _) => Reply::shell("echo . >> /tmp/n; wc -l /tmp/n"),
        (_, 0, _) => raw("write_file", WRITE),
        _ => Reply::done(),
    };
    reply.into()
}

fn every_fault_is_survived(api: Api) {
    let (project, model) = (Project::with_repos(FAULTS), Model::start(script));
    use_agent(&project, &model, json!({"verify": "grep -x new a && test ! -e wrong"}));
    project.write("muster.toml", model.table("main", api) + "first_token_timeout = '4s'");
    project.run().exits(0);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"success": FAULTS.len()}));

    for name in FAULTS {
        let expected_end = match name {
            "cut_call" | "cut_text" => "cut",
            "tagged" | "dsml" | "fenced" => "recovered",
            "unreadable" => "parse_failure",
            "empty" => "unclear",
            _ => "complete",
        };
        assert_eq!(project.events(name, "replied")[0]["reply"]["end"], expected_end, "{name}");
        assert_eq!(project.events(name, "rejected").len(), 0, "{name} was taken for done");
        let above_the_bill =
            project.task(name)["tokens"]["total"].as_u64().unwrap() - model.bill(|call| call.repo == name).0;
        match name {
            "error_inside" | "broken_off" | "no_usage" | "keep_alives" => assert!(above_the_bill > 8000, "{name}"),
            _ => assert_eq!(above_the_bill, 0, "{name}"),
        }
    }
    assert_has(&project.results("broken_json")[0], "not run: the arguments are not a JSON object: EOF while parsing");
    assert_has(&project.results("cut_call")[0], "not run: the call was cut off by the output limit");
    assert_eq!(project.events("keep_alives", "call_failed")[0]["error"], "no token came within 4s");
}

#[test]
fn chat_completions() {
    every_fault_is_survived(Api::Chat);
}

#[test]
fn responses() {
    every_fault_is_survived(Api::Responses);
}

#[test]
fn anthropic_messages() {
    every_fault_is_survived(Api::Anthropic);
}
