//! Keys, prices, settings, and providers that refuse or are down.

use muster_testkit::{
    Answer, Api, Fleet, Model, Project, Reply, assert_has,
    model::KEY,
    server::{Recorder, free_port},
    wait_until,
};
use serde_json::json;

use crate::use_agent;

fn fix(step: usize) -> Answer {
    if step == 0 { Reply::shell("echo new > a") } else { Reply::done() }.into()
}

#[test]
fn a_wrong_key_stops_the_campaign_once_and_is_never_shown() {
    let (mut project, model) = (Project::numbered(4), Model::start(|call| fix(call.step)));
    use_agent(&project, &model, json!({}));
    project.env.insert("MODEL_KEY".into(), "sk-wrong-key".into());
    let run = project.run().exits(2);
    assert_has(&run.stdout, "HTTP 401: Incorrect API key provided: Bearer [key]\nCheck the key");
    assert_eq!(project.summary()["campaign"]["counts"], json!({"pending": 4}));
    assert_eq!(project.sh("grep -rl sk-wrong-key .muster muster-out || true"), "");
    project.env.insert("MODEL_KEY".into(), format!("{KEY}\n"));
    project.run().exits(0);
    assert_eq!(project.summary()["campaign"]["tokens"]["total"], model.bill(|_| true).0);
}

#[test]
fn an_unknown_model_a_redirect_or_an_empty_account_pauses_the_campaign() {
    let elsewhere = Recorder::start(|_, _| (200, vec![], vec![]));
    let location = elsewhere.server.url();
    let model = Model::start(move |call| match call.body["model"].as_str().unwrap() {
        "unknown" => Answer::error(404, json!({"code": "model_not_found", "message": "no such model"})),
        "broke" => Answer::error(429, json!({"type": "insufficient_quota", "message": "pay up"})),
        _ => Answer::Http((307, vec![("location", location.clone())], vec![])),
    });
    for (name, exit, said) in
        [("unknown", 2, "no such model"), ("moved", 2, "HTTP 307"), ("broke", 1, "Paused (billing)")]
    {
        let project = Project::numbered(3);
        use_agent(&project, &model, json!({}));
        project.write("muster.toml", model.table(name, Api::Anthropic));
        assert_has(&project.muster("run campaign.yaml --slots 1").exits(exit).stdout, said);
        assert_eq!(project.summary()["campaign"]["counts"], json!({"pending": 3}));
    }
    assert_eq!((model.count(), elsewhere.seen().len()), (3, 0));
}

#[test]
fn one_requests_own_fault_ends_only_its_task() {
    let project = Project::with_repos(["a_good", "overflow", "refused", "streams_break"]);
    let model = Model::start(|call| match &*call.repo {
        "overflow" => Answer::error(400, json!({"code": "context_length_exceeded", "message": "too long"})),
        "refused" => Answer::error(400, json!({"message": "flagged"})),
        "streams_break" => Reply { breaks_off: true, ..Reply::done() }.into(),
        _ => fix(call.step),
    });
    use_agent(&project, &model, json!({"budget": {"retries": 0}}));
    project.muster("run campaign.yaml --slots 1").exits(1);
    let expected = json!({"a_good": "success", "overflow": "context_overflow", "refused": "model_refused", "streams_break": "model_failed"});
    assert_eq!((project.endings(), model.count()), (expected, 2 + 1 + 1 + 5));
}

#[test]
fn an_outage_is_waited_out_for_nothing() {
    let (project, address) = (Project::with_repos(["x"]), format!("127.0.0.1:{}", free_port()));
    let before = Model::start_at(&address, |call| {
        if call.step == 0 { fix(0) } else { Answer::error(529, json!({"message": "Overloaded"})) }
    });
    use_agent(&project, &before, json!({"budget": {"retries": 0}}));
    project.write("muster.toml", before.config());
    let run = project.start("run campaign.yaml");
    wait_until("it has failed twice", || project.muster("show c").stdout.matches("HTTP 529").count() >= 2);
    let billed = before.bill(|_| true).0;
    drop(before);
    wait_until("it finds nobody there", || project.muster("show c").stdout.contains("refused"));
    let after = Model::start_at(&address, |call| fix(call.step));
    run.wait().exits(0);
    assert_eq!(project.task("x")["tokens"]["total"], billed + after.bill(|_| true).0);
}

#[test]
fn an_outage_that_outlasts_its_wait_pauses_the_campaign() {
    let (project, model) =
        (Project::with_repos(["x"]), Model::start(|_| Answer::error(503, json!({"message": "down"}))));
    use_agent(&project, &model, json!({}));
    project.write("muster.toml", model.config() + "outage_wait = '10ms'");
    assert_has(&project.run().exits(1).stdout, "Paused (outage)");
}

