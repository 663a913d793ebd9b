//! What each kind of edit redoes.

use muster_proto::{api::Edit, learn::Made, task_spec::TaskSpec};

use super::*;

fn file(name: &str, content: &str) -> Value {
    json!({"name": name, "content": content})
}

fn spec() -> Value {
    json!({
        "instruction": "Follow guide.md.",
        "model": "cheap",
        "verify": "sh /muster/files/check.sh",
        "files": [file("guide.md", "1"), file("check.sh", ". lib.sh"), file("lib.sh", "1"), file("other.txt", "1")],
    })
}

fn edited(mut spec: Value, edit: Value) -> Value {
    edit.as_object().unwrap().iter().for_each(|(key, value)| spec[key] = value.clone());
    spec
}

fn with_file(place: usize) -> Value {
    let mut files = spec()["files"].take();
    files[place]["content"] = json!("2 lib.sh");
    json!({"files": files})
}

fn models() -> Value {
    json!({"cheap": {"model": "cheap"}, "strong": {"model": "strong"}})
}

/// A campaign whose one task has paid for a call under `profile`, and has ended in `outcome` if there is one.
fn after(spec: Value, profile: Option<usize>, outcome: Option<Outcome>) -> Core {
    let mut core = lead(Stored::default(), models());
    submit(&mut core, "c", 1, spec);
    let Assignment { hold, model, .. } = start(&mut core);
    core.pin(Pin { hold: hold.clone(), base_commit: "abc".into(), profile, fingerprint: "f".into() });
    if model.is_some() {
        let settle = call(&mut core, hold.clone(), 100);
        core.settle(settle);
    }
    if let Some(outcome) = outcome {
        let made = Made { by_agent: model.is_some(), model, script: Some("s".into()), ..Made::default() };
        let outcome = Outcome {
            steps: made.by_agent.into(),
            made: Some(made),
            files_changed: 1,
            patch_digest: "p".into(),
            ..outcome
        };
        core.finish(Finish { hold, outcome });
    }
    core
}

fn ended(reason: Option<Reason>) -> Option<Outcome> {
    let was_preparing = matches!(reason, Some(Reason::SetupFailed | Reason::NotApplicable));
    Some(Outcome { failure: reason.map(|reason| Failure::new(reason, "")), was_preparing, ..Outcome::default() })
}

/// What the task's next run is given after `spec` is submitted.
fn next_run(core: &mut Core, spec: Value) -> String {
    let before = core.state.tasks.values().next().unwrap().run.clone();
    let name = submit(core, "c", 1, spec);
    if first_task(core, &name).status.is_end() {
        return "none".into();
    }
    let task = start(core);
    match task.redo {
        _ if Some(task.hold.run) == before => {
            format!("the same, {:?}", (task.resumptions.edits, task.resumptions.models))
        }
        Some(Redo { rerun: Some(_), .. }) => "the script again".into(),
        Some(Redo { is_cleared: true, .. }) => "checks".into(),
        Some(_) => "checks and guards".into(),
        None => format!("from nothing, on {:?}", task.base_commit),
    }
}

#[test]
fn an_edit_redoes_no_more_of_an_agents_success_than_it_must() {
    let cases = [
        (json!({}), "none"),
        (json!({"model": ["strong", "cheap"]}), "none"),
        (json!({"model": "strong", "sampling": {"temperature": 0}, "tools": ["edit_file"], "focus": "x"}), "none"),
        (json!({"sandbox": {"memory": "2GiB", "command_timeout": "9m"}}), "none"),
        (json!({"verify": ["sh /muster/files/check.sh", "true"]}), "checks"),
        (json!({"verify": {"run": "sh /muster/files/check.sh", "timeout": "1h"}}), "checks"),
        (json!({"sandbox": {"memory": "4GiB"}}), "checks"),
        (json!({"sandbox": {"image": "j", "env": {"A": "1"}}, "setup": "true"}), "checks"),
        (json!({"only_if": "true"}), "checks"),
        (with_file(1), "checks"),
        (with_file(2), "checks"),
        (json!({"protect": ["a"]}), "checks and guards"),
        (json!({"policy": {"write": ["a"]}}), "checks and guards"),
        (json!({"instruction": "Follow guide.md!"}), "from nothing, on None"),
        (json!({"constraints": {"must": ["x"]}}), "from nothing, on None"),
        (with_file(0), "from nothing, on None"),
        (with_file(3), "from nothing, on None"),
    ];
    for (edit, expected) in cases {
        assert_eq!(next_run(&mut after(spec(), None, ended(None)), edited(spec(), edit.clone())), expected, "{edit}");
    }
}

