//! What the API says of a store, and how two such accounts differ.

use muster_proto::status::Reason;
use muster_testkit::{Project, fleet::http, process::Signal, project::short_name, wait_until};
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value, json};

/// By campaign: itself, its review, its recipes, and by name each task with the patch and the log of each of its runs.
pub fn ask(project: &Project) -> Value {
    let pages = project.start("ui");
    wait_until("it serves", || pages.stderr().contains("Ctrl-C"));
    let address: Value = serde_json::from_str(&project.read(".muster/address.json")).unwrap();
    let text = |path: &str| {
        let (status, body) =
            http("GET", &format!("{}/v1/{path}", word(&address["url"])), word(&address["token"]), None);
        assert_eq!(status, 200, "{path}: {body}");
        body
    };
    let get = |path: &str| serde_json::from_str::<Value>(&text(path)).unwrap();
    let task = |task: &Value| {
        let run = |run: &Value| {
            let file = |name| text(&format!("tasks/{}/artifacts/{name}?run={}", word(&task["task_id"]), word(run)));
            let kind = |line| word(&serde_json::from_str::<Value>(line).unwrap()["event"]).to_owned();
            let log = file("events.jsonl");
            json!({"patch": shortened(file("change.patch")), "events": log.lines().map(kind).collect::<Vec<_>>().join(" ")})
        };
        let runs = list(&task["earlier_runs"]).chain([&task["run_id"]]).filter(|run| !run.is_null());
        (short_name(task).to_owned(), json!({"task": task, "runs": runs.map(run).collect::<Value>()}))
    };
    let campaign = |campaign: &Value| {
        let name = word(&campaign["name"]);
        let recipes = list(&campaign["learning"]["recipes"]).filter(|recipe| recipe["state"] == "admitted");
        let all = json!({
            "campaign": campaign,
            "review": get(&format!("campaigns/{name}/review")),
            "recipes": recipes.map(|it| text(&format!("campaigns/{name}/recipes/{}", it["number"]))).collect::<Value>(),
            "tasks": list(&get(&format!("tasks?campaign={name}"))["items"]).map(task).collect::<Map<_, _>>(),
        });
        (name.to_owned(), all)
    };
    let answers = list(&get("campaigns")["items"]).map(campaign).collect();
    pages.signal(Signal::INT);
    pages.wait().exits(0);
    answers
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn shortened(patch: String) -> String {
    if patch.len() < 10_000 { patch } else { format!("SHA-256 {}", hex::encode(digest(&SHA256, patch.as_bytes()))) }
}

/// Format 1 made its fingerprints in another way, and called a task without a baseline or a profile `skipped`.
pub fn since_format_1(mut answers: Value) -> Value {
    let remove = |value: &mut Value, key| value.as_object_mut().unwrap().remove(key);
    for all in answers.as_object_mut().unwrap().values_mut() {
        remove(&mut all["campaign"], "fingerprint");
        // Advice is not stored, and each release may word it better.
        for failures in all["review"]["failures"].as_array_mut().unwrap() {
            remove(failures, "advice");
        }
        let mut counts = Map::new();
        for task in all["tasks"].as_object_mut().unwrap().values_mut().map(|it| &mut it["task"]) {
            remove(task, "fingerprint");
            let reason: Option<Reason> = serde_json::from_value(task["reason"].clone()).unwrap();
            if let Some(reason @ (Reason::BaselineFailed | Reason::NoProfile)) = reason {
                task["status"] = json!(reason.status());
            }
            let count = counts.entry(word(&task["status"])).or_insert(json!(0));
            *count = json!(count.as_u64().unwrap() + 1);
        }
        all["campaign"]["counts"] = counts.into();
    }
    // This list has a task without a profile only if that is a failure.
    remove(&mut answers["profiles"]["review"], "failures");
    answers
}

/// Each value of `old` that `new` lacks or has changed. An object may have gained keys.
pub fn differences(path: &str, old: &Value, new: &Value) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(_)) => {
            old.iter().flat_map(|(key, old)| differences(&format!("{path}/{key}"), old, &new[key])).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let pairs = old.iter().zip(new).enumerate();
            pairs.flat_map(|(place, (old, new))| differences(&format!("{path}/{place}"), old, new)).collect()
        }
        _ => Vec::from_iter((old != new).then(|| format!("{path} was {old}, and is {new}"))),
    }
}
