//! A real Gitea. Tests that run at the same time share one, each with an organisation of its own.

use std::{
    collections::HashMap,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::{Arc, Mutex, Weak},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Request, Site, Trait};
use crate::{
    Process,
    fleet::http,
    server::{Plain, Seen, free_port},
    sh, wait_until,
};

/// Gitea refuses to run as root.
const GITEA: &str = "if [ $(id -u) = 0 ]; then chown -R nobody .; as='setpriv --reuid=65534 --regid=65534 --clear-groups env USER=nobody'; fi; \
                     gitea() { HOME=$PWD $1 $as ./gitea -w $PWD -c $PWD/app.ini \"${@:2}\"; }";
const SCOPES: &str = "write:organization,write:repository,write:issue,write:user";
const PASSED_ON: [&str; 4] = ["content-type", "link", "x-total-count", "www-authenticate"];

pub struct Gitea {
    _process: Process,
    port: u16,
    tokens: HashMap<&'static str, String>,
    _folder: TempDir,
}

impl Gitea {
    pub fn shared(org: &str) -> Arc<Self> {
        static RUNNING: Mutex<Weak<Gitea>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let gitea = running.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = Arc::downgrade(&gitea);
        gitea.api("alice", "POST", "/orgs", json!({"username": org}));
        let units = json!({"repo.code": "read", "repo.pulls": "read", "repo.issues": "read"});
        let readers = json!({"name": "readers", "includes_all_repositories": true, "units_map": units});
        let team = gitea.api("alice", "POST", &format!("/orgs/{org}/teams"), readers)["id"].take();
        for user in ["bot", "eve"] {
            gitea.api("alice", "PUT", &format!("/teams/{team}/members/{user}"), Value::Null);
        }
        gitea
    }