#[test]
fn a_script_runs_again_in_another_environment_and_not_for_another_check() {
    let spec = json!({"script": "true", "verify": "true"});
    let cases = [
        (json!({"verify": "false"}), "checks"),
        (json!({"sandbox": {"env": {"VERSION": "2"}}}), "the script again"),
        (json!({"sandbox": {"image": "j"}}), "the script again"),
        (json!({"setup": "true"}), "the script again"),
        (json!({"script": "false"}), "from nothing, on None"),
    ];
    for (edit, expected) in cases {
        assert_eq!(
            next_run(&mut after(spec.clone(), None, ended(None)), edited(spec.clone(), edit.clone())),
            expected,
            "{edit}"
        );
    }
}

#[test]
fn a_task_that_has_not_succeeded_keeps_what_can_be_trusted() {
    let (check, model) = (json!({"only_if": "true"}), json!({"model": "strong"}));
    let cases = [
        (None, &check, "the same, (1, 0)"),
        (None, &model, "the same, (2, 1)"),
        (ended(Some(Reason::SetupFailed)), &check, "the same, (1, 0)"),
        (
            Some(Outcome { was_preparing: true, ..ended(Some(Reason::PhaseTimeout)).unwrap() }),
            &check,
            "the same, (1, 0)",
        ),
        (ended(Some(Reason::VerifyFailed)), &check, "checks and guards"),
        (ended(Some(Reason::VerifyFailed)), &model, "checks and guards"),
        (ended(Some(Reason::GaveUp)), &check, "from nothing, on None"),
        (ended(Some(Reason::RunSteps)), &model, "from nothing, on None"),
    ];
    for (outcome, edit, expected) in cases {
        let case = format!("{outcome:?} {edit}");
        assert_eq!(next_run(&mut after(spec(), None, outcome), edited(spec(), edit.clone())), expected, "{case}");
    }
}

#[test]
fn a_patch_outlives_an_edit_that_breaks_setup_or_skips_its_task() {
    for reason in [Reason::SetupFailed, Reason::NotApplicable] {
        let mut core = after(spec(), None, ended(None));
        let paid = core.state.tasks.values().next().unwrap().run.clone();
        submit(&mut core, "c", 1, edited(spec(), json!({"setup": "false"})));
        let hold = start(&mut core).hold;
        core.finish(Finish { hold, outcome: Outcome { made: Some(Made::default()), ..ended(Some(reason)).unwrap() } });
        submit(&mut core, "c", 1, spec());
        let again = start(&mut core);
        assert_eq!((again.redo.map(|redo| redo.from), again.base_commit.as_deref()), (paid, Some("abc")));
    }
}

#[test]
fn an_operators_new_limits_redo_no_success_and_a_success_keeps_its_models_name() {
    let mut before = after(spec(), None, ended(None));
    let mut stored = Stored::default();
    stored.replay(before.take_batch(true));
    let config = json!({"models": models(), "limits": {"memory": "1GiB", "cpus": 0.5, "pids": 64}});
    let settings = Settings { config: serde_json::from_value(config).unwrap(), mode: Mode::Shared };
    let mut core = Core::new(Arc::new(settings), stored, before.now);
    assert_eq!(next_run(&mut core, edited(spec(), json!({"model": "strong"}))), "none");
    assert_eq!(first_task(&core, &"c".parse().unwrap()).model.as_deref(), Some("cheap"));
}

#[test]
fn a_task_follows_its_profile_and_starts_over_only_if_its_new_one_asks_for_something_else() {
    let go = json!({"if_file": "go.mod", "instruction": "Go.", "files": [file("go.md", "1")]});
    let node = |content| json!({"if_file": "package.json", "instruction": "Node.", "files": [file("n.md", content)]});
    let with = |profiles: Value| edited(spec(), json!({"profiles": profiles}));
    let mut core = after(with(json!([go, node("1")])), Some(0), ended(None));
    assert_eq!(next_run(&mut core, with(json!([go, node("2")]))), "none");

    let pinned = [1, 0].map(|profile| {
        let mut core = after(with(json!([go])), Some(0), ended(None));
        submit(&mut core, "c", 1, with(json!([node("1"), go])));
        let hold = start(&mut core).hold;
        let pinned = core.pin(Pin { hold, base_commit: "abc".into(), profile: Some(profile), fingerprint: "g".into() });
        (pinned, core.state.tasks.values().next().unwrap().redo.is_some())
    });
    assert_eq!(pinned, [(Pinned::Yes { equal: None }, true), (Pinned::Superseded, false)]);
}

