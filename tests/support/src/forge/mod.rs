//! A forge for one test: a real Gitea, or a stand-in for GitHub or GitLab. The test acts as the people there.
//!
//! The organisation's owner is `alice`, Muster's account is `bot`, and `eve` may only read. Every list has two items
//! on a page. Muster reaches the forge through a front, which keeps each request and can get in its way.

mod gitea;
mod github;
mod gitlab;
mod stand_in;

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicUsize, Ordering},
};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, Method, Uri},
};
use tempfile::TempDir;

use self::gitea::Gitea;
pub use self::stand_in::StandIn;
use crate::{
    server::{Plain, Seen, Server, respond},
    sh,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Gitea,
    Github,
    Gitlab,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trait {
    Archived,
    /// `bot` may not push.
    ReadOnly,
    Topic(&'static str),
    /// Of this repository of the organisation.
    ForkOf(&'static str),
    /// It is not the organisation's.
    OfAlice,
}

/// A pull request as people see it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub number: u64,
    /// `open`, `draft`, `merged` or `closed`.
    pub state: String,
    /// Without the mark of a draft.
    pub title: String,
    pub body: String,
    pub head_repo: String,
    pub branch: String,
    pub base: String,
    pub labels: Vec<String>,
    pub reviewers: Vec<String>,
    pub assignees: Vec<String>,
}

/// What people do and see on a forge. `repo` is `owner/name`.
trait Site: Send + Sync {
    fn answer(&self, request: &Seen, body: &[u8]) -> Plain;
    fn token_of(&self, user: &str) -> String;
    fn create(&self, repo: &str, traits: &[Trait]);
    fn archive(&self, repo: &str);
    /// Waits until the forge has taken note of a first push.
    fn await_content(&self, _repo: &str) {}
    fn requests(&self, repo: &str) -> Vec<Request>;
    fn check(&self, repo: &str, commit: &str, state: &str, summary: &str);
    /// `words` are about the first line of the file `a`.
    fn review(&self, repo: &str, number: u64, approves: bool, words: &str);
    fn comment(&self, repo: &str, number: u64, user: &str, words: &str);
    fn edit(&self, repo: &str, number: u64, body: &str);
    fn close(&self, repo: &str, number: u64);
    fn open_issue(&self, repo: &str) -> u64;
    fn is_closed(&self, repo: &str, issue: u64) -> bool;
}

pub enum Interference {
    Answer(Plain),
    /// The forge never gets the request.
    Swallow,
    /// The forge does it, and the answer never comes.
    LoseAnswer,
    /// The forge gets it once the rule has been replaced.
    Hold,
}

type Rule = Box<dyn FnMut(&Seen) -> Option<Interference> + Send>;

#[derive(Default)]
struct Front {
    seen: Vec<Seen>,
    rule: Option<Rule>,
    replaced: tokio::sync::watch::Sender<()>,
}

pub struct Forge {
    pub kind: Kind,
    pub org: String,
    /// `bot`'s.
    pub token: String,
    server: Server,
    front: Arc<Mutex<Front>>,
    site: Arc<dyn Site>,
    stand_in: Option<Arc<Mutex<StandIn>>>,
    clones: TempDir,
}

impl Forge {
    pub fn start(kind: Kind) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let org = format!("acme{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let stand_in = (kind != Kind::Gitea).then(|| Arc::new(Mutex::new(StandIn::new(kind))));
        let site: Arc<dyn Site> = match &stand_in {
            Some(stand_in) => stand_in.clone(),
            None => Gitea::shared(&org),
        };
        let front = Arc::<Mutex<Front>>::default();
        let (behind, shared) = (site.clone(), front.clone());
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            // A client that takes the front for its proxy sends the whole address.
            let uri = Uri::from(uri.path_and_query().unwrap().clone());
            let request = Seen::new(method, uri, headers, &body);
            let (interference, mut replaced) = {
                let mut front = shared.lock().unwrap();
                front.seen.push(request.clone());
                (front.rule.as_mut().and_then(|rule| rule(&request)), front.replaced.subscribe())
            };
            let pass_on = || tokio::task::spawn_blocking(move || behind.answer(&request, &body));
            match interference {
                None => return respond(pass_on().await.unwrap()),
                Some(Interference::Answer(answer)) => return respond(answer),
                Some(Interference::Hold) => {
                    replaced.changed().await.unwrap();
                    return respond(pass_on().await.unwrap());
                }
                Some(Interference::LoseAnswer) => drop(pass_on().await),
                Some(Interference::Swallow) => {}
            }
            std::future::pending().await
        };
        let server = Server::http("127.0.0.1:0", Router::new().fallback(handler).layer(DefaultBodyLimit::disable()));
        Self { kind, org, token: site.token_of("bot"), server, front, site, stand_in, clones: TempDir::new().unwrap() }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The table `[forges.work]`, without its credential.
    pub fn config(&self) -> String {
        let kind = format!("{:?}", self.kind).to_lowercase();
        format!("[forges.work]\nkind = '{kind}'\nurl = '{}'\npoll = '100ms'\nlooks_per_hour = 1000000\n", self.url())
    }

    pub fn stand_in(&self) -> MutexGuard<'_, StandIn> {
        self.stand_in.as_ref().expect("Gitea is the real one").lock().unwrap()
    }

    pub fn interfere(&self, rule: impl FnMut(&Seen) -> Option<Interference> + Send + 'static) {
        let mut front = self.front.lock().unwrap();
        front.rule = Some(Box::new(rule));
        front.replaced.send_replace(());
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.front.lock().unwrap().seen.clone()
    }

    /// `name` is the organisation's, unless it has an owner.
    pub fn full_name(&self, name: &str) -> String {
        if name.contains('/') { name.into() } else { format!("{}/{name}", self.org) }
    }

    /// Makes a private repository, with what `script` leaves as its one commit. Without a script it is empty.
    pub fn repo(&self, name: &str, traits: &[Trait], script: &str) {
        let repo = if traits.contains(&Trait::OfAlice) { format!("alice/{name}") } else { self.full_name(name) };
        self.site.create(&repo, traits);
        if !script.is_empty() {
            self.push(&repo, "main", script);
            self.site.await_content(&repo);
        }
        if traits.contains(&Trait::Archived) {
            self.site.archive(&repo);
        }
    }

    /// Runs `script` in a fresh clone, which has every branch.
    #[track_caller]
    pub fn in_clone(&self, name: &str, script: &str) -> String {
        let (folder, repo) = (TempDir::new_in(&self.clones).unwrap(), self.full_name(name));
        let user = if repo.starts_with("bot/") { "bot" } else { "alice" };
        let url = self.url().replace("://", &format!("://{user}:{}@", self.site.token_of(user)));
        let track =
            "for it in $(git branch -r | grep -v HEAD); do git branch -q ${it#origin/} $it 2>/dev/null || true; done";
        sh(folder.path(), &format!("git clone -q {url}/{repo}.git . 2>/dev/null; {track}\n{script}"))
    }

    /// Alice commits what `script` leaves on the branch.
    #[track_caller]
    pub fn push(&self, name: &str, branch: &str, script: &str) {
        let switch = format!("git checkout -q {branch} 2>/dev/null || git checkout -qb {branch}");
        self.in_clone(
            name,
            &format!("{switch}\n{script}\ngit add -A; git commit -qm 'By Alice'; git push -q origin {branch}"),
        );
    }

    /// Oldest first.
    pub fn requests(&self, name: &str) -> Vec<Request> {
        self.site.requests(&self.full_name(name))
    }

    #[track_caller]
    pub fn request(&self, name: &str) -> Request {
        let [request] = self.requests(name).try_into().unwrap_or_else(|all| panic!("{name} has {all:#?}"));
        request
    }

    /// CI reports `success`, `failure` or `pending` for the newest commit of the repository's one request.
    pub fn check(&self, name: &str, state: &str, summary: &str) {
        let request = self.request(name);
        let commit = self.in_clone(&request.head_repo, &format!("git rev-parse {}", request.branch));
        self.site.check(&self.full_name(name), commit.trim(), state, summary);
    }

    /// By Alice.
    pub fn review(&self, name: &str, approves: bool, words: &str) {
        self.site.review(&self.full_name(name), self.request(name).number, approves, words);
    }

    pub fn comment(&self, name: &str, user: &str, words: &str) {
        self.site.comment(&self.full_name(name), self.request(name).number, user, words);
    }

    pub fn edit(&self, name: &str, body: &str) {
        self.site.edit(&self.full_name(name), self.request(name).number, body);
    }

    pub fn close(&self, name: &str) {
        self.site.close(&self.full_name(name), self.request(name).number);
    }

    pub fn open_issue(&self, name: &str) -> u64 {
        self.site.open_issue(&self.full_name(name))
    }

    pub fn is_closed(&self, name: &str, issue: u64) -> bool {
        self.site.is_closed(&self.full_name(name), issue)
    }
}

impl Seen {
    pub fn opens_a_request(&self) -> bool {
        self.method == "POST" && (self.path.ends_with("/pulls") || self.path.ends_with("/merge_requests"))
    }

    /// By the API or by git.
    pub fn writes(&self) -> bool {
        self.method != "GET" && !self.path.ends_with("/git-upload-pack")
    }
}
