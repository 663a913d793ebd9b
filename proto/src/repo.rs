//! A repository as a campaign names it, and the checks that make it safe to hand to git.

use std::{fmt, marker::PhantomData};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, value::MapAccessDeserializer},
};

use crate::row::Row;

/// One entry of `repos`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Repo {
    /// A git URL, or a path.
    pub url: String,
    /// A branch, tag or full commit id. The default branch unless set.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<String>,
    /// The folder that commands and tools start in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// What reports and `after` call it. The URL as it was written, unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Repositories whose tasks must end well before this one starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// A file with one repository on each line. The command line reads it; the API takes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The row of `tasks` that this entry stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<Box<Row>>,
    /// In place of `url`: a forge of the operator's config, which is asked for repositories by the keys below.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forge: Option<String>,
    /// An organisation, or a group with its subgroups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub org: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The repository's main language.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    /// A pattern for the name, with `*` and `?`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matching: Option<String>,
    /// A code search, in the forge's own syntax.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    /// Patterns for repositories, or for folders as `repository#folder`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// Whether forks are taken too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forks: bool,
    /// Whether archived repositories are.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub archived: bool,
    /// A task for each folder that has a file of this name. It also goes with `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marker: Option<String>,
    /// Set by discovery: a digest of the entry that found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found_by: Option<String>,
}

impl From<String> for Repo {
    fn from(url: String) -> Self {
        Self { url, ..Self::default() }
    }
}

impl Repo {
    /// The repository as the campaign gave it.
    pub fn given(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.url)
    }

    pub fn is_local(&self) -> bool {
        self.url.starts_with("file://") || self.is_path()
    }

    /// Git's own rule: an address is a path unless a colon comes before its first slash.
    pub fn is_path(&self) -> bool {
        !self.url.split('/').next().is_some_and(|start| start.contains(':'))
    }

    /// The folder inside the repository, without `./` or doubled slashes. Empty for its root.
    pub fn folder(&self) -> String {
        let parts = self.path.as_deref().unwrap_or_default().split('/');
        parts.filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
    }

    /// Equal for two spellings of one piece of work.
    pub fn identity(&self) -> (&str, Option<&str>, String) {
        let url = self.url.trim_end_matches('/');
        let url = if self.is_local() { url } else { url.trim_end_matches(".git") };
        (url, self.git_ref.as_deref(), self.folder())
    }

    /// The last part of the address, without `.git`.
    pub fn short_name(&self) -> &str {
        let url = self.url.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        url.rsplit(['/', ':']).next().unwrap_or(url)
    }

    /// What a person may type to mean this repository.
    pub fn aliases(&self) -> Vec<String> {
        let names = [self.given().trim_end_matches('/'), &self.url, self.identity().0, self.short_name()];
        let row = self.row.iter().map(|row| row.id.clone());
        names.into_iter().map(str::to_owned).chain([self.to_string()]).chain(row).collect()
    }

    /// Whether the entry is a question for a forge or for git, and not yet a task.
    pub fn is_query(&self) -> bool {
        self.forge.is_some() || self.marker.is_some()
    }

    pub fn answers_to(&self, text: &str) -> bool {
        self.aliases().iter().any(|alias| alias == text.trim_end_matches('/'))
    }

    pub fn check(&self) -> Result<(), String> {
        if self.file.is_some() {
            let alone = Self { file: None, ..self.clone() } == Self::default();
            return if alone { Ok(()) } else { Err("`file` takes no other key beside it".into()) };
        }
        self.check_query()?;
        if self.forge.is_none() {
            self.check_url()?;
        }
        self.row.iter().try_for_each(|row| row.check())?;
        if let Some(name) = &self.git_ref {
            let odd = |c: char| c.is_control() || " :*?[\\^~".contains(c);
            if name.is_empty() || name.len() > 255 || name.starts_with(['-', '+']) || name.contains(odd) {
                return Err(format!("ref {name:?} is not a branch, a tag or a commit id"));
            }
        }
        if let Some(path) = &self.path {
            let leaves = path.starts_with('/') || path.split('/').any(|part| part == ".." || part == ".git");
            if leaves || path.len() > 1024 || path.contains(char::is_control) {
                return Err(format!("path {path:?} must be a folder inside the repository"));
            }
        }
        if self.given().len() > 2048 {
            return Err("a repository's name is at most 2,048 bytes".into());
        }
        Ok(())
    }

    fn check_query(&self) -> Result<(), String> {
        let rule = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
        let filters = [&self.org, &self.user, &self.topic, &self.language, &self.matching, &self.search];
        let has_filter = filters.iter().any(|filter| filter.is_some());
        if self.forge.is_some() {
            rule(self.url.is_empty() && self.name.is_none(), "`forge` takes the place of `url` and `name`")?;
            rule(has_filter, "`forge` needs `org`, `user`, `topic`, `language` or `matching`")?;
        } else {
            let unasked = !(has_filter || self.forks || self.archived);
            rule(unasked, "to discover repositories, name a `forge` of muster.toml in place of `url`")?;
        }
        rule(self.is_query() || self.exclude.is_empty(), "`exclude` goes with `forge` or `marker`")?;
        rule(!self.is_query() || self.row.is_none(), "a row names one repository")?;
        rule(self.marker.is_none() || self.path.is_none(), "`marker` takes the place of `path`")?;
        rule(self.org.is_none() || self.user.is_none(), "give `org` or `user`; for both, write two entries")?;
        let owner = self.org.as_deref().or(self.user.as_deref());
        rule(owner.is_none_or(is_account), "`org` and `user` take a name as the forge's addresses have it")?;
        rule(self.search.is_none() || owner.is_some(), "`search` needs `org` or `user`")?;
        let plain = |text: &String| (1..=256).contains(&text.trim().len()) && !text.contains(char::is_control);
        let mut texts = filters.into_iter().chain([&self.forge, &self.marker]).flatten().chain(&self.exclude);
        rule(texts.all(plain), "each key of a query takes one line of 1 to 256 bytes")
    }

    fn check_url(&self) -> Result<(), String> {
        let url = &self.url;
        if url.trim().is_empty() || url.len() > 2048 {
            return Err("a repository needs a `url` of 1 to 2,048 bytes".into());
        }
        let scheme = url.split_once("://").map(|(scheme, _)| scheme).filter(|_| !self.is_path());
        if let Ok(parsed) = url::Url::parse(url) {
            // Forges take a token as the user name too; no person's name is that long.
            if scheme.is_some() && (parsed.password().is_some() || parsed.username().len() >= 30) {
                let host = parsed.host_str().unwrap_or_default();
                return Err(format!(
                    "an address on {host} holds a credential, which would be stored; use a git credential helper or a forge's `read_token_env`"
                ));
            }
        }
        let helper = !self.is_path() && url.split_once(':').is_some_and(|(_, rest)| rest.starts_with(':'));
        let odd_scheme = scheme.is_some_and(|scheme| !["https", "http", "ssh", "git", "file"].contains(&scheme));
        if url.starts_with('-') || url.contains("://-") || url.contains(char::is_control) || helper || odd_scheme {
            return Err(format!("{url:?} is refused: give a path, or an https, http, ssh, git or file address"));
        }
        Ok(())
    }
}

