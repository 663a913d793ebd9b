//! Every command, endpoint and page that only reads, on a small campaign and on a large one.

use muster_testkit::{Fleet, Project};
use serde_json::json;

use crate::{Report, median, seconds};

const COMMANDS: [&str; 8] = [
    "status",
    "status c",
    "show c r000",
    "diff c",
    "review c --json",
    "export c",
    "plan campaign.yaml",
    "run campaign.yaml",
];
const PATHS: [&str; 12] = [
    "/v1/campaigns/c",
    "/v1/campaigns/c/events",
    "/v1/campaigns/c/junit.xml",
    "/v1/campaigns/c/review",
    "/v1/tasks?limit=1000",
    "/v1/tasks/{task}/artifacts/events.jsonl",
    "/metrics",
    "/openapi.json",
    "/",
    "/campaigns/c",
    "/campaigns/c/review",
    "/runs/{run}",
];

pub fn commands_and_pages(report: &mut Report) {
    let [small, large] = [10, 1000].map(|tasks| {
        let project = Project::numbered(tasks);
        project.campaign(json!({"script": "echo new > a"}));
        let mut fleet = Fleet::start(project);
        fleet.add_worker(8);
        fleet.project.run().exits(0);
        let task = fleet.project.task("r000");
        let time = |work: &dyn Fn()| format!("{:.0} ms", median((0..3).map(|_| seconds(work).0 * 1e3)));
        let get = |path: &str| {
            let path = path
                .replace("{task}", task["task_id"].as_str().unwrap())
                .replace("{run}", task["run_id"].as_str().unwrap());
            assert_eq!(fleet.http("GET", &path, &fleet.project.env["MUSTER_TOKEN"], None).0, 200, "{path}");
        };
        let commands =
            COMMANDS.map(|command| time(&|| assert_ne!(fleet.project.muster(command).code, Some(2), "{command}")));
        [&commands[..], &PATHS.map(|path| time(&|| get(path)))].concat()
    });
    let names =
        COMMANDS.iter().map(|command| format!("`muster {command}`")).chain(PATHS.map(|path| format!("`GET {path}`")));
    for (name, (small, large)) in names.zip(small.iter().zip(&large)) {
        report.other(&[&name, small, large]);
    }
}
