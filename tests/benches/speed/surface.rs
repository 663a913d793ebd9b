//! The commands, endpoints and pages, on a small campaign and on a large one.

use muster_testkit::{
    Fleet, Project,
    forge::{Forge, Kind},
};
use serde_json::json;

use crate::{Report, median, seconds};

const READING: &[&str] = &[
    "status",
    "status c",
    "show c r000",
    "diff c",
    "review c --json",
    "export c",
    "plan campaign.yaml",
    "run campaign.yaml",
];
const PATHS: &[&str] = &[
    "/v1/campaigns",
    "/v1/campaigns/c",
    "/v1/campaigns/c/events",
    "/v1/campaigns/c/junit.xml",
    "/v1/campaigns/c/summary.md",
    "/v1/campaigns/c/report.html",
    "/v1/campaigns/c/review",
    "/v1/tasks?limit=1000",
    "/v1/tasks/{task}",
    "/v1/tasks/{task}/artifacts/change.patch",
    "/v1/tasks/{task}/artifacts/events.jsonl",
    "/v1/workers",
    "/metrics",
    "/openapi.json",
    "/",
    "/campaigns/c",
    "/campaigns/c/review",
    "/campaigns/c/review/{group}",
    "/runs/{run}",
];
/// In this order, each has something to do.
const CHANGING: &[&str] = &[
    "review c --approve {ticket}",
    "apply c",
    "retry c r000",
    "compare campaign.yaml variant.yaml --sample 5",
    "replay c r000",
    "run other.yaml --detach",
    "pause other",
    "resume other --detach",
    "cancel other",
    "delete c",
];

type Times = Vec<(String, f64)>;

fn command(project: &Project, arguments: &str) -> f64 {
    let (time, finished) = seconds(|| project.muster(arguments));
    assert_ne!(finished.code, Some(2), "{arguments}: {}", finished.stderr);
    time
}

fn add(report: &mut Report, sizes: &str, [small, large]: [Times; 2]) {
    small.into_iter().zip(large).for_each(|((name, small), (_, large))| report.other(&name, sizes, [small, large]));
}

pub fn commands_and_pages(report: &mut Report) {
    add(report, "10 and 1,000 tasks", [10, 1000].map(in_a_fleet));
}

fn in_a_fleet(tasks: usize) -> Times {
    let project = Project::numbered(tasks);
    project.campaign(json!({"name": "other", "script": "sleep 60"}));
    project.sh("mv campaign.yaml other.yaml");
    project.campaign(json!({"script": "echo new > a"}));
    project.write("variant.yaml", project.read("campaign.yaml").replace("new", "newer"));
    let mut fleet = Fleet::start(project);
    fleet.add_worker(8);
    let project = &fleet.project;
    project.run().exits(0);
    let (task, group) = (project.task("r000"), fleet.api("GET", "/v1/campaigns/c/review", None)["groups"][0].take());
    let blanks = [
        ("{task}", &task["task_id"]),
        ("{run}", &task["run_id"]),
        ("{group}", &group["id"]),
        ("{ticket}", &group["ticket"]),
    ];
    let fill =
        |text: &str| blanks.iter().fold(text.to_owned(), |text, (blank, it)| text.replace(blank, it.as_str().unwrap()));
    let get = |path: &str| {
        let (time, (status, _)) = seconds(|| fleet.http("GET", &fill(path), &project.env["MUSTER_TOKEN"], None));
        assert_eq!(status, 200, "{path}");
        time
    };
    let reading = READING.iter().map(|it| (format!("`muster {it}`"), median((0..3).map(|_| command(project, it)))));
    let getting = PATHS.iter().map(|path| (format!("`GET {path}`"), median((0..3).map(|_| get(path)))));
    let changing = CHANGING.iter().map(|it| (format!("`muster {it}`"), command(project, &fill(it))));
    reading.chain(getting).chain(changing).collect()
}

/// In local mode, against the stand-in for GitLab, which has no rate limit.
pub fn pull_requests(report: &mut Report) {
    let times = [10, 100].map(|repos| {
        let (mut project, forge) = (Project::default(), Forge::start(Kind::Gitlab));
        let names: Vec<String> = (0..repos).map(|number| format!("r{number:03}")).collect();
        names.iter().for_each(|name| forge.repo(name, &[], "echo old > a"));
        project.env.insert("FORGE_TOKEN".into(), forge.token.clone());
        project.write("muster.toml", forge.config() + "token_env = 'FORGE_TOKEN'");
        project.campaign(json!({
            "repos": [{"forge": "work", "org": forge.org}], "script": "echo new > a", "verify": "true",
            "pull_request": {"max_awaiting_checks": repos},
        }));
        let time = |arguments: &str| (format!("`muster {arguments}`"), command(&project, arguments));
        let mut times =
            ["doctor", "plan campaign.yaml", "run campaign.yaml", "publish c", "upkeep c"].map(time).to_vec();
        names.iter().step_by(2).for_each(|name| forge.check(name, "success", ""));
        times.extend(["merge c", "close c"].map(time));
        assert_eq!(
            project.muster("status c --json").json()["campaign"]["pull_requests"]["states"],
            json!({"merged": repos / 2, "closed": repos / 2})
        );
        times
    });
    add(report, "10 and 100 on a forge", times);
}