/// Whether `path` can be an account, a group or a repository on a forge, and so a part of an address.
pub(crate) fn is_account(path: &str) -> bool {
    let plain = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c));
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && plain(part))
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.given())?;
        if let Some(name) = &self.git_ref {
            write!(f, "@{name}")?;
        }
        match self.folder().as_str() {
            "" => {}
            folder => write!(f, "#{folder}")?,
        }
        self.row.iter().try_for_each(|row| write!(f, " [{}]", row.id))
    }
}

/// What may be written as a string, or as a map of its keys.
pub trait Shorthand: From<String> {
    fn check(&self) -> Result<(), String>;
}

impl Shorthand for Repo {
    fn check(&self) -> Result<(), String> {
        Repo::check(self)
    }
}

/// A checked `T`, read from either form.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry<T>(pub T);

impl<'de, T: Shorthand + Deserialize<'de>> Deserialize<'de> for Entry<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Forms(PhantomData))
    }
}

struct Forms<T>(PhantomData<T>);

fn checked<T: Shorthand, E: de::Error>(value: T) -> Result<Entry<T>, E> {
    value.check().map(|()| Entry(value)).map_err(E::custom)
}

impl<'de, T: Shorthand + Deserialize<'de>> de::Visitor<'de> for Forms<T> {
    type Value = Entry<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string or a map")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        checked(T::from(text.to_owned()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        checked(T::deserialize(MapAccessDeserializer::new(map))?)
    }
}

impl<T: JsonSchema> JsonSchema for Entry<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("{}Entry", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repo(url: &str) -> Repo {
        url.to_owned().into()
    }

    #[test]
    fn options_helpers_and_credentials_are_refused() {
        let bad = ["--upload-pack=x", "ext::sh -c x", "fd::7", "ftp://h/r", "ssh://-oX=y/r", "https://u:p@h/r", ""];
        for url in bad {
            assert!(repo(url).check().is_err(), "{url}");
        }
        for name in ["--depth", "a:b", "+main", "a*", ""] {
            assert!(Repo { git_ref: Some(name.into()), ..repo("r") }.check().is_err(), "{name}");
        }
        assert!(Repo { path: Some("a/../..".into()), ..repo("r") }.check().is_err());
    }

    #[test]
    fn usual_addresses_are_taken() {
        for url in ["../a b", "/srv/a::b", "git@h:a/b.git", "ssh://git@[::1]:22/r", "https://me@h/r", "file:///r"] {
            assert_eq!(repo(url).check(), Ok(()), "{url}");
        }
    }

    #[test]
    fn spellings_of_one_repository_are_one_task() {
        assert_eq!(repo("https://h/a.git").identity(), repo("https://h/a/").identity());
        assert_ne!(repo("/srv/a.git").identity(), repo("/srv/a").identity());
    }
}
