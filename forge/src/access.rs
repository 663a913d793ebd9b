//! What the token may do, found out without writing anything.

use reqwest::Method;
use secrecy::ExposeSecret;

use crate::{
    Account, Forge, ForgeError, client,
    error::{Result, unless},
};

pub struct Grants {
    /// Who the forge takes the token for.
    pub holder: String,
    pub scopes: Scopes,
}

pub struct Scopes {
    /// The scopes that publishing needs and the token lacks. Absent if the forge does not tell.
    pub missing: Option<Vec<&'static str>>,
    /// Whether it may push files under `.github/workflows`. Absent if the forge does not tell.
    pub workflows: Option<bool>,
}

/// The names of the needs that are not met.
pub fn lacking(needs: &[(&'static str, bool)]) -> Vec<&'static str> {
    needs.iter().filter(|(_, is_met)| !is_met).map(|(name, _)| *name).collect()
}

impl Forge {
    pub(crate) async fn account(&self) -> Result<&str> {
        let ask = async || Ok::<_, ForgeError>(self.get::<Account>("/user").await?.name().to_owned());
        Ok(self.account.get_or_try_init(ask).await?)
    }

    pub async fn grants(&self) -> Result<Grants> {
        if let Some(app) = &self.config.app {
            self.token().await?;
            let given = self.minted.lock().await.as_ref().map(|it| it.permissions.clone()).unwrap_or_default();
            let writes = |name: &str| given.get(name).is_some_and(|level| level == "write");
            let needs = [
                ("contents: write", writes("contents")),
                ("pull_requests: write", writes("pull_requests")),
                ("checks: read", given.contains_key("checks")),
                ("statuses: read", given.contains_key("statuses")),
            ];
            let holder = format!("the App {}", app.id);
            let scopes = Scopes { missing: Some(lacking(&needs)), workflows: Some(writes("workflows")) };
            return Ok(Grants { holder, scopes });
        }
        let answer = self.call(Method::GET, "/user", None).await?;
        let scopes = self.api.scopes(self, &answer).await?;
        Ok(Grants { holder: answer.json::<Account>()?.name().to_owned(), scopes })
    }

    /// Takes the first step of a push, which meets the token's scopes as well as its account's role.
    pub async fn may_push(&self, project: &str) -> Result<bool> {
        let (token, call) = (self.token().await?, format!("a push to {project} on the forge `{}`", self.name));
        let url = format!("{}/info/refs?service=git-receive-pack", self.config.clone_url(project));
        let sent = self.http.get(url).basic_auth("x-access-token", Some(token.expose_secret())).send().await;
        let response = sent.map_err(|error| client::unreachable(&call, error))?;
        if !response.status().is_success() {
            return Ok(unless(&[403], self.judge(client::read(response, call).await?, &token))?.is_some());
        }
        self.api.confirm_push(self, project).await
    }
}
