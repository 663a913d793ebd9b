//! The campaign's keys that shape how the agent works, and what it may do.

use std::collections::BTreeMap;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{event::Reply, repo::Shorthand, spec::Invalid, units::Span};

const BUILT_IN_TOOLS: &[&str] = &[
    "list_files",
    "read_file",
    "search_code",
    "edit_file",
    "write_file",
    "run_command",
    "git_diff",
    "run_checks",
    "update_plan",
    "roll_back",
    "ask_person",
    "give_up",
    "report_finding",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Harness {
    pub mode: Mode,
    pub constraints: Constraints,
    pub examples: Vec<String>,
    pub focus: Option<String>,
    pub context: Shares,
    pub tools: Vec<String>,
    pub protect: Vec<String>,
    pub allow: Vec<Exemption>,
    pub judge: bool,
    pub policy: Policy,
    pub plugins: Vec<Plugin>,
    pub mcp: Vec<String>,
    pub recordings: Option<Recordings>,
}

/// For a replay: each repository's replies, which stand in for the model.
pub type Recordings = BTreeMap<String, Vec<Reply>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Change,
    /// Reads, and reports findings.
    Report,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Constraints {
    pub must: Vec<String>,
    pub should: Vec<String>,
}

/// Shares of the model's context window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shares {
    /// Kept free for the reply.
    pub reserve: f64,
    /// What the first prompt says of the repository.
    pub repository: f64,
    /// One step's tool results.
    pub results: f64,
    /// The history that a compaction leaves.
    pub history: f64,
}

impl Default for Shares {
    fn default() -> Self {
        Self { reserve: 0.15, repository: 0.1, results: 0.2, history: 0.3 }
    }
}

/// A guard that the campaign turns off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exemption {
    RemovingTests,
    Credentials,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Beginnings of commands. If there are any, every other command waits for a person.
    pub allow: Vec<String>,
    /// Beginnings of commands that are never run.
    pub deny: Vec<String>,
    /// Globs. If there are any, only these files may change.
    pub write: Vec<String>,
}

/// A tool that runs a command in the sandbox. Its arguments are in `$MUSTER_ARGUMENTS`, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plugin {
    pub name: String,
    pub version: String,
    /// The versions of Muster that it fits, such as `>=0.1, <0.2`.
    pub muster: String,
    pub description: String,
    pub schema: Value,
    pub permissions: Vec<Permission>,
    pub calls_per_run: Option<u32>,
    pub command: String,
    pub timeout: Option<Span>,
    /// A manifest to read in place of the other keys. Only the command line does that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Read,
    Write,
    /// Each call waits for a person.
    Destructive,
}

impl From<String> for Plugin {
    fn from(file: String) -> Self {
        Self { file: Some(file), ..Self::default() }
    }
}

impl Shorthand for Plugin {
    fn check(&self) -> Result<(), String> {
        if self.file.is_some() {
            return Ok(());
        }
        let need = |holds: bool, what: &str| {
            if holds { Ok(()) } else { Err(format!("the plugin {:?} needs {what}", self.name)) }
        };
        need(
            is_tool_name(&self.name) && !BUILT_IN_TOOLS.contains(&&*self.name) && self.name != "submit_recipe",
            "a `name` of its own, of letters, digits and `_`",
        )?;
        need(semver::Version::parse(&self.version).is_ok(), "a `version`, such as \"1.0.0\"")?;
        let ours = env!("CARGO_PKG_VERSION");
        let range = semver::VersionReq::parse(&self.muster).ok().zip(semver::Version::parse(ours).ok());
        need(
            range.is_some_and(|(range, ours)| range.matches(&ours)),
            &format!("a `muster` range that covers this version, {ours}"),
        )?;
        need(!self.description.is_empty() && !self.command.trim().is_empty(), "a `description` and a `command`")?;
        need(!self.permissions.is_empty(), "`permissions`: read, write or destructive")?;
        need(self.schema["type"] == "object", "a `schema` of type object")?;
        jsonschema::validator_for(&self.schema)
            .map(drop)
            .or_else(|error| need(false, &format!("a valid `schema`: {error}")))
    }
}

pub fn is_tool_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Patterns as in a `.gitignore` at the repository's root.
pub struct Globs(Gitignore);

impl Globs {
    pub fn new(patterns: &[String]) -> Result<Self, ignore::Error> {
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            builder.add_line(None, pattern)?;
        }
        builder.build().map(Self)
    }

    pub fn cover(&self, path: &str) -> bool {
        !path.starts_with('/') && self.0.matched_path_or_any_parents(path, false).is_ignore()
    }
}

impl Harness {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let check = Invalid::unless;
        let Shares { reserve, repository, results, history } = self.context;
        let shares = [reserve, repository, results, history];
        check(
            shares.iter().all(|share| *share >= 0.01) && shares.iter().sum::<f64>() <= 0.95,
            "context",
            "shares are at least 0.01, and at most 0.95 together",
        )?;
        if let Some(focus) = &self.focus {
            regex::Regex::new(focus).map_err(|error| Invalid::new("focus", error.to_string()))?;
        }
        for (key, patterns) in [("protect", &self.protect), ("policy.write", &self.policy.write)] {
            Globs::new(patterns).map_err(|error| Invalid::new(key, error.to_string()))?;
        }
        if let Some(tool) = self.tools.iter().find(|tool| !BUILT_IN_TOOLS.contains(&tool.as_str())) {
            return Err(Invalid::new("tools", format!("has no {tool:?}. The tools are {}", BUILT_IN_TOOLS.join(", "))));
        }
        check(
            self.policy.allow.iter().chain(&self.policy.deny).all(|rule| !rule.trim().is_empty()),
            "policy",
            "has an empty rule",
        )?;
        check(self.plugins.len() <= 64, "plugins", "are over 64")?;
        for (index, plugin) in self.plugins.iter().enumerate() {
            check(plugin.file.is_none(), "plugins", "only the command line reads a manifest from a file")?;
            check(
                self.plugins[..index].iter().all(|other| other.name != plugin.name),
                "plugins",
                "two have the same name",
            )?;
            check(
                self.mode == Mode::Change || plugin.permissions == [Permission::Read],
                "plugins",
                "a report takes only those that read",
            )?;
        }
        Ok(())
    }
}
