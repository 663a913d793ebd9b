//! A bounded cache of what registries sent. Only the worker writes it, with bytes that no sandbox has touched.

use std::{
    collections::BTreeMap,
    fs, io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, HeaderValue, Method, Response, header},
};
use muster_proto::ids::digest;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_util::io::ReaderStream;
use url::Url;

/// A released file never changes. Of anything else, the registry is asked each time whether it has.
const RELEASED: &[&str] =
    &[".whl", ".whl.metadata", ".tar.gz", ".tgz", ".zip", ".jar", ".pom", ".module", ".mod", ".crate"];
const KEPT_HEADERS: [HeaderName; 4] =
    [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::ETAG, header::LAST_MODIFIED];

type Headers = BTreeMap<String, String>;

pub struct Downloads(Arc<Shelf>);

struct Shelf {
    folder: PathBuf,
    limit: u64,
    /// About how much it holds. Full at first, so that the first download has it counted.
    used: AtomicU64,
}

/// A file is its headers on one line, and then its body.
pub struct Entry {
    shelf: Arc<Shelf>,
    path: PathBuf,
    is_final: bool,
    kept: Option<(Headers, u64, BufReader<tokio::fs::File>)>,
}

impl Downloads {
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self(Arc::new(Shelf { folder, limit, used: limit.into() }))
    }

    pub async fn find(&self, url: &Url, accept: Option<&HeaderValue>) -> Entry {
        let path = self.0.folder.join(digest(&(url.as_str(), accept.map(HeaderValue::as_bytes))));
        let open = async {
            let file = fs::File::open(&path).ok()?;
            let _ = file.set_modified(SystemTime::now());
            let (size, mut line) = (file.metadata().ok()?.len(), String::new());
            let mut file = BufReader::new(tokio::fs::File::from_std(file));
            file.read_line(&mut line).await.ok()?;
            Some((serde_json::from_str(&line).ok()?, size - line.len() as u64, file))
        };
        Entry { kept: open.await, shelf: self.0.clone(), is_final: is_final(url.path()), path }
    }
}

fn is_final(path: &str) -> bool {
    let (folder, name) = path.trim_end_matches(".sha1").trim_end_matches(".md5").rsplit_once('/').unwrap_or_default();
    let is_release =
        RELEASED.iter().any(|suffix| name.ends_with(suffix)) && name.contains(|c: char| c.is_ascii_digit());
    let is_crate = name == "download" && folder.rsplit('/').next().is_some_and(|version| version.contains('.'));
    (is_release || is_crate) && !path.contains("SNAPSHOT") && !path.contains("latest")
}

fn respond(headers: &Headers, length: Option<u64>, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let kept =
        KEPT_HEADERS.into_iter().filter_map(|name| Some((name.clone(), headers.get(name.as_str())?.parse().ok()?)));
    response.headers_mut().extend(kept.chain(length.map(|length| (header::CONTENT_LENGTH, length.into()))));
    response
}

impl Entry {
    pub fn take(&mut self) -> Option<Response<Body>> {
        let (headers, length, file) = self.kept.take()?;
        Some(respond(&headers, Some(length), Body::from_stream(ReaderStream::with_capacity(file, 256 << 10))))
    }

    pub fn take_if_final(&mut self) -> Option<Response<Body>> {
        if self.is_final { self.take() } else { None }
    }

    /// Only an `ETag`: a date misses a release in the same second.
    pub fn validators(&self) -> HeaderMap {
        let tag = self.kept.as_ref().and_then(|(headers, ..)| headers.get("etag")?.parse().ok());
        tag.map(|tag| (header::IF_NONE_MATCH, tag)).into_iter().collect()
    }

    /// Passes the answer on as it comes. It is stored when the body is read past its last byte.
    pub fn fill(self, response: reqwest::Response, method: &Method) -> Response<Body> {
        let value = |name: &HeaderName| response.headers().get(name)?.to_str().ok().map(str::to_owned);
        let headers: Headers = KEPT_HEADERS.iter().filter_map(|name| Some((name.to_string(), value(name)?))).collect();
        let length = value(&header::CONTENT_LENGTH).and_then(|length| length.parse().ok());
        let is_worth_keeping = method == Method::GET && (self.is_final || headers.contains_key("etag"));
        let draft = is_worth_keeping.then(|| self.shelf.draft(&headers).ok()).flatten();
        let transfer = Transfer { entry: self, response, draft, size: 0 };
        respond(&headers, length, Body::from_stream(futures::stream::try_unfold(transfer, Transfer::next)))
    }
}

struct Transfer {
    entry: Entry,
    response: reqwest::Response,
    /// A full disk ends the keeping, and not the download.
    draft: Option<(tokio::fs::File, TempPath)>,
    size: u64,
}

impl Transfer {
    async fn next(mut self) -> reqwest::Result<Option<(Bytes, Self)>> {
        let Some(chunk) = self.response.chunk().await? else {
            self.store().await;
            return Ok(None);
        };
        self.size += chunk.len() as u64;
        if let Some((file, _)) = &mut self.draft
            && (self.size > self.entry.shelf.limit / 2 || file.write_all(&chunk).await.is_err())
        {
            self.draft = None;
        }
        Ok(Some((chunk, self)))
    }

    async fn store(self) {
        let Entry { shelf, path, .. } = self.entry;
        if let Some((mut file, name)) = self.draft
            && file.flush().await.and(file.sync_data().await).is_ok()
            && name.persist(path).is_ok()
            && shelf.used.fetch_add(self.size, Relaxed) + self.size > shelf.limit
        {
            let _ = tokio::task::spawn_blocking(move || shelf.trim()).await;
        }
    }
}

impl Shelf {
    fn draft(&self, headers: &Headers) -> io::Result<(tokio::fs::File, TempPath)> {
        fs::create_dir_all(&self.folder)?;
        let (mut file, name) = NamedTempFile::new_in(&self.folder)?.into_parts();
        io::Write::write_all(&mut file, format!("{}\n", serde_json::to_string(headers)?).as_bytes())?;
        Ok((file.into(), name))
    }

    /// Deletes what was used longest ago, until a tenth of the room is free.
    fn trim(&self) -> io::Result<()> {
        let described =
            |entry: fs::DirEntry| entry.metadata().ok().map(|it| (it.modified().ok(), it.len(), entry.path()));
        let mut files: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(described).collect();
        files.sort();
        let mut used: u64 = files.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in files {
            if used > self.limit / 10 * 9 && fs::remove_file(path).is_ok() {
                used -= size;
            }
        }
        self.used.store(used, Relaxed);
        Ok(())
    }
}
