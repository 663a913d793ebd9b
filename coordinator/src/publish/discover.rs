//! Answers one query of `repos`.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use muster_forge::{Forge, ForgeError, Project, locate};
use muster_git::Remote;
use muster_proto::{ids::digest, repo::Repo, status::Reason};
use regex::{Regex, RegexBuilder};

use super::remotes::Remotes;
use crate::{Settings, policy::check_repo};

const AT_ONCE: usize = 8;

pub struct Discovery<'a> {
    pub remotes: &'a Remotes,
    pub settings: &'a Settings,
    pub left_out: BTreeMap<String, usize>,
}

impl Discovery<'_> {
    /// What the query finds now, after what it found for the campaign before (`known`), less its exclusions.
    pub async fn answer(&mut self, query: &Repo, known: &[Repo]) -> Result<Vec<Repo>, ForgeError> {
        // Without `exclude` and `after`, so that a change to those keeps the list.
        let found_by = Some(digest(&Repo { exclude: Vec::new(), after: Vec::new(), ..query.clone() })[..12].to_owned());
        let (git_ref, path, after) = (query.git_ref.clone(), query.path.clone(), query.after.clone());
        let model = Repo { git_ref, path, after, found_by, ..Repo::default() };
        let excluded = Patterns::for_repos(&query.exclude)?;
        let mut found = match &query.forge {
            Some(name) => {
                let forge = self.remotes.forge(name)?;
                let entry =
                    |name: String| Repo { url: forge.config.clone_url(&name), name: Some(name), ..model.clone() };
                self.projects(&forge, query).await?.into_iter().map(entry).collect()
            }
            None => vec![Repo { url: query.url.clone(), name: query.name.clone(), ..model.clone() }],
        };
        let settings = self.settings;
        if query.forge.is_none() {
            check_repo(&found[0], settings).map_err(|invalid| ForgeError::Permanent(invalid.problem))?;
        }
        self.keep(&mut found, "not under allowed_repos", |repo| check_repo(repo, settings).is_ok());
        if let Some(marker) = &query.marker {
            self.keep(&mut found, "excluded", |repo| !excluded.cover(repo.given()));
            found = self.folders(found, marker).await?;
        }

        let frozen = known.iter().filter(|repo| repo.found_by == model.found_by);
        let mut all: Vec<Repo> =
            frozen.map(|repo| Repo { after: model.after.clone(), ..repo.clone() }).chain(found).collect();
        let mut seen = HashSet::new();
        all.retain(|repo| seen.insert((repo.url.clone(), repo.folder())));
        let in_folder = |repo: &Repo| format!("{}#{}", repo.given(), repo.folder());
        self.keep(&mut all, "excluded", |repo| !excluded.cover(repo.given()) && !excluded.cover(&in_folder(repo)));
        Ok(all)
    }

    fn keep<T>(&mut self, all: &mut Vec<T>, otherwise: &str, mut wanted: impl FnMut(&T) -> bool) {
        let before = all.len();
        all.retain(|item| wanted(item));
        self.leave_out(otherwise, before - all.len());
    }

    fn leave_out(&mut self, why: &str, count: usize) {
        if count > 0 {
            *self.left_out.entry(why.into()).or_default() += count;
        }
    }

    async fn projects(&mut self, forge: &Forge, query: &Repo) -> Result<Vec<String>, ForgeError> {
        let matches = match &query.search {
            Some(search) => Some(forge.search(query, search).await?),
            None => None,
        };
        let (mut all, named) = (forge.list(query).await?, Patterns::for_repos(query.matching.as_slice())?);
        all.sort_by(|a, b| a.full_name.cmp(&b.full_name));
        all.dedup_by_key(|project| project.id);
        all.retain(|project| {
            let has_topic = |topic: &String| project.topics.iter().flatten().any(|it| it.eq_ignore_ascii_case(topic));
            matches.as_ref().is_none_or(|ids| ids.contains(&project.id))
                && query.topic.as_ref().is_none_or(has_topic)
                && (query.matching.is_none() || named.cover(&project.full_name))
        });
        if let Some(wanted) = &query.language {
            let languages = each(&all, |project| forge.language(project)).await?;
            let mut fits =
                languages.into_iter().map(|it| it.is_some_and(|language| language.eq_ignore_ascii_case(wanted)));
            all.retain(|_| fits.next() == Some(true));
        }
        self.keep(&mut all, "archived", |project| query.archived || project.archived != Some(true));
        self.keep(&mut all, "fork", |project| query.forks || !project.is_fork());
        let mut empty = each(&all, |project| forge.is_empty(project)).await?.into_iter();
        self.keep(&mut all, "empty", |_| empty.next() == Some(false));
        Ok(all.into_iter().map(|Project { full_name, .. }| full_name).collect())
    }

    /// By git, since a forge's listing of a large tree stops short.
    async fn folders(&mut self, repos: Vec<Repo>, marker: &str) -> Result<Vec<Repo>, ForgeError> {
        let (remotes, marker) = (self.remotes, &Patterns::for_files(marker)?);
        let listings = each(&repos, |repo| async move {
            let remote = match locate(&remotes.config, &repo.url) {
                Some((forge, project)) => remotes.forge(forge)?.remote(project).await?,
                None => Remote { url: repo.url.clone(), credential: None },
            };
            let files = match remotes.scratch()?.files(&remote, repo.git_ref.as_deref()).await {
                Err(muster_git::Error::Task(failure)) if failure.reason == Reason::RefNotFound => Vec::new(),
                listed => listed.map_err(|error| ForgeError::Permanent(format!("{repo}: {error}")))?,
            };
            let marked = files.iter().filter(|file| marker.cover(file));
            Ok(marked.map(|file| file.rsplit_once('/').map(|(folder, _)| folder.to_owned())).collect::<Vec<_>>())
        });
        let mut all = Vec::new();
        for (repo, mut folders) in repos.iter().zip(listings.await?) {
            folders.sort();
            self.leave_out("without the marker", usize::from(folders.is_empty()));
            all.extend(folders.into_iter().map(|path| Repo { path, ..repo.clone() }));
        }
        self.keep(&mut all, "with a name that cannot be used", |repo| repo.check().is_ok());
        Ok(all)
    }
}

