//! What a released Muster stored opens whole.
//!
//! `tests/fixtures/NAME.tar.gz` is a store with a row in every table, and `NAME.json` is what the release that made it
//! said of it. Neither ever changes. To make the pair for a new format, under a host name that tells nothing:
//!
//! ```sh
//! FIXTURE=$PWD/tests/fixtures/store-3 unshare -Uru sh -c \
//!     'hostname fixture && cargo test --workspace --test e2e formats::a_new_store'
//! ```
//!
//! `FIXTURE_MUSTER` names another binary to make it with.

mod answers;
mod fill;
mod site;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path, PathBuf},
};

use muster_testkit::{
    Fleet, Project, assert_has,
    fleet::{Nats, http},
    project::short_name,
    server::free_port,
    wait_until,
};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use self::site::{Site, repo_of};

fn fixture(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(file)
}

fn unpack(archive: &Path) -> (Project, Site) {
    let mut project = Project::default();
    project.sh(&format!("tar xzmf {archive:?}"));
    let site = Site::around(&mut project);
    (project, site)
}

#[test]
fn a_new_store_with_every_table_opens_whole_and_its_work_goes_on() {
    let (scratch, program) = (Project::default(), env::var_os("FIXTURE_MUSTER"));
    let name = env::var_os("FIXTURE").map_or(scratch.path().join("store"), PathBuf::from);
    let archive = name.with_extension("tar.gz");
    fill::make_archive(program.clone(), &archive);
    let (mut project, _site) = unpack(&archive);
    project.program = program;
    let answers = answers::ask(&project);
    fs::write(name.with_extension("json"), format!("{answers}\n")).unwrap();
    opens_whole_and_goes_on(&archive, &answers);
}

#[test]
fn a_full_store_of_format_1_opens_whole_and_its_work_goes_on() {
    let answers = serde_json::from_slice(&fs::read(fixture("store-1-full.json")).unwrap()).unwrap();
    opens_whole_and_goes_on(&fixture("store-1-full.tar.gz"), &answers::since_format_1(answers));
}

#[test]
fn a_full_store_of_format_2_opens_whole_and_its_work_goes_on() {
    let answers = serde_json::from_slice(&fs::read(fixture("store-2.json")).unwrap()).unwrap();
    opens_whole_and_goes_on(&fixture("store-2.tar.gz"), &answers);
}

#[test]
fn a_fleet_opens_every_table_of_format_1_and_takes_the_queued_run() {
    let ((project, _site), port) = (unpack(&fixture("store-1-full.tar.gz")), free_port());
    // NATS drops what was in transit once it is ten minutes old, so the files are asked.
    let filled = project.sh("cd .muster/nats/jetstream/*/streams; grep -l -i muster */msgs/*.blk | cut -d/ -f1 | uniq");
    assert_eq!(filled, "MUSTER_JOURNAL\nMUSTER_RUNS\nMUSTER_TASKS\nOBJ_MUSTER_BLOBS\nOBJ_MUSTER_TRANSIT\n");
    project.sh(&format!("mv .muster/nats nats-{port}"));
    let nats = Nats::start(&project, port, "");
    assert_eq!(
        tokio::runtime::Runtime::new().unwrap().block_on(tables_with_rows(&nats)).join(" "),
        "learning.notes learning.tracks ledger.campaigns ledger.days ledger.runs publishing.lines publishing.paces \
         publishing.requests publishing.settings reviews.verdicts state.campaigns state.outbox state.receipts state.runs \
         state.signed_out state.tasks state.trash state.verified state.works"
    );

    let mut fleet = Fleet::on(project, vec![nats]);
    let task = |fleet: &Fleet| fleet.api("GET", "/v1/tasks?campaign=queued", None)["items"][0].take();
    let queued = task(&fleet);
    fleet.add_worker(1);
    wait_until("the queued run has ended", || task(&fleet)["status"] == "success");
    assert_eq!([&queued["status"], &queued["run_id"]], [&json!("pending"), &task(&fleet)["run_id"]]);
}

/// Replays a journal of format 1, with none of Muster's code.
async fn tables_with_rows(nats: &Nats) -> Vec<String> {
    let jetstream = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    let journal = jetstream.get_stream("MUSTER_JOURNAL").await.unwrap();
    let blobs = jetstream.get_object_store("MUSTER_BLOBS").await.unwrap();
    let mut tables = BTreeMap::<String, BTreeSet<String>>::new();
    for sequence in journal.cached_info().state.first_sequence..=journal.cached_info().state.last_sequence {
        let message = journal.get_raw_message(sequence).await.unwrap();
        let mut json = message.payload.to_vec();
        if let Some(name) = message.headers.get("Muster-Blob") {
            blobs.get(name.as_str()).await.unwrap().read_to_end(&mut json).await.unwrap();
        }
        for (part, changed) in serde_json::from_slice::<BTreeMap<String, Value>>(&json).unwrap() {
            for (table, rows) in changed.as_object().into_iter().flatten() {
                let keys = tables.entry(format!("{part}.{table}")).or_default();
                for row in rows.as_array().unwrap() {
                    let key = row[0].to_string();
                    if row[1].is_null() {
                        keys.remove(&key)
                    } else {
                        keys.insert(key)
                    };
                }
            }
        }
    }
    tables.into_iter().filter(|(_, keys)| !keys.is_empty()).map(|(table, _)| table).collect()
}

