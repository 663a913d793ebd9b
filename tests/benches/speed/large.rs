//! One repository of 50,000 files and 500 MB.

use std::time::Instant;

use muster_testkit::{Model, Project, Reply};
use serde_json::{Value, json};

use crate::{
    Report, median,
    peer::{agent_project, appending},
    seconds, step_ms,
};

/// Each folder has 100 files of 10 KB, which hardly compress.
fn project(folders: usize) -> Project {
    let project = Project::default();
    let fill = "mkdir $d; head -c 750000 /dev/urandom | base64 | split -b 10132 - $d/";
    let settings = "git config gc.auto 0; git config core.compression 1";
    project.repo("large", &format!("{settings}; echo old > a; for d in $(seq {folders}); do {fill}; done"));
    project.sh("git -C repos/large repack -adq --window=0; sync");
    project
}

pub fn a_large_repository(report: &mut Report) {
    let model = appending();
    let keys = |repo: &str| json!({"repos": [repo], "sandbox": {"memory": "4GiB"}, "verify": "grep -q 19 a"});
    let large = agent_project(project(500), &model, keys("repos/large"));
    let clone = |large: &Project, arguments: &str| {
        let time = seconds(|| large.sh(&format!("git clone -q {arguments} clone"))).0;
        large.sh("rm -rf clone .muster; sync");
        time
    };
    // The time to the first call, and to the end.
    let run = |large: &Project, command: &str| {
        let (began, before) = (Instant::now(), model.count());
        let whole = seconds(|| large.muster(command).exits(0)).0;
        [(model.calls()[before].at - began).as_secs_f64(), whole]
    };
    let round = |_| {
        let cloned = clone(&large, "repos/large");
        let ([cold, whole], [warm, _]) = (run(&large, "run campaign.yaml"), run(&large, "retry c large"));
        [cloned, cold, warm, whole]
    };
    let rounds: Vec<_> = (0..3).map(round).collect();
    let [cloned, cold, warm, whole] = [0, 1, 2, 3].map(|place| median(rounds.iter().map(|round| round[place])));
    report.goal(
        "50,000 files and 500 MB: from `muster run` to its first model call",
        "twice a local `git clone`",
        format!("{cold:.1} s, or {warm:.1} s cached; the clone takes {cloned:.1} s"),
        warm.max(cold) <= cloned * 2.0,
    );
    let step = step_ms(&model.calls().iter().map(|call| call.at).collect::<Vec<_>>());
    let measured = format!("{step:.0} ms; a whole task of 20 steps and `verify` takes {whole:.0} s");
    report.goal("the same: a step with one command", "under 150 ms", measured, step < 150.0);
    let size = large.events("large", "stepped").iter().map(|event| event.to_string().len()).max().unwrap();
    report.goal("the same: the largest checkpoint", "follows the change", format!("{size} bytes"), size < 2000);

    let url = format!("file://{}/repos/large", large.path().display());
    let (cloned, large) = (clone(&large, &format!("--depth=1 {url}")), agent_project(large, &model, keys(&url)));
    let measured = format!("{:.1} s; `git clone --depth=1` takes {cloned:.1} s", run(&large, "run campaign.yaml")[0]);
    report.goal("the same, fetched through git's protocol: to the first call", "", measured, true);

    for ((tool, small), (_, large)) in tools(project(5)).into_iter().zip(tools(large)) {
        report.other(&format!("the tool {tool}"), "500 and 50,000 files", [small, large]);
    }
}

/// The seconds of a step with each tool.
fn tools(project: Project) -> Vec<(String, f64)> {
    let calls: [(&str, Value); 6] = [
        ("list_files", json!({})),
        ("read_file", json!({"path": "1/aa"})),
        ("search_code", json!({"pattern": r"\bdatetime\.utcnow\("})),
        ("edit_file", json!({"path": "a", "old": "old", "new": "new"})),
        ("write_file", json!({"path": "b", "content": "new"})),
        ("git_diff", json!({})),
    ];
    let model = Model::playing(calls.clone().map(|(tool, arguments)| Reply::tool(tool, arguments)));
    agent_project(project, &model, json!({"sandbox": {"memory": "4GiB"}})).run().exits(0);
    let asked = model.calls();
    let times = asked.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs_f64());
    calls.iter().map(|(tool, _)| format!("`{tool}`")).zip(times).collect()
}
