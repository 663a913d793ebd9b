//! What decides a task's result: the spec without its name, repositories, budget and models.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    harness::{Harness, Mode},
    host::Host,
    model::Sampling,
    phase::{Command, Commands, Phase},
    profile::Profile,
    repo::Repo,
    sandbox::Sandbox,
    spec::{Invalid, contents},
    template,
    units::Blob,
};

const LONGEST_INSTRUCTION: usize = 200_000;

/// A worker that does not know one of its keys refuses it: to ignore a check would be to pass it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskSpec {
    pub instruction: Option<String>,
    pub sandbox: Sandbox,
    pub files: Arc<BTreeMap<String, Blob>>,
    pub only_if: Commands,
    pub setup: Commands,
    pub baseline: Commands,
    pub script: Commands,
    pub verify: Commands,
    pub sampling: Sampling,
    #[serde(default, skip_serializing_if = "Harness::is_default")]
    pub harness: Harness,
    #[serde(default, skip_serializing_if = "Commands::is_empty")]
    pub must_fail_before: Commands,
    #[serde(default, skip_serializing_if = "Agent::is_default")]
    pub agent: Agent,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<Profile>,
    /// The caps in `sandbox` that the campaign left unset and the operator's limits set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lowered: Option<Sandbox>,
}

/// The `agent` key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// For the model's own commands, and for plugins.
    pub allow_hosts: Vec<Host>,
}

impl Agent {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// One task's view of the work: its row over its profile over the campaign.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    work: &'a TaskSpec,
    pub profile: Option<&'a Profile>,
    repo: &'a Repo,
}

impl TaskSpec {
    pub fn commands(&self, phase: Phase) -> &Commands {
        match phase {
            Phase::OnlyIf => &self.only_if,
            Phase::Setup => &self.setup,
            Phase::Baseline => &self.baseline,
            Phase::MustFailBefore => &self.must_fail_before,
            Phase::Script => &self.script,
            Phase::Verify => &self.verify,
            Phase::Recipe => const { &Commands(Vec::new()) },
        }
    }

    /// What a patch must pass.
    pub fn checks(&self) -> impl Iterator<Item = (Phase, &Command)> {
        Phase::CHECKS.into_iter().flat_map(|phase| self.commands(phase).0.iter().map(move |command| (phase, command)))
    }

    pub fn has_checks(&self) -> bool {
        self.checks().next().is_some()
    }

    /// Whether it has any `allow_hosts`.
    pub fn names_hosts(&self) -> bool {
        self.layers(None, &Repo::default()).hosts().next().is_some()
    }

    /// `profile` is a place in `profiles`. Any other means the campaign's own keys.
    pub fn layers<'a>(&'a self, profile: Option<usize>, repo: &'a Repo) -> Layers<'a> {
        Layers { work: self, profile: profile.and_then(|place| self.profiles.get(place)), repo }
    }

    /// Whether the campaign's own keys will do for a repository that fits no profile.
    pub fn stands_alone(&self, repo: &Repo) -> bool {
        let own = self.layers(None, repo);
        let has_task = own.template().is_some() || !self.script.is_empty();
        let as_strict =
            own.has_checks() || (0..self.profiles.len()).all(|it| !self.layers(Some(it), repo).has_checks());
        self.profiles.is_empty() || (!self.sandbox.image.is_empty() && has_task && as_strict)
    }

    /// Every form that the work can take for `repo`.
    pub fn forms<'a>(&'a self, repo: &'a Repo) -> impl Iterator<Item = Layers<'a>> {
        (0..self.profiles.len() + usize::from(self.stands_alone(repo))).map(move |it| self.layers(Some(it), repo))
    }

    pub(crate) fn check<'a>(&self, repos: impl Iterator<Item = &'a Repo>) -> Result<(), Invalid> {
        Invalid::unless(self.profiles.len() <= 32, "profiles", "are over 32")?;
        let (mut ids, mut seen_plain) = (HashSet::new(), false);
        for repo in repos {
            match &repo.row {
                Some(row) if !ids.insert(&row.id) => {
                    return Err(Invalid::new("tasks", format!("two rows have the id {:?}", row.id)));
                }
                Some(_) => {}
                // Repositories without a row all have the same forms.
                None if seen_plain => continue,
                None => seen_plain = true,
            }
            for form in self.forms(repo) {
                form.check().map_err(|Invalid { key, problem }| {
                    let row = repo.row.as_ref().map(|row| format!(" (in the row {})", row.id)).unwrap_or_default();
                    let profile = form.profile.map(|it| format!(" (in the profile for {})", it.name()));
                    Invalid::new(key, format!("{problem}{}{row}", profile.unwrap_or_default()))
                })?;
            }
        }
        Ok(())
    }
}

