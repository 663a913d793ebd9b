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

    /// Whether the entry is a question for a forge, and not yet a repository.
    pub fn is_query(&self) -> bool {
        self.url.is_empty() && self.file.is_none()
    }

    pub fn answers_to(&self, text: &str) -> bool {
        self.aliases().iter().any(|alias| alias == text.trim_end_matches('/'))
    }

    pub fn check(&self) -> Result<(), String> {
        if self.file.is_some() {
            let alone = Self { file: None, ..self.clone() } == Self::default();
            return if alone { Ok(()) } else { Err("`file` takes no other key beside it".into()) };
        }
        self.check_url()?;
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
