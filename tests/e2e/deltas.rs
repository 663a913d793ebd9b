//! A run's log follows the change, and not the size of the files that it is in.

use muster_testkit::{Model, Project, Reply};
use serde_json::json;

use crate::use_agent;

#[test]
fn edits_of_large_files_are_logged_as_deltas_and_restored_whole() {
    let edit = |line: usize| Reply::shell(&format!("sed -i '{line}000s/$/ edited/' large made"));
    let mut steps = vec![Reply::shell("seq 9000 | sed s/$/-new/ > made; mkdir to; mv moved to/; chmod +x large")];
    steps.extend((1..=8).map(edit));
    // It also drops the sandbox, so the rest starts from the log.
    steps.push(Reply::tool("roll_back", json!({"checkpoint": 7})));
    steps.push(Reply::shell("echo end >> to/moved; grep -c edited large made"));
    let (model, project) = (Model::playing(steps), Project::default());
    project.repo("x", "seq 300000 > large; seq 5 200000 > moved");
    use_agent(&project, &model, json!({"verify": "test -x large"}));
    project.run().exits(0);

    assert_eq!(project.results("x")[10], "exit 0\nlarge:6\nmade:6\n");
    let check =
        "seq 300000 | sed -E 's/^[1-6]000$/& edited/' | cmp - large; (seq 5 200000; echo end) | cmp - to/moved; ls";
    assert_eq!(project.in_patched_clone("x", check), "large\nmade\nto\n");
    // The new file is in the log twice: as it was made, and in the patch.
    let size = std::fs::metadata(project.artifact("x", "events.jsonl")).unwrap().len();
    assert!(size < 250_000, "the log has {size} bytes");
}
