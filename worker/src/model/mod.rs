//! One streaming client for three APIs. Each API's module renders a [`Prompt`] and assembles a [`Reply`].

mod anthropic;
mod chat;
mod fault;
mod headers;
mod repair;
mod responses;
#[cfg(test)]
mod tests;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use muster_proto::{
    config::secret,
    event::{Reply, ToolCall, ToolResult},
    message::{Charge, Health, Permit, Signal},
    model::{Api, Identity, Model, Sampling},
    network::Network,
    price::Usage,
    text::shorten,
    units::Span,
};
use reqwest::{
    StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, timeout_at};

pub use self::fault::{Fault, Kind};

const LARGEST_REPLY: usize = 64 << 20;
/// Providers refuse an assistant message with nothing in it.
const NOTHING_SAID: &str = "(no text)";

#[derive(Clone, Serialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// As text, since every step sends it and none looks inside.
    pub parameters: Box<RawValue>,
}

impl Tool {
    pub fn new(name: &str, description: &str, parameters: &Value) -> Self {
        let parameters = serde_json::value::to_raw_value(parameters).expect("a value is valid JSON");
        Self { name: name.to_owned(), description: description.to_owned(), parameters }
    }
}

#[derive(Clone, Debug)]
pub enum Turn {
    User(String),
    /// A reply, with one result for each of its calls.
    Model(Reply, Vec<ToolResult>),
}

pub struct Prompt<'a> {
    pub system: &'a str,
    pub tools: &'a [Tool],
    /// Goes ahead of the first turn, which is the user's.
    pub briefing: &'a str,
    pub turns: &'a [Turn],
}

/// A request's body as JSON, still without its output limit.
pub struct Request(Vec<u8>);

pub struct Attempt {
    pub result: Result<Reply, Fault>,
    pub charge: Charge,
    pub signal: Signal,
}

/// Builds a reply from one API's events.
trait Assembler: Send {
    /// Whether the event carried any of the reply, and was not just a sign of life.
    fn feed(&mut self, event: &Value) -> Result<bool, Fault>;
    /// Nothing if the stream stopped before the reply's end.
    fn finish(self: Box<Self>) -> Option<(Reply, Option<Usage>)>;
}

pub struct Client {
    pub identity: Identity,
    pub(crate) config: Model,
    url: Url,
    key: Option<SecretString>,
    http: reqwest::Client,
}

impl Request {
    fn new(tools: impl Iterator<Item = impl Serialize>, fields: &Value) -> Self {
        #[derive(Serialize)]
        struct Body<'a, T> {
            tools: Vec<T>,
            #[serde(flatten)]
            fields: &'a Value,
        }
        Self(serde_json::to_vec(&Body { tools: tools.collect(), fields }).expect("the fields are an object"))
    }

    pub fn bytes(&self) -> u64 {
        self.0.len() as u64
    }

    /// The limit comes with the permit, and the permit depends on the size of the rest.
    fn with_limit(mut self, field: &str, tokens: u64) -> Vec<u8> {
        self.0.pop();
        self.0.extend_from_slice(format!(",\"{field}\":{tokens}}}").as_bytes());
        self.0
    }
}

