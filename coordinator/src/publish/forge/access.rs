//! What the token may do, found out without writing anything.

use muster_proto::forge::ForgeKind;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{Account, Fault, Forge, client, unless};

pub struct Grants {
    /// Who the forge takes the token for.
    pub holder: String,
    /// The scopes that publishing needs and the token lacks. Absent if the forge does not tell.
    pub missing: Option<Vec<&'static str>>,
    /// Whether it may push files under `.github/workflows`. Absent if the forge does not tell.
    pub workflows: Option<bool>,
}

impl Forge {
    pub(super) async fn account(&self) -> Result<&str, Fault> {
        let ask = async || Ok::<_, Fault>(self.get::<Account>("/user").await?.name().to_owned());
        Ok(self.account.get_or_try_init(ask).await?)
    }

    pub async fn grants(&self) -> Result<Grants, Fault> {
        let lacking = |needs: &[(&'static str, bool)]| needs.iter().filter(|need| !need.1).map(|need| need.0).collect();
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
            return Ok(Grants { holder, missing: Some(lacking(&needs)), workflows: Some(writes("workflows")) });
        }
        let answer = self.call(Method::GET, "/user", None).await?;
        let (missing, workflows) = match self.kind {
            ForgeKind::Github => {
                // Only a classic token's scopes are told.
                let scopes: Option<Vec<_>> = answer.header("x-oauth-scopes").map(|it| it.split([',', ' ']).collect());
                let needs = |has: &Vec<_>| lacking(&[("repo", has.contains(&"repo") || has.contains(&"public_repo"))]);
                (scopes.as_ref().map(needs), scopes.map(|has| has.contains(&"workflow")))
            }
            ForgeKind::Gitlab => {
                let own: Option<Value> = unless(&[400, 403, 404], self.get("/personal_access_tokens/self").await)?;
                let scopes = own.as_ref().and_then(|own| own["scopes"].as_array());
                (scopes.map(|has| lacking(&[("api", has.contains(&"api".into()))])), Some(true))
            }
            ForgeKind::Gitea => {
                let issues: Option<Value> = unless(&[403], self.get("/repos/issues/search?limit=1&type=pulls").await)?;
                (Some(lacking(&[("write:issue", issues.is_some())])), Some(true))
            }
        };
        Ok(Grants { holder: answer.json::<Account>()?.name().to_owned(), missing, workflows })
    }

    /// Takes the first step of a push, which meets the token's scopes as well as its account's role.
    pub async fn may_push(&self, project: &str) -> Result<bool, Fault> {
        let (token, call) = (self.token().await?, format!("a push to {project} on the forge `{}`", self.name));
        let url = format!("{}/info/refs?service=git-receive-pack", self.config.clone_url(project));
        let sent = self.http.get(url).basic_auth("x-access-token", Some(token.expose_secret())).send().await;
        let response = sent.map_err(|error| client::unreachable(&call, error))?;
        if !response.status().is_success() {
            return Ok(unless(&[403], self.judge(client::read(response, call).await?, &token))?.is_some());
        }
        // Gitea lets any reader take that step.
        Ok(self.kind != ForgeKind::Gitea || self.project(project).await?.takes_pushes())
    }
}
