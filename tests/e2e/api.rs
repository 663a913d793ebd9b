//! A shared fleet, through its HTTP API.

use std::{
    fs::File,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use muster_testkit::{
    BUSYBOX, Fleet, Model, Process, Project, Reply, assert_has,
    fleet::Nats,
    server::{Plain, Recorder, Seen, free_port},
    wait_until,
};
use ring::hmac;
use serde_json::{Value, json};

use crate::use_agent;

fn spec(name: &str, repos: Value) -> Value {
    json!({"name": name, "repos": repos, "sandbox": {"image": BUSYBOX}, "script": "echo new > a"})
}

fn remote_repos(count: usize) -> Value {
    (0..count).map(|number| format!("http://127.0.0.1:1/acme/{number}")).collect()
}

fn fleet_without_workers(config: &str) -> Fleet {
    let mut project = Project::default();
    project.write("muster.toml", config);
    project.env.extend(
        [("MUSTER_ALLOWED_REPOS", "http://127.0.0.1:1/acme/"), ("CI_TOKEN", "ci"), ("VIEW_TOKEN", "view")]
            .map(|(a, b)| (a.into(), b.into())),
    );
    Fleet::start(project)
}

#[test]
fn every_command_works_the_same_with_a_server() {
    let (project, model) = (Project::with_repos(["x", "y"]), Model::playing([Reply::shell("echo new > a")]));
    use_agent(&project, &model, json!({"verify": "grep new a"}));
    let mut fleet = Fleet::start(project);
    let port = free_port();
    fleet.workers.push(fleet.new_worker(&format!("--slots 3 --listen 127.0.0.1:{port} --log-json")));
    let project = &fleet.project;
    project.run().exits(0);
    assert_eq!(project.in_patched_clone("x", "cat a"), "new\n");
    assert_eq!(project.muster("status --json").exits(0).json()["workers"][0]["slots"], 3);
    for command in ["doctor", "show c x", "diff c", "retry c y --status success", "export c --out again", "apply c"] {
        project.muster(command).exits(0);
    }
    assert_eq!((model.count(), project.sh("cat repos/y/a")), (6, "new\n".into()));

    let token = &project.env["MUSTER_TOKEN"];
    let task = project.task("x");
    let patch = fleet.http(
        "GET",
        &format!("/v1/tasks/{}/artifacts/change.patch", task["task_id"].as_str().unwrap()),
        token,
        None,
    );
    assert_eq!(patch, (200, project.patch("x")));
    assert_eq!(fleet.http("GET", "/v1/campaigns/c/junit.xml", token, None).1, project.read("again/junit.xml"));
    let metrics = fleet.http("GET", "/metrics", "", None).1
        + &muster_testkit::fleet::http("GET", &format!("http://127.0.0.1:{port}/metrics"), "", None).1;
    assert_has(&metrics, "muster_tasks{campaign=\"c\",reason=\"none\",status=\"success\"} 2\n");
    assert_has(&metrics, "muster_model_calls_total{model=\"main\",outcome=\"ok\"} 6\n");
    assert_has(&metrics, "muster_runs_total{reason=\"worker_lost\",status=\"failed\"} 0\n");
    assert!(!metrics.contains("repos/") && !metrics.contains(task["run_id"].as_str().unwrap()));
    assert_has(&fleet.workers[0].stderr(), &format!(r#""span":{{"campaign":"c","run_id":{}"#, task["run_id"]));
}

#[test]
fn tokens_have_names_and_rights() {
    let mut fleet = fleet_without_workers(
        "[tokens]\nci = { token_env = 'CI_TOKEN' }\nviewer = { token_env = 'VIEW_TOKEN', read_only = true }",
    );
    let spec = spec("c", remote_repos(2));
    let submit = |token| fleet.http("POST", "/v1/campaigns", token, Some(&spec)).0;
    assert_eq!(["", "wrong", "view", "ci", "ci"].map(submit), [401, 401, 403, 200, 200]);
    assert_eq!(["", "view"].map(|token| fleet.http("GET", "/v1/tasks", token, None).0), [401, 200]);
    assert_eq!(fleet.http("DELETE", "/v1/campaigns/c", "ci", None).0, 409);
    fleet.project.muster("pause c").exits(0);
    fleet.project.muster("resume c --detach").exits(0);
    assert_eq!(fleet.project.muster("cancel c --json").exits(0).json(), json!({"tasks": 2}));
    let history = fleet.api("GET", "/v1/campaigns/c", None)["history"].clone();
    let acts: Vec<_> = history
        .as_array()
        .unwrap()
        .iter()
        .map(|act| format!("{} {}", act["by"].as_str().unwrap(), &act["what"].as_str().unwrap()[..6]))
        .collect();
    assert_eq!(acts, ["ci submit", "admin paused", "admin resume", "admin cancel"]);

    for (value, other) in [("ci", "ci"), ("the-admin-token", "admin")] {
        fleet.project.env.insert("VIEW_TOKEN".into(), value.into());
        let refusal = fleet.new_coordinator(free_port()).wait().exits(2).stderr;
        assert_has(&refusal, &format!("`tokens.viewer`: has the same value as the token `{other}`"));
    }
    fleet.project.env.remove("MUSTER_TOKEN");
    assert_has(&fleet.new_coordinator(free_port()).wait().exits(2).stderr, "does not start without a token");
}

/// The coordinator's answer, as a success.
fn forward(request: &Seen, coordinator: &str) -> Plain {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "-X", &request.method, "--data-binary", &request.body]);
    for name in ["authorization", "content-type", "idempotency-key"] {
        curl.args(["-H", &format!("{name}: {}", request.header(name))]);
    }
    (200, vec![], Process::start(curl.arg(format!("{coordinator}{}", request.path))).wait().stdout.into())
}

#[test]
fn a_key_that_comes_with_another_body_or_query_is_another_order() {
    let fleet = fleet_without_workers("");
    let added = |query: &str, repos: usize| {
        fleet.project.write("body", spec("c", remote_repos(repos)).to_string());
        let headers = "--oauth2-bearer the-admin-token -H 'Content-Type: application/json' -H 'Idempotency-Key: k'";
        let url = format!("http://127.0.0.1:{}/v1/campaigns{query}", fleet.port);
        let answer = fleet.project.sh(&format!("curl -s --noproxy '*' {headers} -d @body '{url}'"));
        serde_json::from_str::<Value>(&answer).unwrap()["added"].take()
    };
    assert_eq!([added("", 1), added("", 1), added("", 3), added("?partial=true", 3)], [1, 1, 2, 0]);
}

#[test]
fn an_order_whose_answer_was_lost_is_carried_out_once() {
    let mut fleet = fleet_without_workers("");
    fleet.api("POST", "/v1/campaigns", Some(&spec("c", remote_repos(2))));
    let coordinator = fleet.project.env["MUSTER_SERVER"].clone();
    let proxy = Recorder::start(move |request, earlier| {
        let answer = forward(request, &coordinator);
        if earlier == 0 { (502, vec![], vec![]) } else { answer }
    });
    fleet.project.env.insert("MUSTER_SERVER".into(), proxy.server.url());
    let cancel = || fleet.project.muster("cancel c --json").exits(0).json();
    assert_eq!(([cancel(), cancel()], proxy.seen().len()), ([json!({"tasks": 2}), json!({"tasks": 0})], 3));
}

/// While the file is open, commands take `url` for the host of the project's state folder.
fn pose_as_host(project: &Project, url: &str, has_worker: bool) -> File {
    project.sh("mkdir -p .muster/nats");
    let address = json!({"url": url, "token": "the-admin-token", "has_worker": has_worker});
    project.write(".muster/address.json", address.to_string());
    let lock = File::create(project.path().join(".muster/lock")).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn a_retry_whose_local_host_exited_before_it_answered_still_resumes() {
    let fleet = fleet_without_workers("");
    fleet.api("POST", "/v1/campaigns", Some(&spec("c", remote_repos(2))));
    fleet.project.muster("cancel c").exits(0);
    let (coordinator, has_exited) = (fleet.project.env["MUSTER_SERVER"].clone(), AtomicBool::new(false));
    let host = Recorder::start(move |request, _| {
        let answer = forward(request, &coordinator);
        // To a command in local mode, 401 says that its host is gone.
        if request.path.ends_with("/retry") && !has_exited.swap(true, Relaxed) { (401, vec![], vec![]) } else { answer }
    });
    let project = Project::default();
    let _lock = pose_as_host(&project, &host.server.url(), true);
    let retry = project.start("retry c --status cancelled");
    wait_until("it resumes", || host.seen().iter().any(|request| request.path.ends_with("/resume")));
    assert_has(&retry.stderr(), "c: 2 tasks will go on");
}

#[test]
fn a_command_that_waits_for_a_host_without_a_worker_says_so() {
    let project = Project::with_repos(["x"]);
    project.campaign(json!({"script": "echo new > a"}));
    let lock = pose_as_host(&project, "", false);
    let run = project.start("run campaign.yaml");
    wait_until("it says so", || run.stderr().contains("it has no worker"));
    lock.unlock().unwrap();
    assert_eq!(run.wait().exits(0).stderr.matches("it has no worker").count(), 1);
}

#[test]
fn the_operator_bounds_what_a_campaign_may_ask_for() {
    let fleet = fleet_without_workers(
        "[limits]\nimages = ['muster-busybox']\nmemory = '1GiB'\ncampaign_usd = 10\nrun_steps = 20",
    );
    let cases = [
        (json!({"repos": ["/etc"]}), "repos"),
        (json!({"repos": ["file:///etc"]}), "repos"),
        (json!({"repos": ["http://127.0.0.1:1/other/x"]}), "repos"),
        (json!({"repos": [{"file": "/etc/passwd"}]}), "repos"),
        (json!({"files": ["/etc/passwd"]}), "files"),
        (json!({"sandbox": {"image": "other"}}), "sandbox.image"),
        (json!({"sandbox": {"image": BUSYBOX, "memory": "2GiB"}}), "sandbox.memory"),
        (json!({"sandbox": {"image": BUSYBOX, "runtime": "other"}}), "sandbox.runtime"),
        (json!({"budget": {"campaign_usd": 11}}), "budget.campaign_usd"),
    ];
    for (keys, key) in cases {
        let mut spec = spec("c", remote_repos(1));
        spec.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let (status, body) = fleet.http("POST", "/v1/campaigns", "the-admin-token", Some(&spec));
        assert_eq!((status, serde_json::from_str::<Value>(&body).unwrap()["key"].take()), (422, json!(key)));
    }
    let budget = fleet.api("POST", "/v1/campaigns", Some(&spec("c", remote_repos(1))))["campaign"]["budget"].take();
    assert_eq!(json!([budget["campaign_usd"], budget["run_steps"]]), json!([10.0, 20]));
    assert_eq!(fleet.http("POST", "/v1/campaigns", "the-admin-token", Some(&json!("x".repeat(65 << 20)))).0, 413);
}

#[test]
fn fifty_thousand_repositories_are_taken_paged_and_kept_across_a_restart() {
    let mut fleet = fleet_without_workers("");
    assert_eq!(fleet.api("POST", "/v1/campaigns", Some(&spec("c", remote_repos(50_001))))["added"], 50_001);
    fleet.coordinator.kill();
    fleet.coordinator = fleet.new_coordinator(fleet.port);
    wait_until("it leads again", || fleet.http("GET", "/readyz", "", None).0 == 200);
    assert_eq!(fleet.api("GET", "/v1/campaigns/c", None)["counts"], json!({"pending": 50_001}));
    let first = fleet.api("GET", "/v1/tasks?campaign=c&limit=2", None);
    let second = fleet.api("GET", &format!("/v1/tasks?status=pending&after={}", first["next"].as_str().unwrap()), None);
    assert_eq!(second["items"][0]["repo"], "http://127.0.0.1:1/acme/2");
}

#[test]
fn a_single_task_is_answered_with_its_id_and_reported_by_a_signed_webhook() {
    let receiver = Recorder::start(|_, earlier| (if earlier == 0 { 500 } else { 200 }, vec![], vec![]));
    let mut project = Project::with_repos(["x"]);
    project.write("muster.toml", format!("[webhooks.chat]\nurl = '{}'\nsecret_env = 'HOOK'", receiver.server.url()));
    project.env.insert("HOOK".into(), "shared secret".into());
    let mut fleet = Fleet::start(project);
    let mut body = json!({"repo": fleet.project.path().join("repos/x"), "spec": spec("c", json!([]))});
    let id = fleet.api("POST", "/v1/tasks", Some(&body))["task_id"].clone();
    assert_eq!(fleet.api("POST", "/v1/tasks", Some(&body))["task_id"], id);
    body["spec"]["script"] = json!("other");
    assert_eq!(fleet.http("POST", "/v1/tasks", "the-admin-token", Some(&body)).0, 409);

    fleet.add_worker(1);
    wait_until("both events are accepted", || receiver.seen().len() == 3);
    let mut events = Vec::new();
    for request in &receiver.seen()[1..] {
        let signed = format!("{}.{}", request.header("muster-timestamp"), request.body);
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"shared secret"), signed.as_bytes());
        assert_eq!(request.header("muster-signature"), format!("sha256={}", hex::encode(signature)));
        events.push(serde_json::from_str::<Value>(&request.body).unwrap()["event"].to_string());
    }
    events.sort();
    assert_eq!(events, ["\"campaign.finished\"", "\"task.finished\""]);
    assert_eq!(fleet.api("GET", &format!("/v1/tasks/{}", id.as_str().unwrap()), None)["status"], "success");
}

