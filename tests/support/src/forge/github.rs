//! The part of GitHub Enterprise Server's API that Muster uses.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

use super::{
    Request, Trait,
    stand_in::{Call, Pull, StandIn, USERS, refuse, reply, strings},
};
use crate::server::Plain;

pub(super) fn answer(state: &mut StandIn, call: &Call) -> Option<Plain> {
    let parts: Vec<&str> = call.parts.iter().map(String::as_str).collect();
    if let ("POST", ["api", "v3", "app", "installations", "7", "access_tokens"]) = (call.method, &parts[..]) {
        return Some(mint(state, call).unwrap_or_else(|| refuse(401, "The JSON web token is wrong")));
    }
    let Some(user) = state.user(call.seen) else { return Some(refuse(401, "Bad credentials")) };
    if parts == ["api", "graphql"] && call.body["query"].as_str()?.contains("markPullRequestReadyForReview") {
        let (id, place) = call.body["variables"]["id"].as_str()?.split_once('_')?;
        state.repos[id.parse::<usize>().ok()?].pulls[place.parse::<usize>().ok()?].shown.state = "open".into();
        return Some(reply(200, json!({"data": {"markPullRequestReadyForReview": {}}})));
    }
    let is_app = !call.seen.header("authorization").contains("token-of-");
    let repos = |ids: Vec<usize>, field| list(state, call, ids, field, |id| repository(state, id));
    Some(match (call.method, parts.strip_prefix(&["api", "v3"])?) {
        (_, ["user", ..]) if is_app => refuse(403, "Resource not accessible by integration"),
        ("GET", ["user"]) => (200, vec![("x-oauth-scopes", state.scopes.join(", "))], account(user).to_string().into()),
        ("GET", ["user", "repos"]) => repos(state.under("").collect(), ""),
        ("GET", ["installation", "repositories"]) if is_app => repos(state.under("").collect(), "repositories"),
        // Only public ones are here, and every repository is private.
        ("GET", ["users", _, "repos"]) => repos(Vec::new(), ""),
        ("GET", ["orgs", org, "repos"]) => {
            repos(Some(state.under(org).collect::<Vec<_>>()).filter(|it| !it.is_empty())?, "")
        }
        ("GET", ["search", "code"]) => {
            let (word, org) = call.query["q"].split_once(" org:")?;
            list(state, call, state.grep(org, word), "items", |id| json!({"repository": {"id": id}}))
        }
        (_, ["repos", owner, name, rest @ ..]) => {
            in_repository(state, call, state.id(&format!("{owner}/{name}"))?, rest)?
        }
        _ => return None,
    })
}

fn in_repository(state: &mut StandIn, call: &Call, id: usize, parts: &[&str]) -> Option<Plain> {
    let all = |items: Vec<Value>, field| list(state, call, items, field, |item| item);
    let check = |commit: &str| state.checks.get(commit);
    Some(match (call.method, parts) {
        ("GET", []) => reply(200, repository(state, id)),
        ("GET", ["branches"]) => all(Vec::from_iter((!state.is_empty(id)).then(|| json!({"name": "main"}))), ""),
        ("POST", ["forks"]) => {
            let owner = call.body["organization"].as_str().unwrap_or("bot");
            let name = format!("{owner}/{}", state.repos[id].name.split_once('/')?.1);
            let fork = state.id(&name).unwrap_or_else(|| state.add(&name, &[], Some(id)));
            reply(202, repository(state, fork))
        }
        ("GET", ["collaborators", user, "permission"]) => {
            reply(200, json!({"permission": if *user == "eve" { "read" } else { "write" }}))
        }
        ("GET", ["commits", _, "status"]) => reply(200, json!({"state": "pending", "statuses": [], "total_count": 0})),
        ("GET", ["commits", commit, "check-runs"]) => {
            let run = |(result, summary): &(String, String)| {
                let (status, conclusion) =
                    if result == "pending" { ("in_progress", None) } else { ("completed", Some(result)) };
                let output = json!({"title": null, "summary": summary, "text": null, "annotations_count": 1});
                json!({"id": 1, "name": "tests", "status": status, "conclusion": conclusion, "output": output})
            };
            // The one that counts is on the second page.
            let skipped =
                json!({"id": 2, "name": "deploy", "status": "completed", "conclusion": "skipped", "output": {}});
            all(check(commit).map_or(Vec::new(), |it| vec![skipped.clone(), skipped, run(it)]), "check_runs")
        }
        ("GET", ["check-runs", "1", "annotations"]) => {
            all(vec![json!({"path": "a", "start_line": 1, "message": "See the log"})], "")
        }
        ("GET", ["pulls"]) => {
            let wanted = |place: &usize| {
                let pull = &state.repos[id].pulls[*place].shown;
                let head = format!("{}:{}", pull.head_repo.split('/').next().unwrap(), pull.branch);
                let is_open = matches!(pull.state.as_str(), "open" | "draft");
                call.query["head"] == head && (is_open || call.query.get("state").is_some_and(|it| it == "all"))
            };
            let brief = |place| {
                let mut pull = request(state, id, place);
                pull.as_object_mut().unwrap().retain(|key, _| !key.starts_with("mergeable") && key != "merged");
                pull
            };
            all((0..state.repos[id].pulls.len()).filter(wanted).map(brief).collect(), "")
        }
        ("POST", ["pulls"]) => open(state, id, &call.body)?,
        (_, [kind @ ("pulls" | "issues"), number, rest @ ..]) => {
            let place = state.repos[id].place(number)?;
            in_request(state, call, (id, place), kind, rest)?
        }
        _ => return None,
    })
}

