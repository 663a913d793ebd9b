//! Fills every table and stream of a store, by using Muster as people do.

use std::{ffi::OsString, path::Path};

use muster_testkit::{BUSYBOX, Fleet, Project, forge::Trait, process::Signal, project::short_name, wait_until};
use serde_json::{Value, json};

use super::site::{FIX, GIT_HOST, Site, repo_of};

/// The archive has the store, the repositories, the campaign files, and the branches of the open pull request.
pub fn make_archive(program: Option<OsString>, archive: &Path) {
    let mut project = Project::default();
    project.program = program;
    let site = Site::around(&mut project);
    let mut fleet = Fleet::start(project);
    fleet.add_worker(4);
    agent(&fleet);
    profiles(&fleet);
    rows(&fleet);
    edited(&fleet);
    others(&fleet);
    pulls(&fleet, &site);
    stopped(&fleet, &site);
    unfinished_chores(&mut fleet);
    fleet.project.sh(&format!(
        "mkdir -p .muster/nats; mv nats-{}/jetstream .muster/nats; find repos -name index -delete
         tar c --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 .muster/nats repos campaigns open.bundle |
             gzip -9n > {archive:?}",
        fleet.nats[0].port
    ));
}

/// Makes each repository that is missing, with `a`, `b` and a file of its own name, and gives their addresses.
fn repos(fleet: &Fleet, names: &str) -> Vec<String> {
    let address = |name: &str| {
        if !fleet.project.path().join("repos").join(name).exists() {
            fleet.project.repo(name, &format!("echo old > a; touch b is-{name}"));
        }
        format!("{GIT_HOST}{name}")
    };
    names.split(' ').map(address).collect()
}

/// Writes `campaigns/FILE.yaml`, with `keys` over the file's name, BusyBox, an instruction and a check.
fn write(fleet: &Fleet, file: &str, keys: Value) {
    let mut spec =
        json!({"name": file, "sandbox": {"image": BUSYBOX}, "instruction": format!("Make `a` say new ({file}).")});
    spec["verify"] = json!("grep -q new a");
    spec.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    fleet.project.write(&format!("campaigns/{file}.yaml"), format!("{spec:#}\n"));
}

#[track_caller]
fn run(fleet: &Fleet, file: &str, keys: Value, code: i32) {
    write(fleet, file, keys);
    muster(fleet, &format!("run campaigns/{file}.yaml"), code);
}

#[track_caller]
fn muster(fleet: &Fleet, arguments: &str, code: i32) {
    fleet.project.muster(arguments).exits(code);
}

#[track_caller]
fn order(fleet: &Fleet, path: &str, body: Value) {
    fleet.api("POST", &format!("/v1/campaigns/{path}"), Some(&body));
}

/// Rules on every hunk of one task's patch.
fn review(fleet: &Fleet, campaign: &str, name: &str, verdict: &str, note: Option<&str>) {
    let groups = fleet.api("GET", &format!("/v1/campaigns/{campaign}/review"), None)["groups"].take();
    let tickets: Vec<&Value> = groups.as_array().unwrap().iter().map(|group| &group["ticket"]).collect();
    let ruling = json!({"verdict": verdict, "tickets": tickets, "tasks": [name], "note": note});
    order(fleet, &format!("{campaign}/review"), ruling);
}

#[track_caller]
fn await_task(fleet: &Fleet, campaign: &str, name: &str, pointer: &str, value: &str) {
    wait_until(&format!("{pointer} of {name} is {value}"), || {
        let tasks = fleet.api("GET", &format!("/v1/tasks?campaign={campaign}"), None)["items"].take();
        tasks.as_array().unwrap().iter().any(|it| short_name(it) == name && it.pointer(pointer) == Some(&json!(value)))
    });
}