#[test]
fn a_change_that_no_profile_asks_for_starts_over_before_the_profile_is_known() {
    let next = ["Follow guide.md.", "Other."].map(|instruction| {
        let edit = json!({"instruction": instruction, "profiles": [{"if_file": "go.mod"}]});
        next_run(&mut after(spec(), None, ended(None)), edited(spec(), edit))
    });
    assert_eq!(next, ["checks", "from nothing, on None"]);
}

#[test]
fn a_guard_that_is_added_while_a_patch_is_being_mended_applies_to_that_patch_too() {
    let mut core = after(spec(), None, ended(None));
    submit(&mut core, "c", 1, edited(spec(), json!({"only_if": "true"})));
    let hold = start(&mut core).hold;
    let settle = call(&mut core, hold, 100);
    core.settle(settle);
    submit(&mut core, "c", 1, edited(spec(), json!({"protect": ["a"]})));
    assert_eq!(start(&mut core).redo.map(|redo| redo.is_cleared), Some(false));
}

#[test]
fn a_file_that_the_script_imports_makes_the_patch_though_only_a_check_names_it() {
    let spec = |lib: &str| {
        let files = [file("fix.py", "import lib.rules"), file("lib.py", lib)];
        json!({"script": "python3 /muster/files/fix.py", "verify": "python3 /muster/files/lib.py", "files": files})
    };
    assert_eq!(next_run(&mut after(spec("1"), None, ended(None)), spec("2")), "from nothing, on None");
}

#[test]
fn a_run_that_was_set_aside_is_not_pinned_under_the_next_spec() {
    let mut core = lead(Stored::default(), json!({}));
    submit(&mut core, "c", 1, json!({"script": "old"}));
    let hold = start(&mut core).hold;
    try_submit(&mut core, "c", 1..2, json!({"script": "new"}), Others::KeepResults).unwrap();
    let pinned = core.pin(Pin { hold, base_commit: "abc".into(), profile: None, fingerprint: "f".into() });
    assert_eq!(pinned, Pinned::Superseded);
    assert_eq!(next_run(&mut core, json!({"script": "new"})), "from nothing, on None");
}

#[test]
fn what_an_edit_would_redo_is_told_with_its_cost_and_nothing_changes() {
    let core = after(spec(), None, ended(None));
    let foreseen = [json!({}), json!({"only_if": "true"}), json!({"instruction": "Other."})].map(|edit| {
        let whole = json!({"name": "c", "sandbox": {"image": "i"}, "repos": ["https://git.test/0"]});
        let spec: Spec = serde_json::from_value(edited(edited(spec(), edit), whole)).unwrap();
        core.foresee(&spec.name, &admit(&spec, &core.settings).unwrap())
    });
    let nothing = Edit { cost_usd: Some(Usd(0)), ..Edit::default() };
    let discarding = Edit { restarted: 1, discarded: 1, tokens: 200, ..Edit::default() };
    assert_eq!(foreseen, [Edit { kept: 1, ..nothing.clone() }, Edit { verified_again: 1, ..nothing }, discarding]);
}

/// If this fails, every stored task would start again. Add a migration, and do not change the values.
#[test]
fn the_digests_of_a_spec_stay_as_they_are_stored() {
    let keys = json!({
        "script": {"run": "a", "timeout": "1m"}, "setup": "b", "only_if": "c", "baseline": "d", "must_fail_before": "e",
        "sandbox": {"image": "i", "memory": "1GiB", "disk": "64MiB", "cpus": 2, "pids": 99, "env": {"A": "1"}},
        "constraints": {"must": ["f"], "should": ["g"]}, "examples": ["h"], "protect": ["i"], "allow": ["credentials"],
        "judge": true, "policy": {"deny": ["j"]}, "sampling": {"temperature": 0}, "agent": {"allow_hosts": ["k.test"]},
    });
    let core = after(edited(spec(), keys), None, None);
    let inputs = serde_json::to_value(core.state.tasks.values().next().unwrap().inputs).unwrap();
    let stored = json!({"change": 5727832594942873159_u64, "environment": 3007339157513621092_u64,
        "checks": 18352999288733824592_u64, "guards": 8053848770982953423_u64, "means": 10634990464500423472_u64});
    assert_eq!(inputs, stored);
}

#[test]
fn work_with_an_unknown_key_is_refused() {
    let core = after(edited(spec(), json!({"judge": true})), None, None);
    let work = serde_json::to_value(core.state.works.values().next()).unwrap();
    let refusals = ["", "/harness", "/sandbox", "/verify/0"].map(|place| {
        let mut work = work.clone();
        work.pointer_mut(place).unwrap()["new_check"] = json!(true);
        serde_json::from_value::<TaskSpec>(work).unwrap_err().to_string().starts_with("unknown field `new_check`")
    });
    assert_eq!(refusals, [true; 4]);
}
