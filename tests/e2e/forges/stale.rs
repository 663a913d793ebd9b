//! A request whose task has moved on: nothing is done with what no longer stands.

use muster_testkit::{
    assert_has,
    forge::{Interference, Kind},
    process::Signal,
    wait_until,
};
use serde_json::json;

use super::{Site, fleet, pulls};

#[test]
fn a_row_that_moves_to_another_repository_gets_a_request_there() {
    let site = Site::on(Kind::Github);
    site.repos(&["api", "web"]);
    let issue = site.forge.open_issue("web");
    for name in ["api", "web"] {
        let repo = format!("{}/{}.git", site.forge.url(), site.forge.full_name(name));
        site.run(json!({"repos": [], "tasks": [{"id": "PAY-1", "repo": repo}]}));
        site.muster("publish c", 0);
    }
    assert_has(&site.muster("status c", 0).stdout, "open: its task is now for another repository");
    site.muster("close c", 0);
    assert_eq!(["api", "web"].map(|name| site.forge.request(name).state), ["open", "closed"]);
    assert!(!site.forge.is_closed("web", issue));
}

#[test]
fn a_look_that_ends_after_its_row_has_moved_is_not_taken_for_the_new_request() {
    let site = Site::on(Kind::Github);
    site.repos(&["api", "web"]);
    let (fleet, forge) = fleet(site);
    let publish_to = |name: &str, options: &str| {
        let row = json!({"id": "PAY-1", "repo": format!("{}/{}.git", forge.url(), forge.full_name(name))});
        fleet.project.campaign(json!({"repos": [], "tasks": [row], "script": "echo new > a", "verify": "true"}));
        fleet.project.run().exits(0);
        fleet.project.muster(&format!("publish c {options}")).exits(0);
    };
    publish_to("api", "");
    let (holds, held) = std::sync::mpsc::channel();
    forge.interfere(move |request| {
        let is_look = request.path.ends_with("/api/pulls/1");
        (is_look && holds.send(()).is_ok()).then_some(Interference::Hold)
    });
    wait_until("a look is held", || held.try_recv().is_ok());
    publish_to("web", "--detach");
    forge.interfere(|_| None);
    wait_until("the forge has it", || forge.requests("web").len() == 1);
    wait_until("it is open", || {
        pulls(&fleet.project.live_tasks(), &["state", "detail"]) == json!({"PAY-1": "open null"})
    });
}

#[test]
fn a_rejected_patch_is_neither_merged_nor_published_nor_kept_up() {
    let site = Site::on(Kind::Github);
    site.repos(&["api", "web"]);
    site.run(json!({"pull_request": {"checks_timeout": "1ms"}}));
    site.muster("publish c api", 0);
    let review = site.project.muster("review c --json").json();
    site.project.muster(&format!("review c --reject {}", review["groups"][0]["ticket"].as_str().unwrap()));
    assert_has(&site.project.muster("merge c --without-checks").stderr, "1 not approved");
    assert_has(&site.project.muster("publish c").stderr, "2 rejected");
    site.forge.push("api", "main", "touch b");
    assert_has(&site.project.muster("upkeep c").stderr, "1 rejected");
    assert_eq!(site.project.live_tasks()[0]["earlier_runs"], json!([]));
    assert_eq!(
        (site.pulls(&["state", "waits_for"]), site.forge.requests("web").len()),
        (json!({"api": "open approval"}), 0)
    );
}

#[test]
fn upkeep_does_not_revive_a_patch_whose_retry_failed() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.run(json!({"script": "test ! -e stop && sed -i s/old/new/ a"}));
    site.muster("publish c", 0);
    let tip = site.forge.in_clone("api", "git rev-parse muster/c");
    site.forge.push("api", "main", "touch stop");
    site.muster("retry c api --latest", 1);
    site.project.muster("upkeep c");
    assert_eq!(site.project.live_tasks()[0]["reason"], "script_failed");
    assert_eq!(site.forge.in_clone("api", "git rev-parse muster/c"), tip);
}

