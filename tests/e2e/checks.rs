//! A check passes only if all of it passed.

use muster_testkit::{BUSYBOX, Model, PYTHON, Project, Reply, assert_has};
use serde_json::{Value, json};

use crate::use_agent;

/// Runs a campaign with a repository for each case, and a profile that gives it the case's keys.
fn run_cases(sandbox: Value, cases: &[(&str, Value)]) -> Project {
    let project = Project::default();
    let mut profiles = Vec::new();
    for (name, keys) in cases {
        project.repo(name, &format!("echo old > a; touch {name}"));
        let mut profile = json!({"if_file": name});
        keys.as_object().unwrap().iter().for_each(|(key, value)| profile[key] = value.clone());
        profiles.push(profile);
    }
    project.campaign(json!({"sandbox": sandbox, "script": "echo new > a", "profiles": profiles}));
    project.run().exits(1);
    project
}

fn detail(project: &Project, name: &str) -> String {
    project.task(name)["detail"].as_str().unwrap().to_owned()
}

#[test]
fn a_failing_line_or_pipe_fails_a_check_in_each_image() {
    let good = "yes | head -1\ngrep -q old a; test $? = 1\n! seq 200000 | grep -q old\ntest -z \"$(grep old a)\"";
    let python = "python3 -c 'while True: print(1)' | head -1";
    for (image, good) in [(BUSYBOX, good.to_owned()), (PYTHON, format!("{good}\n{python}"))] {
        let cases = [
            ("good", json!({"verify": good, "must_fail_before": "grep -q new a\ntrue"})),
            ("line", json!({"verify": "echo one\ngrep -q old a\necho two"})),
            ("pipe", json!({"verify": "sh -c 'exit 3' | tail"})),
            ("match", json!({"verify": "! { cat a; seq 200000; } | grep -q new"})),
        ];
        let project = run_cases(json!({"image": image}), &cases);
        let failed = "verify_failed";
        assert_eq!(project.endings(), json!({"good": "success", "line": failed, "pipe": failed, "match": failed}));
        assert_has(&detail(&project, "pipe"), "[Line 1 exited 3: sh -c 'exit 3']");
        let ran = project.events("line", "ran").pop().unwrap();
        assert_eq!(
            json!([ran["command"], ran["exit"], ran["output"]]),
            json!([cases[1].1["verify"], 1, "one\n[Line 2 exited 1: grep -q old a]\n"])
        );
    }
}

#[test]
fn a_cap_that_was_hit_fails_the_phase_and_is_named() {
    let hog = "awk 'BEGIN { for (s = \"x\"; ; ) s = s s }'";
    let cases = [
        ("piped", json!({"verify": format!("{hog} | tail")})),
        ("excused", json!({"verify": format!("{hog} || true")})),
        ("forks", json!({"verify": "sh -c 'for n in $(seq 99); do sleep 9 & done' || true"})),
        ("emptied", json!({"script": "cat /dev/zero > /tmp/fill; sed s/old/new/ a > /tmp/a; cp /tmp/a a"})),
        ("cleaned", json!({"script": "echo new > a; cat /dev/zero > /dev/shm/fill; sleep 0.2; rm /dev/shm/fill"})),
        ("quoted", json!({"verify": "echo No space left on device"})),
    ];
    let project = run_cases(json!({"memory": "128MiB", "pids": 32}), &cases);
    let keys =
        [("piped", "memory"), ("excused", "memory"), ("forks", "pids"), ("emptied", "disk"), ("cleaned", "disk")];
    for (name, key) in keys {
        assert_eq!(project.task(name)["status"], "failed", "{name}");
        assert_has(&detail(&project, name), &format!("`sandbox.{key}`"));
    }
    assert_eq!(project.task("quoted")["status"], "success");
}

#[test]
fn colour_codes_reach_neither_the_model_nor_the_log() {
    let lines = r"printf '\033[32mok %s\033[0m\n' $(seq 3000)";
    let failure = r"printf '\033[1;31mFAILED\033[0m test_sum\n'";
    let model = Model::playing([
        Reply::shell(&format!("{lines}; {failure}; {lines}")),
        Reply::tool("read_file", json!({"path": "output:1", "offset": 3001, "limit": 1})),
    ]);
    let project = Project::with_repos(["x"]);
    use_agent(&project, &model, json!({"setup": failure}));
    project.run().exits(0);
    let results = project.results("x");
    assert_has(&results[0], "[Among them:]\nFAILED test_sum\n");
    assert_has(&results[1], "FAILED test_sum\n");
    assert!(!results.concat().contains(['\x1b', '\u{fffd}']), "{results:?}");
    assert_eq!(project.events("x", "ran")[0]["output"], "FAILED test_sum\n");
}