#[test]
fn a_small_campaign_does_not_wait_behind_a_huge_one_and_cancelling_stops_its_sandboxes() {
    let mut fleet = Fleet::start(Project::numbered(60));
    fleet.add_worker(2);
    let project = &fleet.project;
    project.campaign(json!({"script": "sleep 1; touch b"}));
    project.muster("run campaign.yaml --detach").exits(0);
    project.write("small.yaml", spec("small", json!(["repos/r000", "repos/r001"])).to_string());
    project.muster("run small.yaml").exits(0);
    assert!(fleet.api("GET", "/v1/campaigns/c", None)["counts"]["pending"].as_u64() > Some(45));

    project.campaign(json!({"script": "sleep 999"}));
    project.muster("run campaign.yaml --detach").exits(0);
    wait_until("it runs", || fleet.api("GET", "/v1/campaigns/c", None)["counts"]["running"] == 2);
    project.muster("cancel c").exits(0);
    wait_until("its sandboxes are gone", || project.containers(&project.live_tasks()).is_empty());
    assert_eq!(fleet.api("GET", "/v1/campaigns/c", None)["counts"], json!({"cancelled": 60}));
}

#[test]
fn nats_is_reached_with_a_token_a_password_a_credentials_file_or_tls() {
    let credentials = include_str!("../fixtures/operator.conf");
    let tls = "tls { cert_file: 'DIR/cert', key_file: 'DIR/key', ca_file: 'DIR/cert', verify: true }";
    for (server, client) in [
        ("authorization { token: s3cret }", "token_env = 'SECRET'"),
        ("authorization { user: me, password: s3cret }", "user = 'me'\npassword_env = 'SECRET'"),
        (credentials, "credentials_file = 'user.creds'"),
        (tls, "ca_file = 'cert'\ncert_file = 'cert'\nkey_file = 'key'"),
    ] {
        let mut project = Project::default();
        project.env.insert("SECRET".into(), "s3cret".into());
        project.write("user.creds", include_str!("../fixtures/user.creds"));
        project.sh(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        );
        let nats = Nats::start(&project, free_port(), &server.replace("DIR", &project.path().display().to_string()));
        assert_has(&project.muster(&format!("worker --nats {}", nats.url())).exits(2).stderr, "cannot use NATS");
        project.write("muster.toml", format!("[nats]\n{client}"));
        assert_eq!(Fleet::on(project, vec![nats]).api("GET", "/v1/workers", None), json!([]));
    }
}
