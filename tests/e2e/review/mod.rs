//! Grouped review, the pages and the report.

mod access;
mod feedback;
mod groups;
mod local;
mod pages;
mod pulls;

use muster_testkit::{Call, Fleet, Model, Project, Reply, browser::Browser};
use serde_json::{Value, json};

use crate::{at_a_terminal, use_agent};

const TOKEN: &str = "the-admin-token";

/// An agent that makes `a` say new. In `odd` it also adds a file, which it removes when it is told to. In `asks` it
/// asks first.
fn careless(call: &Call) -> Reply {
    let news = call.news.concat();
    match (&*call.repo, call.step) {
        (_, 0) if news.contains("No extra file.") => Reply::shell("rm extra"),
        ("odd", 0) => Reply::shell("echo new > a; echo x > extra"),
        ("asks", 0) => Reply::tool("ask_person", json!({"question": "Which <b>word</b>?"})),
        ("asks", 1) if news.contains("Say new.") => Reply::shell("echo new > a"),
        (_, 0) => Reply::shell("echo new > a"),
        _ => Reply::done(),
    }
}

fn agents(repos: &[&str], model: &Model) -> Project {
    let project = Project::with_repos(repos);
    use_agent(&project, model, json!({"verify": "grep new a", "tools": ["run_command", "ask_person"]}));
    project
}

fn signed_in(fleet: &Fleet, path: &str) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("http://127.0.0.1:{}{path}", fleet.port));
    browser.sign_in(TOKEN);
    browser.wait_for(".top button", &["Sign out"]);
    browser
}

fn review(project: &Project) -> Value {
    project.muster("review c --json").exits(0).json()
}

fn tickets(project: &Project) -> Vec<String> {
    each(&review(project)["groups"], |group| group["ticket"].clone()).as_array().unwrap().iter().map(text).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn each(list: &Value, pick: impl Fn(&Value) -> Value) -> Value {
    list.as_array().unwrap().iter().map(pick).collect()
}

/// The repositories whose patches are approved.
fn approved(project: &Project) -> Vec<String> {
    let tasks = project.live_tasks();
    tasks.iter().filter(|task| task["approved"] == true).map(|task| text(&task["repo"]).replace("repos/", "")).collect()
}