fn open(state: &mut StandIn, id: usize, body: &Value) -> Option<Plain> {
    let (repo, head) = (&state.repos[id], body["head"].as_str()?);
    let (head_repo, branch) = match head.split_once(':') {
        Some((owner, branch)) => (format!("{owner}/{}", repo.name.split_once('/')?.1), branch),
        None => (repo.name.clone(), head),
    };
    let shown = Request {
        number: repo.pulls.len() as u64 + 1,
        state: if body["draft"] == true { "draft" } else { "open" }.into(),
        title: body["title"].as_str()?.into(),
        body: body["body"].as_str()?.into(),
        head_repo,
        branch: branch.into(),
        base: body["base"].as_str()?.into(),
        ..Request::default()
    };
    let problem = match () {
        () if state.has_open(id, &shown) => "A pull request already exists for this branch",
        () if shown.body.chars().count() > 65_536 => "The body is too long",
        () if state.head(id, &shown).0.is_empty() => "The head is not a branch",
        () => {
            state.repos[id].pulls.push(Pull { shown, ..Pull::default() });
            return Some(reply(201, request(state, id, state.repos[id].pulls.len() - 1)));
        }
    };
    Some(reply(422, json!({"message": "Validation Failed", "errors": [{"message": problem}]})))
}

fn in_request(
    state: &mut StandIn,
    call: &Call,
    (id, place): (usize, usize),
    kind: &str,
    parts: &[&str],
) -> Option<Plain> {
    let (body, Pull { shown, approves, comments }) = (&call.body, &mut state.repos[id].pulls[place]);
    let known =
        |key: &str| strings(&body[key]).into_iter().filter(|name| USERS.contains(&name.as_str())).collect::<Vec<_>>();
    let add = |list: &mut Vec<String>, names: Vec<String>| {
        list.retain(|name| !names.contains(name));
        list.extend(names);
    };
    match (call.method, kind, parts) {
        ("GET", "pulls", []) => {}
        ("PATCH", "pulls", []) => {
            for (key, field) in [("title", &mut shown.title), ("body", &mut shown.body), ("state", &mut shown.state)] {
                body[key].as_str().into_iter().for_each(|value| *field = value.into());
            }
        }
        ("POST", "issues", ["labels"]) => {
            add(&mut shown.labels, strings(&body["labels"]));
            return Some(reply(200, shown.labels.iter().map(|name| json!({"name": name})).collect()));
        }
        ("POST", "issues", ["assignees"]) => add(&mut shown.assignees, known("assignees")),
        ("POST", "pulls", ["requested_reviewers"]) if known("reviewers") != strings(&body["reviewers"]) => {
            return Some(refuse(422, "Only collaborators can be asked for a review"));
        }
        ("POST", "pulls", ["requested_reviewers"]) => add(&mut shown.reviewers, known("reviewers")),
        ("PUT", "pulls", ["merge"]) => {
            let merged = state.merge(id, place, &body["sha"], body["merge_method"] == "squash");
            return Some(merged.err().unwrap_or(reply(200, json!({"merged": true}))));
        }
        ("GET", "pulls", ["reviews"]) => {
            let word = |approves| if approves { "APPROVED" } else { "CHANGES_REQUESTED" };
            let review = approves.map(|it| json!({"id": 1, "user": account("alice"), "state": word(it), "body": ""}));
            return Some(reply(200, review.into_iter().collect()));
        }
        ("GET", _, ["comments"]) => {
            let own = comments.clone().into_iter().zip(1..).filter(|((.., on_line), _)| *on_line == (kind == "pulls"));
            return Some(list(
                state,
                call,
                own.collect(),
                "",
                |((user, words, on_line), id)| json!({"id": id, "user": account(&user), "body": words, "path": on_line.then_some("a"), "line": on_line.then_some(1)}),
            ));
        }
        _ => return None,
    }
    Some(reply(200, request(state, id, place)))
}