fn opens_whole_and_goes_on(archive: &Path, stored: &Value) {
    let (project, site) = unpack(archive);
    assert_eq!(answers::differences("", stored, &answers::ask(&project)), [""; 0]);
    restore_open_request(&project, &site);
    finished_work_stands(&project, &site, stored);
    unfinished_work_goes_on(&project, &site, stored);

    project.muster("merge pulls open").exits(0);
    assert_eq!(site.forge.in_clone("open", "git show origin/main:a origin/main:CHANGELOG"), "new\nchanged\n");
}

fn restore_open_request(project: &Project, Site { forge, .. }: &Site) {
    forge.repo("open", &[], "");
    let bundle = project.path().join("open.bundle");
    forge.in_clone(
        "open",
        &format!("git fetch -q {bundle:?} 'refs/heads/*:refs/b/*'; git push -q origin 'refs/b/*:refs/heads/*'"),
    );
    let request = json!({"title": "Renew open", "body": "", "head": "muster/pulls", "base": "main"});
    let url = format!("{}/api/v3/repos/acme/open/pulls", forge.url());
    assert_eq!(http("POST", &url, &forge.token, Some(&request)).0, 201);
    forge.check("open", "success", "The tests ran.");
    forge.review("open", true, "");
}

/// Runs a command that follows a campaign, and gives these fields of each task.
fn follow(project: &Project, arguments: &str, fields: &[&str]) -> Value {
    let summary = project.muster(&format!("{arguments} --json")).json();
    let tasks = summary["tasks"].as_array().unwrap().iter();
    tasks.map(|task| (short_name(task), pick(task, fields))).collect()
}

fn pick(task: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| task[field].clone()).collect()
}

fn finished_work_stands(project: &Project, site: &Site, stored: &Value) {
    let fields = ["run_id", "earlier_runs", "status", "patch_digest", "approved", "rejected", "tokens_all_runs"];
    for name in ["agent", "profiles", "rows", "learned", "waves", "reused", "report", "pulls", "edited"] {
        let tasks = stored[name]["tasks"].as_object().unwrap().iter();
        let before: Value = tasks.map(|(name, it)| (name, pick(&it["task"], &fields))).collect();
        let limit = if name == "edited" { "--limit 1" } else { "" };
        assert_eq!(follow(project, &format!("run campaigns/{name}.yaml {limit}"), &fields), before, "{name}");
    }
    // A task that started again would have an earlier run.
    let back = follow(project, "run campaigns/earlier.yaml", &["status", "made_by", "earlier_runs"]);
    assert_eq!([&back["approved"], &back["current"]], [&json!(["success", "agent", []]); 2]);
    assert_eq!(site.model.count(), 0);
}

fn unfinished_work_goes_on(project: &Project, Site { model, .. }: &Site, stored: &Value) {
    let fields = ["status", "run_id"];
    let same_run = |campaign: &str, name: &str| json!(["success", stored[campaign]["tasks"][name]["task"]["run_id"]]);
    let stopped = follow(project, "run campaigns/stopped.yaml", &fields);
    assert_eq!(
        [&stopped["stopped"], &stopped["answered"]],
        ["stopped", "answered"].map(|it| same_run("stopped", it)).each_ref()
    );
    assert_eq!(follow(project, "approve agent asks --answer New.", &fields)["asks"], same_run("agent", "asks"));
    assert_eq!(follow(project, "approve profiles guarded", &fields)["guarded"], same_run("profiles", "guarded"));
    assert_eq!(follow(project, "approve waves", &["status"]), json!({"plain": ["success"], "approved": ["success"]}));

    let calls = model.calls();
    let of = |name: &'static str| calls.iter().filter(move |call| repo_of(call) == name);
    let steps = ["stopped", "answered", "noted", "asks"].map(|name| of(name).map(|it| it.step).collect::<Vec<_>>());
    // The last call for `asks` is the judge's.
    assert_eq!((steps, calls.len()), ([vec![2, 3], vec![1, 2], vec![0, 1], vec![1, 2, 0]], 9));
    assert_has(&of("answered").next().unwrap().news.concat(), "The word is new.");
    let patched = |name: &str, script: &str| {
        project.sh(&format!(
            "git clone -q repos/{name} {name}; cd {name}; git apply ../muster-out/stopped/runs/*{name}*/change.patch; {script}"
        ))
    };
    assert_eq!(patched("stopped", "ls -F; cat -v a"), "a*\nis-stopped\nlink@\nnew\n1\nM-^?\n");
    assert_eq!(patched("noted", "LC_ALL=C ls; cat a"), "CHANGELOG\na\nb\nis-noted\nnoted\nnew\n");
}
