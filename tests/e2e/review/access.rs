//! Who may see a page, and who may press its buttons.

use muster_testkit::{Fleet, Project, assert_has, server::free_port, wait_until};
use serde_json::json;

use super::TOKEN;

/// The answer with its headers.
fn curl(fleet: &Fleet, path: &str, options: &str) -> String {
    fleet.project.sh(&format!("curl -si --noproxy '*' {options} 'http://127.0.0.1:{}{path}'", fleet.port))
}

#[test]
fn a_cookie_stands_for_its_token_on_the_pages_and_only_for_requests_from_them() {
    let mut project = Project::with_repos(["x"]);
    project.write("muster.toml", "[tokens]\nviewer = { token_env = 'VIEW_TOKEN', read_only = true }");
    project.env.insert("VIEW_TOKEN".into(), "view".into());
    project.campaign(json!({"script": "true"}));
    let fleet = Fleet::start(project);
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    let site = format!("http://127.0.0.1:{}", fleet.port);
    assert_eq!(fleet.project.muster("ui c").exits(0).stdout, format!("{site}/campaigns/c\n"));
    let curl = |path: &str, options: &str| curl(&fleet, path, options);
    let status = |path: &str, options: &str| curl(path, options)[9..12].to_owned();
    let own = format!("-H 'Origin: {site}'");

    let pages =
        ["/", "/campaigns/c", "/campaigns/c/review", "/campaigns/c/review/x", "/runs/x", "/runs/x/change.patch"];
    assert_eq!(pages.map(|path| status(path, "")), ["401"; 6]);
    assert_eq!(
        pages.map(|path| status(path, &format!("--oauth2-bearer {TOKEN}"))),
        ["200", "200", "200", "200", "404", "404"]
    );

    let sign_in = |from: &str, form: &str| curl("/sign-in", &format!("{from} -d '{form}'"));
    assert_has(&sign_in(&own, "token=wrong"), "401 Unauthorized");
    assert_has(&sign_in("-H 'Origin: http://127.0.0.1:1'", &format!("token={TOKEN}")), "403 Forbidden");
    assert_has(&sign_in(&format!("{own} -c viewer"), "token=view&next=//127.0.0.1:1/"), "location: /\r");
    let signed_in = sign_in(&format!("{own} -c admin"), &format!("token={TOKEN}&next=/campaigns/c"));
    assert_has(&signed_in, "location: /campaigns/c\r");
    assert_has(&signed_in, "; HttpOnly; SameSite=Lax; Path=/; Max-Age=43200\r");
    assert!(!signed_in.contains(TOKEN));

    let page = curl("/campaigns/c", "-b viewer");
    assert_has(&page, "content-security-policy: default-src 'none'; style-src 'self'; script-src 'self';");
    assert_eq!([page.contains("formaction"), curl("/campaigns/c", "-b admin").contains("formaction")], [false, true]);
    let refused = [
        format!("-b viewer {own}"),
        "-b admin".into(),
        "-b admin -H 'Origin: null'".into(),
        "-b admin -H 'Origin: http://127.0.0.1:1'".into(),
        format!("-b admin {own} -H 'Sec-Fetch-Site: same-site'"),
    ];
    assert_eq!(refused.map(|how| status("/campaigns/c/actions/pause", &format!("{how} -d ''"))), ["403"; 5]);
    assert_eq!(status("/v1/campaigns/c/pause", &format!("-b admin {own} -d ''")), "401");
    assert_eq!(fleet.api("GET", "/v1/campaigns/c", None)["state"], "running");
    assert_eq!(status("/campaigns/c/actions/pause", &format!("-b admin {own} -d ''")), "303");
    assert_eq!(fleet.api("GET", "/v1/campaigns/c", None)["state"], "paused");

    assert_has(
        &curl("/campaigns/nothing", "-b admin -H 'Accept: text/html'"),
        ">there is no campaign <code>nothing</code></p>",
    );
    assert_eq!(
        ["?status=odd", "?page=-1", "?page=99"].map(|it| status(&format!("/campaigns/c{it}"), "-b admin")),
        ["400", "400", "200"]
    );
}

#[test]
fn signing_out_ends_every_copy_of_that_cookie_and_no_other_also_after_a_restart() {
    let mut fleet = Fleet::start(Project::default());
    let own = format!("-H 'Origin: http://127.0.0.1:{}'", fleet.port);
    let jars = ["first", "second", "kept"];
    for jar in jars {
        curl(&fleet, "/sign-in", &format!("{own} -c {jar} -d token={TOKEN}"));
    }
    let statuses = |fleet: &Fleet| jars.map(|jar| curl(fleet, "/", &format!("-b {jar}"))[9..12].to_owned());
    assert_eq!(statuses(&fleet), ["200"; 3]);

    // Without `-c` the jar keeps its cookie, as a copy would.
    for jar in ["first", "second"] {
        assert_has(&curl(&fleet, "/sign-out", &format!("{own} -b {jar} -d ''")), "Max-Age=0");
    }
    assert_eq!(statuses(&fleet), ["401", "401", "200"]);

    fleet.coordinator.kill();
    fleet.coordinator = fleet.new_coordinator(fleet.port);
    wait_until("it leads again", || fleet.http("GET", "/readyz", "", None).0 == 200);
    assert_eq!(statuses(&fleet), ["401", "401", "200"]);
}

#[test]
fn a_sign_out_that_cannot_be_stored_still_clears_the_cookie() {
    let mut fleet = Fleet::start(Project::default());
    fleet.port = free_port();
    let _standby = fleet.new_coordinator(fleet.port);
    wait_until("the standby answers", || fleet.http("GET", "/readyz", "", None).0 == 503);
    let own = format!("-H 'Origin: http://127.0.0.1:{}' -H 'Accept: text/html'", fleet.port);
    curl(&fleet, "/sign-in", &format!("{own} -c jar -d token={TOKEN}"));
    let answer = curl(&fleet, "/sign-out", &format!("{own} -b jar -d ''"));
    assert_has(&answer, "503 Service Unavailable");
    assert_has(&answer, "Max-Age=0");
}
