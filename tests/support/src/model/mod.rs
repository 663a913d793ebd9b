//! A scripted model server for all three APIs. It rejects what providers reject, keeps its own
//! bill, and can enforce rate limits and inject faults.

mod request;
mod stream;

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::server::{Plain, Server, respond};

pub const KEY: &str = "sk-scripted-8f3a1c77";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
}

/// A request that the server took.
#[derive(Clone, Debug)]
pub struct Call {
    pub api: Api,
    pub repo: String,
    /// How many replies its history has.
    pub step: usize,
    /// How many replies this repository has had, whatever became of the history.
    pub step_in_run: usize,
    /// How many requests for this repository and step came before it.
    pub attempt: usize,
    /// The tool results and the user's words since the last reply.
    pub news: Vec<String>,
    pub body: Value,
    pub at: Instant,
    /// What the server charged: input and output tokens.
    pub billed: (u64, u64),
    pub throttled: bool,
}

#[derive(Clone, Default)]
pub struct Reply {
    pub text: String,
    /// Names, and arguments as text.
    pub calls: Vec<(String, String)>,
    /// Later requests must bring it back.
    pub thinks: bool,
    pub cut: bool,
    pub no_usage: bool,
    /// The stream stops before its end.
    pub breaks_off: bool,
    /// The stream ends with an error event.
    pub fails_inside: bool,
    /// Billed as far as the request's output limit allows.
    pub output_tokens: Option<u64>,
    /// Billed on top, whatever the limit.
    pub overbills: u64,
    pub delay: Duration,
    /// It is not sent before [`Model::release`].
    pub held: bool,
}

pub enum Answer {
    Reply(Reply),
    Http(Plain),
    KeepAlivesForEver,
}

impl Reply {
    pub fn done() -> Self {
        Self::text("Done.")
    }

    pub fn text(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn tool(name: &str, arguments: Value) -> Self {
        Self::default().and(name, arguments)
    }

    pub fn shell(command: &str) -> Self {
        Self::tool("run_command", json!({"command": command}))
    }

    pub fn and(mut self, name: &str, arguments: Value) -> Self {
        self.calls.push((name.into(), arguments.to_string()));
        self
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}

impl Answer {
    pub fn error(status: u16, error: Value) -> Self {
        Self::Http((
            status,
            vec![("content-type", "application/json".into())],
            json!({"error": error}).to_string().into(),
        ))
    }
}

#[derive(Default)]
struct Books {
    calls: Vec<Call>,
    attempts: HashMap<(String, usize), usize>,
    /// For each tool call that the server made, the reasoning that came with it.
    thoughts: HashMap<String, Option<String>>,
    replies: HashMap<String, usize>,
    violations: Vec<String>,
    in_flight: usize,
    most_in_flight: usize,
    /// Requests and tokens in any 60 seconds.
    limits: Option<(usize, u64)>,
    window: VecDeque<(Instant, u64)>,
}

struct Shared {
    script: Box<dyn Fn(&Call) -> Answer + Send + Sync>,
    books: Mutex<Books>,
    released: watch::Sender<bool>,
}

pub struct Model {
    pub server: Server,
    shared: Arc<Shared>,
}

impl Model {
    pub fn start<A: Into<Answer>>(script: impl Fn(&Call) -> A + Send + Sync + 'static) -> Self {
        Self::start_at("127.0.0.1:0", script)
    }

    pub fn start_at<A: Into<Answer>>(address: &str, script: impl Fn(&Call) -> A + Send + Sync + 'static) -> Self {
        let script = Box::new(move |call: &Call| script(call).into());
        let shared = Arc::new(Shared { script, books: Mutex::default(), released: watch::Sender::new(false) });
        let paths = ["/v1/chat/completions", "/v1/responses", "/v1/messages"];
        let router = paths.iter().fold(Router::new(), |router, path| router.route(path, post(answer)));
        Self {
            server: Server::http(address, router.layer(DefaultBodyLimit::disable()).with_state(shared.clone())),
            shared,
        }
    }

    /// Gives these replies in order, and then says that it is done.
    pub fn playing(replies: impl Into<Vec<Reply>>) -> Self {
        let replies = replies.into();
        Self::start(move |call| replies.get(call.step).cloned().unwrap_or_else(Reply::done))
    }

    /// A `[models.NAME]` table for this server, at $1 and $4 for a million tokens.
    pub fn table(&self, name: &str, api: Api) -> String {
        let api = ["openai-chat", "openai-responses", "anthropic"][api as usize];
        let price = "usd_per_mtok = { input = 1, cache_write = 1, output = 4 }";
        format!(
            "[models.{name}]\napi = {api:?}\nbase_url = \"{}/v1\"\nmodel = {name:?}\napi_key_env = \"MODEL_KEY\"\n{price}\n",
            self.server.url()
        )
    }

    pub fn config(&self) -> String {
        self.table("main", Api::Chat)
    }

    pub fn enforce(&self, requests_per_minute: usize, tokens_per_minute: u64) {
        self.shared.books.lock().unwrap().limits = Some((requests_per_minute, tokens_per_minute));
    }

    pub fn release(&self) {
        self.shared.released.send_replace(true);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.shared.books.lock().unwrap().calls.clone()
    }

    pub fn count(&self) -> usize {
        self.shared.books.lock().unwrap().calls.len()
    }

    pub fn most_in_flight(&self) -> usize {
        self.shared.books.lock().unwrap().most_in_flight
    }

    /// The tokens and the millionths of a dollar billed for the calls that `wanted` picks.
    pub fn bill(&self, wanted: impl Fn(&Call) -> bool) -> (u64, u64) {
        let books = self.shared.books.lock().unwrap();
        let billed = books.calls.iter().filter(|call| wanted(call)).map(|call| call.billed);
        billed.fold((0, 0), |(tokens, cost), (input, output)| (tokens + input + output, cost + input + output * 4))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.shared.books.lock().unwrap().violations, [""; 0], "the server rejected requests");
        }
    }
}

