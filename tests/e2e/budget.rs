//! Caps, held against the scripted server's own bill.

use std::time::Duration;

use muster_testkit::{Answer, Api, Call, Model, Project, Reply, assert_has, wait_until};
use serde_json::{Value, json};

use crate::use_agent;

/// Never done. Each reply is as long as the request allows.
fn spendthrift(call: &Call) -> Reply {
    Reply {
        output_tokens: Some(u64::MAX),
        held: call.step == 0,
        ..Reply::tool("read_file", json!({"path": "a", "limit": call.step + 1}))
    }
}

/// Starts 64 runs at once under `budget`, and gives the bill.
fn spend_with_64_runs(config: &str, budget: Value) -> (u64, u64) {
    let (project, model) = (Project::numbered(64), Model::start(spendthrift));
    use_agent(&project, &model, json!({"tools": ["read_file"], "budget": budget}));
    project.write(
        "muster.toml",
        format!("{config}\n{}max_output_tokens = 30000\ncontext_window = 9000000", model.config()),
    );
    let run = project.start("run campaign.yaml --slots 64");
    wait_until("64 calls are out", || model.most_in_flight() == 64);
    model.release();
    assert_has(&run.wait().exits(1).stdout, "_cap): The ");
    for task in project.tasks() {
        let billed = model.bill(|call| call.repo == muster_testkit::project::short_name(&task)).0;
        assert!(billed <= budget["run_tokens"].as_u64().unwrap());
    }
    let campaign = &project.summary()["campaign"];
    let (tokens, millionths) = model.bill(|_| true);
    assert_eq!(
        (&campaign["tokens"]["total"], &campaign["cost_usd"]),
        (&json!(tokens), &json!(millionths as f64 / 1e6))
    );
    (tokens, millionths)
}

#[test]
fn sixty_four_runs_use_up_a_token_cap_and_never_pass_it() {
    let (tokens, _) = spend_with_64_runs("", json!({"run_tokens": 500_000, "campaign_tokens": 18_000_000}));
    println!("billed {tokens} of 18,000,000 tokens");
    assert!((16_200_000..=18_000_000).contains(&tokens), "{tokens}");
}

#[test]
fn sixty_four_runs_use_up_a_dollar_cap_and_never_pass_it() {
    let (_, millionths) = spend_with_64_runs("daily_usd = 100", json!({"run_tokens": 500_000, "campaign_usd": 70}));
    println!("billed {millionths} of 70,000,000 millionths of a dollar");
    assert!((63_000_000..=70_000_000).contains(&millionths), "{millionths}");
}

fn six_steps(call: &Call) -> Reply {
    Reply { output_tokens: Some(1000), ..if call.step < 5 { Reply::shell("echo step >> a") } else { Reply::done() } }
}

#[test]
fn a_short_cap_buys_finished_patches_and_a_raised_one_pays_nothing_twice() {
    let (project, model) = (Project::numbered(12), Model::start(six_steps));
    let run_with = |cap: u64| {
        use_agent(
            &project,
            &model,
            json!({"tools": ["run_command"], "verify": "true", "budget": {"campaign_tokens": cap}}),
        );
        project.write("muster.toml", model.config() + "max_output_tokens = 1000");
        project.muster("run campaign.yaml --slots 12")
    };
    // One task costs about 10,000 tokens.
    let said = run_with(52_000).exits(1).stdout;
    assert_has(&said, "Paused (campaign_cap): The campaign's cap has no room");
    assert_has(&said, "then `muster run FILE`");
    assert_eq!(project.summary()["campaign"]["counts"], json!({"pending": 7, "success": 5}));
    assert!(model.bill(|_| true).0 <= 52_000);
    run_with(1_000_000).exits(0);
    assert_eq!(model.count(), 12 * 6);
}

