//! One call to a forge's API: redirects, rate limits, refusals and pages.

use std::time::Duration;

use jiff::Timestamp;
use muster_proto::text::{headline, with_causes};
use reqwest::{Method, header::HeaderMap};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Forge, ForgeError, Retries, error::Result};

const LARGEST_ANSWER: usize = 32 << 20;
const MOST_PAGES: usize = 10_000;
/// A longer limit is reported, and not waited for.
const LONGEST_PATIENCE: Duration = Duration::from_secs(300);

pub struct Answer {
    status: u16,
    headers: HeaderMap,
    pub body: Vec<u8>,
    /// The method and the path, for messages.
    call: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn number(&self, names: &[&str]) -> Option<u64> {
        names.iter().find_map(|name| self.header(name)?.trim().parse().ok())
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: serde_json::Error) -> ForgeError {
        ForgeError::Permanent(format!(
            "{} gave an answer that cannot be read ({error}): check `kind` and `url`",
            self.call
        ))
    }

    /// The forge's own words.
    fn complaint(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let details = body["errors"].as_array().into_iter().flatten().map(|it| it.get("message").unwrap_or(it));
        let parts = [&body["message"], &body["error"], &body["error_description"]].into_iter().chain(details);
        let text = |part: &Value| part.as_str().map_or_else(|| part.to_string(), Into::into);
        parts.filter(|part| !part.is_null()).map(text).collect::<Vec<_>>().join(": ")
    }

    /// How long to wait, if this is a rate limit.
    fn limit(&self, now: Timestamp) -> Option<Duration> {
        let used_up = self.number(&["x-ratelimit-remaining", "ratelimit-remaining"]) == Some(0);
        let reset = self.number(&["x-ratelimit-reset", "ratelimit-reset"]).filter(|_| used_up);
        let until_reset = reset.map(|reset| reset.saturating_sub(now.as_second().unsigned_abs()) + 1);
        let wait = self.number(&["retry-after"]).or(until_reset);
        let says_so = || wait.is_some() || self.complaint().to_lowercase().contains("rate limit");
        (self.status == 429 || (self.status == 403 && says_so()))
            .then(|| Duration::from_secs(wait.unwrap_or(60).clamp(1, 3600)))
    }

    /// The query of the next page. Nothing else of a `Link` is used, so it cannot lead the token elsewhere.
    fn next_query(&self) -> Option<&str> {
        let links = self.headers.get_all("link").iter().filter_map(|value| value.to_str().ok());
        let mut links = links.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
        Some(links.find(|(_, about)| about.contains("rel=\"next\""))?.0.split_once('?')?.1)
    }
}

