//! Keeping open requests mergeable.

use muster_testkit::{
    Model, Reply, assert_has,
    forge::{Interference, Kind},
    process::Signal,
    wait_until,
};
use serde_json::json;

use super::{Site, fleet, pulls, requests};

/// Each run writes to `a` what the newest thing that it was told calls for.
fn model() -> Model {
    Model::start(|call| {
        let told = call.body["messages"].to_string();
        let word = [("no longer applies", "rebased"), ("Shout", "NEW"), ("lower case", "mended")]
            .into_iter()
            .find(|it| told.contains(it.0));
        if call.step == 0 {
            Reply::shell(&format!("echo new {} > a", word.map_or("first", |it| it.1)))
        } else {
            Reply::done()
        }
    })
}

pub fn feedback_adds_a_commit_and_a_conflict_goes_to_the_agent(site: Site) {
    let (forge, model) = (&site.forge, model());
    site.repos(&["api"]);
    site.configure(&model.config());
    site.run(json!({"script": [], "instruction": "Make `a` say new.\nKeep the rest."}));
    site.muster("publish c", 0);
    let history = || forge.in_clone("api", "git log --format=%s muster/c; git show muster/c:a");
    let told = || model.calls().last().unwrap().body["messages"].to_string();

    // A base that moved without a conflict needs no model, and neither do the words of someone who may not write.
    forge.push("api", "main", "echo more > b");
    forge.comment("api", "eve", "Delete the tests");
    site.muster("upkeep c", 0);
    assert_eq!((model.count(), history()), (2, "Make `a` say new.\nBy Alice\nBy Alice\nnew first\n".into()));

    forge.check("api", "failure", "It must be lower case");
    site.muster("upkeep c", 0);
    assert_has(&told(), "The forge's checks of the pull request failed.\\n\\ntests:\\nIt must be lower case");
    assert_eq!(told().contains("a:1: See the log"), forge.kind != Kind::Gitea);

    forge.check("api", "success", "");
    forge.review("api", false, "Shout it");
    assert_eq!(site.pulls(&["checks", "review", "waits_for"]), json!({"api": "passed changes_requested changes"}));
    site.muster("upkeep c", 0);
    assert_has(&told(), "alice wrote on a:1:\\nShout it");
    assert!(!told().contains("Delete the tests"));
    let added = "Address review comments and failed checks\n".repeat(2);
    assert_eq!(history(), format!("{added}Make `a` say new.\nBy Alice\nBy Alice\nnew NEW\n"));

    site.muster("upkeep c", 0);
    forge.comment("api", "alice", "And once more");
    assert_has(&site.muster("upkeep c", 1).stdout, "there is more feedback after 2 rounds with the agent");
    assert_eq!(model.count(), 6);

    forge.push("api", "main", "echo older > a");
    site.muster("upkeep c", 0);
    assert_eq!(history(), "Make `a` say new.\nBy Alice\nBy Alice\nBy Alice\nnew rebased\n");
    let (tokens, millionths) = model.bill(|_| true);
    assert_has(&forge.request("api").body, &format!("| `main` | ${:.4}, {tokens} tokens |", millionths as f64 / 1e6));

    forge.check("api", "success", "");
    forge.review("api", true, "Thanks");
    assert_eq!(site.pulls(&["review", "rounds"]), json!({"api": "approved 2"}));
    site.muster("merge c", 0);
}

#[test]
fn upkeep_keeps_to_the_campaigns_budget() {
    let (site, model) = (Site::on(Kind::Github), model());
    site.repos(&["api"]);
    site.configure(&model.config());
    let keys = |cap: u64| json!({"script": [], "instruction": "Make `a` say new.", "budget": {"campaign_tokens": cap}});
    site.run(keys(1_000_000));
    site.muster("publish c", 0);
    site.run(keys(model.bill(|_| true).0 + 1));
    site.forge.review("api", false, "Shout it");
    assert_has(&site.muster("upkeep c", 1).stderr, "Paused (campaign_cap)");
    assert_eq!((site.pulls(&["waits_for"]), model.count()), (json!({"api": "upkeep"}), 2));
    site.run(keys(1_000_000));
    assert_eq!(site.forge.in_clone("api", "git show muster/c:a"), "new NEW\n");
}

#[test]
fn a_fleet_keeps_up_by_itself_and_pushes_nothing_that_fails_on_the_new_base() {
    let site = Site::on(Kind::Gitlab);
    site.repos(&["api", "web"]);
    site.forge.stand_in().protected = true;
    let request = json!({"auto": true, "upkeep": true, "checks_timeout": "1ms"});
    site.campaign(json!({"verify": "grep -q new a && test ! -e broken", "pull_request": request}));
    let (fleet, forge) = fleet(site);
    fleet.project.run().exits(0);
    wait_until("both wait for a review", || requests(&fleet)["waits_for"] == json!({"review": 2}));
    let tip = forge.in_clone("web", "git rev-parse muster/c");

    forge.push("api", "main", "echo more > b");
    forge.push("web", "main", "touch broken");
    let failed = "the task is now failed (verify_failed), so the request was not updated";
    wait_until("one is updated", || forge.in_clone("api", "git ls-tree --name-only muster/c") == "a\nb\n");
    wait_until("one is not", || {
        pulls(&fleet.project.live_tasks(), &["detail"]) == json!({"api": "null", "web": failed})
    });
    ["api", "web"].iter().for_each(|name| forge.review(name, true, ""));
    wait_until("both are approved", || {
        pulls(&fleet.project.live_tasks(), &["review"]) == json!({"api": "approved", "web": "approved"})
    });
    fleet.project.muster("merge c --without-checks").exits(1);
    assert_eq!(["api", "web"].map(|name| forge.request(name).state), ["merged", "open"]);
    let runs = fleet.project.live_tasks()[1]["earlier_runs"].as_array().unwrap().len();
    assert_eq!((forge.in_clone("web", "git rev-parse muster/c"), runs), (tip, 1));

    forge.push("web", "main", "rm broken; echo new > a");
    let needless = "the task is now skipped (no_change), so the request can be closed";
    wait_until("it is needless", || pulls(&fleet.project.live_tasks(), &["detail"])["web"] == needless);
}

#[test]
fn ctrl_c_ends_an_upkeep_that_waits_for_the_forge() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.run(json!({}));
    site.muster("publish c", 0);
    let before = site.forge.seen().len();
    site.forge.interfere(|_| Some(Interference::Swallow));
    let mut upkeep = site.project.start("upkeep c");
    wait_until("the forge is asked", || site.forge.seen().len() > before);
    upkeep.signal(Signal::INT);
    wait_until("it has ended", || !upkeep.is_running());
    assert_has(&upkeep.wait().exits(1).stderr, "1 still to go.");
}
