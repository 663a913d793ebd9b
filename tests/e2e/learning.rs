//! Recipes: admitted, turned down, withdrawn, and written across a crash.

use std::sync::atomic::{AtomicUsize, Ordering};

use muster_testkit::{
    Call, Fleet, Model, PYTHON, Project, Reply, assert_has,
    forge::{Forge, Kind},
    project::short_name,
    wait_until,
};
use serde_json::{Value, json};

use crate::use_agent;

/// What the agent does: `old(…)` becomes `new(…)`, and so does `legacy.old`.
const FIX: &str = r"sed -i 's/legacy\.old/new/; s/old(/new(/' *.py";
const CALLS_ONLY: &str = "#!/bin/sh\nsed -i 's/old(/new(/' *.py";

/// Each repository has a file of its own name, with `form(number)` in it.
fn repos(count: usize, form: impl Fn(usize) -> &'static str) -> Project {
    let project = Project::default();
    for number in 0..count {
        project.repo(&format!("r{number:02}"), &format!("printf '{}\\n' > m{number}.py", form(number)));
    }
    project
}

fn learn(project: &Project, model: &Model, mut keys: Value) {
    keys["only_if"] = json!("grep -q old *.py");
    keys["verify"] = json!("grep -q old *.py; test $? = 1");
    keys["learn"] = Some(keys["learn"].take()).filter(|it| !it.is_null()).unwrap_or(json!({"examples": 3, "audit": 0}));
    use_agent(project, model, keys);
}

fn offers(call: &Call, tool: &str) -> bool {
    call.body["tools"].as_array().unwrap().iter().any(|it| it["function"]["name"] == tool)
}

