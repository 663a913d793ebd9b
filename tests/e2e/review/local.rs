//! The pages of local campaigns, and what may spend there.

use muster_testkit::{Model, Process, Project, Reply, browser::Browser, fleet::http, process::Signal, wait_until};
use serde_json::{Value, json};

use super::{agents, careless, text};

/// The command, and its link.
fn ui(project: &Project, arguments: &str) -> (Process, String) {
    let ui = project.start(arguments);
    wait_until("it serves", || ui.stderr().contains("Ctrl-C"));
    let link = std::fs::read_to_string(format!("/proc/{}/fd/1", ui.id())).unwrap();
    (ui, link.trim().to_owned())
}

#[test]
fn muster_ui_spends_nothing_and_its_page_stays_live_while_other_commands_do() {
    let model = Model::start(careless);
    let project = agents(&["asks", "x"], &model);
    let (ui, link) = ui(&project, "ui");
    assert_eq!(http("GET", link.split('#').next().unwrap(), "", None).0, 401);
    let browser = Browser::start();
    browser.open(&link);
    browser.wait_for("h1", &["Campaigns"]);
    assert_eq!(browser.eval("location.hash"), "");

    project.run().exits(1);
    let ready = format!("{}readyz", link.split('#').next().unwrap());
    wait_until("`muster ui` hosts again", || http("GET", &ready, "", None).0 == 200);
    browser.click("#campaigns a");
    browser.fill("#questions textarea", "Say new.");
    browser.click("#questions .primary");
    browser.wait_for(".notice", &["Paused. It has work to do. muster resume c starts that."]);
    assert_eq!(model.count(), 3);
    project.muster("resume c").exits(0);
    browser.wait_for("#state .badge, #progress li", &["finished", "2 success"]);
    ui.signal(Signal::INT);
    ui.wait().exits(0);
}

#[test]
fn with_work_muster_ui_runs_what_the_page_sends_back() {
    let model = Model::start(careless);
    let project = agents(&["odd"], &model);
    project.run().exits(0);
    let (ui, link) = ui(&project, "ui c --work");
    let browser = Browser::start();
    browser.open(&link);
    browser.click("#title .primary");
    browser.wait_for("#totals b", &["2 groups"]);
    let id = text(
        &browser.eval("[...document.querySelectorAll('article')].find((it) => it.innerText.includes('extra')).id"),
    );
    browser.fill(&format!("#{id} textarea"), "No extra file.\u{e009}\u{e007}");
    wait_until("the results are written again", || project.task("odd")["files_changed"] == 1);
    ui.signal(Signal::INT);
    ui.wait().exits(0);
    assert_eq!(model.count(), 4);
}

#[test]
fn the_pages_of_a_run_show_its_end_and_start_no_work_for_another_campaign() {
    let model = Model::start(|call| Reply { held: call.repo == "x", ..careless(call) });
    let project = agents(&["asks", "x"], &model);
    project.write("other.yaml", project.read("campaign.yaml").replace("\"c\"", "\"other\""));
    project.muster("run other.yaml --repo repos/asks").exits(1);
    let run = project.start("run campaign.yaml --repo repos/x");
    wait_until("it runs", || model.count() == 2);
    let address: Value = serde_json::from_str(&project.read(".muster/address.json")).unwrap();
    let (url, token) = (text(&address["url"]), text(&address["token"]));
    assert_eq!(run.stderr().lines().last().unwrap(), format!("Live page: {url}/campaigns/c (`muster ui` signs in)"));
    assert_eq!(["", &token].map(|token| http("GET", &format!("{url}/campaigns/c"), token, None).0), [401, 200]);

    let other = || project.muster("status other --json").json();
    let task = other()["tasks"][0].take();
    let press = |action: &str, form: &str| {
        let curl = format!("curl -s -o /dev/null -w '%{{http_code}}' --noproxy '*' --oauth2-bearer {token}");
        project.sh(&format!("{curl} -d '{form}' {url}/campaigns/other/actions/{action}"))
    };
    let answer = |number| format!("task={}&question={}-{number}", text(&task["task_id"]), text(&task["run_id"]));
    let pressed = [press("allow", &answer(7)), press("allow", &answer(1)), press("resume", "")];
    assert_eq!(pressed, ["409", "303", "303"]);
    let browser = Browser::start();
    browser.open(&format!("{url}/campaigns/c#token={token}"));
    browser.wait_for("#progress li", &["1 running"]);
    model.release();
    run.wait().exits(0);
    browser.wait_for("#progress li", &["1 success"]);
    assert_eq!((other()["campaign"]["counts"].take(), model.count()), (json!({"pending": 1}), 3));
}
