//! Pulls an image, and waits out a registry that is busy or out of reach.

use std::{collections::HashMap, time::Duration};

use bollard::{
    auth::DockerCredentials,
    errors::Error::{self, DockerResponseServerError},
    models::ImageInspect,
    query_parameters::{CreateImageOptions, InspectImageOptions},
};
use docker_credential::DockerCredential;
use futures::TryStreamExt;
use muster_proto::{backoff::Backoff, text::headline};
use tokio::{sync::watch, time::sleep};

use super::{Engine, SandboxError, lost};

/// For a registry that may be a mistake in the image's name, or may be restarting.
const LITTLE_PATIENCE: Duration = Duration::from_secs(3);
const BETWEEN_PULLS: Backoff = Backoff::seconds(1, 60);

#[derive(Debug, PartialEq)]
enum Refusal {
    Transient,
    NoRegistry,
    Final,
}

impl Refusal {
    /// Docker gives most of a registry's answers as a 500, or in the middle of a stream, so only the text tells.
    fn of(error: &Error) -> Self {
        let text = error.to_string().to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let wrong = [
            "unauthorized",
            "denied",
            "forbidden",
            "no basic auth",
            "not found",
            "manifest unknown",
            "name unknown",
            "no matching manifest",
            "cannot be used on this platform",
            "unsupported",
            "invalid",
            "x509",
            "http response to https client",
        ];
        match error {
            _ if says(&["toomanyrequests", "too many requests", "status: 5"]) => Self::Transient,
            DockerResponseServerError { status_code: 400..=404, .. } => Self::Final,
            // Docker itself did not answer.
            _ if !matches!(error, DockerResponseServerError { .. } | Error::DockerStreamError { .. }) => {
                Self::Transient
            }
            _ if says(&["connection refused", "no such host"]) => Self::NoRegistry,
            _ if says(&wrong) => Self::Final,
            _ => Self::Transient,
        }
    }
}

/// Clears the activity even if the pull is given up.
struct Activity<'a>(&'a watch::Sender<Option<String>>);

impl Activity<'_> {
    fn set(&self, text: String) {
        self.0.send_replace(Some(text));
    }
}

impl Drop for Activity<'_> {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}

impl Engine {
    pub(super) async fn find_or_pull(&self, name: &str) -> Result<ImageInspect, SandboxError> {
        let inspect = || self.docker.inspect_image(name, None::<InspectImageOptions>);
        match inspect().await {
            Err(DockerResponseServerError { status_code: 404, .. }) => self.pull_patiently(name).await?,
            found => return found.map_err(lost),
        }
        inspect().await.map_err(lost)
    }

    async fn pull_patiently(&self, name: &str) -> Result<(), SandboxError> {
        let (activity, mut retries, mut waited) = (Activity(&self.activity), 0, Duration::ZERO);
        while let Err(error) = self.pull(name, &activity).await {
            let check = "Check its name, and `docker login`.";
            let (patience, advice) = match Refusal::of(&error) {
                Refusal::Transient => (self.pull_patience, "Try again when the registry answers."),
                Refusal::NoRegistry => (LITTLE_PATIENCE, check),
                Refusal::Final => (Duration::ZERO, check),
            };
            if waited >= patience {
                return Err(SandboxError::Unusable(format!("The image {name} could not be pulled: {error}\n{advice}")));
            }
            let wait = BETWEEN_PULLS.wait(retries);
            let news =
                format!("waiting {} s to pull {name} again: {}", wait.as_secs(), headline(&error.to_string(), 300));
            tracing::warn!("{news}");
            activity.set(news);
            sleep(wait).await;
            (waited, retries) = (waited + wait, retries + 1);
        }
        Ok(())
    }

    async fn pull(&self, name: &str, activity: &Activity<'_>) -> Result<(), Error> {
        tracing::info!(image = name, "pulling");
        activity.set(format!("pulling {name}"));
        // Without a tag, Docker would pull every tag.
        let has_version = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let options = CreateImageOptions {
            from_image: Some(name.into()),
            tag: (!has_version).then(|| "latest".into()),
            ..Default::default()
        };
        let mut steps = self.docker.create_image(Some(options), None, login(name).await);
        let mut layers = HashMap::new();
        while let Some(step) = steps.try_next().await? {
            if let (Some("Downloading"), Some(progress)) = (step.status.as_deref(), step.progress_detail) {
                layers.insert(step.id, (progress.current.unwrap_or(0), progress.total.unwrap_or(0)));
                let (done, total) = layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
                activity.set(format!("pulling {name}: {} of {} MB", done / 1_000_000, total / 1_000_000));
            }
        }
        Ok(())
    }
}

/// The user's `docker login` for the image's registry.
async fn login(image: &str) -> Option<DockerCredentials> {
    let host = image
        .split_once('/')
        .map(|(first, _)| first)
        .filter(|first| first.contains(['.', ':']) || *first == "localhost");
    let server = host.filter(|host| *host != "docker.io").unwrap_or("https://index.docker.io/v1/").to_owned();
    let base = DockerCredentials { serveraddress: Some(server.clone()), ..Default::default() };
    Some(match tokio::task::spawn_blocking(move || docker_credential::get_credential(&server)).await.ok()?.ok()? {
        DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..base },
        DockerCredential::UsernamePassword(name, password) => {
            DockerCredentials { username: Some(name), password: Some(password), ..base }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::{Refusal::*, *};

    #[test]
    fn only_a_refusal_that_waiting_cannot_mend_is_final() {
        let cases = [
            (429, "slow down", Transient),
            (500, "toomanyrequests: You have reached your pull rate limit", Transient),
            (500, "received unexpected HTTP status: 503 Service Unavailable", Transient),
            (500, "Get \"https://r.test/v2/\": net/http: TLS handshake timeout", Transient),
            (500, "read tcp: connection reset by peer", Transient),
            (500, "dial tcp 127.0.0.1:1: connect: connection refused", NoRegistry),
            (500, "dial tcp: lookup r.test: no such host", NoRegistry),
            (500, "Head \"https://r.test/v2/a/manifests/1\": no basic auth credentials", Final),
            (500, "no matching manifest for linux/amd64 in the manifest list entries", Final),
            (404, "repository does not exist", Final),
        ];
        for (status_code, message, expected) in cases {
            assert_eq!(Refusal::of(&DockerResponseServerError { status_code, message: message.into() }), expected);
        }
    }
}
