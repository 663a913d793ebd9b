//! The queue's pace, and a shared coordinator that works it by itself.

use std::time::{Duration, Instant};

use muster_testkit::{
    assert_has,
    forge::{Interference, Kind},
    wait_until,
};
use serde_json::{Value, json};

use super::{Site, fleet, pulls, requests};

pub fn ci_is_not_flooded_and_failing_checks_pause_the_queue(site: Site) {
    site.repos(&["r1", "r2", "r3", "r4", "r5"]);
    site.campaign(json!({"pull_request": {"max_awaiting_checks": 2}}));
    let (mut fleet, forge) = fleet(site);
    fleet.project.run().exits(0);
    fleet.project.muster("publish c --detach").exits(0);
    let held = |waits_for: Value, open: usize| {
        let states = json!({"queued": 5 - open, "open": open});
        json!({"auto": false, "states": states, "waits_for": waits_for, "busy": {"ordered": 5 - open, "automatic": 0, "other": 0}, "held": "2 requests that await their checks", "paused": null})
    };
    wait_until("two are open", || requests(&fleet) == held(json!({"queue": 3, "checks": 2}), 2));

    // Another order does not wait behind the queue.
    assert_has(&fleet.project.muster("merge c").exits(1).stderr, "Left out: 3 queued.");

    // The queue outlives its coordinator.
    fleet.coordinator.signal(muster_testkit::process::Signal::TERM);
    wait_until("it has stopped", || !fleet.coordinator.is_running());
    fleet.coordinator = fleet.new_coordinator(fleet.port);
    forge.check("r1", "failure", "");
    forge.check("r2", "pending", "");
    wait_until("the next leads", || fleet.http("GET", "/readyz", "", None).0 == 200);
    wait_until("three are open", || requests(&fleet) == held(json!({"queue": 2, "fix": 1, "checks": 2}), 3));
    forge.check("r2", "failure", "");
    wait_until("four are open", || requests(&fleet) == held(json!({"queue": 1, "fix": 2, "checks": 2}), 4));
    forge.check("r3", "failure", "");
    wait_until("it pauses", || requests(&fleet)["paused"].is_string());
    let said = "Publishing is paused. The checks of 3 of 3 requests have failed. `muster publish c --resume` goes on.";
    assert_has(&fleet.project.muster("publish c").exits(1).stdout, said);
    let metrics = fleet.http("GET", "/metrics", "", None).1;
    let own = metrics.lines().filter(|line| line.starts_with("muster_pu"));
    assert_eq!(
        own.map(|line| line.replace("campaign=\"c\"", "").replace('"', "")).collect::<Vec<_>>(),
        [
            "muster_publishing_paused{} 1",
            "muster_pull_requests{,state=open} 4",
            "muster_pull_requests{,state=queued} 1",
            "muster_pull_requests_waiting{,waits_for=checks} 1",
            "muster_pull_requests_waiting{,waits_for=fix} 3",
            "muster_pull_requests_waiting{,waits_for=merge} 0",
            "muster_pull_requests_waiting{,waits_for=queue} 1",
        ]
    );
    assert_eq!(forge.requests("r5"), []);
    fleet.project.muster("publish c --resume").exits(0);
    assert_eq!(requests(&fleet)["states"], json!({"open": 5}));
}

#[test]
fn the_users_rate_and_the_time_out_for_missing_checks_space_the_requests() {
    for keys in [json!({"per_hour": 1800}), json!({"max_awaiting_checks": 1, "checks_timeout": "2s"})] {
        let site = Site::on(Kind::Gitlab);
        site.repos(&["api", "web"]);
        site.run(json!({"pull_request": keys}));
        let began = Instant::now();
        assert_has(&site.muster("publish c", 0).stderr, "to go. Waiting for");
        assert!(began.elapsed() > Duration::from_secs(2));
        assert_eq!(site.pulls(&["state"]), json!({"api": "open", "web": "open"}));
    }
}

#[test]
fn a_forges_allowance_is_not_renewed_by_a_restart() {
    let site = Site::on(Kind::Github);
    site.repos(&["api", "cli", "web"]);
    site.configure("writes_per_hour = 4");
    site.run(json!({"pull_request": {"labels": ["chore"]}}));
    site.muster("publish c --limit 2", 0);
    let mut publisher = site.project.start("publish c");
    wait_until("it waits", || {
        publisher.stderr().contains("to go. Waiting for the limit on writes to the forge `work`.")
    });
    assert_eq!(site.pulls(&["waits_for"])["web"], "queue");
    site.muster("publish c --stop", 0);
    wait_until("it gives up", || !publisher.is_running());
    assert_eq!(site.pulls(&["state"]), json!({"api": "open", "cli": "open", "web": "queued"}));
}

