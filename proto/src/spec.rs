//! `campaign.yaml`, and the part of it that a worker needs.

use std::{collections::BTreeMap, fmt, num::NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    harness::{Constraints, Exemption, Harness, Mode, Plugin, Policy, Recordings, Shares},
    ids::Name,
    model::Sampling,
    phase::{Commands, Phase},
    repo::{Entry, Repo, Shorthand},
    units::{Blob, Size, Span, Usd},
};

pub const MOST_REPOS: usize = 200_000;
pub const MOST_FILE_BYTES: usize = 16 << 20;
pub const LONGEST_INSTRUCTION: usize = 200_000;
/// The largest spec file, list of repositories or HTTP request.
pub const LARGEST_REQUEST: usize = 64 << 20;

/// One change, and the repositories to make it in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub name: Name,
    /// What the agent is asked to do.
    pub instruction: Option<String>,
    #[serde(default)]
    pub repos: Vec<Entry<Repo>>,
    pub sandbox: Sandbox,
    /// Read-only under `/muster/files`.
    #[serde(default)]
    pub files: Vec<Entry<File>>,
    /// Exit 1 skips the repository.
    #[serde(default)]
    pub only_if: Commands,
    #[serde(default)]
    pub setup: Commands,
    /// A repository where this fails before any change is skipped.
    #[serde(default)]
    pub baseline: Commands,
    /// Goes first. The agent starts only if `verify` then fails.
    #[serde(default)]
    pub script: Commands,
    #[serde(default)]
    pub verify: Commands,
    #[serde(default)]
    pub budget: Budget,
    /// A configured model, or a ladder of them from cheap to strong.
    #[serde(default, deserialize_with = "ladder")]
    #[schemars(extend("type" = ["string", "array"]))]
    pub model: Vec<String>,
    #[serde(default)]
    pub sampling: Sampling,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub constraints: Constraints,
    #[serde(default)]
    pub examples: Vec<String>,
    /// A regular expression. The lines that match are in the first prompt.
    pub focus: Option<String>,
    #[serde(default)]
    pub context: Shares,
    /// The built-in tools to offer. All, unless set.
    #[serde(default)]
    pub tools: Vec<String>,
    /// Globs of files that a patch may not touch.
    #[serde(default)]
    pub protect: Vec<String>,
    #[serde(default)]
    pub allow: Vec<Exemption>,
    /// Whether the model holds each patch against the instruction.
    #[serde(default)]
    pub judge: bool,
    #[serde(default)]
    pub policy: Policy,
    #[serde(default)]
    pub plugins: Vec<Entry<Plugin>>,
    /// MCP servers from the operator's config.
    #[serde(default)]
    pub mcp: Vec<String>,
    /// Set by `muster replay`.
    #[schemars(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recordings: Option<Recordings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sandbox {
    pub image: String,
    pub cpus: Option<f64>,
    /// The container's whole cap. It includes `disk`.
    pub memory: Option<Size>,
    pub pids: Option<u32>,
    pub disk: Option<Size>,
    /// For the model's commands.
    pub command_timeout: Option<Span>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub runtime: Option<String>,
}

impl Sandbox {
    pub const DEFAULT_MEMORY: Size = Size::mib(2048);

    pub fn cpus(&self) -> f64 {
        self.cpus.unwrap_or(1.0)
    }
    pub fn memory(&self) -> Size {
        self.memory.unwrap_or(Self::DEFAULT_MEMORY)
    }
    pub fn pids(&self) -> u32 {
        self.pids.unwrap_or(512)
    }
    pub fn disk(&self) -> Size {
        self.disk.unwrap_or(Size(self.memory().0 / 2))
    }
    pub fn command_timeout(&self) -> Span {
        self.command_timeout.unwrap_or(Span::seconds(120))
    }
}

/// A file that comes with the spec. The command line fills in `content`; the API needs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: String,
    pub content: Option<Blob>,
}

impl From<String> for File {
    fn from(name: String) -> Self {
        Self { name, content: None }
    }
}

impl Shorthand for File {
    fn check(&self) -> Result<(), String> {
        let odd_part = self.name.split('/').any(|part| matches!(part, "" | "." | "..") || part.len() > 255);
        if self.content.is_some() && (odd_part || self.name.contains(char::is_control)) {
            return Err(format!("{:?} is not a plain relative file name", self.name));
        }
        Ok(())
    }
}

/// Caps. Changing one redoes no work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub run_tokens: NonZeroU64,
    pub run_steps: NonZeroU64,
    pub run_time: Span,
    /// 50,000,000 if neither this nor `campaign_usd` is set.
    pub campaign_tokens: Option<NonZeroU64>,
    pub campaign_usd: Option<Usd>,
    /// How often a failed verification goes back to the agent.
    pub verify_rounds: u8,
    /// How often a task starts again after a fault of the infrastructure.
    pub retries: u8,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            run_tokens: const { NonZeroU64::new(1_000_000).expect("not zero") },
            run_steps: const { NonZeroU64::new(50).expect("not zero") },
            run_time: Span::seconds(3600),
            campaign_tokens: None,
            campaign_usd: None,
            verify_rounds: 3,
            retries: 2,
        }
    }
}

impl Budget {
    pub const DEFAULT_CAMPAIGN_TOKENS: NonZeroU64 = NonZeroU64::new(50_000_000).expect("not zero");
}

