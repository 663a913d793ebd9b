//! People, crashes and rate limits in the way of publishing.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_testkit::{
    assert_has,
    forge::{Interference, Kind},
    server::Seen,
    wait_until,
};
use serde_json::json;

use super::Site;

pub fn peoples_commits_and_decisions_stand(site: Site) {
    let forge = &site.forge;
    site.repos(&["added", "amended", "closed", "taken"]);
    forge.push("taken", "muster/c", "echo mine > b");
    site.run(json!({}));
    site.muster("publish c", 1);
    forge.push("added", "muster/c", "echo mine > b");
    forge.in_clone("amended", "git checkout -q muster/c; echo mine > b; git add b; git commit -q --amend --no-edit; git push -qf origin muster/c");
    forge.close("closed");
    forge.check("added", "success", "");
    let tips = || ["added", "amended", "closed", "taken"].map(|name| forge.in_clone(name, "git rev-parse muster/c"));
    let before = tips();
    let foreign = "someone else has pushed to muster/c, so it is left as it is. \
                   Finish it by hand, or close any request and name another `pull_request.branch`";
    let expected = json!({
        "added": format!("open attention {foreign}"), "amended": format!("open attention {foreign}"),
        "closed": "closed null null", "taken": format!("failed attention {foreign}"),
    });

    for command in ["publish c", "merge c added", "upkeep c added"] {
        assert_has(&site.muster(command, 1).stdout, &format!("/added: {foreign}"));
    }
    site.run(json!({"script": "echo newest > a"}));
    site.muster("publish c", 1);
    assert_eq!(site.pulls(&["state", "waits_for", "detail"]), expected);
    assert_has(&site.muster("close c added --delete-branch", 1).stdout, "has someone else's commits, so it was kept");

    // Nor does a campaign that has lost its record open a closed request again.
    site.muster("delete c", 0);
    site.run(json!({}));
    assert_has(&site.muster("publish c closed", 1).stdout, "muster/c has had a request already");
    assert_eq!((tips(), forge.request("closed").state, forge.requests("taken")), (before, "closed".into(), vec![]));

    site.run(json!({"pull_request": {"branch": "again"}}));
    site.muster("publish c closed", 0);
    assert_eq!(forge.requests("closed").into_iter().map(|it| it.state).collect::<Vec<_>>(), ["closed", "open"]);
}

pub fn a_crash_at_any_point_leaves_one_request(site: Site) {
    let forge = &site.forge;
    site.repos(&["api"]);
    site.run(json!({}));
    let is_push: fn(&Seen) -> bool = |request| request.path.ends_with("/git-receive-pack");
    let has_branch = || forge.in_clone("api", "git branch").contains("muster/c");
    type Crash<'a> = (fn(&Seen) -> bool, fn() -> Interference, &'a dyn Fn() -> bool);
    let crashes: [Crash; 3] = [
        (is_push, || Interference::LoseAnswer, &has_branch),
        (Seen::opens_a_request, || Interference::Swallow, &|| forge.seen().iter().any(Seen::opens_a_request)),
        (Seen::opens_a_request, || Interference::LoseAnswer, &|| !forge.requests("api").is_empty()),
    ];
    for (at, interference, has_happened) in crashes {
        forge.interfere(move |request| at(request).then(interference));
        let mut publisher = site.project.start("publish c");
        wait_until("the moment has come", has_happened);
        publisher.kill();

        let before = site.writes();
        assert_eq!((site.pulls(&["waits_for"]), site.writes()), (json!({"api": "queue"}), before));
    }
    forge.interfere(|_| None);
    site.muster("publish c", 0);
    assert_eq!((site.pulls(&["state", "number"]), forge.requests("api").len()), (json!({"api": "open 1"}), 1));
    assert_eq!(forge.in_clone("api", "git rev-list --count muster/c"), "2\n");
}

pub fn a_rate_limit_is_waited_out_across_a_restart(site: Site) {
    site.repos(&["api"]);
    site.run(json!({}));
    let times = Arc::<Mutex<Vec<Instant>>>::default();
    let asked = times.clone();
    site.forge.interfere(move |request| {
        let mut asked = asked.lock().unwrap();
        asked.extend(request.opens_a_request().then(Instant::now));
        let limit =
            |status, seconds: &str| Interference::Answer((status, vec![("retry-after", seconds.into())], vec![]));
        match asked.len() {
            1 if request.opens_a_request() => Some(limit(403, "4")),
            2 if request.opens_a_request() => Some(limit(429, "1")),
            3 if request.opens_a_request() => Some(Interference::Answer((502, vec![], vec![]))),
            _ => None,
        }
    });
    let mut publisher = site.project.start("publish c");
    wait_until("it waits", || {
        publisher.stderr().contains("Waiting for the forge `work`, which asked for a wait until")
    });
    publisher.kill();
    site.muster("publish c", 0);
    let waits: Vec<Duration> = times.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(waits.len() == 3 && waits.iter().zip([4, 1, 1]).all(|(wait, least)| wait.as_secs() >= least), "{waits:?}");
    assert_eq!(site.forge.request("api").state, "open");
}