impl Client {
    pub fn new(name: &str, config: &Model, network: &Network) -> Result<Self, String> {
        let identity = config.identity(name);
        let key = config.api_key_env.as_deref().map(secret).transpose().map_err(|error| error.to_string())?;
        let mut url = Url::parse(config.base_url.as_deref().unwrap_or_default()).map_err(|error| error.to_string())?;
        let base = url.path().trim_end_matches('/');
        url.set_path(&match identity.api {
            Api::OpenaiChat => format!("{base}/chat/completions"),
            Api::OpenaiResponses => format!("{base}/responses"),
            Api::Anthropic => format!("{}/v1/messages", base.trim_end_matches("/v1")),
        });
        let mut headers = HeaderMap::new();
        let anthropic = identity.api == Api::Anthropic;
        if anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(key) = key.as_ref().map(ExposeSecret::expose_secret) {
            let (name, value) = match config.api_key_header.as_deref().or(anthropic.then_some("x-api-key")) {
                Some(name) if !name.eq_ignore_ascii_case("authorization") => (name, key.to_owned()),
                _ => ("authorization", format!("Bearer {key}")),
            };
            let mut value =
                HeaderValue::from_str(&value).map_err(|_| "its key has a character that no header can hold")?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|error| format!("`api_key_header`: {error}"))?, value);
        }
        let http = muster_http::client(network)
            .map_err(|error| error.to_string())?
            .default_headers(headers)
            // A redirect would carry the key to another host, and a silent retry would be a call without a permit.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(config.connect_timeout.map_or(Duration::from_secs(10), |span| span.0))
            .build();
        Ok(Self { identity, config: config.clone(), url, key, http: http.map_err(|error| error.to_string())? })
    }

    /// `cache_key` is the same for all requests that begin alike.
    pub fn request(&self, prompt: &Prompt, sampling: &Sampling, cache_key: &str) -> Request {
        let sampling = sampling.or(&self.config.sampling);
        let effort = sampling.reasoning_effort.as_deref();
        let mut body = match self.identity.api {
            Api::OpenaiChat => chat::body(prompt, effort),
            Api::OpenaiResponses => responses::body(prompt, effort),
            Api::Anthropic => anthropic::body(prompt, effort),
        };
        body["model"] = self.identity.model.as_str().into();
        body["stream"] = true.into();
        for (field, value) in [("temperature", sampling.temperature), ("top_p", sampling.top_p)] {
            if let Some(value) = value {
                body[field] = value.into();
            }
        }
        if self.config.served_by_openai() && self.identity.api != Api::Anthropic {
            body["prompt_cache_key"] = cache_key.into();
        }
        self.config.extra_body.iter().for_each(|(field, value)| body[field] = value.clone());
        let tools = prompt.tools.iter();
        match self.identity.api {
            Api::OpenaiChat => Request::new(tools.map(chat::tool), &body),
            Api::OpenaiResponses => Request::new(tools.map(responses::tool), &body),
            Api::Anthropic => Request::new(tools.map(anthropic::tool), &body),
        }
    }

    /// The provider has the last word on whether a prompt fits, so this never falls to nothing.
    pub fn output_wanted(&self, input_estimate: u64) -> u64 {
        self.config.context_window().saturating_sub(input_estimate).max(1024).min(self.config.max_output_tokens())
    }

    pub async fn call(&self, permit: Permit, request: Request, prompt: &Prompt<'_>) -> Attempt {
        let limit_field = match self.identity.api {
            Api::OpenaiResponses => "max_output_tokens",
            Api::OpenaiChat if self.config.served_by_openai() => "max_completion_tokens",
            _ => "max_tokens",
        };
        let body = request.with_limit(limit_field, permit.output_limit);
        let (mut charge, mut signal) = (Charge::Unknown, Signal::default());
        let result = self.exchange(body, &mut charge, &mut signal).await;
        signal.health = result.as_ref().map_or_else(|fault| fault.kind.health(), |_| Health::Answered);
        let result = result.map(|reply| repair::repair(reply, prompt)).map_err(|fault| self.redacted(fault));
        Attempt { result, charge, signal }
    }

    /// Sets `charge` and `signal` as soon as each is known, since a fault has them too.
    async fn exchange(&self, body: Vec<u8>, charge: &mut Charge, signal: &mut Signal) -> Result<Reply, Fault> {
        let whole = self.config.call_timeout.unwrap_or(Span::seconds(900));
        let first = self.config.first_token_timeout.unwrap_or(Span::seconds(300)).min(whole);
        let started = Instant::now();
        let silent = |_| Fault::new(Kind::Transient, format!("no token came within {first}"));
        let slow = |_| Fault::new(Kind::Transient, format!("the call took over {whole}"));

        let sent = self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(body).send();
        let response = timeout_at(started + first.0, sent).await.map_err(silent)?.map_err(|error| {
            if !error.is_connect() {
                return Fault::new(Kind::Transient, causes(error));
            }
            *charge = Charge::Nothing;
            Fault::new(Kind::Unreachable, causes(error))
        })?;
        *signal = headers::read(response.headers());
        let (status, headers) = (response.status(), response.headers().clone());
        let mut size = 0;
        let bytes = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(|error| std::io::Error::other(causes(error)))?;
            size += chunk.len();
            if size > LARGEST_REPLY { Err(std::io::Error::other("the reply is over 64 MiB")) } else { Ok(chunk) }
        });
        let broken =
            |error: &dyn std::fmt::Display| Fault::new(Kind::Transient, format!("the reply broke off: {error}"));
        let mut assembler: Box<dyn Assembler> = match self.identity.api {
            Api::OpenaiChat => Box::<chat::Assembler>::default(),
            Api::OpenaiResponses => Box::<responses::Assembler>::default(),
            Api::Anthropic => Box::<anthropic::Assembler>::default(),
        };

        let is_json = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        if !status.is_success() || is_json {
            // Behind a gateway's time-out, the model may have done the work.
            if !status.is_success() && !matches!(status.as_u16(), 504 | 524) {
                *charge = Charge::Nothing;
            }
            let text = timeout_at(started + whole.0, bytes.try_collect::<Vec<_>>()).await.map_err(slow)?;
            let text = text.map_err(|error| broken(&error))?.concat();
            if !status.is_success() {
                return Err(Fault::of_status(status.as_u16(), &headers, &text));
            }
            feed(&mut *assembler, &text)?;
        } else {
            let mut events = std::pin::pin!(sse_stream::SseByteStream::new(bytes));
            let mut begun = false;
            loop {
                let deadline = started + if begun { whole.0 } else { first.0 };
                let next = timeout_at(deadline, events.next())
                    .await
                    .map_err(|late| if begun { slow(late) } else { silent(late) })?;
                let Some(event) = next.transpose().map_err(|error| broken(&error))? else { break };
                match event.data.as_deref().map(str::trim) {
                    Some("[DONE]") => break,
                    None | Some("") => {}
                    Some(data) => match feed(&mut *assembler, data.as_bytes()) {
                        Ok(carried) => begun |= carried,
                        Err(fault) => {
                            // The provider turned the call away before it did any work.
                            if !begun && matches!(fault.kind, Kind::Overloaded | Kind::Throttled) {
                                *charge = Charge::Nothing;
                            }
                            return Err(fault);
                        }
                    },
                }
            }
        }
        let (reply, usage) = assembler.finish().ok_or_else(|| broken(&"it has no end"))?;
        // No prompt has no tokens: that is a server that does not count.
        *charge = usage.filter(|usage| usage.input > 0).map_or(Charge::Unknown, Charge::Used);
        Ok(reply)
    }

    /// Providers repeat a wrong key in their answer.
    fn redacted(&self, fault: Fault) -> Fault {
        let hide = |key: &SecretString| fault.message.replace(key.expose_secret(), "[key]");
        Fault::new(fault.kind, shorten(&self.key.as_ref().map_or(fault.message.clone(), hide), 1000))
    }

    /// Asks for the list of models, which costs nothing, to see whether the server takes the key.
    /// Some good servers have no such list, so any status but a refusal is left to the caller.
    pub async fn probe(&self) -> Result<StatusCode, Fault> {
        let list = if self.identity.api == Api::OpenaiChat { "../models" } else { "models" };
        let url = self.url.join(list).unwrap_or(self.url.clone());
        let sent = self.http.get(url).timeout(Duration::from_secs(10)).send().await;
        let response = sent.map_err(|error| Fault::new(Kind::Unreachable, causes(error)))?;
        match response.status().as_u16() {
            status @ (401 | 403) => Err(Fault::new(Kind::Key, format!("HTTP {status}: the key is refused"))),
            _ => Ok(response.status()),
        }
    }
}

