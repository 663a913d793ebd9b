//! The client of the coordinator's HTTP API.

use std::{
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use muster_proto::{
    api::{self, Affected, Campaign, Page, Problem, Task, TaskQuery, WhichRun},
    event::Record,
    ids::{CampaignName, RunId, unique},
    message::Worker,
    spec::Invalid,
};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};

use crate::output;

const READ_TIMEOUT: Duration = Duration::from_secs(45);

/// The private coordinator that this command had attached to has exited.
#[derive(Debug, thiserror::Error)]
#[error("the local coordinator has stopped")]
pub struct Gone;

pub struct Api {
    http: reqwest::Client,
    servers: Vec<String>,
    current: AtomicUsize,
    token: SecretString,
    is_local: bool,
    has_answered: AtomicBool,
}

impl Api {
    pub fn new(servers: &str, token: SecretString, is_local: bool) -> Result<Self> {
        let http = reqwest::Client::builder();
        let http = match is_local {
            // It needs no time-out, since its connections close when it exits. Loading the system's certificates would
            // be most of a quick command's time.
            true => http.no_proxy().tls_certs_only([]),
            false => http.connect_timeout(Duration::from_secs(5)).read_timeout(READ_TIMEOUT),
        };
        let servers: Vec<String> = servers.split(',').map(|url| url.trim().trim_end_matches('/').to_owned()).collect();
        if let Some(url) = servers.iter().find(|url| !url.starts_with("http://") && !url.starts_with("https://")) {
            bail!("--server {url}: the address must begin with http:// or https://");
        }
        Ok(Self { http: http.build()?, servers, current: 0.into(), token, is_local, has_answered: is_local.into() })
    }

    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// The coordinator that was last tried, and its token.
    pub fn address(&self) -> (&str, &SecretString) {
        (&self.servers[self.current.load(Relaxed) % self.servers.len()], &self.token)
    }

    pub fn page(&self, campaign: Option<&CampaignName>) -> String {
        let path = campaign.map(|name| format!("campaigns/{name}")).unwrap_or_default();
        format!("{}/{path}", self.address().0)
    }

