//! The write credential: a token from the environment, or one that a GitHub App mints for an hour.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use muster_proto::{config::secret, forge::App};
use reqwest::Method;
use ring::{rand::SystemRandom, signature};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use crate::{Forge, ForgeError, error::Result};

/// A push that starts with a token must be able to end with it.
const MARGIN: Duration = Duration::from_secs(10 * 60);

#[derive(Deserialize)]
pub struct Minted {
    #[serde(deserialize_with = "secretly")]
    token: SecretString,
    expires_at: Timestamp,
    #[serde(default)]
    pub permissions: BTreeMap<String, String>,
}

fn secretly<'de, D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<SecretString, D::Error> {
    String::deserialize(deserializer).map(Into::into)
}

impl Forge {
    pub(crate) async fn token(&self) -> Result<SecretString> {
        let Some(app) = &self.config.app else {
            let variable = self.config.token_env.as_ref().or(self.config.read_token_env.as_ref());
            return self.secret(variable.ok_or_else(|| self.unusable("it has no `token_env`"))?);
        };
        let mut cached = self.minted.lock().await;
        let minted = match cached.take().filter(|minted| minted.expires_at > Timestamp::now() + MARGIN) {
            Some(minted) => minted,
            None => self.mint(app).await?,
        };
        Ok(cached.insert(minted).token.clone())
    }

    /// Whether there can be another.
    pub(crate) async fn forget_token(&self) -> bool {
        *self.minted.lock().await = None;
        self.config.app.is_some()
    }

    async fn mint(&self, app: &App) -> Result<Minted> {
        let wrong = || self.unusable(format!("{} does not hold an RSA private key in PEM form", app.private_key_env));
        let proof = proof(app.id, &self.secret(&app.private_key_env)?, Timestamp::now()).ok_or_else(wrong)?;
        let url = format!("{}/app/installations/{}/access_tokens", self.config.api(), app.installation_id);
        match self.send(&Method::POST, &url, None, &proof).await {
            Err(ForgeError::Refused(_, said)) => Err(self.unusable(format!("{said}. Check `app.installation_id`"))),
            answer => answer?.json(),
        }
    }

    fn secret(&self, variable: &str) -> Result<SecretString> {
        secret(variable).map_err(|unset| self.unusable(unset))
    }

    fn unusable(&self, why: impl std::fmt::Display) -> ForgeError {
        ForgeError::Token(format!("the forge `{}` cannot be used: {why}", self.name))
    }
}

/// A JSON web token. It starts a minute early, for clocks that differ, and lasts under the ten minutes allowed.
fn proof(app: u64, pem: &SecretString, now: Timestamp) -> Option<SecretString> {
    // An env file has no room for line ends.
    let key = match PrivateKeyDer::from_pem_slice(pem.expose_secret().replace("\\n", "\n").as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(key) => signature::RsaKeyPair::from_der(key.secret_pkcs1_der()).ok()?,
        key => signature::RsaKeyPair::from_pkcs8(key.secret_der()).ok()?,
    };
    let claims = json!({"iss": app.to_string(), "iat": now.as_second() - 60, "exp": now.as_second() + 480});
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut mark = vec![0; key.public().modulus_len()];
    key.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut mark).ok()?;
    Some(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(mark)).into())
}
