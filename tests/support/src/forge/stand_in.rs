//! What the stand-ins for GitHub and GitLab share: their state, and real git behind HTTP.

use std::{collections::HashMap, path::PathBuf, process::Command, sync::Mutex};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Kind, Request, Site, Trait, github, gitlab};
use crate::{
    server::{Plain, Seen},
    sh,
};

/// An account's id is its place here.
pub const USERS: [&str; 3] = ["alice", "bot", "eve"];

pub struct StandIn {
    kind: Kind,
    folder: TempDir,
    /// A repository's id is its place here.
    pub(super) repos: Vec<Repo>,
    /// By commit: the state and the summary.
    pub(super) checks: HashMap<String, (String, String)>,
    pub page_size: usize,
    pub scopes: Vec<&'static str>,
    pub search_times_out: bool,
    /// Whether a merge needs an approval.
    pub protected: bool,
    /// A GitHub App's private key, the seconds that its tokens last, and those that are valid.
    pub app_key: String,
    pub token_life: i64,
    pub minted: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct Repo {
    pub name: String,
    pub traits: Vec<Trait>,
    pub parent: Option<usize>,
    /// It has no git behind it.
    pub listed_only: bool,
    pub pulls: Vec<Pull>,
    /// Whether each issue is closed.
    pub issues: Vec<bool>,
}

#[derive(Clone, Default)]
pub(super) struct Pull {
    pub shown: Request,
    pub approves: Option<bool>,
    /// The author, the words, and whether they are about a line.
    pub comments: Vec<(String, String, bool)>,
}

/// One request to the API.
pub(super) struct Call<'a> {
    pub method: &'a str,
    pub parts: Vec<String>,
    pub query: HashMap<String, String>,
    pub body: Value,
    pub seen: &'a Seen,
}

pub(super) fn reply(status: u16, body: Value) -> Plain {
    (status, vec![("content-type", "application/json".into())], body.to_string().into())
}

pub(super) fn refuse(status: u16, message: &str) -> Plain {
    reply(status, json!({"message": message}))
}

pub(super) fn split_head(answer: &[u8]) -> (String, Vec<u8>) {
    let end = answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
    (String::from_utf8_lossy(&answer[..end]).into(), answer[end + 4..].to_vec())
}

pub(super) fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|it| it.as_str().unwrap().into()).collect()
}

impl Repo {
    /// The place in `pulls` of the one with this number.
    pub fn place(&self, number: &str) -> Option<usize> {
        number.parse::<usize>().ok()?.checked_sub(1).filter(|place| *place < self.pulls.len())
    }

    pub fn topics(&self) -> Vec<&str> {
        self.traits.iter().filter_map(|it| if let Trait::Topic(topic) = it { Some(*topic) } else { None }).collect()
    }
}