    fn start() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let ini = format!(include_str!("../../../fixtures/gitea.ini"), port = port);
        let quick = "[api]\nMAX_RESPONSE_ITEMS = 2\n[actions]\nENABLED = false\n[log]\nLEVEL = Warn\n";
        std::fs::write(folder.path().join("app.ini"), ini + quick).unwrap();
        sh(folder.path(), "chmod 755 .; cp -L $(command -v gitea) gitea");
        let process =
            Process::start(Command::new("bash").args(["-c", &format!("{GITEA}; gitea exec web")]).current_dir(&folder));
        wait_until("Gitea answers", || http("GET", &format!("http://127.0.0.1:{port}/api/healthz"), "", None).0 == 200);
        let token = |user| {
            let options = format!("--username {user} --password long-password --email {user}@example.invalid");
            let create = format!("admin user create {options} --must-change-password=false --access-token");
            let said = sh(
                folder.path(),
                &format!(
                    "{}; gitea '' {create} --access-token-scopes {SCOPES}",
                    GITEA.replace("chown -R nobody .;", "")
                ),
            );
            (user, said.split_whitespace().find(|word| word.len() == 40).unwrap().to_owned())
        };
        Self { _process: process, port, tokens: ["alice", "bot", "eve"].map(token).into(), _folder: folder }
    }

    #[track_caller]
    fn api(&self, user: &str, method: &str, path: &str, body: Value) -> Value {
        let url = format!("http://127.0.0.1:{}/api/v1{path}", self.port);
        let (status, text) = http(method, &url, &self.tokens[user], Some(&body).filter(|body| !body.is_null()));
        assert_eq!(status / 100, 2, "{method} {path}: {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }
}

impl Site for Gitea {
    /// By HTTP/1.0, so that the answer has no chunks and ends with the connection.
    fn answer(&self, request: &Seen, body: &[u8]) -> Plain {
        let mut head = format!("{} {} HTTP/1.0\r\ncontent-length: {}\r\n", request.method, request.path, body.len());
        for name in ["host", "authorization", "content-type", "content-encoding", "git-protocol"] {
            head.extend(request.headers.contains_key(name).then(|| format!("{name}: {}\r\n", request.header(name))));
        }
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), Vec::new());
        stream.write_all(&[head.as_bytes(), b"\r\n", body].concat()).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let (head, body) = super::stand_in::split_head(&answer);
        let header = |line: &str| {
            let (name, value) = line.split_once(": ")?;
            Some((PASSED_ON.into_iter().find(|known| known.eq_ignore_ascii_case(name))?, value.to_owned()))
        };
        (head[9..12].parse().unwrap(), head.lines().filter_map(header).collect(), body)
    }

    fn token_of(&self, user: &str) -> String {
        self.tokens[user].clone()
    }

    fn create(&self, repo: &str, traits: &[Trait]) {
        let (owner, name) = repo.split_once('/').unwrap();
        let (path, body) = match traits.first() {
            Some(Trait::ForkOf(parent)) => {
                (format!("/repos/{owner}/{parent}/forks"), json!({"organization": owner, "name": name}))
            }
            _ => {
                let path = if owner == "alice" { "/user/repos".into() } else { format!("/orgs/{owner}/repos") };
                (path, json!({"name": name, "private": true, "default_branch": "main"}))
            }
        };
        self.api("alice", "POST", &path, body);
        if !traits.contains(&Trait::ReadOnly) {
            self.api("alice", "PUT", &format!("/repos/{repo}/collaborators/bot"), json!({"permission": "write"}));
        }
        for it in traits {
            if let Trait::Topic(topic) = it {
                self.api("alice", "PUT", &format!("/repos/{repo}/topics/{topic}"), Value::Null);
            }
        }
    }

    fn await_content(&self, repo: &str) {
        wait_until("it is not empty", || {
            self.api("alice", "GET", &format!("/repos/{repo}"), Value::Null)["empty"] == false
        });
    }

    fn archive(&self, repo: &str) {
        self.api("alice", "PATCH", &format!("/repos/{repo}"), json!({"archived": true}));
    }

    fn requests(&self, repo: &str) -> Vec<Request> {
        let page = |page| {
            self.api("alice", "GET", &format!("/repos/{repo}/pulls?state=all&sort=oldest&page={page}"), Value::Null)
        };
        let pages = (1..).map(|number| page(number).as_array().unwrap().clone()).take_while(|page| !page.is_empty());
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let names = |list: &Value, key: &str| list.as_array().into_iter().flatten().map(|it| text(&it[key])).collect();
        let request = |pull: Value| Request {
            number: pull["number"].as_u64().unwrap(),
            state: ["merged", "draft"].into_iter().find(|it| pull[it] == true).map_or(text(&pull["state"]), Into::into),
            title: text(&pull["title"]).trim_start_matches("WIP: ").into(),
            body: text(&pull["body"]),
            head_repo: text(&pull["head"]["repo"]["full_name"]),
            branch: text(&pull["head"]["label"]),
            base: text(&pull["base"]["ref"]),
            labels: names(&pull["labels"], "name"),
            reviewers: names(&pull["requested_reviewers"], "login"),
            assignees: names(&pull["assignees"], "login"),
        };
        pages.flatten().map(request).collect()
    }

    fn check(&self, repo: &str, commit: &str, state: &str, summary: &str) {
        // Enough for a second page.
        for (context, state) in [("tests", state), ("lint", "success"), ("build", "success")] {
            let status = json!({"state": state, "context": context, "description": summary});
            self.api("alice", "POST", &format!("/repos/{repo}/statuses/{commit}"), status);
        }
    }

    fn review(&self, repo: &str, number: u64, approves: bool, words: &str) {
        let review = match approves {
            true => json!({"event": "APPROVED", "body": words}),
            false => {
                json!({"event": "REQUEST_CHANGES", "body": "See the line", "comments": [{"path": "a", "new_position": 1, "body": words}]})
            }
        };
        self.api("alice", "POST", &format!("/repos/{repo}/pulls/{number}/reviews"), review);
    }

    fn comment(&self, repo: &str, number: u64, user: &str, words: &str) {
        self.api(user, "POST", &format!("/repos/{repo}/issues/{number}/comments"), json!({"body": words}));
    }

    fn edit(&self, repo: &str, number: u64, body: &str) {
        self.api("alice", "PATCH", &format!("/repos/{repo}/pulls/{number}"), json!({"body": body}));
    }

    fn close(&self, repo: &str, number: u64) {
        self.api("alice", "PATCH", &format!("/repos/{repo}/pulls/{number}"), json!({"state": "closed"}));
    }

    fn open_issue(&self, repo: &str) -> u64 {
        self.api("alice", "POST", &format!("/repos/{repo}/issues"), json!({"title": "A ticket"}))["number"]
            .as_u64()
            .unwrap()
    }

    fn is_closed(&self, repo: &str, issue: u64) -> bool {
        self.api("alice", "GET", &format!("/repos/{repo}/issues/{issue}"), Value::Null)["state"] == "closed"
    }
}
