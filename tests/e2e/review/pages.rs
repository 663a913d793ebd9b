//! The pages of a shared fleet, and the report, in Chromium.

use muster_testkit::{Fleet, Model, Project, Reply, assert_has, browser::Browser, wait_until};
use serde_json::json;

use super::{TOKEN, agents, approved, careless, signed_in, text};
use crate::use_agent;

#[test]
fn a_person_signs_in_watches_a_campaign_finish_answers_a_task_and_reviews_by_keyboard() {
    let model = Model::start(|call| Reply { held: call.repo != "asks", ..careless(call) });
    let mut fleet = Fleet::start(agents(&["asks", "odd", "x"], &model));
    let browser = Browser::start();
    browser.open(&format!("http://127.0.0.1:{}/", fleet.port));
    browser.sign_in("wrong");
    browser.wait_for("#problem", &["That token is wrong."]);
    browser.sign_in(TOKEN);
    browser.wait_for("h1", &["Campaigns"]);
    assert_eq!(json!([browser.cookies()[0]["httpOnly"], browser.eval("document.cookie")]), json!([true, ""]));

    fleet.add_worker(3);
    let project = &fleet.project;
    project.muster("run campaign.yaml --detach").exits(0);
    browser.wait_for("#workers small", &["2 of 3 busy"]);
    browser.click("#campaigns a");
    browser.wait_for("#progress li", &["1 blocked", "2 running"]);
    assert_eq!(
        browser.texts("#instruction pre, #questions pre"),
        ["the agent asks: Which <b>word</b>?", "Make `a` say new."]
    );

    // What has been typed stays while the page changes around it.
    browser.eval("window.neverReloaded = true");
    browser.fill("#questions textarea", "Say ");
    model.release();
    browser.wait_for("#progress li", &["2 success", "1 blocked"]);
    browser.press("new.");
    browser.click("#questions .primary");
    browser.wait_for("#state .badge, #progress li", &["finished", "3 success"]);
    assert_eq!(
        browser.eval("[window.neverReloaded, document.querySelectorAll('#cost circle').length]"),
        json!([true, 3])
    );
    let tokens = model.bill(|_| true).0;
    assert_eq!(browser.texts("#spending p.muted")[0].replace(',', ""), format!("{tokens} of 50000000 tokens"));

    browser.click("#title .primary");
    browser.wait_for("article h3", &["extra: new plain file", "old → new"]);
    assert_eq!(browser.texts(".diff .removed td + td, .diff .added td + td"), ["x", "old", "new"]);
    browser.press("ja");
    browser.wait_for("#totals .figure", &["1 group to read 2 of 3 patches approved"]);
    assert_eq!(approved(project), ["asks", "x"]);
    browser.press("nNo extra file.\u{e00c}r");
    browser.wait_for("article h3", &["old → new"]);
    wait_until("the agent has mended it", || {
        fleet.api("GET", "/v1/campaigns/c", None)["counts"] == json!({"success": 3})
    });
    browser.press("je");
    browser.wait_for("article footer .badge", &["approved", "approved"]);
    browser.click("article:not(.decided) .primary");
    browser.wait_for("article footer .badge", &["approved"; 3]);
    browser.press("ju");
    browser.wait_for("#group .badge", &["2 approved"]);
    assert_eq!(browser.errors(), [""; 0]);

    browser.click(".top button");
    browser.wait_for("h1", &["Sign in"]);
    assert_eq!(browser.cookies(), json!([]));
}