pub fn a_request_that_the_lookup_missed_is_taken_over_when_the_forge_refuses_a_second(site: Site) {
    site.repos(&["api"]);
    site.run(json!({}));
    site.muster("publish c", 0);
    site.muster("delete c", 0);
    site.run(json!({}));
    let mut nothing = Some((if site.forge.kind == Kind::Gitea { 404 } else { 200 }, vec![], "[]".into()));
    let looks_up = |path: &str| path.contains("state=all") || path.contains("/pulls/main/");
    site.forge.interfere(move |request| nothing.take_if(|_| looks_up(&request.path)).map(Interference::Answer));
    site.muster("publish c", 0);
    let attempts = site.forge.seen().iter().filter(|request| request.opens_a_request()).count();
    assert_eq!((site.pulls(&["number"]), site.forge.requests("api").len(), attempts), (json!({"api": "1"}), 1, 2));
}

pub fn a_push_just_before_the_merge_is_not_merged(site: Site) {
    site.repos(&["api"]);
    site.run(json!({}));
    site.muster("publish c", 0);
    site.forge.check("api", "success", "");
    site.forge.interfere(|request| request.path.ends_with("/merge").then_some(Interference::Hold));
    let merger = site.project.start("merge c");
    wait_until("the merge is asked for", || site.forge.seen().iter().any(|request| request.path.ends_with("/merge")));
    site.forge.push("api", "muster/c", "echo unchecked > b");
    site.forge.interfere(|_| None);
    assert_has(&merger.wait().exits(1).stdout, "1 attention");
    assert_eq!(site.forge.request("api").state, "open");
}

#[test]
fn a_strangers_review_neither_blocks_a_merge_nor_shows_as_an_approval() {
    let eve = json!({"id": 2, "login": "eve", "username": "eve"});
    let on_github = |state: &str| ("/reviews", json!([{"id": 1, "user": eve, "state": state}]));
    let on_gitlab = [
        ("/approvals", json!({"approved_by": [{"user": eve}]})),
        ("/reviewers", json!([{"user": eve, "state": "requested_changes"}])),
    ];
    for (kind, reviews) in [(Kind::Github, ["APPROVED", "CHANGES_REQUESTED"].map(on_github)), (Kind::Gitlab, on_gitlab)]
    {
        let site = Site::on(kind);
        site.repos(&["api"]);
        site.run(json!({}));
        site.muster("publish c", 0);
        site.forge.check("api", "success", "");
        for (path, review) in reviews {
            let answer = (200, vec![], review.to_string().into_bytes());
            site.forge
                .interfere(move |request| request.path.contains(path).then(|| Interference::Answer(answer.clone())));
            site.comes_to(&["review", "waits_for"], json!({"api": "none merge"}));
        }
        site.muster("merge c", 0);
    }
}

#[test]
fn a_request_for_changes_counts_where_the_forge_will_not_tell_its_authors_role() {
    let site = Site::on(Kind::Github);
    site.repos(&["api"]);
    site.run(json!({}));
    site.muster("publish c", 0);
    let review = json!([{"id": 1, "user": {"id": 3, "login": "bob"}, "state": "CHANGES_REQUESTED"}]);
    site.forge.interfere(move |request| match &request.path {
        path if path.contains("/reviews") => Some(Interference::Answer((200, vec![], review.to_string().into()))),
        path if path.contains("/permission") => Some(Interference::Answer((403, vec![], b"{}".into()))),
        _ => None,
    });
    site.comes_to(&["review"], json!({"api": "changes_requested"}));
}

#[test]
fn a_request_that_may_have_been_opened_keeps_its_branch_until_it_is_closed() {
    let site = Site::on(Kind::Github);
    let forge = &site.forge;
    site.repos(&["lost", "unheard"]);
    site.run(json!({}));
    for name in ["lost", "unheard"] {
        let interference = move || if name == "lost" { Interference::LoseAnswer } else { Interference::Swallow };
        forge.interfere(move |request| request.opens_a_request().then(interference));
        let mut publisher = site.project.start(&format!("publish c {name}"));
        wait_until("the moment has come", || match name {
            "lost" => !forge.requests(name).is_empty(),
            _ => forge.seen().iter().any(|request| request.opens_a_request() && request.path.contains(name)),
        });
        publisher.kill();
    }
    forge.interfere(|_| None);
    site.run(json!({"pull_request": {"branch": "other"}}));
    site.muster("close c unheard", 0);
    site.muster("publish c", 0);
    assert_eq!(site.pulls(&["state", "branch"]), json!({"lost": "open muster/c", "unheard": "open other"}));
    assert_eq!(["lost", "unheard"].map(|name| forge.requests(name).len()), [1, 1]);
}
