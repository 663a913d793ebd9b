//! Makes an image ready for sandboxes: fills the volumes that bring Muster's files in.

use std::{
    io::{self, Read},
    sync::atomic::AtomicBool,
};

use bollard::{
    errors::Error::DockerResponseServerError,
    models::ContainerCreateBody,
    query_parameters::{DownloadFromContainerOptions, RemoveVolumeOptions, UploadToContainerOptions},
};
use bstr::ByteSlice;
use futures::TryStreamExt;
use muster_proto::{ids::unique, task_spec::TaskSpec};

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

/// A name, and contents.
type File = (String, Vec<u8>);

impl Image {
    pub(super) fn volume(&self, folder: &str) -> String {
        format!("{}-{folder}", self.volume_prefix)
    }
}

/// What the work's sandboxes need beyond what all get.
pub(super) async fn files_for(work: &TaskSpec, is_learning: bool) -> Result<Vec<File>, SandboxError> {
    let mut files: Vec<_> =
        work.files.iter().map(|(name, content)| (format!("files/{name}"), content.0.clone())).collect();
    // It is large, so only a campaign that may use it gets it.
    let mut texts = work.files.values().map(|file| &file.0[..]).chain(work.script.0.iter().map(|it| it.run.as_bytes()));
    if let Some(path) = crate::ast_grep().filter(|_| is_learning || texts.any(|it| it.contains_str("ast-grep"))) {
        files.push(("bin/ast-grep".into(), tokio::fs::read(path).await.map_err(lost)?));
    }
    Ok(files)
}

impl Engine {
    /// `files` go under /muster.
    pub(super) async fn prepare(&self, name: &str, files: &[File]) -> Result<Image, SandboxError> {
        let found = self.find_or_pull(name).await?;
        let volumes = found.config.and_then(|config| config.volumes).unwrap_or_default();
        let image = Image {
            id: found.id.unwrap_or_default(),
            volumes: volumes.iter().map(|path| path.trim_end_matches('/').to_owned()).collect(),
            volume_prefix: format!("muster-{}", unique().to_lowercase()),
            has_mirror: !self.client_settings.registries.is_empty(),
            has_worked: false.into(),
            is_spoilt: false.into(),
        };
        let filler =
            self.docker.create_container(None, container::filler(&image, self.labels())).await.map_err(lost)?.id;
        let filled = self.fill(&filler, files).await;
        self.remove(&filler).await;
        if filled.is_err() {
            self.discard(&image).await;
        }
        filled.map(|()| image)
    }

    /// Removes the image's volumes. Those that are still in use are left for a later sweep.
    pub(super) async fn discard(&self, image: &Image) {
        for folder in container::FOLDERS {
            let _ = self.docker.remove_volume(&image.volume(folder), None::<RemoveVolumeOptions>).await;
        }
    }

    async fn fill(&self, filler: &str, files: &[File]) -> Result<(), SandboxError> {
        let (passwd, group) = tokio::join!(self.download(filler, "/etc/passwd"), self.download(filler, "/etc/group"));
        let user = format!("muster:x:{UID}:{UID}::{}:/bin/sh\n", muster_executor::protocol::HOME);
        let passwd = [user.as_bytes(), &passwd?.unwrap_or_default()].concat();
        let group = [format!("muster:x:{UID}:\n").as_bytes(), &group?.unwrap_or_default()].concat();
        let hosts =
            format!("127.0.0.1\tlocalhost sandbox\n::1\tlocalhost\n{}", self.client_settings.hosts).into_bytes();
        let etc = [("passwd", &passwd), ("group", &group), ("hosts", &hosts)];
        let etc = etc.into_iter().map(|(name, bytes)| (format!("etc/{name}"), 0o644, &bytes[..]));
        let files = files.iter().map(|(name, bytes)| (name.clone(), &bytes[..]));
        let client_settings = self.client_settings.shared.iter().map(|(name, bytes)| (name.to_string(), &bytes[..]));
        let muster = files.chain(client_settings).chain([("executor".into(), EXECUTOR)]);
        let tar = archive(etc.chain(muster.map(|(name, bytes)| (format!("muster/{name}"), 0o755, bytes))));
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let body = bollard::body_full(tar.map_err(lost)?.into());
        self.docker.upload_to_container(filler, Some(options), body).await.map_err(lost)
    }

    /// None if the container has no such file.
    async fn download(&self, container: &str, path: &str) -> Result<Option<Vec<u8>>, SandboxError> {
        let chunks =
            self.docker.download_from_container(container, Some(DownloadFromContainerOptions { path: path.into() }));
        let tar = match chunks.try_collect::<Vec<_>>().await {
            Err(DockerResponseServerError { status_code: 404, .. }) => return Ok(None),
            chunks => chunks.map_err(lost)?.concat(),
        };
        let mut bytes = Vec::new();
        let mut archive = tar::Archive::new(&tar[..]);
        let first = archive.entries().map_err(lost)?.next().ok_or_else(|| lost("an empty archive"))?;
        first.map_err(lost)?.read_to_end(&mut bytes).map_err(lost)?;
        Ok(Some(bytes))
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
        bytes?.ok_or_else(|| SandboxError::Unusable(format!("the image has no {path}")))
    }
}

/// Of files with these names, modes and contents.
pub(super) fn archive<'a>(files: impl Iterator<Item = (String, u32, &'a [u8])>) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, mode, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(mode);
        builder.append_data(&mut header, name, bytes)?;
    }
    builder.into_inner()
}
