//! The files that people write, and errors that point into them.

mod address;
mod columns;
pub mod config;
mod list;
mod providers;
mod rows;
pub mod spec;
pub mod subset;
mod table;
mod variables;

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use muster_proto::spec::{Invalid, LARGEST_REQUEST};

pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read_bounded(path)?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(
            !malformed && !text.contains('\0'),
            "{} is not UTF-8 text: save it as UTF-8 (in Excel, as \"CSV UTF-8\")",
            path.display()
        );
        Ok(Self { path: path.to_owned(), text: text.into_owned() })
    }

    /// With `\n` for each kind of line end.
    fn read_lines(path: &Path) -> Result<Self> {
        let mut source = Self::read(path)?;
        if source.text.contains('\r') {
            source.text = source.text.replace("\r\n", "\n");
            source.text = source.text.replace('\r', "\n");
        }
        Ok(source)
    }

    /// Where the file's relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn error(&self, line: Option<usize>, key: &str, problem: &str) -> anyhow::Error {
        let is_pasted =
            line.and_then(|line| self.text.lines().nth(line.saturating_sub(1))).is_some_and(|it| it.contains('\u{a0}'));
        let hint = if is_pasted { ". The line has a no-break space: type a plain one" } else { "" };
        let line = line.or_else(|| self.line_of(key)).map(|line| format!(":{line}")).unwrap_or_default();
        let key = if matches!(key, "" | "." | "?") { String::new() } else { format!(" `{key}`:") };
        anyhow!("{}{line}:{key} {}{hint}", self.path.display(), in_plain_words(problem))
    }

    pub fn invalid(&self, Invalid { key, problem }: &Invalid) -> anyhow::Error {
        let config = self.folder().join("muster.toml");
        let may_be_unread = key == "model" && config.is_file() && !Path::new("muster.toml").exists();
        let hint = may_be_unread.then(|| format!(". {0} is read only with `--config {0}`", config.display()));
        self.error(None, key, &format!("{problem}{}", hint.unwrap_or_default()))
    }

    /// Points a coordinator's refusal at its line.
    pub fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        error.downcast_ref::<Invalid>().map(|invalid| self.invalid(invalid)).unwrap_or(error)
    }

    /// The line of a dotted key, or of as much of it as the file has.
    fn line_of(&self, key: &str) -> Option<usize> {
        let mut found = None;
        for part in key.split('.') {
            let mut rest = self.text.lines().enumerate().skip(found.unwrap_or(0));
            found = rest.find(|(_, line)| defines(line, part)).map(|(index, _)| index).or(found);
        }
        found.map(|index| index + 1)
    }
}

/// Whether a line of YAML, JSON or TOML has `key` as a key.
fn defines(line: &str, key: &str) -> bool {
    line.match_indices(key).any(|(at, _)| {
        let (before, after) = (&line[..at], &line[at + key.len()..]);
        !before.ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && !before.contains('#')
            && after.trim_start_matches(['"', '\'', ' ']).starts_with([':', '=', '.', ']'])
    })
}

pub fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_REQUEST as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("{} cannot be read", path.display()))?;
    ensure!(bytes.len() <= LARGEST_REQUEST, "{} is over 64 MiB", path.display());
    Ok(bytes)
}

fn in_plain_words(problem: &str) -> String {
    match problem {
        "invalid u64" | "invalid u32" | "invalid usize" => "takes a whole number in digits, without quotes".into(),
        "invalid floating point" => "takes a number in digits, without quotes".into(),
        _ => with_suggestion(problem),
    }
}

/// Rewrites serde's "unknown field" to name the nearest valid key, or the command that YAML took for a key.
fn with_suggestion(problem: &str) -> String {
    let parts = problem.split_once("unknown field `").and_then(|(_, rest)| rest.split_once("`, expected "));
    let Some((key, expected)) = parts else { return problem.to_owned() };
    let words = expected.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let valid: Vec<&str> = words.filter(|word| !matches!(*word, "" | "one" | "of" | "or")).collect();
    let likeness = |valid: &str| strsim::jaro_winkler(&key.to_lowercase(), valid);
    let nearest = valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
    let advice = match key.contains(' ') {
        true => "put a command that contains \": \" in quotes".to_owned(),
        false => format!("the nearest valid key is `{nearest}`"),
    };
    format!("unknown key `{key}`; {advice}. The keys here are {}", valid.join(", "))
}

/// `path` as a person meant it in a file in `folder`.
fn resolve(folder: &Path, path: &Path) -> PathBuf {
    let home = path.strip_prefix("~").ok().zip(std::env::home_dir());
    let joined = home.map_or_else(|| folder.join(path), |(rest, home)| home.join(rest));
    joined.canonicalize().or_else(|_| std::path::absolute(&joined)).unwrap_or(joined)
}