impl StandIn {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            kind,
            folder: TempDir::new().unwrap(),
            repos: Vec::new(),
            checks: HashMap::new(),
            page_size: 2,
            scopes: vec!["repo", "workflow", "api"],
            search_times_out: false,
            protected: false,
            app_key: String::new(),
            token_life: 3600,
            minted: Vec::new(),
        }
    }

    pub fn list_only(&mut self, names: impl Iterator<Item = String>) {
        self.repos.extend(names.map(|name| Repo { name, listed_only: true, ..Repo::default() }));
    }

    fn path(&self, id: usize) -> PathBuf {
        self.folder.path().join(format!("{}.git", self.repos[id].name))
    }

    /// Empty if it fails.
    pub(super) fn git(&self, id: usize, script: &str) -> String {
        if self.repos[id].listed_only {
            return String::new();
        }
        sh(&self.path(id), &format!("({script}) 2>/dev/null || true")).trim().into()
    }

    pub(super) fn id(&self, name: &str) -> Option<usize> {
        self.repos.iter().position(|repo| repo.name == name)
    }

    pub(super) fn add(&mut self, name: &str, traits: &[Trait], parent: Option<usize>) -> usize {
        let make = parent
            .map_or("init -q --bare --template= -b main".into(), |id| format!("clone -q --bare {:?}", self.path(id)));
        sh(self.folder.path(), &format!("git {make} {name}.git; git -C {name}.git config uploadpack.allowFilter true"));
        let traits = traits.iter().copied().filter(|it| *it != Trait::Archived).collect();
        self.repos.push(Repo { name: name.into(), traits, parent, ..Repo::default() });
        self.repos.len() - 1
    }

    pub(super) fn is_empty(&self, id: usize) -> bool {
        !self.repos[id].listed_only && self.git(id, "git branch").is_empty()
    }

    pub(super) fn language(&self, id: usize) -> Option<&'static str> {
        self.git(id, "git ls-tree --name-only HEAD").contains(".py").then_some("Python")
    }

    /// The repositories under `owner` whose code has `word`.
    pub(super) fn grep(&self, owner: &str, word: &str) -> Vec<usize> {
        self.under(owner).filter(|id| !self.git(*id, &format!("git grep -l {word} HEAD")).is_empty()).collect()
    }

    pub(super) fn under(&self, owner: &str) -> impl Iterator<Item = usize> {
        let prefix = if owner.is_empty() { String::new() } else { format!("{owner}/") };
        (0..self.repos.len()).filter(move |id| self.repos[*id].name.starts_with(&prefix))
    }

    /// The asked page of `all`, and the number of the next.
    pub(super) fn page<T>(&self, call: &Call, all: impl IntoIterator<Item = T>) -> (Vec<T>, Option<usize>) {
        let number = |key: &str, usual: usize| call.query.get(key).map_or(usual, |it| it.parse().unwrap());
        let (page, size) = (number("page", 1), number("per_page", 20).min(self.page_size));
        let mut rest = all.into_iter().skip((page - 1) * size);
        (rest.by_ref().take(size).collect(), rest.next().map(|_| page + 1))
    }

    /// The request's newest commit, and the tree of its merge unless that conflicts.
    pub(super) fn head(&self, id: usize, pull: &Request) -> (String, Option<String>) {
        let (from, own) = (self.path(self.id(&pull.head_repo).unwrap()), format!("refs/pull/{}/head", pull.number));
        let merge = format!("tree=$(git merge-tree --write-tree {} {own}) && echo $tree", pull.base);
        let said = self.git(
            id,
            &format!("git fetch -q {from:?} +{}:{own} || true; git rev-parse -q --verify {own}; {merge}", pull.branch),
        );
        let mut lines = said.lines().map(str::to_owned);
        (lines.next().unwrap_or_default(), lines.next())
    }

    pub(super) fn has_open(&self, id: usize, new: &Request) -> bool {
        let same = |it: &Request| (&it.head_repo, &it.branch, &it.base) == (&new.head_repo, &new.branch, &new.base);
        self.repos[id].pulls.iter().any(|it| same(&it.shown) && matches!(it.shown.state.as_str(), "open" | "draft"))
    }

    /// Whatever the checks say, as a forge without rules for the branch does.
    pub(super) fn merge(&mut self, id: usize, place: usize, pinned: &Value, squash: bool) -> Result<(), Plain> {
        let pull = self.repos[id].pulls[place].shown.clone();
        let (head, tree) = self.head(id, &pull);
        if !pinned.is_null() && *pinned != head {
            return Err(refuse(409, "The head is not at that commit"));
        }
        let tree = tree.filter(|_| pull.state == "open").ok_or_else(|| refuse(405, "It cannot be merged"))?;
        let said =
            [pull.title, pull.body, self.git(id, &format!("git log --format=%B {}..{head}", pull.base))].concat();
        let second = if squash { String::new() } else { format!("-p {head}") };
        self.git(
            id,
            &format!("git update-ref refs/heads/{0} $(git commit-tree -m Merge -p {0} {second} {tree})", pull.base),
        );
        let repo = &mut self.repos[id];
        repo.pulls[place].shown.state = "merged".into();
        for (closed, number) in repo.issues.iter_mut().zip(1..) {
            *closed |= said.to_lowercase().contains(&format!("closes #{number}"));
        }
        Ok(())
    }

    pub(super) fn user(&self, request: &Seen) -> Option<&'static str> {
        let token = match request.header("authorization").split_once(' ')? {
            ("Basic", login) => {
                String::from_utf8(BASE64_STANDARD.decode(login).ok()?).ok()?.split_once(':')?.1.to_owned()
            }
            (_, token) => token.to_owned(),
        };
        USERS
            .into_iter()
            .find(|user| token == format!("token-of-{user}"))
            .or(self.minted.contains(&token).then_some("bot"))
    }

    /// The command that answers git, or the refusal.
    fn backend(&self, request: &Seen, repo: &str) -> Result<Command, Plain> {
        let user = self.user(request).ok_or((401, vec![("www-authenticate", "Basic realm=\"git\"".into())], vec![]))?;
        let traits = &self.repos[self.id(repo).ok_or((404, vec![], vec![]))?].traits;
        let barred = traits.contains(&Trait::Archived) || (user == "bot" && traits.contains(&Trait::ReadOnly));
        if barred && request.path.contains("git-receive-pack") {
            return Err((403, vec![], vec![]));
        }
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut git = Command::new("git");
        git.arg("http-backend").env("GIT_PROJECT_ROOT", self.folder.path()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", user), ("REQUEST_METHOD", &request.method)]);
        git.envs([("PATH_INFO", path), ("QUERY_STRING", query), ("CONTENT_TYPE", request.header("content-type"))]);
        git.envs([
            ("GIT_PROTOCOL", request.header("git-protocol")),
            ("HTTP_CONTENT_ENCODING", request.header("content-encoding")),
        ]);
        Ok(git)
    }

    fn pull(&mut self, repo: &str, number: u64) -> &mut Pull {
        &mut self.repo(repo).pulls[number as usize - 1]
    }

    fn repo(&mut self, name: &str) -> &mut Repo {
        let id = self.id(name).unwrap();
        &mut self.repos[id]
    }
}

