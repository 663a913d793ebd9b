//! Times `muster run`, start-up included, with a scripted model that answers at once.

use std::time::{Duration, Instant};

use muster_testkit::{Model, PYTHON, Project, Reply};
use serde_json::{Value, json};

fn main() {
    let agent = json!({"instruction": "Append."});
    let verified = json!({"instruction": "Append.", "verify": "grep -q 19 a"});
    let script = json!({"script": "echo 19 >> a", "verify": "grep -q 19 a"});
    measure("1 task, script and verify", Project::numbered(1), &script);
    measure("24 tasks of 20 commands", Project::numbered(24), &agent);
    measure("24 tasks of 20 commands, and verify", Project::numbered(24), &verified);
    measure("300 tasks, script and verify", Project::numbered(300), &script);
    let large = Project::default();
    large.repo(
        "large",
        "touch a; for d in $(seq 200); do mkdir $d; head -c 750000 /dev/urandom | base64 | split -b 10132 - $d/; done",
    );
    measure("1 task of 20 commands, and verify, on 20,000 files and 200 MB", large, &verified);
}

fn measure(what: &str, project: Project, keys: &Value) {
    let model =
        Model::start(
            |call| if call.step < 20 { Reply::shell(&format!("echo {} >> a", call.step)) } else { Reply::done() },
        );
    let mut keys = keys.clone();
    keys["sandbox"] = json!({"image": PYTHON});
    project.write("muster.toml", model.config());
    project.campaign(keys);

    let (began, mut peak) = (Instant::now(), 0);
    let mut run = project.start("run campaign.yaml");
    while run.is_running() {
        peak = run.peak_mib().unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(10));
    }
    let seconds = began.elapsed().as_secs_f64();
    run.wait().exits(0);
    let began = Instant::now();
    project.muster("status c").exits(0);
    let (status, rate) = (began.elapsed().as_millis(), project.tasks().len() as f64 / seconds);
    println!("{what}: {seconds:.2} s, {rate:.1} tasks a second, {peak} MiB; `muster status` {status} ms");
}