    /// Only a private coordinator's token goes into a link, and in the part that no browser sends.
    pub fn page_that_signs_in(&self, campaign: Option<&CampaignName>) -> String {
        let page = self.page(campaign);
        if self.is_local { format!("{page}#token={}", self.token.expose_secret()) } else { page }
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Vec<u8>> {
        self.send_as(&unique(), method, path, finish, whole_body).await
    }

    /// Rides out a coordinator's restart, and finds the one that leads. `key` lets it tell an order that it has
    /// carried out already, and whose answer was lost. `read` is called again if the connection breaks under it.
    async fn send_as<T, F: Future<Output = Result<T>>>(
        &self,
        key: &str,
        method: Method,
        path: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(Response) -> F,
    ) -> Result<T> {
        let (mut waited, mut pause, mut said) = (Duration::ZERO, Duration::from_millis(2), false);
        loop {
            let (began, (server, _)) = (Instant::now(), self.address());
            let request = (self.http.request(method.clone(), format!("{server}{path}")))
                .bearer_auth(self.token.expose_secret())
                .header(api::IDEMPOTENCY_KEY, key);
            let exchange = async {
                let response = finish(request).send().await?;
                let status = response.status();
                if matches!(status.as_u16(), 502..=504) {
                    let problem = response.json::<Problem>().await;
                    return Ok(Err(problem.map_or(status.to_string(), |it| format!("{status}: {}", it.error))));
                }
                self.has_answered.store(true, Relaxed);
                match status.is_success() {
                    true => read(response).await.map(Ok),
                    false => Err(self.refusal(status, &response.bytes().await?)),
                }
            };
            let problem = match exchange.await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(problem)) => problem,
                Err(error) => match error.downcast::<reqwest::Error>()? {
                    _ if self.is_local => return Err(Gone.into()),
                    error => format!("{:#}", anyhow::Error::from(error.without_url())),
                },
            };
            // If an attempt took longer, it was this machine that stalled or slept.
            waited += began.elapsed().min(READ_TIMEOUT) + pause;
            if waited > Duration::from_secs(if self.has_answered.load(Relaxed) { 600 } else { 15 }) {
                bail!("the coordinator at {server} does not answer: {problem}");
            }
            if waited > Duration::from_secs(2) && !std::mem::replace(&mut said, true) {
                output::note(format!("Waiting for the coordinator ({problem})"));
            }
            self.current.fetch_add(1, Relaxed);
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_millis(500));
        }
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> anyhow::Error {
        match serde_json::from_slice(body) {
            // Another command has the port now.
            _ if status == StatusCode::UNAUTHORIZED && self.is_local => Gone.into(),
            Ok(Problem { error, key: Some(key) }) => Invalid::new(key, error).into(),
            Ok(Problem { error, key: None }) => anyhow::Error::msg(error),
            Err(_) => anyhow::anyhow!("the server answered {status}, and not as a Muster coordinator would"),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        Ok(serde_json::from_slice(&self.send(Method::GET, path, |request| request.query(query)).await?)?)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.post_as(&unique(), path, body).await
    }

    /// For an order that the state folder's next host may be given again, under the same `key`.
    pub async fn post_as<T: DeserializeOwned>(&self, key: &str, path: &str, body: &impl Serialize) -> Result<T> {
        Ok(serde_json::from_slice(
            &self.send_as(key, Method::POST, path, |request| request.json(body), whole_body).await?,
        )?)
    }

    pub async fn delete(&self, name: &CampaignName) -> Result<Affected> {
        let path = format!("/v1/campaigns/{name}");
        Ok(serde_json::from_slice(&self.send(Method::DELETE, &path, |request| request).await?)?)
    }

    pub async fn pause(&self, name: &CampaignName) -> Result<Campaign> {
        self.post(&format!("/v1/campaigns/{name}/pause"), &()).await
    }

    pub async fn resume(&self, name: &CampaignName) -> Result<Campaign> {
        self.post(&format!("/v1/campaigns/{name}/resume"), &()).await
    }

    pub async fn workers(&self) -> Result<Vec<Worker>> {
        self.get("/v1/workers", &()).await
    }

    pub async fn campaign(&self, name: &CampaignName) -> Result<Campaign> {
        self.get(&format!("/v1/campaigns/{name}"), &()).await
    }

    pub async fn tasks(&self, name: &CampaignName) -> Result<Vec<Task>> {
        self.all("/v1/tasks", Some(name.clone())).await
    }

    pub async fn all<T: DeserializeOwned>(&self, path: &str, campaign: Option<CampaignName>) -> Result<Vec<T>> {
        let (mut all, mut query) = (Vec::new(), TaskQuery { campaign, limit: Some(1000), ..TaskQuery::default() });
        loop {
            let page: Page<T> = self.get(path, &query).await?;
            all.extend(page.items);
            query.after = page.next;
            if query.after.is_none() {
                return Ok(all);
            }
        }
    }

    /// A run's log, one event on each line. Empty if the task has not started.
    pub async fn log(&self, task: &Task, run: Option<RunId>) -> Result<Vec<u8>> {
        self.artifact(task, run, api::EVENTS).await
    }

    /// Writes the log of the task's run to `file` as it arrives. Nobody sees half of the file, even after a crash.
    pub async fn save_log(&self, task: &Task, file: &Path) -> Result<()> {
        let unwritable = || format!("{} cannot be written", file.display());
        let save = |mut response: Response| async move {
            let mut draft = (tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)))
                .tempfile_in(file.parent().unwrap_or(file))
                .with_context(unwritable)?;
            while let Some(chunk) = response.chunk().await? {
                draft.write_all(&chunk).with_context(unwritable)?;
            }
            draft.persist(file).map(drop).with_context(unwritable)
        };
        let (path, which) = (artifact_path(task, api::EVENTS), WhichRun { run: task.run_id.clone() });
        self.send_as(&unique(), Method::GET, &path, |request| request.query(&which), save).await
    }

    pub async fn patch(&self, task: &Task) -> Result<Vec<u8>> {
        self.artifact(task, None, api::PATCH).await
    }

    pub async fn report(&self, name: &CampaignName) -> Result<Vec<u8>> {
        self.send(Method::GET, &format!("/v1/campaigns/{name}/report.html"), |request| request).await
    }

    async fn artifact(&self, task: &Task, run: Option<RunId>, name: &str) -> Result<Vec<u8>> {
        let which = WhichRun { run: run.or(task.run_id.clone()) };
        if which.run.is_none() {
            return Ok(Vec::new());
        }
        self.send(Method::GET, &artifact_path(task, name), |request| request.query(&which)).await
    }
}

fn artifact_path(task: &Task, name: &str) -> String {
    format!("/v1/tasks/{}/artifacts/{name}", task.task_id)
}

async fn whole_body(response: Response) -> Result<Vec<u8>> {
    Ok(response.bytes().await?.into())
}

pub fn records(log: &[u8]) -> Result<Vec<Record>> {
    Ok(serde_json::Deserializer::from_slice(log).into_iter().collect::<Result<_, _>>()?)
}
