//! Whole runs: how soon they start, how many at once, and how fast they are skipped.

use std::time::{Duration, Instant};

use muster_testkit::{Fleet, Model, PYTHON, Project, Reply, wait_until};
use serde_json::json;

use crate::{Report, median, peer::agent_project, seconds};

pub fn first_call(report: &mut Report) {
    let model = Model::playing([Reply::shell("echo new > a")]);
    let project = agent_project(Project::numbered(1), &model, json!({}));
    project.run().exits(0);
    let time = median((0..5).map(|_| {
        project.muster("delete c").exits(0);
        let (began, before) = (Instant::now(), model.count());
        project.run().exits(0);
        (model.calls()[before].at - began).as_secs_f64()
    }));
    report.goal("`muster run` to its first model call, warm", "under 1 s", format!("{time:.2} s"), time < 1.0);
}

fn slow_model(delay: Duration, steps: usize) -> Model {
    Model::start(move |call| Reply {
        delay,
        ..if call.step < steps { Reply::shell(&format!("echo {} >> a", call.step)) } else { Reply::done() }
    })
}

pub fn many_runs_at_once(report: &mut Report) {
    let model = slow_model(Duration::from_secs(2), 20);
    let project = agent_project(Project::numbered(128), &model, json!({"sandbox": {"memory": "128MiB"}}));
    project.muster("run campaign.yaml --slots 128").exits(0);
    let calls = model.calls();
    let from = calls.iter().rfind(|call| call.step == 0).unwrap().at;
    let to = calls.iter().find(|call| call.step == 20).unwrap().at;
    let rate = calls.iter().filter(|call| (from..to).contains(&call.at)).count() as f64 / (to - from).as_secs_f64();
    let (share, most) = (rate / 64.0 * 100.0, model.most_in_flight());
    report.goal(
        "one worker, a model that takes 2 s",
        "128 runs at 90% of the ideal rate",
        format!("{most} at {share:.0}%"),
        most == 128 && share >= 90.0,
    );
}

pub fn more_workers(report: &mut Report) {
    let [one, eight] = [1, 8].map(|workers| {
        let model = slow_model(Duration::from_secs(1), 9);
        let mut fleet = Fleet::start(agent_project(Project::numbered(workers * 8), &model, json!({})));
        (0..workers).for_each(|_| fleet.add_worker(2));
        wait_until("the workers are there", || {
            fleet.api("GET", "/v1/workers", None).as_array().unwrap().len() == workers
        });
        workers as f64 * 8.0 / seconds(|| fleet.project.run().exits(0)).0
    });
    let share = eight / one / 8.0 * 100.0;
    report.goal(
        "1 to 8 workers of 2 slots, a model that takes 1 s",
        "90% of linear",
        format!("{share:.0}%"),
        share >= 90.0,
    );
}

pub fn skipping(report: &mut Report) {
    let project = Project::default();
    project.repo(".template", "mkdir src; for n in $(seq 20); do seq $n 300 > src/$n.py; done");
    project.sh(
        "cd repos; git -C .template gc -q; cp -r .template .wanted; cd .wanted; echo wanted > a; git add a; git commit -qm a; cd ..
         for n in $(seq 1000); do if [ $((n % 20)) = 0 ]; then cp -r .wanted r$n; else cp -r .template r$n; fi; done; sync",
    );
    project.campaign(json!({"sandbox": {"image": PYTHON}, "only_if": "git grep -q wanted", "script": "echo new > a"}));
    let rate = 950.0 / seconds(|| project.run().exits(0)).0;
    assert_eq!(project.summary()["campaign"]["counts"], json!({"success": 50, "skipped": 950}));
    report.goal(
        "1,000 repositories not yet cached, of which `only_if` passes 5%",
        "30 skipped a second",
        format!("{rate:.0}"),
        rate >= 30.0,
    );
}
