//! Keeps the logins that the worker adds to a request out of the answer that a sandbox gets.

use std::{io, sync::Arc};

use axum::{body::Body, http::HeaderValue};
use base64::{Engine, prelude::BASE64_STANDARD};
use bstr::ByteSlice;
use futures::TryStreamExt;
use secrecy::{ExposeSecret, SecretSlice};

/// A shorter password is a word that packages have too.
const SHORTEST: usize = 12;

#[derive(Clone)]
pub struct Secrets(Arc<[SecretSlice<u8>]>);

impl Secrets {
    /// From values of `Authorization`: what follows the scheme, and a basic login's password.
    pub fn of<'a>(logins: impl IntoIterator<Item = &'a HeaderValue>) -> Self {
        let mut forms = Vec::new();
        for login in logins.into_iter().map(HeaderValue::as_bytes) {
            let (scheme, token) = login.split_once_str(" ").unwrap_or((b"", login));
            forms.push(token.trim_end_with(|c| c == '=').to_vec());
            if let (b"Basic", Ok(pair)) = (scheme, BASE64_STANDARD.decode(token)) {
                forms.extend(pair.split_once_str(":").map(|(_, password)| password.to_vec()));
            }
        }
        Self(forms.into_iter().filter(|form| form.len() >= SHORTEST).map(Into::into).collect())
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|secret| bytes.contains_str(secret.expose_secret()))
    }

    /// `body`, which breaks off before any of the secrets. Its last byte is passed on only once it has ended.
    pub fn screen(&self, body: Body) -> Body {
        let longest = self.0.iter().map(|secret| secret.expose_secret().len()).max().unwrap_or(1);
        // What is held is the end of what has come, in which a secret may begin.
        let start = Some((self.clone(), body.into_data_stream(), Vec::new()));
        Body::from_stream(futures::stream::try_unfold(start, move |state| async move {
            let Some((secrets, mut chunks, mut held)) = state else { return Ok(None) };
            let Some(chunk) = chunks.try_next().await.map_err(io::Error::other)? else { return Ok(Some((held, None))) };
            held.extend_from_slice(&chunk);
            if secrets.are_in(&held) {
                tracing::warn!("an answer for a sandbox held a registry's or the proxy's login, and was cut off");
                return Err(io::Error::from(io::ErrorKind::PermissionDenied));
            }
            let end = held.split_off(held.len().saturating_sub(longest));
            Ok(Some((held, Some((secrets, chunks, end)))))
        }))
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

    #[tokio::test]
    async fn no_byte_of_a_login_is_passed_on_however_the_answer_is_divided() {
        let encoded = BASE64_STANDARD.encode("me:a-long-password");
        let secrets = Secrets::of([&HeaderValue::try_from(format!("Basic {encoded}")).unwrap()]);
        for (said, is_secret) in [(&*encoded, true), ("a-long-password", true), ("a-long-passport", false)] {
            let answer = format!("{}{said} at the end", ".".repeat(30));
            for size in 1..answer.len() {
                let chunks: Vec<io::Result<_>> = answer.as_bytes().chunks(size).map(|it| Ok(it.to_vec())).collect();
                let screened = secrets.screen(Body::from_stream(futures::stream::iter(chunks)));
                let parts: Vec<_> = screened.into_data_stream().collect().await;
                let passed: Vec<u8> = parts.iter().flatten().flatten().copied().collect();
                assert_eq!(parts.iter().any(Result::is_err), is_secret);
                assert!(if is_secret { passed.iter().all(|byte| *byte == b'.') } else { passed == answer.as_bytes() });
            }
        }
    }
}