#[test]
fn auto_publishes_only_verified_successes() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.forge.repo("bad", &[], "echo other > a");
    site.campaign(json!({"verify": [], "pull_request": {"auto": true}}));
    assert_has(&site.project.run().exits(2).stderr, "would publish nothing, since no task has checks");
    site.run(json!({"verify": []}));
    assert_has(
        &site.muster("publish c", 0).stderr,
        "Left out: 1 skipped, 1 unverified. --unverified publishes those too.",
    );
    assert_eq!(site.pulls(&[]), json!({}));
    site.muster("publish c --unverified", 0);
    assert_has(&site.forge.request("api").body, "**Unverified:** no check has been run on this change.");

    site.repos(&["web"]);
    site.campaign(json!({"pull_request": {"auto": true}}));
    assert_has(&site.project.run().exits(1).stderr, "Pull requests: 2 open.");
    assert_eq!(site.pulls(&["state"]), json!({"api": "open", "web": "open"}));
    assert_has(&site.forge.request("api").body, "**Passed** on a clean checkout");
}

#[test]
fn a_queued_result_that_was_replaced_is_not_published_unasked() {
    let site = Site::on(Kind::Gitlab);
    site.repos(&["api"]);
    site.campaign(json!({}));
    let (fleet, forge) = fleet(site);
    // The API answers queries too.
    let spec: Value = serde_json::from_str(&fleet.project.read("campaign.yaml")).unwrap();
    assert_eq!(fleet.api("POST", "/v1/campaigns", Some(&spec))["added"], 1);
    fleet.project.muster("resume c").exits(0);
    fleet.project.muster("publish c --stop").exits(0);
    fleet.project.muster("publish c").exits(1);
    assert_eq!(pulls(&fleet.project.live_tasks(), &["state"]), json!({"api": "queued"}));
    fleet.project.muster("retry c api").exits(0);
    fleet.api("POST", "/v1/campaigns/c/publish", Some(&json!({"resume": true, "approved": true})));
    wait_until("it has left the queue", || requests(&fleet).is_null());
    assert_eq!(forge.requests("api"), []);
}

#[test]
fn a_forge_that_stays_down_fails_the_request_and_a_later_publish_mends_it() {
    let site = Site::on(Kind::Gitlab);
    site.repos(&["api"]);
    site.run(json!({}));
    site.forge.interfere(|_| Some(Interference::Answer((503, vec![], vec![]))));
    assert_has(&site.muster("publish c", 1).stdout, "on the forge `work` was answered 503");
    site.forge.interfere(|_| None);
    site.muster("publish c", 0);
    site.forge.interfere(|_| Some(Interference::Answer((503, vec![], vec![]))));
    assert_has(site.pulls(&["state", "detail"])["api"].as_str().unwrap(), "open GET /api/v4/projects/");
}

#[test]
fn approved_only_holds_each_patch_until_a_person_has_approved_it() {
    let site = Site::on(Kind::Github);
    site.repos(&["api", "web"]);
    site.campaign(json!({"pull_request": {"auto": true, "approved_only": true}}));
    let (fleet, forge) = fleet(site);
    fleet.project.run().exits(0);
    assert_eq!(requests(&fleet)["waits_for"], json!({"approval": 2}));
    assert_has(&fleet.project.muster("publish c --dry-run").exits(0).stderr, "Left out: 2 not approved.");
    let review = fleet.project.muster("review c --json").json();
    let ticket = review["groups"][0]["ticket"].as_str().unwrap();
    fleet.project.muster(&format!("review c --approve {ticket} --only api"));
    wait_until("it is open", || requests(&fleet)["waits_for"] == json!({"approval": 1, "checks": 1}));
    assert_eq!((forge.requests("api").len(), forge.requests("web").len()), (1, 0));
}

#[test]
fn a_campaign_that_is_made_anew_does_not_wait_for_the_limit_of_the_deleted_one() {
    let site = Site::on(Kind::Github);
    site.repos(&["api", "web"]);
    site.campaign(json!({"pull_request": {"max_awaiting_checks": 1}}));
    let (fleet, _forge) = fleet(site);
    fleet.project.run().exits(0);
    fleet.project.muster("publish c --detach").exits(0);
    wait_until("one waits", || requests(&fleet)["held"].is_string());
    fleet.api("DELETE", "/v1/campaigns/c", None);
    fleet.project.run().exits(0);
    assert_eq!(requests(&fleet), Value::Null);
}

#[test]
fn a_merge_without_checks_says_that_it_waits_for_the_timeout() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.run(json!({}));
    site.muster("publish c", 0);
    assert_has(
        &site.muster("merge c --without-checks", 1).stderr,
        "only once `pull_request.checks_timeout` has passed",
    );
}
