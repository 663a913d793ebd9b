//! Fetches one commit, and tells a lasting fault from a passing one.

use std::{path::Path, time::Duration};

use muster_proto::{
    repo::Repo,
    status::{Failure, Reason},
};

use crate::{Credential, Error, command::Git, route::Route};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Git has no exit codes for these, so its English messages are all there is to go by.
const LASTING_FAULTS: &[(&str, Reason)] = &[
    ("couldn't find remote ref HEAD", Reason::EmptyRepository),
    ("couldn't find remote ref", Reason::RefNotFound),
    ("not our ref", Reason::RefNotFound),
    ("unadvertised object", Reason::RefNotFound),
    ("invalid refspec", Reason::RefNotFound),
    ("does not appear to be a git repository", Reason::RepositoryUnavailable),
    ("not found", Reason::RepositoryUnavailable),
    ("Authentication failed", Reason::RepositoryUnavailable),
    ("could not read Username", Reason::RepositoryUnavailable),
    ("could not read Password", Reason::RepositoryUnavailable),
    ("Permission denied", Reason::RepositoryUnavailable),
    ("Host key verification failed", Reason::RepositoryUnavailable),
    ("dubious ownership", Reason::RepositoryUnavailable),
    ("promisor remote", Reason::RepositoryUnavailable),
    ("mismatched algorithms", Reason::RepositoryUnavailable),
    ("certificate", Reason::RepositoryUnavailable),
    ("returned error: 30", Reason::RepositoryUnavailable),
    ("returned error: 401", Reason::RepositoryUnavailable),
    ("returned error: 403", Reason::RepositoryUnavailable),
];

/// A remote, and the repository of Muster's own that talks to it.
pub(crate) struct Source<'a> {
    pub route: &'a Route,
    pub credential: Option<&'a Credential>,
    pub repository: &'a Path,
    pub url: &'a str,
}

impl Source<'_> {
    pub fn git(&self, verb: &str) -> Git {
        self.route.git(self.repository, verb, self.credential)
    }

    pub fn is_local(&self) -> bool {
        Repo::from(self.url.to_owned()).is_local()
    }

    /// The commit `pinned` if given, and otherwise the one that `name` or the default branch names now. What it
    /// shares with the commits in `known` is not sent again.
    pub async fn commit(&self, name: Option<&str>, pinned: Option<&str>, known: &[String]) -> Result<String, Error> {
        let name = name.unwrap_or("HEAD");
        let tips: Vec<String> = known.iter().take(100).map(|commit| format!("--negotiation-tip={commit}")).collect();
        let how_much: Vec<&str> = tips.iter().map(String::as_str).chain(["--depth=1"]).collect();
        let Some(pinned) = pinned else { return self.named(name, &how_much).await };
        let commit = self.fetch(pinned, &how_much).await;
        if commit.is_err() {
            // Some servers give out only what a ref names.
            let by_name = self.named(name, &how_much).await;
            if by_name.as_deref().ok() == Some(pinned) {
                return by_name;
            }
        }
        commit
    }

    /// The commit that a task's `ref` names: the branch if there is one, and otherwise what git takes it for.
    pub async fn named(&self, name: &str, how_much: &[&str]) -> Result<String, Error> {
        let Some(branch) = as_branch(name) else { return self.fetch(name, how_much).await };
        let is_missing = |error: &Error| matches!(error, Error::Task(it) if it.reason == Reason::RefNotFound);
        let tip = match self.fetch(&branch, how_much).await {
            Err(error) if is_missing(&error) => return self.fetch(name, how_much).await,
            tip => tip?,
        };
        if !is_commit_id(name) || tip.eq_ignore_ascii_case(name) {
            return Ok(tip);
        }
        // Whoever can push a branch must not be able to replace a commit that was named by its id.
        match self.fetch(name, how_much).await {
            Err(error) if is_missing(&error) => Ok(tip),
            Err(error) => Err(error),
            Ok(_) => {
                let why =
                    format!("{name} is ambiguous: it is a commit, and a branch at another. Give {branch}, or a tag");
                Err(Error::Task(Failure::new(Reason::RefNotFound, why)))
            }
        }
    }

    /// `how_much` is dropped for a server that can only give everything.
    pub async fn fetch(&self, wanted: &str, how_much: &[&str]) -> Result<String, Error> {
        let fetched = match self.fetch_with(wanted, how_much).await {
            Err(Error::Git { stderr, .. }) if stderr.contains("dumb http") => self.fetch_with(wanted, &[]).await,
            other => other,
        };
        if let Err(Error::Git { stderr, .. }) = &fetched {
            let mut reason = reason_for(stderr);
            let has_branches = || self.git("ls-remote").args(["--heads", "--", self.url]).line();
            if reason == Reason::EmptyRepository && !has_branches().await.is_ok_and(|heads| heads.is_empty()) {
                reason = Reason::RefNotFound;
            }
            return Err(Error::Task(Failure::new(reason, stderr)));
        }
        fetched?;
        // Any other name may be a tag's.
        if wanted == "HEAD"
            && let Some(commit) = std::fs::read_to_string(self.repository.join("FETCH_HEAD"))?.get(..40)
        {
            return Ok(commit.to_owned());
        }
        let resolve = Git::isolated(self.repository, "rev-parse").args(["--verify", "FETCH_HEAD^{commit}"]);
        resolve.line().await.map_err(|error| error.because(Reason::RefNotFound))
    }

    async fn fetch_with(&self, wanted: &str, how_much: &[&str]) -> Result<Vec<u8>, Error> {
        let options = ["--quiet", "--keep", "--no-tags", "--no-recurse-submodules", "--no-auto-maintenance"];
        // To serve a partial clone, an older git would run the fetch command that the clone's config names.
        let guard = self.is_local().then_some("--upload-pack=GIT_ALLOW_PROTOCOL= git upload-pack");
        let fetch = self.git("fetch").args(options).args(guard).args(how_much).args(["--", self.url, wanted]);
        let late = || Err(Error::Task(Failure::new(Reason::FetchFailed, "the fetch took over 30 minutes")));
        tokio::time::timeout(FETCH_TIMEOUT, fetch.run()).await.unwrap_or_else(|_| late())
    }
}

/// The branch that `name` may mean. Git would prefer a tag, but a pull request is merged into the branch.
pub(crate) fn as_branch(name: &str) -> Option<String> {
    (name != "HEAD" && !name.starts_with("refs/")).then(|| format!("refs/heads/{name}"))
}

pub(crate) fn is_commit_id(name: &str) -> bool {
    name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Those that came without their history.
pub(crate) fn fetched_commits(repository: &Path) -> Vec<String> {
    std::fs::read_to_string(repository.join("shallow")).unwrap_or_default().lines().map(Into::into).collect()
}

/// For what git said of a remote.
pub(crate) fn reason_for(stderr: &str) -> Reason {
    LASTING_FAULTS.iter().find(|(text, _)| stderr.contains(text)).map_or(Reason::FetchFailed, |(_, reason)| *reason)
}
