//! `profiles` and `must_fail_before`.

use muster_testkit::{BUSYBOX, Model, PYTHON, Project, Reply, assert_has};
use serde_json::{Value, json};

use crate::use_agent;

#[test]
fn the_first_profile_that_fits_applies_and_editing_one_redoes_only_its_own_tasks() {
    let project = Project::with_repos(["plain"]);
    project.repo("both", "touch a x.py go.mod");
    project.repo("mono", "mkdir svc; touch x.py svc/a svc/go.mod");
    let run = |word: &str, verify: Value| {
        project.campaign(json!({
            "repos": ["repos/plain", "repos/both", {"url": "repos/mono", "path": "svc"}],
            "sandbox": {"image": BUSYBOX, "env": {"A": "shared", "B": "own"}},
            "script": "echo $A $B > a",
            "verify": verify,
            "profiles": [
                {"if_file": ["setup.py", "x.py"], "sandbox": {"image": PYTHON, "env": {"B": "python"}}, "verify": "python3 -V"},
                {"if_file": "go.mod", "script": format!("echo {word} > a")},
            ],
        }));
        project.run().exits(i32::from(verify == json!([])));
        ["plain", "both", "mono"].map(|name| project.task(name)["run_id"].clone())
    };
    let first = run("go", json!("test -s a"));
    let made = ["plain", "both", "mono"].map(|name| project.patch(name).lines().last().unwrap().to_owned());
    assert_eq!(made, ["+shared own", "+shared python", "+go"]);
    assert_eq!(
        project.tasks().iter().map(|it| it["profile"].clone()).collect::<Value>(),
        json!([null, "setup.py or x.py", "go.mod"])
    );

    let second = run("golang", json!("test -s a"));
    assert_eq!(std::array::from_fn(|place| first[place] == second[place]), [true, true, false]);

    // The campaign's own keys would now leave it unchecked.
    run("golang", json!([]));
    assert_eq!(project.endings(), json!({"plain": "no_profile", "both": "success", "mono": "success"}));
    assert_has(project.task("plain")["detail"].as_str().unwrap(), "none of setup.py, x.py, go.mod");
    let verified =
        [&project.task("both"), &project.task("mono"), &project.summary()["campaign"]].map(|it| it["verified"].clone());
    assert_eq!(verified, [true, false, false]);
}

#[test]
fn a_profile_is_held_to_the_same_rules_as_the_campaign() {
    let project = Project::with_repos(["r"]);
    project.write("muster.toml", "[limits]\nimages = ['muster-busybox']\nmemory = '1GiB'");
    let cases = [
        (json!({"if_file": "a", "sandbox": {"image": "other"}}), "limits.images"),
        (json!({"if_file": "a", "sandbox": {"memory": "2GiB"}}), "above this fleet's limit"),
        (json!({"if_file": "*.csproj"}), "not a pattern (in the profile for *.csproj)"),
        (json!({"if_file": "a", "script": []}), "give an `instruction`, a `script`, or both (in the profile for a)"),
        (json!({"if_file": "a", "verfy": "x"}), "the nearest valid key is `verify`"),
    ];
    for (profile, message) in cases {
        project.campaign(json!({"script": "echo new > a", "profiles": [profile]}));
        assert_has(&project.run().exits(2).stderr, message);
    }
}

#[test]
fn a_check_must_fail_on_the_base_and_pass_with_the_patch() {
    let project = Project::default();
    for (name, check) in [
        ("fixed", "echo it says $(cat a); grep -q new a"),
        ("green", "true"),
        ("broken", "no-such-tool"),
        ("unfixed", "false"),
    ] {
        project.repo(name, &format!("echo old > a; echo '{check}' > check"));
    }
    let model = Model::playing([Reply::shell("echo new > a")]);
    use_agent(
        &project,
        &model,
        json!({"must_fail_before": ["grep -q new a", "sh check"], "budget": {"verify_rounds": 0}}),
    );
    project.run().exits(1);
    let expected =
        json!({"fixed": "success", "green": "passed_before", "broken": "baseline_error", "unfixed": "verify_failed"});
    assert_eq!(project.endings(), expected);
    assert_eq!(project.task("fixed")["verified"], true);
    assert_eq!(["green", "broken"].map(|name| project.task(name)["tokens"]["total"].clone()), [0, 0]);
    assert_has(project.events("fixed", "told")[0]["text"].as_str().unwrap(), "it says old");
}
