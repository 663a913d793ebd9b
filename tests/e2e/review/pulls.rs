//! Review and pull requests together.

use muster_testkit::{
    Fleet, Project,
    forge::{Forge, Kind},
};
use serde_json::json;

use super::signed_in;

#[test]
fn publishing_waits_for_approval_and_the_page_shows_what_each_request_waits_for() {
    let (mut project, forge) = (Project::default(), Forge::start(Kind::Github));
    forge.repo("api", &[], "echo old > a");
    forge.repo("odd", &[], "echo older > a");
    forge.repo("web", &[], "echo old > a");
    project
        .write("muster.toml", format!("{}token_env = 'FORGE_TOKEN'\nread_token_env = 'FORGE_TOKEN'", forge.config()));
    project
        .env
        .extend([("FORGE_TOKEN".into(), forge.token.clone()), ("MUSTER_ALLOWED_REPOS".into(), forge.url() + "/")]);
    project.campaign(json!({
        "repos": [{"forge": "work", "org": forge.org}],
        "script": "echo new > a",
        "verify": "true",
        "pull_request": {"auto": true, "approved_only": true},
    }));
    let mut fleet = Fleet::start(project);
    fleet.add_worker(3);
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    let browser = signed_in(&fleet, "/campaigns/c");
    browser.wait_for("#pulls li", &["needs approval here 3"]);

    browser.click("#title .primary");
    browser.wait_for("article h3", &["older → new", "old → new"]);
    browser.press("ja");
    browser.wait_for("#totals b", &["1 group"]);
    browser.click("nav a[href='/campaigns/c']");
    browser.wait_for("#pulls li", &["checks running 2", "needs approval here 1"]);
    assert_eq!(["api", "odd", "web"].map(|name| forge.requests(name).len()), [1, 0, 1]);
    browser.click("#pulls a");
    browser.wait_for("#tasks .detail > span", &["open: checks running"; 2]);
}