fn list<T>(state: &StandIn, call: &Call, all: Vec<T>, field: &str, show: impl Fn(T) -> Value) -> Plain {
    let total = all.len();
    let (items, next) = state.page(call, all);
    let items: Value = items.into_iter().map(show).collect();
    let timed_out = field == "items" && state.search_times_out;
    let mut answer = reply(
        200,
        if field.is_empty() {
            items
        } else {
            json!({"total_count": total, "incomplete_results": timed_out, field: items})
        },
    );
    let (host, path) = (call.seen.header("host"), call.seen.path.split("&page=").next().unwrap());
    answer.1.extend(next.map(|page| ("link", format!("<http://{host}{path}&page={page}>; rel=\"next\""))));
    answer
}

fn account(name: &str) -> Value {
    json!({"login": name, "id": USERS.iter().position(|user| *user == name)})
}

fn repository(state: &StandIn, id: usize) -> Value {
    let repo = &state.repos[id];
    json!({
        "id": id, "full_name": repo.name, "archived": repo.traits.contains(&Trait::Archived), "fork": repo.parent.is_some(),
        "parent": repo.parent.map(|id| repository(state, id)), "topics": repo.topics(), "language": state.language(id),
        // It is in KiB, and is worked out only now and then.
        "size": u8::from(repo.listed_only), "allow_merge_commit": true, "allow_squash_merge": true,
    })
}

fn request(state: &StandIn, id: usize, place: usize) -> Value {
    let Pull { shown, approves, .. } = &state.repos[id].pulls[place];
    let ((head, tree), merged) = (state.head(id, shown), shown.state == "merged");
    let blocked = state.protected && *approves != Some(true);
    json!({
        "number": shown.number, "node_id": format!("{id}_{place}"), "title": shown.title, "body": shown.body,
        "html_url": format!("https://github.test/{}/pull/{}", state.repos[id].name, shown.number),
        "state": if merged || shown.state == "closed" { "closed" } else { "open" }, "draft": shown.state == "draft",
        "merged": merged, "merged_at": merged.then_some("2027-01-01T00:00:00Z"), "mergeable": tree.is_some(),
        "mergeable_state": if tree.is_none() { "dirty" } else if blocked { "blocked" } else { "clean" },
        "head": {"sha": head, "ref": shown.branch}, "base": {"ref": shown.base},
        "assignees": shown.assignees.iter().map(|name| account(name)).collect::<Value>(),
    })
}

/// For the App 42, if its proof is signed and in date.
fn mint(state: &mut StandIn, call: &Call) -> Option<Plain> {
    let (signed, mark) = call.seen.header("authorization").strip_prefix("Bearer ")?.rsplit_once('.')?;
    let key = RsaKeyPair::from_der(PrivateKeyDer::from_pem_slice(state.app_key.as_bytes()).ok()?.secret_der()).ok()?;
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public().as_ref());
    public.verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(mark).ok()?).ok()?;
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()?;
    let now = Timestamp::now().as_second();
    let in_date = claims["iat"].as_i64()? <= now && (now..=now + 600).contains(&claims["exp"].as_i64()?);
    (claims["iss"] == "42" && in_date).then(|| {
        state.minted.push(format!("ghs_{}", fastrand::u64(..)));
        let mut permissions =
            json!({"contents": "write", "pull_requests": "write", "checks": "read", "statuses": "read"});
        if state.scopes.contains(&"workflow") {
            permissions["workflows"] = "write".into();
        }
        let expires_at = Timestamp::from_second(now + state.token_life).unwrap();
        reply(201, json!({"token": state.minted.last(), "expires_at": expires_at, "permissions": permissions}))
    })
}
