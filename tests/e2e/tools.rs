//! The file tools, through the real executor.

use muster_testkit::{Model, Project, Reply, assert_has};
use serde_json::{Value, json};

use crate::use_agent;

fn play(project: &Project, calls: &[(&str, Value)]) -> Vec<String> {
    let model = Model::playing([calls
        .iter()
        .fold(Reply::default(), |reply, (name, arguments)| reply.and(name, arguments.clone()))]);
    use_agent(project, &model, json!({}));
    project.run().exits(0);
    project.results("x")
}

fn edit(path: &str, old: &str, new: &str) -> (&'static str, Value) {
    ("edit_file", json!({"path": path, "old": old, "new": new}))
}

#[test]
fn edits_leave_every_other_byte_alone() {
    let project = Project::default();
    project.repo(
        "x",
        r"printf 'a\r\nb\r\n' > crlf; printf 'a\nb\r\nc\n' > mixed; printf '\357\273\277a\n' > bom; printf 'caf\351 a' > latin
        printf 'all:\n\tcc a\n' > Makefile; printf 'x\r\nx\r\n' > twice; cp twice whole; chmod +x crlf whole",
    );
    let results = play(
        &project,
        &[
            edit("crlf", "a\nb", "a\nnew\nb"),
            edit("mixed", "b\nc", "b\nnew\nc"),
            edit("bom", "a", "new"),
            edit("latin", " a", " new"),
            edit("Makefile", "cc a", "cc new"),
            ("write_file", json!({"path": "whole", "content": "x\nnew\n"})),
            edit("latin", "new", "né"),
            edit("twice", "x", "y"),
        ],
    );
    assert_eq!(results[4], "Replaced. It now reads:\n1\tall:\n2\t\tcc new\n");
    assert_has(&results[6], "Error: the file is not UTF-8");
    assert_has(&results[7], "matches 2 times, at lines [1, 2]");
    let bytes =
        project.in_patched_clone("x", "test -x crlf -a -x whole; cat -v crlf mixed bom latin Makefile twice whole");
    assert_eq!(
        bytes,
        "a^M\nnew^M\nb^M\na\nb^M\nnew^M\nc\nM-oM-;M-?new\ncafM-i newall:\n\tcc new\nx^M\nx^M\nx^M\nnew^M\n"
    );
}

#[test]
fn reading_tools_say_what_they_found_and_how_to_see_more() {
    let project = Project::default();
    project
        .repo("x", "mkdir src; seq 1000 > src/long.txt; echo 'x = 999' > src/a.py; echo out > .gitignore; touch empty");
    let results = play(
        &project,
        &[
            ("run_command", json!({"command": "echo 999 > out; mkfifo pipe"})),
            ("list_files", json!({"path": null})),
            ("read_file", json!({"path": "src/long.txt", "offset": 3, "limit": 2})),
            ("read_file", json!({"path": "empty"})),
            ("read_file", json!({"path": "pipe"})),
            ("search_code", json!({"pattern": "9{3}$"})),
            ("search_code", json!({"pattern": "999", "glob": "*.py"})),
            ("search_code", json!({"pattern": "nothing"})),
            ("git_diff", json!({})),
            ("run_command", json!({"command": "seq 9000 > src/long.txt"})),
            ("git_diff", json!({})),
        ],
    );
    let expected = [
        ".gitignore\nempty\nsrc/a.py\nsrc/long.txt\n",
        "3\t3\n4\t4\n[lines 3 to 4 of 1000; go on with offset 5]",
        "The file is empty.",
        "Error: it is not a regular file",
        "src/a.py:1:x = 999\nsrc/long.txt:999:999\n",
        "src/a.py:1:x = 999\n",
        "No line matches.",
        "Nothing is changed.",
    ];
    assert_eq!(results[1..9], expected);
    assert!(results[10].len() < 15_000 && results[10].starts_with("diff --git"));
    assert!(results[10].ends_with("+9000\n"));
    assert_has(&project.of_results("x", "note")[10].to_string(), "To see more, ask for one file or a narrower range.");
}

