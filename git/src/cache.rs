//! Fetched repositories, one folder for each address. Processes may share the cache.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use muster_proto::{
    ids::digest,
    network::Network,
    repo::Repo,
    status::{Failure, Reason},
};

use crate::{
    Credential, Error, Snapshot, dot_git,
    fetch::{Source, fetched_commits},
    local::{self, Local},
    route::Route,
};

pub struct Cache {
    root: PathBuf,
    credentials: Vec<Credential>,
    route: Route,
}

impl Cache {
    pub fn new(root: &Path, credentials: Vec<Credential>, network: &Network) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        Ok(Self { root: root.canonicalize()?, credentials, route: Route::new(network)? })
    }

    /// Fails if nothing can be stored.
    pub fn probe(&self) -> io::Result<()> {
        fs::create_dir_all(&self.root)?;
        io::Write::write_all(&mut tempfile::tempfile_in(&self.root)?, &[0; 65_536])
    }

    /// The commit `pinned` if given, and otherwise the one that the repository's ref names now.
    pub async fn snapshot(&self, repo: &Repo, pinned: Option<&str>) -> Result<Snapshot, Error> {
        repo.check().map_err(|problem| Error::Task(Failure::new(Reason::RepositoryUnavailable, problem)))?;
        let entry = self.root.join(digest(&repo.identity().0));
        let in_use = lock(&entry.with_extension("use"), File::try_lock_shared).await?;
        in_use.set_modified(SystemTime::now())?;
        let _writing = lock(&entry.with_extension("write"), File::try_lock).await?;
        let commit = match pinned.filter(|commit| dot_git::is_whole(&entry, commit)) {
            Some(commit) => commit.to_owned(),
            None => self.store(&entry, repo, pinned).await?,
        };
        Ok(Snapshot::open(entry, commit, in_use))
    }

    async fn store(&self, entry: &Path, repo: &Repo, pinned: Option<&str>) -> Result<String, Error> {
        let (repository, name) = (entry.join("git"), repo.git_ref.as_deref());
        initialise(&repository)?;
        // The entry is locked, so this was left by a git that was killed.
        let _ = fs::remove_file(repository.join("shallow.lock"));
        if let Some(Local { objects, commit }) = local::find(&repo.url, name, pinned).await
            && dot_git::make(entry, &commit, &objects).await.is_ok()
        {
            return Ok(commit);
        }
        let under = |forge: &&Credential| repo.url.starts_with(&format!("{}/", forge.url.trim_end_matches('/')));
        let credential = self.credentials.iter().find(under);
        let source = Source { route: &self.route, credential, repository: &repository, url: &repo.url };
        let commit = match source.commit(name, pinned, &fetched_commits(&repository)).await {
            // The cache has lost a pack.
            Err(Error::Task(failure)) if failure.detail.contains("does not exist") => {
                let _ = fs::remove_file(repository.join("shallow"));
                source.commit(name, pinned, &[]).await?
            }
            fetched => fetched?,
        };
        dot_git::make(entry, &commit, &repository.join("objects")).await?;
        Ok(commit)
    }

    /// Deletes the repositories that were used longest ago, until the rest fit in `limit` bytes.
    pub fn trim(&self, limit: u64) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.root)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
            let files = walkdir::WalkDir::new(&entry).into_iter().flatten();
            // A pack has a name in each folder that uses it.
            let share = |meta: fs::Metadata| meta.len() / meta.nlink().max(1);
            let size: u64 = files.filter_map(|file| file.metadata().ok()).map(share).sum();
            let used = fs::metadata(entry.with_extension("use")).and_then(|meta| meta.modified()).ok();
            entries.push((used, size, entry));
        }
        entries.sort();
        let mut total: u64 = entries.iter().map(|(_, size, _)| size).sum();
        for (_, size, entry) in entries {
            if total <= limit {
                break;
            }
            let unused = open_lock(&entry.with_extension("use"))?;
            if unused.try_lock().is_ok() {
                // Moved first, so that a crash leaves no half of an entry under its name.
                let doomed = tempfile::tempdir_in(&self.root)?;
                fs::rename(&entry, doomed.path().join("entry"))?;
                total -= size;
            }
        }
        Ok(())
    }
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

async fn lock(path: &Path, attempt: fn(&File) -> Result<(), TryLockError>) -> io::Result<File> {
    let file = open_lock(path)?;
    loop {
        match attempt(&file) {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(10)).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

pub(crate) fn initialise(repository: &Path) -> io::Result<()> {
    if repository.join("HEAD").exists() {
        return Ok(());
    }
    for folder in ["objects", "refs", "info"] {
        fs::create_dir_all(repository.join(folder))?;
    }
    fs::write(repository.join("config"), include_str!("cache.gitconfig"))?;
    // An archive must hold what a clone holds.
    fs::write(repository.join("info/attributes"), "* -export-ignore -export-subst\n")?;
    fs::write(repository.join("HEAD"), "ref: refs/heads/main\n")
}