#[test]
fn upkeep_lifts_no_pause_that_holds_other_tasks() {
    let site = Site::on(Kind::Github);
    site.repos(&["api", "web"]);
    site.campaign(json!({}));
    let (fleet, forge) = fleet(site);
    let muster = |arguments: &str| fleet.project.muster(arguments);
    muster("run campaign.yaml").exits(0);
    muster("publish c api").exits(0);
    fleet.workers[0].signal(Signal::STOP);
    muster("retry c web --detach").exits(0);
    muster("pause c").exits(0);
    fleet.workers[0].signal(Signal::CONT);
    forge.push("api", "main", "touch b");
    muster("upkeep c --detach").exits(0);
    wait_until("upkeep has looked", || fleet.project.live_tasks()[0]["status"] == "pending");
    assert_eq!(fleet.api("GET", "/v1/campaigns/c", None)["pause"]["cause"], "requested");
}

#[test]
fn an_upkeep_that_is_refused_or_orders_nothing_lifts_no_pause() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.campaign(json!({}));
    let (fleet, _forge) = fleet(site);
    fleet.project.run().exits(0);
    fleet.api("POST", "/v1/campaigns/c/pause", None);
    let token = &fleet.project.env["MUSTER_TOKEN"];
    assert_eq!(fleet.http("POST", "/v1/campaigns/c/upkeep", token, Some(&json!({"tasks": ["typo"]}))).0, 404);
    assert_eq!(fleet.api("POST", "/v1/campaigns/c/upkeep", Some(&json!({})))["tasks"], json!([]));
    assert_eq!(fleet.api("GET", "/v1/campaigns/c", None)["pause"]["cause"], "requested");
}

#[test]
fn a_commit_that_a_person_only_reworded_is_theirs() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.run(json!({}));
    site.muster("publish c", 0);
    let amend = "git checkout -q muster/c; git commit -q --amend -s --no-edit; git push -qf origin muster/c; git rev-parse HEAD";
    let theirs = site.forge.in_clone("api", amend);
    site.forge.push("api", "main", "touch b");
    site.muster("retry c api --latest", 0);
    site.muster("publish c", 1);
    assert_eq!(site.forge.in_clone("api", "git rev-parse muster/c"), theirs);
}

#[test]
fn the_request_of_a_task_that_is_set_aside_is_shown_and_closed_but_not_merged_or_published() {
    let site = Site::on(Kind::Github);
    let names = ["api", "billing", "web"];
    let states = || names.map(|name| site.forge.request(name).state);
    site.repos(&names);
    site.run(json!({"pull_request": {"checks_timeout": "1ms"}}));
    site.muster("publish c", 0);
    site.campaign(json!({"script": "echo newer > a", "pull_request": {"checks_timeout": "1ms"}}));
    let said = site.muster("run campaign.yaml --limit 1", 0).stderr;
    assert_has(&said, "Set aside: 2 tasks of the earlier spec, with 2 open pull requests.");
    assert_has(&said, "A full run, without --repo or --limit, brings them back.");
    let status = site.muster("status c", 0).stdout;
    assert_has(&status, "Pull requests: 3 open.");
    assert_eq!(status.matches("its task is set aside").count(), 2);

    for order in ["publish c", "merge c billing web --without-checks", "upkeep c billing web"] {
        assert_has(&site.project.muster(order).stderr, "Left out: 2 set aside.");
    }
    assert_eq!(site.forge.in_clone("web", "git show muster/c:a"), site.forge.in_clone("web", "echo new"));
    site.muster("close c billing", 0);
    assert_eq!(states(), ["open", "closed", "open"]);
    assert_has(&site.muster("close c", 0).stdout, "Pull requests: 3 closed.");
    assert_eq!(states(), ["closed"; 3]);
    site.project.run().exits(0);
    assert_eq!(site.project.tasks().len(), 3);
}