/// A ladder, verdicts, a note, a hint, a question, and each of the agent's keys.
fn agent(fleet: &Fleet) {
    fleet.project.write("campaigns/notes.txt", "Notes for the agent.\n");
    let plugin = json!({
        "name": "lint", "version": "1.0.0", "muster": ">=0.1", "description": "Lint.",
        "schema": {"type": "object"}, "permissions": ["read"], "command": "true",
    });
    let keys = json!({
        "repos": repos(fleet, "approved rejected sent-back climbs hinted gives-up asks red current"),
        "model": ["cheap", "main"],
        "sandbox": {"image": BUSYBOX, "env": {"TZ": "UTC"}, "memory": "512MiB"},
        "files": ["notes.txt"],
        "only_if": "test ! -e is-current",
        "setup": {"run": "test -e /muster/files/notes.txt", "timeout": "5m"},
        "baseline": "test ! -e is-red",
        "constraints": {"must": ["Keep the rest."], "should": ["Be brief."]},
        "examples": ["old -> new"],
        "focus": "old",
        "protect": ["*.lock"],
        "policy": {"deny": ["git commit"]},
        "plugins": [plugin],
        "judge": true,
        "sampling": {"temperature": 0},
        "budget": {"campaign_usd": 5, "failure_share": 1},
    });
    run(fleet, "agent", keys, 1);
    review(fleet, "agent", "approved", "approve", None);
    review(fleet, "agent", "rejected", "reject", None);
    review(fleet, "agent", "sent-back", "reject", Some("Add a changelog."));
    await_task(fleet, "agent", "sent-back", "/status", "success");
    order(fleet, "agent/retry", json!({"tasks": ["hinted"], "hint": "Use sed."}));
    await_task(fleet, "agent", "hinted", "/status", "success");
}

