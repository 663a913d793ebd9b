//! Makes an image ready for sandboxes: pulls it, and fills the volumes that bring Muster's files in.

use std::{
    collections::HashMap,
    io::{self, Read},
    sync::atomic::AtomicBool,
};

use bollard::{
    auth::DockerCredentials,
    errors::Error::DockerResponseServerError,
    models::{ContainerCreateBody, ImageInspect},
    query_parameters::{
        CreateImageOptions, DownloadFromContainerOptions, InspectImageOptions, UploadToContainerOptions,
    },
};
use bstr::ByteSlice;
use docker_credential::DockerCredential;
use futures::TryStreamExt;
use muster_proto::{ids::unique, work::Work};

use super::{
    Engine, SandboxError,
    container::{self, UID},
    lost,
};

static EXECUTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/executor"));

pub struct Image {
    pub id: String,
    /// The paths of its own VOLUME lines.
    pub volumes: Vec<String>,
    /// Each filling has volumes of its own, so none is ever written while a sandbox reads it.
    pub volume_prefix: String,
    /// Whether the mirror listens in its sandboxes under registries' own names.
    pub has_mirror: bool,
    pub has_worked: AtomicBool,
    /// Its volumes may have been removed.
    pub is_spoilt: AtomicBool,
}

impl Engine {
    pub(super) async fn prepare(&self, work: &Work, is_learning: bool) -> Result<Image, SandboxError> {
        let found = self.find_or_pull(&work.sandbox.image).await?;
        let volumes = found.config.and_then(|config| config.volumes).unwrap_or_default();
        let image = Image {
            id: found.id.unwrap_or_default(),
            volumes: volumes.iter().map(|path| path.trim_end_matches('/').to_owned()).collect(),
            volume_prefix: format!("muster-{}", unique().to_lowercase()),
            has_mirror: !self.fittings.registries.is_empty(),
            has_worked: false.into(),
            is_spoilt: false.into(),
        };
        let filler =
            self.docker.create_container(None, container::filler(&image, self.labels())).await.map_err(lost)?.id;
        let filled = self.fill(&filler, work, is_learning).await;
        self.remove(&filler).await;
        filled.map(|()| image)
    }

    async fn fill(&self, filler: &str, work: &Work, is_learning: bool) -> Result<(), SandboxError> {
        let (passwd, group) = tokio::join!(self.download(filler, "/etc/passwd"), self.download(filler, "/etc/group"));
        let user = format!("muster:x:{UID}:{UID}::{}:/bin/sh\n", muster_executor::protocol::HOME);
        let passwd = [user.as_bytes(), &passwd.unwrap_or_default()].concat();
        let group = [format!("muster:x:{UID}:\n").as_bytes(), &group.unwrap_or_default()].concat();
        let hosts = format!("127.0.0.1\tlocalhost sandbox\n::1\tlocalhost\n{}", self.fittings.hosts).into_bytes();
        let etc = [("passwd", &passwd), ("group", &group), ("hosts", &hosts)];
        let etc = etc.into_iter().map(|(name, bytes)| (format!("etc/{name}"), 0o644, &bytes[..]));
        let files = work.files.iter().map(|(name, content)| (format!("files/{name}"), &content.0[..]));
        let fittings = self.fittings.shared.iter().map(|(name, bytes)| (name.to_string(), &bytes[..]));
        // It is large, so only a campaign that may use it gets it.
        let texts = work.files.values().map(|file| &file.0[..]).chain(work.script.0.iter().map(|it| it.run.as_bytes()));
        let ast_grep = match crate::ast_grep()
            .filter(|_| is_learning || texts.into_iter().any(|it| it.contains_str("ast-grep")))
        {
            Some(path) => Some(tokio::fs::read(path).await.map_err(lost)?),
            None => None,
        };
        let tools = ast_grep.iter().map(|bytes| ("bin/ast-grep".to_owned(), &bytes[..]));
        let muster = files.chain(fittings).chain(tools).chain([("executor".into(), EXECUTOR)]);
        let tar = archive(etc.chain(muster.map(|(name, bytes)| (format!("muster/{name}"), 0o755, bytes))));
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let body = bollard::body_full(tar.map_err(lost)?.into());
        self.docker.upload_to_container(filler, Some(options), body).await.map_err(lost)
    }

    async fn download(&self, container: &str, path: &str) -> Result<Vec<u8>, SandboxError> {
        let chunks =
            self.docker.download_from_container(container, Some(DownloadFromContainerOptions { path: path.into() }));
        let tar = chunks.try_collect::<Vec<_>>().await.map_err(lost)?.concat();
        let mut bytes = Vec::new();
        let mut archive = tar::Archive::new(&tar[..]);
        let first = archive.entries().map_err(lost)?.next().ok_or_else(|| lost("an empty archive"))?;
        first.map_err(lost)?.read_to_end(&mut bytes).map_err(lost)?;
        Ok(bytes)
    }

    /// One file of an image, which is pulled if it is missing.
    pub async fn copy_out(&self, image: &str, path: &str) -> Result<Vec<u8>, SandboxError> {
        let image = self.find_or_pull(image).await?.id;
        let body = ContainerCreateBody {
            image,
            cmd: Some(vec![path.into()]),
            labels: Some(self.labels()),
            ..Default::default()
        };
        let container = self.docker.create_container(None, body).await.map_err(lost)?.id;
        let bytes = self.download(&container, path).await;
        self.remove(&container).await;
        bytes
    }

    pub(super) async fn find_or_pull(&self, name: &str) -> Result<ImageInspect, SandboxError> {
        let inspect = || self.docker.inspect_image(name, None::<InspectImageOptions>);
        let found = match inspect().await {
            Err(DockerResponseServerError { status_code: 404, .. }) => {
                let pulled = self.pull(name).await;
                self.activity.send_replace(None);
                match pulled {
                    Ok(()) => inspect().await,
                    Err(error) => Err(error),
                }
            }
            other => other,
        };
        found.map_err(|error| {
            SandboxError::Unusable(format!(
                "The image {name} could not be pulled: {error}\nCheck its name, and `docker login`."
            ))
        })
    }

    async fn pull(&self, name: &str) -> Result<(), bollard::errors::Error> {
        tracing::info!(image = name, "pulling");
        self.activity.send_replace(Some(format!("pulling {name}")));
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
                self.activity.send_replace(Some(format!(
                    "pulling {name}: {} of {} MB",
                    done / 1_000_000,
                    total / 1_000_000
                )));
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

/// Of files with these names, modes and contents.
fn archive<'a>(files: impl Iterator<Item = (String, u32, &'a [u8])>) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, mode, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(mode);
        builder.append_data(&mut header, name, bytes)?;
    }
    builder.into_inner()
}