impl Forge {
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, None).await?.json()
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        self.call(Method::POST, path, Some(&body)).await?.json()
    }

    pub(crate) async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Answer> {
        self.call_url(method, &format!("{}{path}", self.config.api()), body).await
    }

    pub(crate) async fn call_url(&self, method: Method, url: &str, body: Option<&Value>) -> Result<Answer> {
        let patient = self.retries == Retries::InTheCall;
        let (mut attempt, mut renewed) = (0, false);
        loop {
            attempt += 1;
            let wait = match self.send(&method, url, body, &self.token().await?).await {
                Err(ForgeError::Token(_)) if !renewed && self.forget_token().await => {
                    renewed = true;
                    Duration::ZERO
                }
                Err(ForgeError::Limited(wait)) if patient && attempt < 5 && wait <= LONGEST_PATIENCE => wait,
                Err(ForgeError::Transient(_)) if patient && attempt < 3 => Duration::from_millis(500 * attempt),
                ended => return ended,
            };
            tokio::time::sleep(wait).await;
        }
    }

    pub(crate) async fn send(
        &self,
        method: &Method,
        url: &str,
        body: Option<&Value>,
        token: &SecretString,
    ) -> Result<Answer> {
        let mut url = reqwest::Url::parse(url).map_err(|error| ForgeError::Permanent(error.to_string()))?;
        let call = format!("{method} {} on the forge `{}`", url.path(), self.name);
        for _ in 0..4 {
            let mut request = self.http.request(method.clone(), url.clone()).bearer_auth(token.expose_secret());
            if let Some(media_type) = self.api.media_type() {
                request = request.header("accept", media_type);
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            let response = request.send().await;
            let answer = read(response.map_err(|error| unreachable(&call, error))?, call.clone()).await?;
            let keeps_method =
                matches!(answer.status, 307 | 308) || (method == Method::GET && answer.status / 100 == 3);
            match answer.header("location").and_then(|target| url.join(target).ok()) {
                Some(target) if keeps_method && target.origin() == url.origin() => url = target,
                _ => return self.judge(answer, token),
            }
        }
        Err(ForgeError::Permanent(format!("{call} is redirected in a circle")))
    }

    pub(crate) fn judge(&self, answer: Answer, token: &SecretString) -> Result<Answer> {
        if answer.status / 100 == 2 {
            return Ok(answer);
        }
        let complaint = headline(&answer.complaint().replace(token.expose_secret(), "[token]"), 400);
        let said = format!("{} was answered {} {complaint}", answer.call, answer.status).trim_end().to_owned();
        Err(match (answer.limit(Timestamp::now()), answer.status) {
            (Some(wait), _) => ForgeError::Limited(wait),
            (_, 401) => ForgeError::Token(format!("{said}. The token is wrong or has expired")),
            (_, 408 | 500..) => ForgeError::Transient(said),
            (_, status @ 300..=399) => {
                ForgeError::Refused(status, format!("{said}, a redirect that the token does not follow"))
            }
            (_, status) => ForgeError::Refused(status, said),
        })
    }

    /// Every item, or an error. If `path` has a query, it ends in `?` or `&`.
    pub(crate) async fn pages<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.pages_at(path, "").await
    }

    /// The same, where each answer has its list at this JSON pointer.
    pub(crate) async fn pages_at<T: DeserializeOwned>(&self, path: &str, pointer: &str) -> Result<Vec<T>> {
        let (path, filter) = path.split_once('?').unwrap_or((path, ""));
        let size = self.api.page_size();
        let (mut items, mut query, mut most) = (Vec::new(), format!("{filter}{size}"), None);
        for page in 1..MOST_PAGES {
            let answer = self.call(Method::GET, &format!("{path}?{query}"), None).await?;
            let mut body: Value = answer.json()?;
            let (stated, timed_out) = (body["total_count"].as_u64(), body["incomplete_results"] == true);
            let list = body.pointer_mut(pointer).map(Value::take).unwrap_or_default();
            let list: Option<Vec<T>> = serde_json::from_value(list).map_err(|error| answer.unreadable(error))?;
            let is_empty = list.as_ref().is_none_or(Vec::is_empty);
            items.extend(list.into_iter().flatten());

            let total = answer.number(&["x-total-count", "x-total"]);
            if total.is_some() && total < most {
                return Err(ForgeError::Transient(format!(
                    "{}: the list shrank while it was read. Try again",
                    answer.call
                )));
            }
            most = total;
            // Gitea has no `Link` on some lists, and counts what the token may not see.
            let unlinked = answer.header("link").is_none() && !is_empty && total > Some(items.len() as u64);
            let numbered = answer.number(&["x-next-page"]).or(unlinked.then_some(page as u64 + 1));
            let next = answer.next_query().map(Into::into).or(numbered.map(|it| format!("{filter}{size}&page={it}")));
            if timed_out || (next.is_none() && stated > Some(items.len() as u64)) {
                let problem =
                    format!("{} is incomplete: it gave {} of {}", answer.call, items.len(), stated.unwrap_or(0));
                return Err(ForgeError::Permanent(format!("{problem}. Narrow the search, or select with `only_if`")));
            }
            let Some(next) = next else { return Ok(items) };
            query = next;
        }
        Err(ForgeError::Permanent(format!("{path} on the forge `{}` has pages without end", self.name)))
    }
}

pub(crate) async fn read(mut response: reqwest::Response, call: String) -> Result<Answer> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| unreachable(&call, error))? {
        body.extend(chunk);
        if body.len() > LARGEST_ANSWER {
            return Err(ForgeError::Permanent(format!("{call} gave over 32 MiB")));
        }
    }
    Ok(Answer { status: response.status().as_u16(), headers: response.headers().clone(), body, call })
}

pub(crate) fn unreachable(call: &str, error: reqwest::Error) -> ForgeError {
    ForgeError::Transient(format!("{call} got no answer: {}", with_causes(&error.without_url())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_told_from_a_refusal_and_says_how_long_to_wait() {
        let wait = |status, headers: &[(&'static str, &str)], message: &str| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let body = serde_json::json!({"message": message}).to_string().into();
            let answer = Answer { status, headers, body, call: String::new() };
            answer.limit(Timestamp::from_second(1000).unwrap()).map(|wait| wait.as_secs())
        };
        let waits = [
            wait(403, &[("retry-after", "7"), ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1100")], ""),
            wait(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1100")], ""),
            wait(403, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "1100")], "A secondary rate limit"),
            wait(429, &[], ""),
            wait(403, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "1100")], "Not accessible"),
        ];
        assert_eq!(waits, [Some(7), Some(101), Some(60), Some(60), None]);
    }
}