/// Profiles, a guard, and a person's patch that is too large for a message.
fn profiles(fleet: &Fleet) {
    let keys = json!({
        "repos": repos(fleet, "plain large guarded current"),
        "instruction": null,
        "verify": null,
        "protect": ["b"],
        "profiles": [
            {"if_file": "is-plain", "script": FIX, "must_fail_before": "grep -q new a", "sandbox": {"env": {"A": "1"}}},
            {"if_file": ["is-large", "is-huge"], "script": FIX, "verify": "test -s large"},
            {"if_file": "is-guarded", "script": "echo new > b", "verify": "true"},
        ],
    });
    run(fleet, "profiles", keys, 1);
    fleet.project.sh("git clone -q repos/large mine; cd mine; sed -i s/old/new/ a
                      yes 'one line of many, all of which are alike' | head -n 14000 > large
                      git add -A; git diff --cached > ../mine.patch");
    muster(fleet, "retry profiles large --patch mine.patch", 1);
}

fn rows(fleet: &Fleet) {
    let [repo] = repos(fleet, "plain").try_into().unwrap();
    let table = format!(
        "id,repo,ref,after,Ticket title,branch,note,instruction,verify\n\
         T-1,{repo},main,,First,fix-1,,,\n\
         T-2,{repo},,T-1,\"Second, with é\",fix-2,Soon,Make it new.,grep -qx new a\n"
    );
    fleet.project.write("campaigns/rows.csv", table);
    let keys = json!({
        "tasks": {"file": "rows.csv"},
        "instruction": "Fix {{ id }}: {{ ticket_title }}. {{ note }}",
        "pull_request": {"branch": "{{ branch }}"},
    });
    run(fleet, "rows", keys, 0);
}

/// Tasks that are set aside under the spec in `earlier.yaml`. The script is enough for the first repository alone.
fn edited(fleet: &Fleet) {
    let script = format!("if test -e is-plain; then {FIX}; fi");
    let keys = json!({"name": "edited", "repos": repos(fleet, "plain approved current"), "script": script});
    run(fleet, "earlier", keys.clone(), 0);
    write(fleet, "edited", keys);
    muster(fleet, "run campaigns/edited.yaml --limit 1", 0);
}

/// Recipes, a wave that waits, findings, and a result taken from an equal run.
fn others(fleet: &Fleet) {
    let nine = repos(fleet, "plain approved current red large guarded more1 more2 more3");
    run(fleet, "learned", json!({"repos": nine, "only_if": "grep -q old a", "learn": {"examples": 2, "audit": 1}}), 0);
    assert_eq!(fleet.api("GET", "/v1/campaigns/learned", None)["learning"]["recipes"][0]["state"], "admitted");
    let waves = json!({"percent": [50], "approve": true});
    run(fleet, "waves", json!({"repos": nine[..2], "instruction": null, "script": FIX, "waves": waves}), 1);
    run(fleet, "reused", json!({"repos": nine[..1], "instruction": null, "script": FIX}), 0);
    run(fleet, "report", json!({"repos": nine[..1], "mode": "report", "verify": null}), 0);
}

/// A request in each state, of which the open one has had a round of upkeep.
fn pulls(fleet: &Fleet, Site { forge, .. }: &Site) {
    for name in ["draft", "pushed", "open", "merged", "closed", "failed", "queued"] {
        forge.repo(name, if name == "failed" { &[Trait::ReadOnly] } else { &[] }, "echo old > a");
    }
    let publish = |settings: Value, names: &str| {
        let repos = json!([{"forge": "work", "org": "acme"}]);
        run(fleet, "pulls", json!({"repos": repos, "script": FIX, "pull_request": settings}), 0);
        muster(fleet, &format!("publish pulls {names}"), 0);
    };
    publish(json!({"draft": true}), "draft");
    publish(json!({"branch_only": true}), "pushed");
    publish(
        json!({"title": "Renew {{ repo_name }}", "labels": ["chore"], "reviewers": ["alice"]}),
        "open merged closed",
    );
    muster(fleet, "publish pulls failed", 1);
    muster(fleet, "close pulls closed", 0);
    forge.comment("open", "alice", "Add a changelog.");
    muster(fleet, "upkeep pulls open", 0);
    // A check that has not ended would make what a request waits for depend on the time.
    forge.review("open", true, "");
    for (name, check, wait) in
        [("draft", "failure", "fix"), ("open", "success", "merge"), ("merged", "success", "merge")]
    {
        forge.check(name, check, "The tests ran.");
        await_task(fleet, "pulls", name, "/pull_request/waits_for", wait);
    }
    muster(fleet, "merge pulls merged", 0);
    muster(fleet, "publish pulls --stop", 0);
    muster(fleet, "publish pulls queued --detach", 0);
    forge.in_clone("open", &format!("git bundle create -q {:?} --branches", fleet.project.path().join("open.bundle")));
}

/// A paused campaign, with a run between two steps, an answer and a note that no worker has seen, and a cancelled task.
fn stopped(fleet: &Fleet, Site { model, .. }: &Site) {
    let mut repos = json!(repos(fleet, "stopped answered noted plain"));
    repos[3] = json!({"url": repos[3], "name": "later", "ref": "main", "after": ["stopped"]});
    write(fleet, "stopped", json!({"repos": repos}));
    muster(fleet, "run campaigns/stopped.yaml --detach", 0);
    await_task(fleet, "stopped", "answered", "/status", "blocked");
    await_task(fleet, "stopped", "noted", "/status", "success");
    wait_until("the second call is out", || model.calls().iter().any(|it| (repo_of(it), it.step) == ("stopped", 1)));
    muster(fleet, "cancel stopped later", 0);
    order(fleet, "stopped/pause", json!({}));
    model.release();
    wait_until("it has paused", || fleet.api("GET", "/v1/campaigns/stopped", None)["state"] == "paused");
    order(fleet, "stopped/approve", json!({"tasks": ["answered"], "answer": "The word is new."}));
    review(fleet, "stopped", "noted", "reject", Some("Add a changelog."));
}

/// After a snapshot: a queued run, an undelivered webhook, a session that was signed out, and logs still to be erased.
fn unfinished_chores(fleet: &mut Fleet) {
    let keys = json!({"repos": repos(fleet, "current"), "instruction": null, "script": FIX});
    run(fleet, "deleted", keys, 0);
    let worker = fleet.workers.remove(0);
    worker.signal(Signal::TERM);
    worker.wait().exits(0);
    fleet.coordinator.signal(Signal::TERM);
    wait_until("the coordinator has stopped", || !fleet.coordinator.is_running());
    let hook = "[webhooks.chat]\nurl = 'http://127.0.0.1:1/'\nsecret_env = 'HOOK_SECRET'\n";
    fleet.project.write("muster.toml", fleet.project.read("muster.toml") + hook);
    fleet.coordinator = fleet.new_coordinator(fleet.port);
    wait_until("it leads again", || fleet.http("GET", "/readyz", "", None).0 == 200);

    let (site, token) = (format!("http://127.0.0.1:{}", fleet.port), &fleet.project.env["MUSTER_TOKEN"]);
    let curl = format!("curl -sf --noproxy '*' -H 'Origin: {site}' -c jar -b jar");
    fleet.project.sh(&format!("{curl} -d token={token} {site}/sign-in; {curl} -d '' {site}/sign-out"));
    write(fleet, "queued", json!({"repos": repos(fleet, "red large"), "instruction": null, "script": FIX}));
    // The scheduler queues a run only while there is a free slot, so a worker comes, and dies before it takes any.
    let mut worker = fleet.new_worker("--slots 1");
    wait_until("the worker is known", || fleet.api("GET", "/v1/workers", None) != json!([]));
    worker.kill();
    muster(fleet, "run campaigns/queued.yaml --detach", 0);
    muster(fleet, "cancel queued large", 0);
    fleet.project.sh("rm campaigns/deleted.yaml");
    fleet.api("DELETE", "/v1/campaigns/deleted", None);
    fleet.coordinator.kill();
    let nats = &mut fleet.nats[0].process;
    nats.signal(Signal::INT);
    wait_until("NATS has stopped", || !nats.is_running());
}