#[test]
fn the_days_cap_covers_every_campaign() {
    let (project, model) = (Project::with_repos(["x"]), Model::start(six_steps));
    use_agent(&project, &model, json!({"tools": ["run_command"]}));
    project.write("muster.toml", format!("daily_usd = 0.045\n{}max_output_tokens = 1000", model.config()));
    project.run().exits(0);
    project.sh("sed -i 's/\"c\"/\"other\"/' campaign.yaml");
    assert_has(&project.run().exits(1).stdout, "Paused (daily_cap)");
    assert!((36_000..=45_000).contains(&model.bill(|_| true).1));
}

#[test]
fn a_run_ends_at_its_tokens_steps_or_time() {
    let project = Project::with_repos(["steps", "time", "tokens"]);
    let model = Model::start(|call| match &*call.repo {
        "time" => {
            Reply::shell("echo new > a").and("run_command", json!({"command": (["true", "sleep 99"][call.step])}))
        }
        "tokens" => Reply { output_tokens: Some(u64::MAX), ..Reply::shell("true") },
        _ => Reply::shell(&format!("echo {}", call.step)),
    });
    use_agent(
        &project,
        &model,
        json!({"tools": ["run_command"], "budget": {"run_tokens": 15_000, "run_steps": 4, "run_time": "10s"}}),
    );
    project.run().exits(1);
    assert_eq!(project.endings(), json!({"steps": "run_steps", "time": "run_time", "tokens": "run_tokens"}));
    assert_eq!((&project.task("steps")["steps"], &project.task("time")["status"]), (&json!(4), &json!("timeout")));
    assert!((8192..=15_000).contains(&model.bill(|call| call.repo == "tokens").0));
    assert_has(&project.patch("time"), "+new");
}

#[test]
fn a_bill_above_the_reservation_is_recorded_and_pauses_the_campaign() {
    let (project, model) =
        (Project::with_repos(["x"]), Model::playing([Reply { overbills: 50_000, ..Reply::shell("true") }]));
    use_agent(&project, &model, json!({}));
    assert_has(&project.run().exits(1).stdout, "Paused (overbilled)");
    assert_eq!((model.count(), &project.task("x")["tokens"]["total"]), (1, &json!(model.bill(|_| true).0)));
}

#[test]
fn a_429_holds_every_run_back_and_uses_no_run_time() {
    let project = Project::with_repos(["x", "y"]);
    let model = Model::start(|call| match (&*call.repo, call.step, call.attempt) {
        ("x", 0, 0) => Answer::Http((429, vec![("retry-after", "9".into())], vec![])),
        (_, 0, _) => Reply::shell("echo new > a").into(),
        _ => Reply::done().into(),
    });
    let repos = json!(["repos/x", "repos/y"]);
    use_agent(
        &project,
        &model,
        json!({"repos": repos, "setup": "test ! -e slow || sleep 2", "budget": {"run_time": "7s"}}),
    );
    project.sh("cd repos/y; touch slow; git add slow; git commit -qm slow");
    project.write("muster.toml", model.config() + "max_in_flight = 1");
    project.run().exits(0);
    let calls = model.calls();
    assert_eq!((calls.len(), model.most_in_flight()), (5, 1));
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(9));
    assert_eq!(project.summary()["campaign"]["tokens"]["total"], model.bill(|_| true).0);
}

#[test]
fn a_task_that_fails_on_the_cheap_model_climbs_the_ladder() {
    let project = Project::with_repos(["easy", "hard"]);
    let model = Model::start(|call| match call.step == 0 && (call.repo == "easy" || call.api == Api::Anthropic) {
        true => Reply::shell("echo new > a"),
        false => Reply::done(),
    });
    use_agent(
        &project,
        &model,
        json!({"model": ["cheap", "strong"], "verify": "grep new a", "budget": {"verify_rounds": 0}}),
    );
    project.write("muster.toml", model.table("cheap", Api::Chat) + &model.table("strong", Api::Anthropic));
    project.run().exits(0);
    assert_eq!(json!([project.task("easy")["model"], project.task("hard")["model"]]), json!(["cheap", "strong"]));
    assert_eq!(project.summary()["campaign"]["tokens"]["total"], model.bill(|_| true).0);
}