#[test]
fn provider_slash_name_needs_only_the_providers_key() {
    let list = Recorder::start(|_, _| {
        let entry = json!({"cost": {"input": 1, "output": 4, "cache_read": 0.1}, "limit": {"context": 200_000, "output": 3000}});
        let models = json!({"models": {"m-1.5": entry}, "api": "http://127.0.0.1:1"});
        (200, vec![], json!({"anthropic": models, "openai": models, "deepseek": models}).to_string().into())
    });
    let (mut project, model) = (Project::with_repos(["x"]), Model::start(|call| fix(call.step)));
    project.env.insert("MUSTER_PRICE_LIST_URL".into(), list.server.url());
    project.campaign(json!({"instruction": "Do it.", "budget": {"campaign_usd": 1}}));
    assert_has(&project.muster("run campaign.yaml --model openai/m-1.5").exits(2).stderr, "OPENAI_API_KEY is not set");
    for (provider, api, limit) in [
        ("anthropic", Api::Anthropic, "max_tokens"),
        ("openai", Api::Responses, "max_output_tokens"),
        ("deepseek", Api::Chat, "max_tokens"),
    ] {
        project.env.insert(format!("{}_API_KEY", provider.to_uppercase()), KEY.into());
        project.env.insert(format!("{}_BASE_URL", provider.to_uppercase()), model.server.url() + "/v1");
        project.campaign(json!({"instruction": format!("Do it, {provider}."), "budget": {"campaign_usd": 1}}));
        project.muster(&format!("run campaign.yaml --model {provider}/m-1.5")).exits(0);
        let call = model.calls().pop().unwrap();
        assert_eq!(
            (call.api, &call.body["model"], &call.body[limit], call.body.get("temperature")),
            (api, &json!("m-1.5"), &json!(3000), None)
        );
        assert_eq!(project.task("x")["cost_usd"], model.bill(|call| call.api == api).1 as f64 / 1e6);
    }
    project.muster("retry c --status success").exits(0);
    assert_eq!((list.seen().len(), model.count()), (1, 8));

    assert_has(&project.muster("run campaign.yaml --model deepseek/unlisted").exits(2).stderr, "has no known price");
    project.write("muster.toml", "[models.\"deepseek/M-2.5\"]\nusd_per_mtok = { input = 0, output = 0 }\nsampling = { temperature = 1, top_p = 0.5 }");
    project
        .campaign(json!({"instruction": "Do it.", "budget": {"campaign_usd": 1}, "sampling": {"temperature": 0.25}}));
    project.run().exits(0);
    let body = model.calls().pop().unwrap().body;
    assert_eq!(
        json!([body["model"], body["temperature"], body["top_p"], project.task("x")["cost_usd"]]),
        json!(["M-2.5", 0.25, 0.5, 0.0])
    );
}

#[test]
fn a_key_that_stops_working_pauses_the_campaign() {
    let project = Project::numbered(8);
    let model =
        Model::start(
            |call| if call.repo == "r000" { fix(call.step) } else { Answer::error(403, json!({"message": "no"})) },
        );
    use_agent(&project, &model, json!({}));
    project.muster("run campaign.yaml --slots 1").exits(2);
    assert_eq!(project.summary()["campaign"]["counts"], json!({"pending": 5, "success": 1, "failed": 2}));
    assert_has(&project.muster("run campaign.yaml --limit 1").stdout, "left out by --repo or --limit: 5.");
}

#[test]
fn doctor_confirms_a_model_only_by_its_list_of_models() {
    let project = Project::default();
    for (status, code, expected) in [
        (200, 0, "ok    model main: answers"),
        (404, 0, "ok    model main: HTTP 404, so the address and the key are not confirmed"),
        (500, 0, "ok    model main: HTTP 500, so the address and the key are not confirmed"),
        (401, 2, "FAIL  model main: HTTP 401: the key is refused"),
    ] {
        let list = Recorder::start(move |_, _| (status, vec![], "{}".into()));
        project.write("muster.toml", format!("[models.main]\nmodel = 'm'\nbase_url = '{}'", list.server.url()));
        assert_has(&project.muster("doctor").exits(code).stdout, expected);
    }
}

#[test]
fn a_worker_warns_of_a_model_whose_key_is_missing() {
    let project = Project::default();
    project.write("muster.toml", "[models.main]\nmodel = 'm'\nbase_url = 'http://127.0.0.1:1'\napi_key_env = 'UNSET'");
    let mut fleet = Fleet::start(project);
    fleet.add_worker(1);
    wait_until("it takes tasks", || fleet.workers[0].stderr().contains("taking tasks"));
    assert_has(&fleet.workers[0].stderr(), "cannot be used: the environment variable UNSET is not set");
}