struct InFlight(Arc<Shared>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.books.lock().unwrap().in_flight -= 1;
    }
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri, headers: HeaderMap, bytes: Bytes) -> Response {
    let api = match uri.path() {
        "/v1/responses" => Api::Responses,
        "/v1/messages" => Api::Anthropic,
        _ => Api::Chat,
    };
    let (answer, events) = take(&shared, api, &headers, &bytes);
    let _in_flight = InFlight(shared.clone());
    let body = match answer {
        Answer::Http(plain) => return respond(plain),
        Answer::KeepAlivesForEver => Body::from_stream(futures::stream::unfold((), move |()| async move {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let sign =
                if api == Api::Anthropic { "event: ping\ndata: {\"type\":\"ping\"}\n\n" } else { ": keep-alive\n\n" };
            Some((Ok::<_, Infallible>(sign), ()))
        })),
        Answer::Reply(reply) => {
            if !reply.delay.is_zero() {
                tokio::time::sleep(reply.delay).await;
            }
            let _ = shared.released.subscribe().wait_for(|released| *released || !reply.held).await;
            events.into()
        }
    };
    ([("content-type", "text/event-stream")], body).into_response()
}

fn take(shared: &Shared, api: Api, headers: &HeaderMap, bytes: &[u8]) -> (Answer, String) {
    let mut books = shared.books.lock().unwrap();
    books.in_flight += 1;
    books.most_in_flight = books.most_in_flight.max(books.in_flight);
    let key = headers
        .get(if api == Api::Anthropic { "x-api-key" } else { "authorization" })
        .map_or("", |key| key.to_str().unwrap());
    if key != if api == Api::Anthropic { KEY.into() } else { format!("Bearer {KEY}") } {
        return (Answer::error(401, json!({"message": format!("Incorrect API key provided: {key}")})), String::new());
    }
    let (mut call, limit) = match request::read(api, headers, bytes, &books.thoughts) {
        Ok(read) => read,
        Err(violation) => {
            books.violations.push(violation.clone());
            return (Answer::error(400, json!({"message": violation})), String::new());
        }
    };
    let attempts = books.attempts.entry((call.repo.clone(), call.step)).or_default();
    call.attempt = std::mem::replace(attempts, *attempts + 1);
    call.step_in_run = books.replies.get(&call.repo).copied().unwrap_or(0);
    let (mut answer, mut events) = ((shared.script)(&call), String::new());
    if let Answer::Reply(reply) = &answer {
        let written =
            reply.text.len() + reply.calls.iter().map(|(name, arguments)| name.len() + arguments.len()).sum::<usize>();
        let usage = (
            bytes.len() as u64 / 4,
            reply.output_tokens.unwrap_or(written as u64 / 4 + 1).min(limit) + reply.overbills,
        );
        if let Some(wait) = books.over_limit(usage.0 + usage.1) {
            call.throttled = true;
            answer = Answer::Http((429, vec![("retry-after-ms", wait.as_millis().to_string())], b"slow down".into()));
        } else {
            let number = books.calls.len();
            let ids: Vec<String> = (0..reply.calls.len()).map(|index| format!("call_{number}_{index}")).collect();
            let thought = reply.thinks.then(|| format!("thought-{number}"));
            books.thoughts.extend(ids.iter().map(|id| (id.clone(), thought.clone())));
            events = stream::render(api, reply, &ids, thought.as_deref(), usage);
            call.billed = usage;
            books.replies.insert(call.repo.clone(), call.step_in_run + 1);
        }
    }
    // The history is in `news` and in the next call's body; a long benchmark need not keep it all.
    if books.calls.len() >= 1000 {
        call.body = Value::Null;
    }
    books.calls.push(call);
    (answer, events)
}

impl Books {
    fn over_limit(&mut self, tokens: u64) -> Option<Duration> {
        let (most_requests, most_tokens) = self.limits?;
        let minute = Duration::from_secs(60);
        while self.window.pop_front_if(|(at, _)| at.elapsed() >= minute).is_some() {}
        if self.window.len() >= most_requests
            || self.window.iter().map(|(_, used)| used).sum::<u64>() + tokens > most_tokens
        {
            return Some(self.window.front().map_or(minute, |(at, _)| minute.saturating_sub(at.elapsed())));
        }
        self.window.push_back((Instant::now(), tokens));
        None
    }
}