/// What decides a task's result: the spec without its name, repositories, budget and models.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub instruction: Option<String>,
    pub sandbox: Sandbox,
    pub files: BTreeMap<String, Blob>,
    pub only_if: Commands,
    pub setup: Commands,
    pub baseline: Commands,
    pub script: Commands,
    pub verify: Commands,
    pub sampling: Sampling,
    #[serde(default, skip_serializing_if = "Harness::is_default")]
    pub harness: Harness,
}

impl Work {
    pub fn commands(&self, phase: Phase) -> &Commands {
        match phase {
            Phase::OnlyIf => &self.only_if,
            Phase::Setup => &self.setup,
            Phase::Baseline => &self.baseline,
            Phase::Script => &self.script,
            Phase::Verify => &self.verify,
        }
    }
}

/// A value that cannot be used, and the key that holds it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("`{key}`: {problem}")]
pub struct Invalid {
    pub key: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }

    pub fn unless(holds: bool, key: &str, problem: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(key, problem)) }
    }
}

impl Spec {
    /// Checks what no single key can, and gives the work.
    pub fn work(&self) -> Result<Work, Invalid> {
        let check = Invalid::unless;
        let instruction = self.instruction.as_deref().map(str::trim);
        check(instruction != Some(""), "instruction", "is empty")?;
        check(
            instruction.is_some() || !self.script.is_empty(),
            "instruction",
            "give an `instruction`, a `script`, or both",
        )?;
        check(instruction.unwrap_or_default().len() <= LONGEST_INSTRUCTION, "instruction", "is over 200,000 bytes")?;
        let agent_can_start = instruction.is_none() || self.script.is_empty() || !self.verify.is_empty();
        check(
            agent_can_start,
            "script",
            "with an `instruction` too it needs `verify`, which decides whether the agent starts",
        )?;
        check(!self.repos.is_empty(), "repos", "names no repository")?;
        check(self.repos.len() <= MOST_REPOS, "repos", "has over 200,000 repositories")?;
        check(self.repos.iter().all(|repo| repo.0.file.is_none()), "repos", "only the command line reads a `file`")?;
        self.sandbox.check()?;
        self.sampling.check()?;
        let only_reads = instruction.is_some() && self.script.is_empty() && self.verify.is_empty() && !self.judge;
        check(
            self.mode == Mode::Change || only_reads,
            "mode",
            "a report has an `instruction`, and no `script`, `verify` or `judge`",
        )?;
        check(!self.judge || instruction.is_some(), "judge", "needs an `instruction` to hold the patch against")?;
        let harness = self.harness();
        harness.check()?;

        let mut files = BTreeMap::new();
        for Entry(File { name, content }) in &self.files {
            let content = content.clone().ok_or_else(|| Invalid::new("files", format!("{name:?} has no `content`")))?;
            if files.insert(name.clone(), content).is_some() {
                return Err(Invalid::new("files", format!("two files are named {name:?}")));
            }
        }
        check(files.values().map(|blob| blob.0.len()).sum::<usize>() <= MOST_FILE_BYTES, "files", "are over 16 MiB")?;
        Ok(Work {
            instruction: instruction.map(str::to_owned),
            sandbox: self.sandbox.clone(),
            files,
            only_if: self.only_if.clone(),
            setup: self.setup.clone(),
            baseline: self.baseline.clone(),
            script: self.script.clone(),
            verify: self.verify.clone(),
            sampling: self.sampling.clone(),
            harness,
        })
    }

    fn harness(&self) -> Harness {
        Harness {
            mode: self.mode,
            constraints: self.constraints.clone(),
            examples: self.examples.clone(),
            focus: self.focus.clone(),
            context: self.context.clone(),
            tools: self.tools.clone(),
            protect: self.protect.clone(),
            allow: self.allow.clone(),
            judge: self.judge,
            policy: self.policy.clone(),
            plugins: self.plugins.iter().map(|entry| entry.0.clone()).collect(),
            mcp: self.mcp.clone(),
            recordings: self.recordings.clone(),
        }
    }
}

impl Sandbox {
    fn check(&self) -> Result<(), Invalid> {
        let check = Invalid::unless;
        let image = self.image.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
            && !self.image.contains("..");
        check(image && self.image.len() <= 512, "sandbox.image", "is not an image name, such as `python:3.13`")?;
        check((0.01..=1024.0).contains(&self.cpus()), "sandbox.cpus", "must be from 0.01 to 1024")?;
        check(self.memory() >= Size::mib(64), "sandbox.memory", "must be at least 64MiB")?;
        check(self.pids() >= 16, "sandbox.pids", "must be at least 16")?;
        let fits = self.disk().0 + Size::mib(32).0 <= self.memory().0;
        check(fits, "sandbox.disk", "is held in memory, so it must be at least 32MiB below `memory`")?;
        let usable = |(name, value): (&String, &String)| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0') && value.len() < 100_000
        };
        check(self.env.iter().all(usable), "sandbox.env", "has a name or a value that no variable can have")
    }
}

fn ladder<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    struct Forms;
    impl<'de> de::Visitor<'de> for Forms {
        type Value = Vec<String>;
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("the name of a configured model, or a list of them")
        }
        fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
            Ok(vec![name.to_owned()])
        }
        fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
        }
    }
    deserializer.deserialize_any(Forms)
}