impl<'a> Layers<'a> {
    pub fn commands(self, phase: Phase) -> &'a Commands {
        let row = self.repo.row.as_ref().and_then(|row| row.commands(phase));
        row.or(self.profile.and_then(|profile| profile.commands(phase))).unwrap_or(self.work.commands(phase))
    }

    fn own_instruction(self) -> Option<&'a str> {
        self.repo.row.as_ref()?.instruction.as_deref()
    }

    fn template(self) -> Option<&'a str> {
        let profile = self.profile.and_then(|profile| profile.instruction.as_deref());
        self.own_instruction().or(profile).or(self.work.instruction.as_deref()).map(str::trim)
    }

    pub fn has_agent(self) -> bool {
        self.template().is_some()
    }

    /// A row's own instruction is text, not a template.
    pub fn instruction(self) -> Option<String> {
        let value = |name: &str| self.repo.variable(name).filter(|_| self.own_instruction().is_none());
        self.template().map(|text| template::fill(text, value))
    }

    /// The instruction, or else the script.
    pub fn summary(self) -> String {
        let script = || self.commands(Phase::Script).0.iter().map(|it| it.run.as_str()).collect::<Vec<_>>().join("\n");
        self.instruction().unwrap_or_else(script)
    }

    pub fn has_checks(self) -> bool {
        Phase::CHECKS.into_iter().any(|phase| !self.commands(phase).is_empty())
    }

    pub fn sandbox(self) -> Sandbox {
        self.profile.map_or_else(|| self.work.sandbox.clone(), |profile| profile.sandbox.over(&self.work.sandbox))
    }

    pub fn agent(self) -> &'a Agent {
        self.profile.and_then(|profile| profile.agent.as_ref()).unwrap_or(&self.work.agent)
    }

    /// Every entry of every `allow_hosts`.
    pub fn hosts(self) -> impl Iterator<Item = &'a Host> {
        let commands = Phase::ALL.into_iter().flat_map(move |phase| &self.commands(phase).0);
        commands.flat_map(|command| &command.allow_hosts).chain(&self.agent().allow_hosts)
    }

    /// The sandbox's variables, with the row's.
    pub fn env(self) -> BTreeMap<String, String> {
        let row = self.repo.variables().map(|(name, value)| (environment_name(name), value.to_owned()));
        self.sandbox().env.into_iter().chain(row).collect()
    }

    pub fn files(self) -> BTreeMap<&'a String, &'a Blob> {
        self.work.files.iter().chain(self.profile.into_iter().flat_map(|profile| contents(&profile.files))).collect()
    }

    /// The work with nothing left to choose.
    pub fn resolve(self) -> TaskSpec {
        let files = match self.profile.is_some_and(|profile| !profile.files.is_empty()) {
            true => Arc::new(self.files().into_iter().map(|(name, content)| (name.clone(), content.clone())).collect()),
            false => self.work.files.clone(),
        };
        TaskSpec {
            instruction: self.instruction(),
            sandbox: Sandbox { env: self.env(), ..self.sandbox() },
            files,
            only_if: self.commands(Phase::OnlyIf).clone(),
            setup: self.commands(Phase::Setup).clone(),
            baseline: self.commands(Phase::Baseline).clone(),
            script: self.commands(Phase::Script).clone(),
            verify: self.commands(Phase::Verify).clone(),
            sampling: self.work.sampling.clone(),
            harness: self.work.harness.clone(),
            must_fail_before: self.commands(Phase::MustFailBefore).clone(),
            agent: self.agent().clone(),
            profiles: Vec::new(),
            lowered: None,
        }
    }

    fn check(self) -> Result<(), Invalid> {
        let check = Invalid::unless;
        let (has_script, harness) = (!self.commands(Phase::Script).is_empty(), &self.work.harness);
        self.profile.map_or(Ok(()), Profile::check)?;
        self.check_variables()?;
        let instruction = self.instruction();
        check(instruction.as_ref().is_none_or(|text| !text.trim().is_empty()), "instruction", "is empty")?;
        check(self.has_agent() || has_script, "instruction", "give an `instruction`, a `script`, or both")?;
        check(instruction.unwrap_or_default().len() <= LONGEST_INSTRUCTION, "instruction", "is over 200,000 bytes")?;
        check(
            !self.has_agent() || !has_script || self.has_checks(),
            "script",
            "with an `instruction` too it needs `verify`, which decides whether the agent starts",
        )?;
        self.sandbox().check()?;
        check(
            harness.mode == Mode::Change || !(has_script || self.has_checks() || harness.judge),
            "mode",
            "a report has an `instruction`, and no `script`, `verify` or `judge`",
        )?;
        check(!harness.judge || self.has_agent(), "judge", "needs an `instruction` to hold the patch against")
    }

    fn check_variables(self) -> Result<(), Invalid> {
        let template = self.template().filter(|_| self.repo.row.is_some() && self.own_instruction().is_none());
        if let Some(name) = template::names(template.unwrap_or_default()).find(|it| self.repo.variable(it).is_none()) {
            let known: Vec<&str> = self.repo.variables().map(|(name, _)| name).collect();
            return Err(Invalid::new(
                "instruction",
                format!("there is no variable `{name}`, only {}", known.join(", ")),
            ));
        }
        for phase in Phase::ALL {
            let mut names = self.commands(phase).0.iter().flat_map(|command| template::names(&command.run));
            if let Some(name) = names.find(|name| self.repo.variable(name).is_some()) {
                let problem = format!("no variable is pasted into a command: write \"${}\"", environment_name(&name));
                return Err(Invalid::new(phase.to_string(), problem));
            }
        }
        Ok(())
    }
}

fn environment_name(variable: &str) -> String {
    format!("TASK_{}", variable.to_ascii_uppercase())
}