#[test]
fn a_match_far_into_a_long_line_is_shown_with_the_text_around_it() {
    let project = Project::default();
    let (short, long) = ("x=1;".repeat(1000), "y=2;".repeat(10_000));
    project.write("repos/x/a.js", format!("{long}\n{short}call(needle);\n{long}deep();{long}\n"));
    project.repo("x", "");
    let read = |line: u32| Reply::tool("read_file", json!({"path": "a.js", "offset": line, "limit": 1}));
    let model = Model::playing([
        Reply::tool("search_code", json!({"pattern": "needle|deep"})),
        read(2),
        read(3),
        Reply::tool("edit_file", edit("a.js", "call(neadle)", "call(pin)").1),
        Reply::tool("edit_file", edit("a.js", "needle", "pin").1),
    ]);
    use_agent(&project, &model, json!({"only_if": "grep -rq 'need[l]e' a.js"}));
    project.run().exits(0);
    let told = project.events("x", "told")[0]["text"].as_str().unwrap().to_owned();
    assert_has(&told, &format!("a.js:2:[3773 bytes before] {}call(needle);\n", &short[3773..]));
    let middle = |before: usize, after: usize| {
        let text = format!("{}deep();{}", &long[40_000 - before..], &long[..after]);
        format!("[{} bytes before] {text} [{} more bytes]", 40_000 - before, 40_000 - after)
    };
    let end = |from: usize, name: &str| format!("[{from} bytes before] {}call({name});", &short[from..]);
    let expected = [
        format!("a.js:2:{}\na.js:3:{}\n", end(3813, "needle"), middle(66, 127)),
        format!("2\t{short}call(needle);\n[lines 2 to 2 of 3; go on with offset 3]"),
        format!("3\t{}\n", middle(666, 1327)),
        format!("Error: `old` does not occur. The nearest match is at line 2:\n{}", end(3595, "needle")),
        format!(
            "Replaced. It now reads:\n1\t[39700 bytes before] {}\n2\t{}\n3\t{} [79707 more bytes]\n",
            &long[..300],
            end(3710, "pin"),
            &long[..300]
        ),
    ];
    assert_eq!(project.results("x"), expected);
}

#[test]
fn a_search_matches_each_line_on_its_own() {
    let project = Project::default();
    project.repo("x", r"mkdir a; printf 'one\r\ntwo\r\n' > a/b; printf 'one\ntwo' > a.b");
    let patterns = ["^two$", r"\Atwo\z", "(?-m)^two$", r"one\stwo"];
    let model = Model::playing(patterns.map(|pattern| Reply::tool("search_code", json!({"pattern": pattern}))));
    use_agent(&project, &model, json!({}));
    project.run().exits(0);
    let both = "a/b:2:two\na.b:2:two\n";
    assert_eq!(project.results("x"), [both, both, both, "No line matches."]);
}

#[test]
fn the_campaigns_files_are_listed_and_searched_in_their_folders_too() {
    let project = Project::with_repos(["x"]);
    project.write("kit/notes", "a needle\n");
    let model = Model::playing([Reply::tool("list_files", json!({"path": "/muster/files"}))
        .and("search_code", json!({"pattern": "needle", "path": "/muster/files"}))]);
    use_agent(&project, &model, json!({"files": ["kit"]}));
    project.run().exits(0);
    assert_eq!(project.results("x"), ["/muster/files/kit/notes\n", "/muster/files/kit/notes:1:a needle\n"]);
}

#[test]
fn a_path_that_leads_out_of_the_workspace_is_refused() {
    let project = Project::default();
    project.repo("x", "ln -s /etc out; ln -s /tmp/new dangling");
    let write = |path: &str| ("write_file", json!({"path": path, "content": "x"}));
    let read = |path: &str| ("read_file", json!({"path": path}));
    let results = play(
        &project,
        &[
            read("out/passwd"),
            read("../../etc/passwd"),
            read("/proc/self/environ"),
            write("no/../../x"),
            write("dangling"),
        ],
    );
    assert_eq!(results[..4], ["Error: the path leads out of the workspace. Use run_command for scratch files"; 4]);
    assert_eq!(results[4], "Error: the path leads through a broken link");
}

#[test]
fn arguments_are_checked_before_anything_runs() {
    let project = Project::with_repos(["x"]);
    let results = play(
        &project,
        &[
            ("write_file", json!({"path": "a"})),
            ("run_command", json!({"command": "rm a", "cwd": "."})),
            ("read_file", json!({"path": "a", "offset": "1"})),
            ("bash", json!({"command": "rm a"})),
        ],
    );
    assert_eq!(results[0], "Error: not run: bad arguments: missing field `content`");
    assert_has(&results[1], "unknown field `cwd`, expected `command` or `timeout_seconds`");
    assert_has(&results[2], "offset: invalid type");
    assert_has(&results[3], "there is no tool \"bash\". The tools are list_files, read_file,");
    assert_eq!(project.endings(), json!({"x": "no_change"}));
}