/// The answer for each item in order, a few at a time.
pub async fn each<'a, I, T, F: Future<Output = Result<T, ForgeError>>>(
    items: &'a [I],
    ask: impl Fn(&'a I) -> F,
) -> Result<Vec<T>, ForgeError> {
    let asked: Vec<F> = items.iter().map(ask).collect();
    stream::iter(asked).buffered(AT_ONCE).try_collect().await
}

/// `?` is any character but a slash, `*` any number of those, and `**` any text. A pattern may leave out the leading
/// parts of a path.
struct Patterns(Option<Regex>);

impl Patterns {
    /// Only `**` passes the `#` between a repository and its folder.
    fn for_repos(patterns: &[String]) -> Result<Self, ForgeError> {
        Self::new(patterns, "[^/#]", "[^#]")
    }

    fn for_files(pattern: &str) -> Result<Self, ForgeError> {
        Self::new(&[pattern.to_owned()], "[^/]", ".")
    }

    /// `in_name` and `leading` match one character: of a name, and of the parts that were left out.
    fn new(patterns: &[String], in_name: &str, leading: &str) -> Result<Self, ForgeError> {
        let translated = |pattern: &String| {
            regex::escape(pattern).replace(r"\*\*", ".*").replace(r"\*", &format!("{in_name}*")).replace(r"\?", in_name)
        };
        let any = patterns.iter().map(translated).collect::<Vec<_>>().join("|");
        let regex = (!any.is_empty())
            .then(|| RegexBuilder::new(&format!("^(?:{leading}*/)?(?:{any})$")).case_insensitive(true).build());
        regex
            .transpose()
            .map(Self)
            .map_err(|error| ForgeError::Permanent(format!("the patterns cannot be used: {error}")))
    }

    fn cover(&self, path: &str) -> bool {
        self.0.as_ref().is_some_and(|regex| regex.is_match(path))
    }
}

#[cfg(test)]
mod tests {
    use super::Patterns;

    #[test]
    fn a_pattern_covers_whole_names_and_folders() {
        let cases = [
            ("api*", "acme/API-pay", true),
            ("api*", "apis/web", false),
            ("api", "acme/my-api", false),
            ("a.c", "acme/abc", false),
            ("acme/old/**", "acme/old/team/api", true),
            ("mono#vendor/**", "acme/mono#vendor/a/b", true),
            ("pay", "acme/mono#services/pay", false),
        ];
        for (pattern, path, expected) in cases {
            assert_eq!(Patterns::for_repos(&[pattern.into()]).unwrap().cover(path), expected, "{pattern} {path}");
        }
    }

    #[test]
    fn a_marker_is_found_in_a_path_with_a_number_sign() {
        let marker = Patterns::for_files("*.csproj").unwrap();
        assert_eq!(["C#/pay/a.csproj", "C#.csproj", "C#/a.cs"].map(|file| marker.cover(file)), [true, true, false]);
    }
}