impl Site for Mutex<StandIn> {
    fn answer(&self, seen: &Seen, body: &[u8]) -> Plain {
        if let Some((repo, _)) = seen.path[1..].split_once(".git/") {
            let backend = self.lock().unwrap().backend(seen, repo);
            let answered = backend.map(|mut git| {
                let input = tempfile::NamedTempFile::new().unwrap();
                std::fs::write(&input, body).unwrap();
                let (head, body) = split_head(&git.stdin(input.reopen().unwrap()).output().unwrap().stdout);
                let kind = head.lines().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap_or_default();
                (200, vec![("content-type", kind.into())], body)
            });
            return answered.unwrap_or_else(|refusal| refusal);
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (path, query) = seen.path.split_once('?').unwrap_or((&seen.path, ""));
        let call = Call {
            method: &seen.method,
            parts: path.split('/').skip(1).map(decoded).collect(),
            query: query
                .split('&')
                .filter_map(|it| it.split_once('='))
                .map(|(key, it)| (key.into(), decoded(it)))
                .collect(),
            body: serde_json::from_slice(body).unwrap_or_default(),
            seen,
        };
        let mut state = self.lock().unwrap();
        let answer = if state.kind == Kind::Github { github::answer } else { gitlab::answer };
        answer(&mut state, &call).unwrap_or_else(|| refuse(404, "Not Found"))
    }

    fn token_of(&self, user: &str) -> String {
        format!("token-of-{user}")
    }

    fn create(&self, repo: &str, traits: &[Trait]) {
        let mut state = self.lock().unwrap();
        let parent = match traits.first() {
            Some(Trait::ForkOf(parent)) => state.id(&format!("{}/{parent}", repo.split('/').next().unwrap())),
            _ => None,
        };
        state.add(repo, traits, parent);
    }

    fn archive(&self, repo: &str) {
        self.lock().unwrap().repo(repo).traits.push(Trait::Archived);
    }

    fn requests(&self, repo: &str) -> Vec<Request> {
        self.lock().unwrap().repo(repo).pulls.iter().map(|pull| pull.shown.clone()).collect()
    }

    fn check(&self, _: &str, commit: &str, state: &str, summary: &str) {
        self.lock().unwrap().checks.insert(commit.into(), (state.into(), summary.into()));
    }

    fn review(&self, repo: &str, number: u64, approves: bool, words: &str) {
        let mut state = self.lock().unwrap();
        let pull = state.pull(repo, number);
        pull.approves = Some(approves);
        pull.comments.extend((!approves).then(|| ("alice".into(), words.into(), true)));
    }

    fn comment(&self, repo: &str, number: u64, user: &str, words: &str) {
        self.lock().unwrap().pull(repo, number).comments.push((user.into(), words.into(), false));
    }

    fn edit(&self, repo: &str, number: u64, body: &str) {
        self.lock().unwrap().pull(repo, number).shown.body = body.into();
    }

    fn close(&self, repo: &str, number: u64) {
        self.lock().unwrap().pull(repo, number).shown.state = "closed".into();
    }

    fn open_issue(&self, repo: &str) -> u64 {
        let mut state = self.lock().unwrap();
        state.repo(repo).issues.push(false);
        state.repo(repo).issues.len() as u64
    }

    fn is_closed(&self, repo: &str, issue: u64) -> bool {
        self.lock().unwrap().repo(repo).issues[issue as usize - 1]
    }
}
