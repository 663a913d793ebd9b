//! Sorts a provider's errors by what can be done about them.

use muster_proto::message::Health;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Throttled,
    /// It may clear by itself.
    Transient,
    Unreachable,
    Billing,
    Key,
    /// The model, the address or a setting is wrong.
    Setup,
    Overflow,
    /// This request will never be taken.
    Rejected,
    /// The provider says that it is overloaded, which is no fault of the request.
    Overloaded,
}

// Providers give these the same statuses as faults that clear, so their codes and words must tell.
const BILLING: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "credit_balance",
    "credit balance",
    "usage_limit_exceeded",
    "spend_limit",
    "specified api usage limits",
    "specified workspace api usage limits",
];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "prompt is too long",
    "maximum context length",
    "context window",
    "exceeds the maximum number of tokens",
    "request_too_large",
];
const KEY: &[&str] = &["invalid_api_key", "authentication_error", "api key not valid", "valid api key"];
const SETUP: &[&str] = &[
    "model_not_found",
    "model not exist",
    "not a valid model",
    "unsupported_value",
    "unsupported_parameter",
    "temperature",
    "top_p",
    "reasoning_effort",
    "--jinja",
    "tool-call-parser",
    "does not support tools",
];

impl Kind {
    /// In the order of the kinds.
    pub const LABELS: [&str; 9] =
        ["throttled", "failed", "unreachable", "billing", "key", "misconfigured", "overflow", "rejected", "overloaded"];

    pub fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }

    pub(super) fn health(self) -> Health {
        match self {
            Self::Throttled => Health::Throttled,
            Self::Transient | Self::Unreachable | Self::Overloaded => Health::Down,
            Self::Rejected => Health::Rejected,
            _ => Health::Unknown,
        }
    }
}

impl Fault {
    pub(super) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(super) fn of_status(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let whole = String::from_utf8_lossy(body);
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        // Gemini wraps its error in a list.
        let said = json.get(0).unwrap_or(&json)["error"]["message"].as_str().unwrap_or(&whole);
        let kind = match (classify(status, &whole), headers.get("x-should-retry").map(|value| value.as_bytes())) {
            (Kind::Transient, Some(b"false")) => Kind::Rejected,
            (Kind::Rejected, Some(b"true")) => Kind::Transient,
            (kind, _) => kind,
        };
        Self::new(kind, format!("HTTP {status}: {}", said.trim()))
    }

    /// An error inside a 200.
    pub(super) fn of_event(error: &Value) -> Self {
        let names = [text(&error["type"]), text(&error["code"])];
        let status = match error["code"].as_u64().and_then(|code| u16::try_from(code).ok()) {
            Some(status @ 400..600) => status,
            _ if names.iter().any(|name| name.starts_with("rate_limit")) => 429,
            _ if names.iter().any(|name| name.starts_with("invalid_")) => 400,
            _ => 500,
        };
        let said = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
        Self::new(classify(status, &error.to_string()), format!("an error in the reply: {said}"))
    }
}

fn classify(status: u16, body: &str) -> Kind {
    let body = body.to_ascii_lowercase();
    let has = |marks: &[&str]| marks.iter().any(|mark| body.contains(mark));
    match status {
        402 => Kind::Billing,
        401 => Kind::Key,
        413 => Kind::Overflow,
        _ if has(BILLING) => Kind::Billing,
        // One request is larger than the whole of a minute's allowance.
        429 if has(&["request too large"]) => Kind::Overflow,
        429 => Kind::Throttled,
        _ if has(OVERFLOW) => Kind::Overflow,
        _ if has(KEY) => Kind::Key,
        500.. if has(&["--jinja"]) => Kind::Setup,
        529 => Kind::Overloaded,
        500.. if has(&["overloaded"]) => Kind::Overloaded,
        408 | 409 | 500.. => Kind::Transient,
        ..=399 | 404 | 405 => Kind::Setup,
        _ if has(SETUP) => Kind::Setup,
        _ => Kind::Rejected,
    }
}
