//! Plugins in the sandbox, and MCP servers beside the worker.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::{Value, json};

use crate::use_agent;

fn plugin(name: &str, command: &str, permission: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    json!({"name": name, "version": "1.0.0", "muster": ">=0.1", "description": "d", "schema": schema, "permissions": [permission], "command": command})
}

#[test]
fn a_plugin_is_checked_limited_and_approved() {
    let project = Project::with_repos(["uses", "breaks", "fails", "wipes"]);
    let model = Model::start(|call| match (&*call.repo, call.step) {
        ("uses", 0) => Reply::tool("stamp", json!({"n": "one"})),
        ("uses", 1..3) => Reply::tool("stamp", json!({"n": call.step})),
        ("breaks", 0..3) => Reply::tool("broken", json!({"n": call.step})),
        ("fails", 0..4) => Reply::tool("lint", json!({"n": call.step})),
        ("wipes", 0) => Reply::tool("wipe", json!({"n": 0})),
        _ => Reply::done(),
    });
    let mut stamp = plugin("stamp", "echo \"$MUSTER_ARGUMENTS\" > a", "write");
    stamp["calls_per_run"] = json!(1);
    project.write("stamp.yaml", stamp.to_string());
    let plugins = json!([
        "stamp.yaml",
        plugin("broken", "no-such-program", "read"),
        plugin("lint", "false", "read"),
        plugin("wipe", "rm a", "destructive")
    ]);
    use_agent(&project, &model, json!({"plugins": plugins}));
    project.run().exits(1);
    assert_eq!(
        project.endings(),
        json!({"breaks": "blocked", "fails": "no_change", "uses": "success", "wipes": "blocked"})
    );
    assert_eq!(
        (project.of_results("uses", "decision"), project.in_patched_clone("uses", "cat a")),
        (json!(["invalid", "ran", "denied"]), "{\"n\":1}\n".into())
    );
    project.muster("approve c breaks --refuse").exits(1);
    project.muster("approve c").exits(1);
    assert_eq!(json!([project.task("breaks")["class"], project.task("wipes")["status"]]), json!(["tool", "success"]));

    for (key, value, said) in [
        ("muster", json!(">=9"), "a `muster` range that covers"),
        ("schema", json!({"type": "object", "required": 1}), "a valid `schema`"),
        ("name", json!("submit_recipe"), "a `name` of its own"),
    ] {
        let mut manifest = stamp.clone();
        manifest[key] = value;
        project.write("stamp.yaml", manifest.to_string());
        assert_has(&project.run().exits(2).stderr, said);
    }
}

#[test]
fn an_mcp_server_keeps_its_credential_and_only_its_reads_are_retried() {
    let mut project = Project::with_repos(["x"]);
    let call = |name| Reply::tool(name, json!({"id": 1}));
    let model = Model::playing([call("tickets_look_up"), call("tickets_comment"), call("tickets_delete")]);
    use_agent(&project, &model, json!({"mcp": ["tickets"]}));
    assert_has(&project.run().exits(2).stderr, "the config has no [mcp.tickets]");
    let table = |command: &str| {
        format!("{}[mcp.tickets]\ncommand = ['python3', '{command}']\nenv = ['TICKETS_TOKEN', 'CALLS']", model.config())
    };
    project.env.extend([("TICKETS_TOKEN".into(), "tickets-secret".into()), ("CALLS".into(), "calls".into())]);
    project.write("muster.toml", table("missing.py"));
    assert_has(&project.run().exits(2).stderr, "the MCP server tickets cannot be used");

    project.write("server.py", include_str!("../fixtures/mcp_server.py"));
    project.write("muster.toml", table("server.py").replace("'CALLS'", "'CALLS', 'SPEAKS'"));
    project.env.insert("SPEAKS".into(), "1999-01-01".into());
    assert_has(&project.run().exits(2).stderr, "the MCP server tickets cannot be used");

    project.write("muster.toml", table("server.py"));
    project.run().exits(1);
    assert_eq!(project.read("calls"), "look_up\nlook_up\ncomment\n");
    project.muster("approve c").exits(0);
    assert_eq!(project.of_results("x", "decision"), json!(["ran", "broken", "approved"]));
    assert_eq!(project.results("x")[0], "look_up with [secret] and None");
    assert_eq!(project.sh("grep -rl tickets-secret .muster muster-out || true"), "");
}

#[test]
fn an_mcp_tool_cannot_take_a_plugins_name() {
    let (project, model) = (Project::with_repos(["x"]), Model::playing([]));
    use_agent(&project, &model, json!({"mcp": ["tickets"], "plugins": [plugin("tickets_delete", "true", "read")]}));
    project.write("server.py", include_str!("../fixtures/mcp_server.py"));
    project.write("muster.toml", model.config() + "[mcp.tickets]\ncommand = ['python3', 'server.py']");
    assert_has(&project.run().exits(2).stdout, "Two tools are named tickets_delete");
    assert_eq!(model.count(), 0);
}