/// The agent makes [`FIX`]. `recipe` plays distilling runs, and the judge objects to a patch that loses `keep`.
fn model(recipe: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Model {
    Model::start(move |call| match call.step {
        _ if offers(call, "submit_recipe") => recipe(call),
        _ if offers(call, "verdict") => verdict(call),
        0 => Reply { output_tokens: Some(3000), ..Reply::shell(FIX) },
        _ => Reply::done(),
    })
}

fn verdict(call: &Call) -> Reply {
    Reply::tool("verdict", json!({"in_scope": !call.body.to_string().contains("-keep"), "reason": "it drops keep"}))
}

fn submit(script: &str) -> Reply {
    Reply::tool("submit_recipe", json!({"script": script}))
}

fn made_by(project: &Project, way: &str) -> Vec<String> {
    project.tasks().iter().filter(|task| task["made_by"] == way).map(|task| short_name(task).to_owned()).collect()
}

fn recipes(project: &Project, field: &str) -> Value {
    project.summary()["campaign"]["learning"]["recipes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it[field].clone())
        .collect()
}

/// Every patch is the one that the agent would have made.
fn assert_all_right(project: &Project) {
    for name in project.tasks().iter().filter(|task| task["status"] != "skipped").map(short_name) {
        let expected = project.sh(&format!("rm -rf own; cp -r repos/{name} own; cd own; {FIX}; cat *.py"));
        assert_eq!(project.in_patched_clone(name, "cat *.py"), expected, "{name}");
    }
}

#[test]
fn a_right_recipe_solves_the_rest_for_no_tokens_and_serves_as_a_later_script() {
    let forms = ["x = old(1)", "print(old(2))", "if old(3): pass"];
    let project = repos(13, |number| if number == 12 { "pass" } else { forms[number / 4] });
    let script = "#!/bin/sh\nast-grep run -l python -p 'old($A)' -r 'new($A)' -U . || test $? = 1";
    let model = model(move |call| submit(if call.step == 0 { "echo '# migrated' >> *.py" } else { script }));
    learn(&project, &model, json!({"sandbox": {"image": PYTHON}}));
    let ran = project.run().exits(0);

    let seeds: Vec<usize> =
        made_by(&project, "agent").iter().map(|name| name[1..].parse::<usize>().unwrap() / 4).collect();
    assert_eq!(seeds, [0, 1, 2], "one of each form");
    assert_eq!((made_by(&project, "recipe").len(), &project.task("r12")["reason"]), (9, &json!("not_applicable")));
    assert!(made_by(&project, "recipe").iter().all(|name| project.task(name)["tokens_all_runs"] == 0));
    assert_eq!([recipes(&project, "state"), recipes(&project, "solved")], [json!(["admitted"]), json!([9])]);
    assert_all_right(&project);
    assert_has(&ran.stdout, "it passed in 3 of 3 repositories");

    let distilling: Vec<Call> = model.calls().into_iter().filter(|call| offers(call, "submit_recipe")).collect();
    let brief = distilling[0].body.to_string();
    assert_eq!(brief.matches("# The verified patch for").count(), 2, "the third is held out");
    assert_has(&brief, "is here: `ast-grep");
    assert_has(&distilling[1].news[0], "a second run of it changes more");
    let campaign = &project.summary()["campaign"];
    assert_eq!(campaign["tokens"]["total"], model.bill(|_| true).0);
    assert_eq!(campaign["learning"]["distillings"][0]["tokens"], model.bill(|call| offers(call, "submit_recipe")).0);
    assert_eq!(project.sh("ls muster-out/c/runs | wc -l; ls muster-out/c/distilling/1"), "13\nevents.jsonl\nrecipe\n");
    assert_eq!(project.muster("recipes c 1").exits(0).stdout, script);

    project.sh("cp -r muster-out/c/recipes .");
    project
        .campaign(json!({"sandbox": {"image": PYTHON}, "files": ["recipes"], "script": "/muster/files/recipes/run"}));
    project.run().exits(0);
    assert_eq!(made_by(&project, "script").len(), 12);
    assert_all_right(&project);
}

#[test]
fn a_recipe_that_overfits_is_turned_down_and_learning_stops() {
    let project = repos(14, |_| "old(1)");
    let model = model(|call| {
        let brief = call.body.to_string();
        let files: Vec<&str> = brief.split("+++ b/").skip(1).map(|rest| rest.split('\\').next().unwrap()).collect();
        submit(&format!("for f in {}; do test ! -f $f || sed -i 's/old(/new(/' $f; done", files.join(" ")))
    });
    learn(&project, &model, json!({}));
    project.run().exits(0);
    assert_eq!(recipes(&project, "state"), json!(["rejected", "rejected", "rejected"]));
    assert_eq!(recipes(&project, "why")[0], "it changed nothing in the repositories that it was not written from");
    assert_has(project.summary()["campaign"]["learning"]["stopped"].as_str().unwrap(), "the last 3 did not hold");
    assert_eq!(made_by(&project, "agent").len(), 14);
    assert_eq!(project.sh("ls muster-out/c/recipes"), "run\n");
    assert_all_right(&project);
}

#[test]
fn harm_that_passes_a_weak_check_is_caught_by_the_agents_own_patch() {
    let project = repos(10, |_| "old(1)\\nkeep");
    // Right where it was written, and harmful everywhere else.
    let model = model(|call| {
        let brief = call.body.to_string();
        let known: String = brief
            .split("+++ b/")
            .skip(1)
            .map(|rest| format!("test -f {} || ", rest.split('\\').next().unwrap()))
            .collect();
        submit(&format!("{CALLS_ONLY}\n{known}sed -i /keep/d *.py"))
    });
    learn(&project, &model, json!({}));
    project.run().exits(0);
    assert!(recipes(&project, "state").as_array().unwrap().iter().all(|state| state == "rejected"));
    assert_has(
        recipes(&project, "why")[0].as_str().unwrap(),
        "changes that the verified patch lacks:\n  m0.py: - keep",
    );
    assert_all_right(&project);
}

#[test]
fn harm_that_only_an_audit_can_see_withdraws_the_recipe_and_redoes_its_results() {
    let project = repos(14, |number| if number == 13 { "old(1)\\nkeep" } else { "old(1)" });
    let model = model(|call| match call.body.to_string().contains("it drops keep") {
        true => submit(CALLS_ONLY),
        false => submit(&format!("{CALLS_ONLY}\nsed -i /keep/d *.py")),
    });
    learn(&project, &model, json!({"learn": {"examples": 3, "audit": 1}}));
    project.muster("run campaign.yaml --slots 2").exits(0);
    assert_eq!(recipes(&project, "state"), json!(["withdrawn", "admitted"]));
    assert_eq!(recipes(&project, "why")[0], "the judge objects in repos/r13: it drops keep");
    assert!(project.tasks().iter().all(|task| task["recipes"] == json!([]) || task["recipes"] == json!([2])));
    assert!(project.summary()["campaign"]["history"].to_string().contains("withdrew recipe [1], and redoes"));
    assert_eq!(recipes(&project, "solved")[0], 0);
    assert_eq!(project.sh("ls muster-out/c/recipes"), "2\nrun\n");
    assert_all_right(&project);
}

#[test]
fn withdrawing_a_recipe_names_the_pull_requests_that_it_had_a_part_in() {
    let (mut project, forge) = (Project::default(), Forge::start(Kind::Github));
    let model = model(|_| submit(&format!("{CALLS_ONLY}\nsed -i /keep/d *.py")));
    (0..9).for_each(|number| forge.repo(&format!("r{number:02}"), &[], "echo 'old(1)' > m.py"));
    learn(&project, &model, json!({"repos": [{"forge": "work", "org": forge.org}], "learn": {"audit": 1}}));
    project.write("muster.toml", format!("{}{}token_env = 'FORGE_TOKEN'", model.config(), forge.config()));
    project.env.insert("FORGE_TOKEN".into(), forge.token.clone());
    project.run().exits(0);
    let name = made_by(&project, "recipe").remove(0);
    project.muster(&format!("publish c {}", project.task(&name)["task_id"].as_str().unwrap())).exits(0);

    forge.repo("r09", &[], "echo 'old(1)' > m.py; echo keep >> m.py");
    project.run();
    let url = project.task(&name)["pull_request"]["url"].as_str().unwrap().to_owned();
    assert_has(&project.summary()["campaign"]["history"].to_string(), &format!("recipe's changes: {url} (open)\""));
}

#[test]
fn a_recipes_part_is_audited_before_the_agent_finishes_it_and_a_judges_slip_withdraws_nothing() {
    let project = repos(9, |number| if number == 8 { "old(1)\\nkeep\\nlegacy.old" } else { "old(1)" });
    let asked = AtomicUsize::new(0);
    let model = Model::start(move |call| match call.step {
        _ if offers(call, "submit_recipe") => submit(&format!("{CALLS_ONLY}\nsed -i /keep/d *.py")),
        _ if offers(call, "verdict") && asked.fetch_add(1, Ordering::Relaxed) == 0 => Reply::text("Fine."),
        _ if offers(call, "verdict") => verdict(call),
        0 => Reply::shell(FIX),
        _ => Reply::done(),
    });
    learn(&project, &model, json!({"learn": {"audit": 1}, "focus": "\\(1\\)"}));
    project.run().exits(0);
    assert_eq!(recipes(&project, "why")[0], "the judge objects in repos/r08: it drops keep");
    assert_all_right(&project);
}

#[test]
fn repositories_that_cannot_be_scanned_do_not_pause_the_healthy_ones_that_wait() {
    let (project, model) = (repos(12, |_| "old(1)"), model(|_| submit(CALLS_ONLY)));
    let all: Vec<String> = (0..20).map(|number| format!("repos/r{number:02}")).collect();
    learn(&project, &model, json!({"repos": all}));
    project.muster("run campaign.yaml --slots 1").exits(1);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"success": 12, "failed": 8}));
}

