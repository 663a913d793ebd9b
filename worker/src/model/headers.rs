//! What a response's headers say of the provider's rate limits.

use jiff::Timestamp;
use muster_proto::message::{Allowance, Signal};
use reqwest::header::HeaderMap;

pub fn read(headers: &HeaderMap) -> Signal {
    let get = |name: &str| headers.get(name)?.to_str().ok();
    let allowance = |unit: &str| {
        let field = |field: &str| {
            get(&format!("x-ratelimit-{field}-{unit}")).or_else(|| get(&format!("anthropic-ratelimit-{unit}-{field}")))
        };
        // Azure sends -1 for "unknown", which does not parse.
        let number = |name| field(name)?.parse().ok();
        Allowance { limit: number("limit"), remaining: number("remaining"), reset_ms: field("reset").and_then(wait_ms) }
    };
    let exact = get("retry-after-ms").and_then(|ms| ms.parse::<f64>().ok()).map(|ms| ms.ceil() as u64);
    Signal {
        retry_after_ms: exact.or_else(|| wait_ms(get("retry-after")?)),
        requests: allowance("requests"),
        tokens: allowance("tokens"),
        ..Signal::default()
    }
}

/// From seconds, a duration such as `6m0s`, an RFC 3339 time or an HTTP date.
fn wait_ms(text: &str) -> Option<u64> {
    if let Ok(seconds) = text.parse::<f64>() {
        return Some((seconds * 1000.0).ceil() as u64);
    }
    if let Ok(duration) = humantime::parse_duration(text) {
        return Some(duration.as_millis() as u64);
    }
    let time = text.parse().or_else(|_| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text)).ok()?;
    Some(Timestamp::now().duration_until(time).as_millis().max(0) as u64)
}
