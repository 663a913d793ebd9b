//! Quotes and variants, from a random sample.

use muster_testkit::{Api, Model, Project, Reply, assert_has, model::KEY, server::Recorder};
use serde_json::{Value, json};

use crate::use_agent;

fn holds(interval: &Value, value: f64) -> bool {
    (interval["low"].as_f64().unwrap()..=interval["high"].as_f64().unwrap()).contains(&value)
}

#[test]
fn a_quote_covers_what_the_campaign_then_costs_and_its_runs_are_kept() {
    let project = Project::numbered(16);
    let model = Model::start(|call| match (call.step, call.repo[1..].parse::<u64>().unwrap()) {
        (0, number) => Reply { output_tokens: Some(500 + number * 100), ..Reply::shell("echo new > a") },
        _ => Reply::done(),
    });
    use_agent(&project, &model, json!({"verify": "grep new a"}));
    let quote = project.muster("plan campaign.yaml --sample 6 --json").exits(0).json();
    assert_eq!(
        [&quote["tasks"], &quote["sampled"], &quote["success_rate"]["estimate"]],
        [&json!(16), &json!(6), &json!(1.0)]
    );
    let sampled: Vec<String> = model.calls().into_iter().map(|call| call.repo).collect();
    assert!(sampled.len() == 12 && sampled.iter().any(|repo| repo.as_str() > "r005"), "{sampled:?}");
    assert_has(&project.muster("plan campaign.yaml --sample 6").exits(0).stdout, "100% (61% to 100%)");

    project.run().exits(0);
    assert_eq!(model.count(), 32);
    let (tokens, micro_dollars) = model.bill(|_| true);
    assert!(holds(&quote["tokens"], tokens as f64) && holds(&quote["usd"], micro_dollars as f64 / 1e6), "{quote}");
    assert!(quote["seconds"]["estimate"].as_f64() > Some(0.0));
}

#[test]
fn a_sample_that_the_cap_cuts_short_gives_no_quote() {
    let (project, model) = (Project::numbered(8), Model::playing([Reply::shell("echo new > a")]));
    use_agent(&project, &model, json!({"verify": "grep new a", "budget": {"campaign_tokens": 15000}}));
    assert_has(&project.muster("plan campaign.yaml --sample 8").exits(2).stderr, "the sample is unfinished");
}

#[test]
fn variants_run_on_one_sample_under_one_cap_and_the_campaign_reuses_the_winners_runs() {
    let project = Project::numbered(10);
    let model = Model::start(|call| match (call.body["model"].as_str().unwrap(), call.step) {
        ("weak", _) => Reply::tool("give_up", json!({"reason": "too hard"})),
        (_, 0) => Reply::shell("echo new > a"),
        _ => Reply::done(),
    });
    use_agent(&project, &model, json!({"verify": "grep new a", "budget": {"campaign_tokens": 1000000}}));
    project.write("muster.toml", model.table("weak", Api::Chat) + &model.table("strong", Api::Chat));
    let command = "compare campaign.yaml --model weak --model strong --sample 5";
    let variants = project.muster(&format!("{command} --json")).exits(0).json();
    assert_eq!([&variants[0]["success_rate"]["estimate"], &variants[1]["success_rate"]["estimate"]], [0.0, 1.0]);
    let against = &variants[1]["against_the_first"];
    assert!(!holds(&against["success_rate"], 0.0) && against["tokens_a_task"]["low"].as_f64() > Some(0.0), "{against}");
    let repos = |name: &str| {
        let calls = model.calls().into_iter().filter(|call| call.body["model"] == name);
        calls.map(|call| call.repo).collect::<std::collections::BTreeSet<_>>()
    };
    assert!(repos("weak") == repos("strong") && repos("weak").len() == 5);
    assert_has(&project.read("muster-out/c-variant-2/summary.json"), "\"campaign_tokens\": 500000");
    assert_has(&project.muster(command).exits(0).stdout, "against the first");

    project.muster("run campaign.yaml --model strong").exits(0);
    assert_eq!(model.count(), 5 + 20);
    assert_has(
        &project.muster("plan campaign.yaml --sample 5 --model strong").exits(2).stderr,
        "past a sample. Go on with `muster run`",
    );
}

#[test]
fn every_command_takes_a_providers_model_from_the_campaign_file() {
    let (mut project, model) = (Project::with_repos(["x"]), Model::playing([Reply::shell("echo new > a")]));
    let prices = Recorder::start(|_, _| (200, vec![], "{}".into()));
    project.env.extend([
        ("MUSTER_PRICE_LIST_URL".into(), prices.server.url()),
        ("DEEPSEEK_BASE_URL".into(), model.server.url() + "/v1"),
        ("DEEPSEEK_API_KEY".into(), KEY.into()),
    ]);
    project.campaign(json!({"instruction": "Make `a` say new.", "model": "deepseek/m", "verify": "grep new a"}));
    assert_has(&project.muster("doctor").stdout, "ok    campaign: 1 task");
    for command in ["plan", "run", "compare --sample 1 campaign.yaml"] {
        project.muster(&format!("{command} campaign.yaml")).exits(0);
    }
    assert_eq!(project.task("x")["model"], "deepseek/m");
}
