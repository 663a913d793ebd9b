//! The part of GitLab's API that Muster uses.

use serde_json::{Value, json};

use super::{
    Request, Trait,
    stand_in::{Call, Pull, StandIn, USERS, refuse, reply},
};
use crate::server::Plain;

pub(super) fn answer(state: &mut StandIn, call: &Call) -> Option<Plain> {
    let parts: Vec<&str> = call.parts.iter().map(String::as_str).collect();
    let Some(user) = state.user(call.seen) else { return Some(refuse(401, "401 Unauthorized")) };
    let is_set = |key: &str| call.query.get(key).is_some_and(|it| it == "true");
    let projects = |ids: Vec<usize>| list(state, call, ids, |id| project(state, id));
    Some(match (call.method, parts.strip_prefix(&["api", "v4"])?) {
        ("GET", ["user"]) => reply(200, account(user)),
        ("GET", ["users"]) => {
            reply(200, USERS.into_iter().filter(|it| call.query["username"] == *it).map(account).collect())
        }
        ("GET", ["personal_access_tokens", "self"]) => reply(200, json!({"scopes": state.scopes, "active": true})),
        ("GET", ["projects"]) if is_set("membership") => projects(state.under("").collect()),
        ("GET", ["users", user, "projects"]) => projects(state.under(user).collect()),
        ("GET", ["groups", group, "projects"]) => {
            state.under(group).next()?;
            let is_own =
                |id: &usize| is_set("include_subgroups") || !state.repos[*id].name[group.len() + 1..].contains('/');
            // Alice shares hers with the group.
            let shared = state.under("alice").filter(|_| call.query.get("with_shared").is_none_or(|it| it == "true"));
            projects(state.under(group).filter(is_own).chain(shared).collect())
        }
        ("GET", ["groups", _, "search"]) if state.search_times_out => refuse(408, "Request timed out"),
        ("GET", ["groups", group, "search"]) if call.query["scope"] == "blobs" => {
            list(state, call, state.grep(group, &call.query["search"]), |id| json!({"project_id": id}))
        }
        (_, ["projects", name, rest @ ..]) => in_project(state, call, state.id(name).or(name.parse().ok())?, rest)?,
        _ => return None,
    })
}

fn in_project(state: &mut StandIn, call: &Call, id: usize, parts: &[&str]) -> Option<Plain> {
    Some(match (call.method, parts) {
        ("GET", []) => reply(200, project(state, id)),
        ("GET", ["languages"]) => {
            reply(200, state.language(id).map_or(json!({}), |main| json!({"Shell": 10.5, main: 89.5})))
        }
        ("GET", ["members", "all", user]) => reply(200, json!({"access_level": if *user == "2" { 20 } else { 30 }})),
        ("POST", ["fork"]) => {
            let owner = call.body["namespace_path"].as_str().unwrap_or("bot");
            let name = format!("{owner}/{}", state.repos[id].name.rsplit_once('/')?.1);
            if state.id(&name).is_some() {
                return Some(reply(409, json!({"message": {"path": ["has already been taken"]}})));
            }
            let fork = state.add(&name, &[], Some(id));
            reply(201, project(state, fork))
        }
        ("GET", ["repository", "commits", commit, "statuses"]) => {
            let job = |(result, summary): &(String, String)| json!({"id": 1, "name": "tests", "status": status(result), "description": summary, "allow_failure": false});
            reply(200, state.checks.get(*commit).map(job).into_iter().collect())
        }
        ("GET", ["jobs", "1", "trace"]) => (200, Vec::new(), b"a:1: See the log".into()),
        ("GET", ["merge_requests"]) => {
            let pulls = &state.repos[id].pulls;
            let wanted = (0..pulls.len()).filter(|it| pulls[*it].shown.branch == call.query["source_branch"]);
            list(state, call, wanted.collect(), |place| request(state, id, place))
        }
        ("POST", ["merge_requests"]) => {
            let target = call.body["target_project_id"].as_u64().map_or(id, |id| id as usize);
            let mut shown = Request {
                number: state.repos[target].pulls.len() as u64 + 1,
                state: "open".into(),
                head_repo: state.repos[id].name.clone(),
                branch: call.body["source_branch"].as_str()?.into(),
                base: call.body["target_branch"].as_str()?.into(),
                ..Request::default()
            };
            change(&mut shown, &call.body);
            if state.has_open(target, &shown) {
                return Some(reply(409, json!({"message": ["This branch has an open merge request already"]})));
            }
            state.repos[target].pulls.push(Pull { shown, ..Pull::default() });
            reply(201, request(state, target, state.repos[target].pulls.len() - 1))
        }
        (_, ["merge_requests", number, rest @ ..]) => {
            let place = state.repos[id].place(number)?;
            in_request(state, call, (id, place), rest)?
        }
        _ => return None,
    })
}

