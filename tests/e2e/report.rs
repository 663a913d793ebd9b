//! `mode: report`.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::{Value, json};

use crate::use_agent;

#[test]
fn findings_cite_real_lines_merge_into_reports_and_feed_the_next_campaign() {
    let project = Project::with_repos(["found", "nothing"]);
    project.repo("unscanned", "touch a");
    let finding = |path: &str, line: u32| json!({"path": path, "first_line": 1, "last_line": line, "severity": "error", "title": "=1+1 @all", "detail": "<b>why</b>"});
    let model = Model::start(move |call| match (&*call.repo, call.step) {
        ("found", 0) => Reply::tool("report_finding", finding("a", 1))
            .and("report_finding", finding("a", 2))
            .and("report_finding", finding("invented.py", 1))
            .and("run_command", json!({"command": "rm a"})),
        _ => Reply::done(),
    });
    use_agent(&project, &model, json!({"mode": "report", "only_if": "grep -q old a"}));
    assert_has(&project.run().exits(0).stdout, "Findings: 1.");
    assert_eq!(project.endings(), json!({"found": "success", "nothing": "success", "unscanned": "not_applicable"}));
    assert_eq!(project.of_results("found", "failed"), json!([false, true, true, true]));

    let csv = "\u{feff}repo,path,first_line,last_line,severity,title,detail,quote\nrepos/found,a,1,1,error,'=1+1 @all,<b>why</b>,old\n";
    assert_eq!(project.read("muster-out/c/findings.csv"), csv);
    assert_has(
        &project.read("muster-out/c/findings.md"),
        "- error `a:1-1` `=1+1 @all`\n\n      <b>why</b>\n\n## `repos/nothing`\n\nNothing found.",
    );
    assert_has(&project.read("muster-out/c/findings.md"), "## `repos/unscanned`\n\nNot applicable: skipped");
    let sarif: Value = serde_json::from_str(&project.read("muster-out/c/findings.sarif")).unwrap();
    let place = json!({"artifactLocation": {"uri": "a"}, "region": {"startLine": 1, "endLine": 1}});
    assert_eq!(sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"], place);

    project.campaign(json!({"repos": [{"file": "muster-out/c/findings.json"}], "script": "echo new > a"}));
    project.run().exits(0);
    assert_eq!(project.endings(), json!({"found": "success"}));
}

#[test]
fn the_audit_example_reports_what_the_first_prompt_shows() {
    let project = Project::example("audit", muster_testkit::PYTHON);
    let finding = json!({"path": "orders.py", "first_line": 5, "last_line": 5, "severity": "error", "title": "SQL", "detail": ""});
    let model = Model::start(move |call| match call.news.concat().contains("orders.py:5:    return db.execute(f") {
        true => Reply::tool("report_finding", finding.clone()),
        false => Reply::done(),
    });
    project.write("muster.toml", model.config());
    project.muster("run campaign.yaml --out muster-out/c").exits(0);
    assert_eq!(project.endings(), json!({"orders": "success", "users": "success", "handbook": "not_applicable"}));
    assert_has(&project.read("muster-out/c/findings.csv"), "repos/orders,orders.py,5,5,error,SQL");
}