#[test]
fn what_the_agent_had_to_mend_feeds_the_next_recipe() {
    // `only_if` sees no difference between the two kinds, so the first examples are all of the first.
    let project = repos(24, |number| if number < 14 { "old(1)" } else { "old(1)\\nf = legacy.old" });
    let model = model(|call| match call.body.to_string().contains("These run before your recipe") {
        true if call.step == 0 => submit("sed -i 's/legacy.old/new/; s/new(1)/new(2)/' *.py"),
        true => submit("sed -i 's/legacy.old/new/' *.py"),
        false => submit(CALLS_ONLY),
    });
    learn(&project, &model, json!({"focus": "\\(1\\)"}));
    project.run().exits(0);
    assert_eq!(
        [recipes(&project, "state"), recipes(&project, "solved")],
        [json!(["admitted", "admitted"]), json!([18, 7])]
    );
    assert_eq!(made_by(&project, "recipe_and_agent"), ["r14", "r15", "r16"]);
    let told = project.events("r14", "told")[0]["text"].to_string();
    assert!(
        told.contains("Part of the change is made already") && told.contains("patch for a similar repository"),
        "{told}"
    );
    let refusal = model.calls().into_iter().rfind(|call| offers(call, "submit_recipe")).unwrap().news.concat();
    assert_has(&refusal, "r00: it makes changes that the verified patch lacks");
    assert_all_right(&project);
}