fn in_request(state: &mut StandIn, call: &Call, (id, place): (usize, usize), parts: &[&str]) -> Option<Plain> {
    let Pull { approves, comments, .. } = state.repos[id].pulls[place].clone();
    let by_alice = |given: bool, item: Value| Vec::from_iter((approves == Some(given)).then_some(item));
    match (call.method, parts) {
        ("GET", []) => {}
        ("PUT", []) => change(&mut state.repos[id].pulls[place].shown, &call.body),
        ("PUT", ["merge"]) => {
            if let Err(refusal) = state.merge(id, place, &call.body["sha"], call.body["squash"] == true) {
                return Some(refusal);
            }
        }
        ("GET", ["approvals"]) => {
            return Some(reply(200, json!({"approved_by": by_alice(true, json!({"user": account("alice")}))})));
        }
        ("GET", ["reviewers"]) => {
            return Some(reply(
                200,
                by_alice(false, json!({"user": account("alice"), "state": "requested_changes"})).into(),
            ));
        }
        ("GET", ["notes"]) => {
            let system = ("alice".to_owned(), "added 1 commit".to_owned(), false);
            return Some(list(
                state,
                call,
                [system].into_iter().chain(comments).zip(0..).collect(),
                |((user, words, on_line), id)| {
                    let position = on_line.then(|| json!({"new_path": "a", "new_line": 1}));
                    json!({"id": id, "author": account(&user), "body": words, "system": id == 0, "position": position})
                },
            ));
        }
        _ => return None,
    }
    Some(reply(200, request(state, id, place)))
}

fn change(shown: &mut Request, body: &Value) {
    if let Some(title) = body["title"].as_str() {
        shown.title = title.trim_start_matches("Draft: ").into();
        shown.state = if title.starts_with("Draft: ") { "draft" } else { "open" }.into();
    }
    shown.body = body["description"].as_str().unwrap_or(&shown.body).into();
    // The second is a quick action.
    if body["state_event"] == "close" || shown.body.lines().any(|line| line.trim_end() == "/close") {
        shown.state = "closed".into();
    }
    for label in body["add_labels"].as_str().into_iter().flat_map(|labels| labels.split(',')) {
        shown.labels.retain(|it| it != label);
        shown.labels.push(label.into());
    }
    for (key, names) in [("reviewer_ids", &mut shown.reviewers), ("assignee_ids", &mut shown.assignees)] {
        if let Some(ids) = body[key].as_array() {
            *names = ids.iter().map(|id| USERS[id.as_u64().unwrap() as usize].into()).collect();
        }
    }
}

/// Without `Link` or a total, as GitLab gives long lists.
fn list<T>(state: &StandIn, call: &Call, all: Vec<T>, show: impl Fn(T) -> Value) -> Plain {
    let (items, next) = state.page(call, all);
    let mut answer = reply(200, items.into_iter().map(show).collect());
    answer.1.push(("x-next-page", next.map(|page| page.to_string()).unwrap_or_default()));
    answer
}

fn account(name: &str) -> Value {
    json!({"username": name, "name": name.to_uppercase(), "id": USERS.iter().position(|user| *user == name)})
}

fn status(result: &str) -> &str {
    if result == "failure" { "failed" } else { result }
}

fn project(state: &StandIn, id: usize) -> Value {
    let repo = &state.repos[id];
    let mut project = json!({
        "id": id, "path_with_namespace": repo.name, "archived": repo.traits.contains(&Trait::Archived),
        "topics": repo.topics(), "empty_repo": state.is_empty(id), "squash_option": "default_off",
    });
    if let Some(parent) = repo.parent {
        project["forked_from_project"] = json!({"id": parent, "path_with_namespace": state.repos[parent].name});
    }
    project
}

fn request(state: &StandIn, id: usize, place: usize) -> Value {
    let Pull { shown, approves, .. } = &state.repos[id].pulls[place];
    let ((head, tree), draft) = (state.head(id, shown), shown.state == "draft");
    let pipeline =
        state.checks.get(&head).map(|(result, _)| json!({"project_id": id, "sha": head, "status": status(result)}));
    let accounts = |names: &[String]| names.iter().map(|name| account(name)).collect::<Value>();
    let blocked = state.protected && *approves != Some(true);
    json!({
        "id": 1000 + place, "iid": shown.number, "description": shown.body, "draft": draft,
        "title": format!("{}{}", if draft { "Draft: " } else { "" }, shown.title),
        "web_url": format!("https://gitlab.test/{}/-/merge_requests/{}", state.repos[id].name, shown.number),
        "state": if draft || shown.state == "open" { "opened" } else { &shown.state },
        "sha": head, "target_branch": shown.base, "source_project_id": state.id(&shown.head_repo), "head_pipeline": pipeline,
        "has_conflicts": tree.is_none(),
        "detailed_merge_status": if tree.is_none() { "conflict" } else if blocked { "not_approved" } else { "mergeable" },
        "labels": shown.labels, "reviewers": accounts(&shown.reviewers), "assignees": accounts(&shown.assignees),
    })
}