#[test]
fn buttons_pause_resume_cancel_and_retry_and_the_table_pages_and_filters() {
    let project = Project::with_repos(["x"]);
    let repo = |number| json!({"url": "repos/x", "ref": format!("r{number}")});
    project.campaign(json!({"script": "true", "repos": (0..150).map(repo).collect::<Vec<_>>()}));
    let mut fleet = Fleet::start(project);
    fleet.project.muster("run campaign.yaml --detach").exits(0);
    let browser = signed_in(&fleet, "/campaigns/c");
    browser.wait_for(".notice", &["No worker is taking tasks."]);
    browser.click("[rel=next]");
    browser.wait_for(".pager span", &["101–150 of 150"]);
    browser.fill("[name=q]", "X@R149\n");
    browser.wait_for("#tasks .name", &["repos/x@r149"]);

    for (action, state) in [("pause", "paused"), ("resume", "running")] {
        browser.click(&format!("[formaction$={action}]"));
        browser.wait_for("#state .badge:first-child", &[state]);
    }
    browser.click("[formaction$=cancel]");
    browser.confirm();
    browser.wait_for("#progress li", &["150 cancelled"]);

    fleet.add_worker(2);
    fleet.project.muster("retry c repos/x@r7 repos/x@r8").exits(1);
    browser.click("#search a");
    browser.wait_for("#failures summary :is(b, .badge)", &["2", "ref not found"]);
    browser.click("#failures a.button");
    browser.wait_for("#tasks .name", &["repos/x@r7", "repos/x@r8"]);
    fleet.project.sh("cd repos/x; git branch r7");
    browser.click("#failures button");
    browser.wait_for("#progress li", &["1 skipped", "1 failed", "148 cancelled"]);
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_run_and_the_report_show_what_happened_and_markup_stays_text() {
    const MARKUP: &str = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>";
    let model = Model::start(|call| match (&*call.repo, call.step) {
        ("x", 0) => Reply { text: MARKUP.into(), ..Reply::shell(&format!("echo '{MARKUP}' > '<i>.txt'")) },
        ("x", 2) => Reply { held: true, ..Reply::shell("echo new > a") },
        _ => Reply::done(),
    });
    let project = Project::with_repos(["x", "lazy"]);
    let repos = json!([{"url": "repos/x", "name": "<u>x"}, "repos/lazy"]);
    use_agent(&project, &model, json!({"repos": repos, "verify": "echo '<s>'; grep new a"}));
    let mut fleet = Fleet::start(project);
    fleet.add_worker(2);
    let run = fleet.project.start("run campaign.yaml");
    wait_until("it has been sent back", || model.calls().iter().any(|call| call.repo == "x" && call.step == 2));
    let id = text(&fleet.project.live_tasks()[0]["run_id"]);
    let browser = signed_in(&fleet, &format!("/runs/{id}"));
    browser.wait_for("h1, #state, #files li", &["<u>x", "running", "<i>.txt written"]);
    assert_eq!(
        browser.texts("#failure pre"),
        ["`verify` exited 1: echo '<s>'; grep new a <s> [Line 1 exited 1: grep new a]"]
    );
    model.release();
    browser.wait_for("#state, #files li", &["success", "<i>.txt new plain file +1 −0", "a +1 −1"]);
    assert_eq!(browser.texts("#verification :is(.badge, pre)"), ["exit 0", "<s> new"]);
    assert_eq!(browser.texts("#diff .added td + td"), [MARKUP, "new"]);
    assert_eq!(browser.texts(".step pre")[0], MARKUP);
    let (input, output) = model.calls().iter().find(|call| call.repo == "x").unwrap().billed;
    assert_has(&browser.texts(".step p")[0], &format!("step 1 ({input} in, {output} out"));
    let makeup = browser.texts(".step .legend")[3].replace(|c: char| c.is_ascii_digit() || c == ',', "");
    assert_eq!(makeup, "Prompt bytessystem tools task repository history results ");
    assert_has(&run.wait().exits(1).stderr, &format!("Live page: http://127.0.0.1:{}/campaigns/c\n", fleet.port));
    let patch = fleet.http("GET", &format!("/runs/{id}/change.patch"), TOKEN, None);
    assert_eq!(patch, (200, fleet.project.patch("<u>x")));

    let site = format!("http://127.0.0.1:{}", fleet.port);
    let report = format!("file://{}/muster-out/c/report.html", fleet.project.path().display());
    for url in
        [format!("{site}/runs/{id}"), format!("{site}/campaigns/c"), format!("{site}/campaigns/c/review"), report]
    {
        browser.open(&url);
        assert_has(&browser.texts("main")[0], "<u>x");
        assert_eq!((browser.texts("main :is(img, script, u, i, s)"), browser.errors()), (vec![], vec![]), "{url}");
    }
    assert_eq!(browser.texts("#progress li, #failures .badge"), ["1 success", "1 failed", "verify failed"]);
    assert_eq!(browser.texts("#tasks .name"), ["repos/lazy", "<u>x"]);
    assert_eq!(browser.texts(".diff .added").len(), 2);
    let outside = "document.querySelectorAll('[href], [src], script, form').length";
    assert_eq!(browser.eval(&format!("[{outside}, getComputedStyle(document.body).fontSize]")), json!([0, "14px"]));

    browser.open(&format!("{site}/runs/{}", text(&fleet.project.task("lazy")["run_id"])));
    browser.click("[formaction$=retry]");
    browser.wait_for("#state .badge", &["failed"]);
    assert_has(&browser.texts(".notice")[0], "This is an earlier run.");
}

#[test]
fn a_campaign_that_learns_shows_its_recipes_and_what_made_each_patch() {
    let model = Model::start(|call| match call.step {
        _ if call.body["tools"].to_string().contains("submit_recipe") => {
            Reply::tool("submit_recipe", json!({"script": "#!/bin/sh\nsed -i s/old/new/ a"}))
        }
        0 => Reply { output_tokens: Some(3000), ..Reply::shell("echo new > a") },
        _ => Reply::done(),
    });
    let project = Project::numbered(10);
    let learn = json!({"examples": 2, "audit": 0});
    use_agent(&project, &model, json!({"only_if": "grep old a", "verify": "grep new a", "learn": learn}));
    project.run().exits(0);
    let browser = Browser::start();
    browser.open(&format!("file://{}/muster-out/c/report.html", project.path().display()));
    assert_eq!(browser.texts("#recipes td:not(.wide)"), ["1", "admitted", "8"]);
    let mut made = browser.texts("#tasks .detail");
    made.sort();
    assert_eq!(made, [vec!["by agent"; 2], vec!["by recipe"; 8]].concat());
}