#[test]
fn a_crash_while_a_recipe_is_written_loses_one_call_at_most() {
    let model = model(|call| Reply {
        held: call.step == 1,
        ..if call.step == 0 { Reply::shell("ls") } else { submit(CALLS_ONLY) }
    });
    let project = repos(10, |_| "old(1)");
    learn(&project, &model, json!({}));
    let mut fleet = Fleet::start(project);
    fleet.add_worker(4);
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    wait_until("the recipe is asked for", || model.count() == 8);
    fleet.workers[0].kill();
    fleet.coordinator.kill();
    model.release();
    fleet.coordinator = fleet.new_coordinator(fleet.port);
    fleet.add_worker(4);
    fleet.project.run().exits(0);
    assert_eq!(
        [recipes(&fleet.project, "state"), recipes(&fleet.project, "solved")],
        [json!(["admitted"]), json!([7])]
    );
    assert_eq!(model.count(), 9);
    assert_all_right(&fleet.project);
}

#[test]
fn a_recipe_that_the_provider_interrupts_is_written_again_from_the_same_examples() {
    let asked = AtomicUsize::new(0);
    // Five broken streams in a row fail a run.
    let model = model(move |_| Reply { breaks_off: asked.fetch_add(1, Ordering::Relaxed) < 5, ..submit(CALLS_ONLY) });
    let project = repos(10, |_| "old(1)");
    learn(&project, &model, json!({}));
    project.run().exits(0);
    assert_eq!(
        [recipes(&project, "state"), recipes(&project, "solved")],
        [json!(["rejected", "admitted"]), json!([0, 7])]
    );
    assert_has(recipes(&project, "why")[0].as_str().unwrap(), "model_failed");
    assert_has(&project.muster("recipes c 1").exits(2).stderr, "recipe 1 has no script: model_failed");
    assert_eq!(made_by(&project, "agent").len(), 3);
}

#[test]
fn a_small_campaign_learns_no_recipe_but_passes_lessons_on_and_learning_needs_a_check() {
    let project = repos(3, |_| "old(1)");
    let model = Model::playing([Reply::done(), Reply::shell(FIX)]);
    learn(&project, &model, json!({"learn": true}));
    project.muster("run campaign.yaml --slots 1").exits(0);
    assert_eq!(recipes(&project, "state"), json!([]));
    assert_has(project.summary()["campaign"]["learning"]["stopped"].as_str().unwrap(), "too few tasks to learn from");
    assert_has(
        project.events("r02", "told")[0]["text"].as_str().unwrap(),
        "first rejected\n<repository_text>\n`verify` exited 1",
    );

    use_agent(&project, &model, json!({"learn": true}));
    assert_has(&project.run().exits(2).stderr, "`learn`: needs `verify`");
}

#[test]
fn recipes_outlive_edits_and_run_again_in_a_new_environment_for_no_tokens() {
    let (project, model) = (repos(9, |_| "old(1)"), model(|_| submit(CALLS_ONLY)));
    let run = |keys: Value| {
        learn(&project, &model, keys);
        project.run().exits(0);
        (made_by(&project, "recipe").len(), recipes(&project, "state"), model.count())
    };
    let first = run(json!({}));
    assert_eq!((first.0, &first.1), (6, &json!(["admitted"])));
    assert_eq!(run(json!({"setup": "true", "learn": {"audit": 1}})), first);
    assert_eq!(project.events(&made_by(&project, "recipe")[0], "applied").len(), 1);
}
