//! `tasks`: a task for each row.

use muster_testkit::{Model, PYTHON, Project, Reply, assert_has};
use serde_json::{Value, json};

#[test]
fn the_tickets_example_fixes_each_row_and_editing_one_redoes_it_alone() {
    let model = Model::start(|call| {
        let fixes = [
            ("PAY-1: Tax is rounded down\\n\\ntax(999) gives 199.\\nIt", "money.py", "int(cents *", "round(cents *"),
            ("PAY-2: Amounts", "money.py", "% 100}", "% 100:02}"),
            ("WEB-7: Slugs", "slug.py", "title.split", "title.lower().split"),
        ];
        let (_, path, old, new) = fixes.iter().find(|fix| call.body.to_string().contains(fix.0)).unwrap();
        if call.step == 0 {
            Reply::tool("edit_file", json!({"path": path, "old": old, "new": new}))
        } else {
            Reply::done()
        }
    });
    let project = Project::example("tickets", PYTHON);
    project.write("muster.toml", model.config());
    let run = || {
        project.muster("run campaign.yaml --out muster-out/c").exits(0);
        ["PAY-1", "PAY-2", "WEB-7"].map(|id| project.task(id)["run_id"].clone())
    };
    let first = run();
    assert_eq!(project.endings(), json!({"PAY-1": "success", "PAY-2": "success", "WEB-7": "success"}));
    assert!(project.patch("PAY-1").contains("+    return round(") && !project.patch("PAY-2").contains("round("));
    assert_has(&project.muster("diff tickets PAY-2").exits(0).stdout, "# repos/payments [PAY-2]: success");

    project.write("tickets.csv", project.read("tickets.csv").replace("lose a zero", "lack a zero"));
    let second = run();
    assert_eq!(std::array::from_fn(|place| first[place] == second[place]), [true, false, true]);
    assert_eq!(model.count(), 8);
    project.muster("replay tickets --from muster-out/c").exits(0);
}

fn with_rows(project: &Project, tasks: Value, script: &str) {
    project.campaign(json!({"repos": [], "tasks": tasks, "script": script}));
}

