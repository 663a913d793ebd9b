//! What reviewers have asked for is neither undone nor passed over.

use muster_testkit::{Model, Reply, assert_has, forge::Kind};
use serde_json::{Value, json};

use super::Site;

/// It writes the last word of its task to `a`, and a changelog if someone has asked for one, unless it is `deaf`.
fn model() -> Model {
    Model::start(|call| {
        let told = call.body["messages"].to_string();
        let word = ["newer", "deaf", "new"].into_iter().find(|word| told.contains(&format!("Say {word}."))).unwrap();
        let more = if told.contains("Add a changelog") && word != "deaf" { "echo noted > CHANGELOG" } else { "" };
        if call.step == 0 { Reply::shell(&format!("echo {word} > a; {more}")) } else { Reply::done() }
    })
}

fn asking(word: &str, verify: &str) -> Value {
    json!({"script": [], "instruction": format!("Say {word}."), "verify": verify})
}

/// Its request has gained a changelog, at a reviewer's word.
fn amended(site: &Site, model: &Model) {
    site.repos(&["api"]);
    site.configure(&model.config());
    site.run(asking("new", "true"));
    site.muster("publish c", 0);
    site.forge.review("api", false, "Add a changelog");
    site.muster("upkeep c", 0);
}

fn branch(site: &Site) -> String {
    site.forge.in_clone("api", "git checkout -q muster/c; cat * | xargs")
}

pub fn what_a_reviewer_asked_for_outlives_an_edit_and_the_merge_is_stored_as_it_was_seen(site: Site) {
    let (forge, model) = (&site.forge, model());
    amended(&site, &model);
    site.run(asking("newer", "true"));
    site.muster("publish c", 0);
    assert_eq!(branch(&site), "noted newer\n");

    // The same patch under one more check needs no push.
    site.run(asking("newer", "grep newer a"));
    forge.check("api", "success", "");
    forge.review("api", true, "Thanks");
    let merged = site.muster("merge c --json", 0).json()["tasks"][0]["pull_request"].take();
    assert_eq!(
        json!([merged["state"], merged["checks"], merged["review"], model.count()]),
        json!(["merged", "passed", "approved", 6])
    );
    if forge.kind == Kind::Gitea {
        assert_eq!(merged["merged"]["commit"], forge.in_clone("api", "git rev-parse HEAD").trim());
        assert!(merged["merged"]["at"].is_string());
    }
}

#[test]
fn a_push_that_would_undo_a_requested_change_stops_and_says_so() {
    let (site, model) = (Site::on(Kind::Github), model());
    amended(&site, &model);
    site.run(asking("deaf", "true"));
    let stopped = site.muster("publish c", 1).stdout;
    assert_has(&stopped, "takes back what a reviewer asked for (alice wrote on a:1: Add a changelog)");
    assert_eq!(branch(&site), "noted new\n");
    site.muster("publish c --take-back", 0);
    assert_eq!(branch(&site), "deaf\n");
}

#[test]
fn a_request_that_waits_for_attention_is_not_merged() {
    let site = Site::on(Kind::Gitea);
    site.repos(&["api"]);
    site.run(json!({"pull_request": {"reviewers": ["nobody"]}}));
    site.muster("publish c", 1);
    site.forge.check("api", "success", "");
    for before in ["status c", "upkeep c"] {
        site.project.muster(before);
        site.muster("merge c", 1);
        assert_eq!(site.pulls(&["state", "waits_for"]), json!({"api": "open attention"}));
    }
    site.run(json!({}));
    site.muster("publish c", 0);
    site.muster("merge c", 0);
}

#[test]
fn a_comment_that_a_failed_run_left_undone_is_asked_for_again_and_a_rebased_patch_outlives_an_edit() {
    let model = Model::start(|call| match (call.news.concat().contains("Add a changelog"), call.step) {
        (true, 0) if call.attempt == 0 => Reply::tool("give_up", json!({"reason": "not now"})),
        (true, 0) => Reply::shell("echo noted > CHANGELOG"),
        _ => Reply::done(),
    });
    let site = Site::on(Kind::Github);
    site.forge.repo("api", &[], "seq 9 > a; echo old >> a");
    site.configure(&model.config());
    site.run(json!({"instruction": "Say new."}));
    site.muster("publish c", 0);
    site.forge.comment("api", "alice", "Add a changelog");
    site.muster("upkeep c", 1);
    site.forge.push("api", "main", "sed -i 1,2d a");
    site.muster("upkeep c", 0);
    assert_eq!((branch(&site), model.count()), ("noted 3 4 5 6 7 8 9 new\n".into(), 3));
    site.run(json!({"instruction": "Say new.", "setup": "true"}));
    assert_eq!((site.pulls(&["published"]), model.count()), (json!({"api": "true"}), 3));
}

#[test]
fn upkeep_does_not_bring_back_the_patch_of_an_earlier_spec() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.run(json!({}));
    site.muster("publish c", 0);
    site.forge.push("api", "main", "touch b");
    site.forge.repo("first", &[], "touch a");
    let address = |name| format!("{}/{}.git", site.forge.url(), site.forge.full_name(name));
    let repos = json!([{"url": address("api"), "after": ["first"]}, address("first")]);
    site.campaign(json!({"repos": repos, "script": "false"}));
    site.muster("run campaign.yaml", 1);
    site.muster("cancel c api", 0);
    site.muster("upkeep c", 1);
    assert_eq!(site.project.endings(), json!({"api.git": "cancelled", "first.git": "script_failed"}));
}
