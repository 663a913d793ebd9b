//! `campaign.yaml`.

use std::{collections::HashSet, fmt, num::NonZeroU64, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    harness::{Constraints, Exemption, Harness, Mode, Plugin, Policy, Recordings, Shares},
    ids::CampaignName,
    learn::Learn,
    model::Sampling,
    phase::Commands,
    profile::Profile,
    pull::PullRequest,
    repo::{Entry, Repo, Shorthand},
    row::Tasks,
    sandbox::Sandbox,
    task_spec::{Agent, TaskSpec},
    units::{Blob, Span, Usd},
    waves::Waves,
};

pub const MOST_REPOS: usize = 200_000;
const MOST_FILE_BYTES: usize = 16 << 20;
/// The largest spec file, list of repositories or HTTP request.
pub const LARGEST_REQUEST: usize = 64 << 20;

/// One change, and the repositories to make it in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub name: CampaignName,
    /// What the agent is asked to do.
    pub instruction: Option<String>,
    #[serde(default)]
    pub repos: Vec<Entry<Repo>>,
    /// A task for each row, in place of `repos`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks: Option<Tasks>,
    #[serde(default)]
    pub sandbox: Sandbox,
    /// The first whose file exists overrides the campaign's keys.
    #[serde(default)]
    pub profiles: Vec<Profile>,
    /// Read-only under `/muster/files`.
    #[serde(default)]
    pub files: Vec<Entry<File>>,
    /// Exit 1 skips the repository.
    #[serde(default)]
    pub only_if: Commands,
    #[serde(default)]
    pub setup: Commands,
    /// A repository where this fails before any change fails, for no tokens.
    #[serde(default)]
    pub baseline: Commands,
    /// Checks that fail on the base commit, and pass with the patch.
    #[serde(default)]
    pub must_fail_before: Commands,
    /// Goes first. The agent starts only if `verify` then fails.
    #[serde(default)]
    pub script: Commands,
    #[serde(default)]
    pub verify: Commands,
    #[serde(default)]
    pub agent: Agent,
    #[serde(default)]
    pub budget: Budget,
    /// A configured model, or a ladder of them from cheap to strong.
    #[serde(default, deserialize_with = "one_or_more")]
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
    /// Whether the fleet learns recipes from its own verified patches.
    #[serde(default, deserialize_with = "crate::learn::switch", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "learn_schema")]
    pub learn: Option<Learn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<Waves>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequest>,
    /// Set by `muster replay`.
    #[schemars(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recordings: Option<Recordings>,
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
    /// The campaign pauses once it is clear that more than this share of its tasks fail. 1 turns that off.
    pub failure_share: f64,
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
            failure_share: 0.5,
        }
    }
}

impl Budget {
    pub const DEFAULT_CAMPAIGN_TOKENS: NonZeroU64 = NonZeroU64::new(50_000_000).expect("not zero");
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
    /// Turns the rows of `tasks` into entries of `repos`, which is how they travel from here on.
    pub fn list_rows(&mut self) -> Result<(), Invalid> {
        let Some(tasks) = self.tasks.take() else { return Ok(()) };
        Invalid::unless(self.repos.is_empty(), "tasks", "takes the place of `repos`: give one of the two")?;
        let Tasks::Rows(rows) = tasks else {
            return Err(Invalid::new("tasks", "only the command line reads a `file`"));
        };
        Invalid::unless(!rows.is_empty(), "tasks", "has no rows")?;
        self.repos = rows.into_iter().map(|row| Entry(row.0)).collect();
        Ok(())
    }

    /// Whether some entries of `repos` are still to be turned into repositories.
    pub fn has_queries(&self) -> bool {
        self.repos.iter().any(|entry| entry.0.is_query())
    }

    /// For a sample or a replay: nothing is published, and no task's course depends on how the others went.
    pub fn make_trial(&mut self) {
        (self.learn, self.waves, self.pull_request) = (None, None, None);
        self.budget.failure_share = 1.0;
    }

    /// Checks what no single key can, and gives the work.
    pub fn work(&self) -> Result<TaskSpec, Invalid> {
        let check = Invalid::unless;
        check(!self.repos.is_empty(), "repos", "names no repository")?;
        check(self.repos.len() <= MOST_REPOS, "repos", "has over 200,000 repositories")?;
        check(self.repos.iter().all(|repo| repo.0.file.is_none()), "repos", "only the command line reads a `file`")?;
        self.sampling.check()?;
        self.pull_request.iter().try_for_each(|request| request.check(self))?;
        let harness = self.harness();
        harness.check()?;

        let lists = self.profiles.iter().map(|profile| &profile.files).chain([&self.files]);
        let bytes: Result<usize, Invalid> = lists.map(|files| check_files(files)).sum();
        check(bytes? <= MOST_FILE_BYTES, "files", "are over 16 MiB")?;
        let work = TaskSpec {
            instruction: self.instruction.as_deref().map(|text| text.trim().to_owned()),
            sandbox: self.sandbox.clone(),
            files: Arc::new(contents(&self.files).map(|(name, content)| (name.clone(), content.clone())).collect()),
            only_if: self.only_if.clone(),
            setup: self.setup.clone(),
            baseline: self.baseline.clone(),
            script: self.script.clone(),
            verify: self.verify.clone(),
            sampling: self.sampling.clone(),
            harness,
            must_fail_before: self.must_fail_before.clone(),
            agent: self.agent.clone(),
            profiles: self.profiles.clone(),
            lowered: None,
        };
        work.check(self.repos.iter().map(|entry| &entry.0))?;
        self.waves.iter().try_for_each(Waves::check)?;
        check((0.0..=1.0).contains(&self.budget.failure_share), "budget.failure_share", "is a share, from 0 to 1")?;
        if let Some(learn) = &self.learn {
            learn.check()?;
            let mut forms = self.repos.iter().flat_map(|entry| work.forms(&entry.0));
            let is_checked = forms.all(|form| form.has_checks() || !form.has_agent());
            check(is_checked, "learn", "needs `verify`, since nothing else shows that a recipe worked")?;
            check(self.policy.allow.is_empty(), "learn", "runs model-written scripts, which `policy.allow` forbids")?;
        }
        Ok(work)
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

/// Gives their size.
fn check_files(files: &[Entry<File>]) -> Result<usize, Invalid> {
    let mut names = HashSet::new();
    for Entry(File { name, content }) in files {
        Invalid::unless(content.is_some(), "files", &format!("{name:?} has no `content`"))?;
        Invalid::unless(names.insert(name), "files", &format!("two files are named {name:?}"))?;
    }
    Ok(contents(files).map(|(_, content)| content.0.len()).sum())
}

pub(crate) fn contents(files: &[Entry<File>]) -> impl Iterator<Item = (&String, &Blob)> {
    files.iter().filter_map(|Entry(file)| Some((&file.name, file.content.as_ref()?)))
}

pub(crate) fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    struct Forms;
    impl<'de> de::Visitor<'de> for Forms {
        type Value = Vec<String>;
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a name, or a list of names")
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

fn learn_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"anyOf": [{"type": "boolean"}, generator.subschema_for::<Learn>()]})
}