#[test]
fn every_format_gives_the_same_tasks_and_variables_stay_text() {
    let project = Project::with_repos(["r"]);
    let title = "$(touch x) `id`; \"é\", {{ id }}\nnext";
    let cell = format!("\"{}\"", title.replace('"', "\"\""));
    let table = |s: &str| {
        format!(
            "Id{s}Repo{s}Ticket title{s}version{s}verify{s}\r\n007{s}repos/r{s}{cell}{s}1.10{s}{s}\r\n2{s}repos/r{s}{s}{s}grep -q 2 a{s}\r\n{s}{s}{s}{s}{s}\r\n"
        )
    };
    let utf16: Vec<u8> = format!("\u{feff}{}", table("\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let lines = format!(
        "{{\"id\": \"007\", \"repo\": \"repos/r\", \"ticket_title\": {0}, \"version\": 1.10, \"verify\": \"\"}}\n\n\
         {{\"id\": 2, \"repo\": \"repos/r\", \"ticket_title\": null, \"version\": \"\", \"verify\": [\"grep -q 2 a\"]}}\n",
        json!(title)
    );
    let yaml = format!(
        "- {{ id: 007, repo: repos/r, ticket_title: {}, version: 1.10 }}\n- id: 2\n  repo: repos/r\n  ticket_title:\n  version: ''\n  verify: grep -q 2 a\n",
        json!(title)
    );
    let files = [
        ("t.csv", format!("\u{feff}{}", table(",")).into_bytes()),
        ("t.CSV", table(";").into()),
        ("sep.csv", format!("sep=;\r\n{}", table(";")).into()),
        ("t.txt", utf16),
        ("t.jsonl", lines.into()),
        ("t.yaml", yaml.into()),
    ];
    let mut runs = Vec::new();
    for (name, bytes) in files {
        project.write(name, bytes);
        with_rows(
            &project,
            json!({"file": name}),
            r#"printf '%s|' "$TASK_ID" "$TASK_TICKET_TITLE" "$TASK_VERSION" > a"#,
        );
        project.run().exits(0);
        runs.push(project.tasks().iter().map(|task| json!([task["run_id"], task["verified"]])).collect::<Value>());
        assert_eq!(runs.last(), runs.first(), "{name}");
    }
    let patch = project.artifact("007", "change.patch");
    assert_eq!(
        project.sh(&format!("cd repos/r; git apply '{}'; ls; cat a", patch.display())),
        format!("a\n007|{title}|1.10|")
    );
    assert_eq!([&runs[0][0][1], &runs[0][1][1]], [false, true]);
}

#[test]
fn a_rows_own_instruction_is_used_as_it_is_written() {
    let (project, model) = (Project::with_repos(["r"]), Model::playing([Reply::shell("echo new > a")]));
    project.write("muster.toml", model.config());
    let tasks = json!([
        {"id": "1", "repo": "repos/r", "title": "one"},
        {"id": "2", "repo": "repos/r", "after": "1", "verify": [], "instruction": "Mend {{ title }} in the page."},
    ]);
    project.campaign(
        json!({"repos": [], "tasks": tasks, "instruction": "Do {{ title }} in ${{ matrix }}.", "verify": "true"}),
    );
    project.run().exits(0);
    assert_eq!(project.task("2")["verified"], true, "an empty cell takes no check away");
    let asked = ["Do one in ${{ matrix }}.", "Mend {{ title }} in the page."];
    assert_eq!(["1", "2"].map(|id| project.task(id)["task"].clone()), asked);
    let calls = model.calls();
    [0, 2].into_iter().zip(asked).for_each(|(call, text)| assert_has(&calls[call].body.to_string(), text));
}

#[test]
fn a_table_that_cannot_be_trusted_is_refused_with_its_line_and_cause() {
    let project = Project::with_repos(["r"]);
    let cases: [(&str, &[u8], &str); 11] = [
        ("t.csv", b"id,repo,title\n1,repos/r,caf\xe9\n", "in Excel, as \"CSV UTF-8\""),
        ("t.xlsx", b"PK", "Save a workbook as"),
        ("t.csv", b"key,repository\n1,repos/r\n", "with `id` and `repo` among them"),
        ("t.csv", b"id,repo\n", "has no rows"),
        ("t.csv", b"id,repo,title\n1,repos/r,\"open\n2,repos/r,x\n", "t.csv:2: a quote in this row is never closed"),
        (
            "t.csv",
            b"id,repo,title\n1,repos/r,x\n2,repos/r,a, b\n",
            "t.csv:3: this row has a cell in a column without a name",
        ),
        ("t.csv", b"id,repo\n1,repos/r\n,repos/r\n", "t.csv:3: a row needs an `id`"),
        ("t.csv", b"id,repo\n1,repos/r\n1,repos/r\n", "two rows have the id \"1\""),
        ("t.csv", b"id,repo,Label,label\n1,repos/r,a,b\n", "the column \"label\" cannot be used"),
        ("t.jsonl", b"{\"id\": 1, \"repo\": \"repos/r\"}\n{\"id\": 2}\n", "t.jsonl:2: a row needs a `repo`"),
        ("t.yaml", b"- id: 1\n  repo: repos/r\n  verify: ! grep x a\n", "t.yaml:3: YAML drops a `!`"),
    ];
    for (name, bytes, message) in cases {
        project.write(name, bytes);
        with_rows(&project, json!({"file": name}), "true");
        assert_has(&project.run().exits(2).stderr, message);
    }
    let rows = json!([{"id": "1", "repo": "repos/r", "title": "x"}]);
    with_rows(&project, rows.clone(), "echo {{ title }} > a");
    assert_has(&project.run().exits(2).stderr, "write \"$TASK_TITLE\"");
    project.campaign(json!({"repos": [], "tasks": rows, "instruction": "{{ titel }}"}));
    assert_has(&project.run().exits(2).stderr, "there is no variable `titel`, only title, id, repo (in the row 1)");
}