fn feed(assembler: &mut dyn Assembler, json: &[u8]) -> Result<bool, Fault> {
    let event: Value = serde_json::from_slice(json)
        .map_err(|error| Fault::new(Kind::Transient, format!("the reply is not JSON: {error}")))?;
    match event.get("error").filter(|error| !error.is_null()).or((event["type"] == "error").then_some(&event)) {
        Some(error) => Err(Fault::of_event(error)),
        None => assembler.feed(&event),
    }
}

fn causes(error: reqwest::Error) -> String {
    muster_proto::text::with_causes(&error.without_url())
}

/// Providers refuse a history with arguments that are not a JSON object, even their own.
fn valid_arguments(call: &ToolCall) -> (&str, Value) {
    match serde_json::from_str(&call.arguments) {
        Ok(object @ Value::Object(_)) => (&call.arguments, object),
        _ => ("{}", Value::Object(Default::default())),
    }
}

/// A tool's output is marked as data. Muster's own note stands outside the marks.
fn shown(result: &ToolResult) -> Value {
    let data = result.text.trim_end_matches('\n').replace("</tool_output>", "<\\/tool_output>");
    let mut text = format!("<tool_output>\n{data}\n</tool_output>\n{}", result.note);
    text.truncate(text.trim_end().len());
    text.into()
}

/// A user's turn in either of OpenAI's APIs, which have the briefing in the first.
fn user_message(prompt: &Prompt, index: usize, said: &str) -> Value {
    let content = if index == 0 { format!("{}\n{said}", prompt.briefing) } else { said.to_owned() };
    object([("role", "user".into()), ("content", content.into())])
}

/// For large parts, of which `json!` would make a deep copy.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Arguments are a string in most dialects, and an object in a few.
fn argument_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
