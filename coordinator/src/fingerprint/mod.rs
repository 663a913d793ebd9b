//! What a task's result depends on, as digests of named inputs.
//!
//! An input that is unset, or at its default, is left out. So a new key, another default or another layout of a struct
//! changes no digest. The names and the forms of the values are stored data: a test holds them fixed.

mod files;

use std::{collections::BTreeMap, sync::Arc};

use muster_proto::{
    harness::{Harness, Mode, Plugin, Shares},
    model::Identity,
    phase::{Command, DEFAULT_TIMEOUT, Phase},
    repo::Repo,
    sandbox::Sandbox,
    task_spec::{Layers, TaskSpec},
};
use ring::digest::SHA256;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::files::Files;

type Digest = u64;

/// The first two are absent while the task's profile is not known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// What is asked for: the instruction, the script, the constraints and the files that they may use.
    pub change: Option<Digest>,
    /// The image, the variables, `setup` and its files. They check an agent's patch, and make a script's.
    pub environment: Option<Digest>,
    /// The other phases, all files, the choice of the profile, and the caps and time-outs that the campaign sets.
    pub checks: Digest,
    pub guards: Digest,
    /// The models, the tools and the operator's limits. They decide whether a run gets there, not whether it is right.
    pub means: Digest,
}

/// Gives the inputs of a campaign's tasks.
pub struct Fingerprints {
    pub work: Arc<TaskSpec>,
    /// The parts that all tasks share.
    asked: Digest,
    guards: Digest,
    means: Digest,
    /// Under each profile, and then under none.
    files: Vec<Files>,
    /// The same, for a task without a row.
    plain: Vec<Plain>,
}

struct Plain {
    inputs: Inputs,
    track: String,
}

impl Inputs {
    /// What the API shows as the task's `fingerprint`.
    pub fn fingerprint(&self) -> String {
        let made = self.change.unwrap_or(0);
        format!("{made:016x}{:016x}", named([("checks", json!([self.environment, self.checks, self.guards]))]))
    }

    /// With what `earlier` knows and this does not.
    pub fn or(self, earlier: Self) -> Self {
        Self { change: self.change.or(earlier.change), environment: self.environment.or(earlier.environment), ..self }
    }
}

impl Fingerprints {
    pub fn new(work: Arc<TaskSpec>, models: &[Identity]) -> Self {
        let (harness, no_row) = (&work.harness, Repo::default());
        let forms = || (0..=work.profiles.len()).map(|place| work.layers(Some(place), &no_row));
        let mut all = Self {
            asked: asked(harness),
            guards: guards(harness),
            means: means(&work, models),
            files: forms().map(|form| Files::new(&form.files())).collect(),
            plain: Vec::new(),
            work: work.clone(),
        };
        let plain = |(place, form): (usize, Layers)| {
            let inputs = all.under(place, &no_row);
            let track =
                named([("change", json!(inputs.change)), ("profile", json!(form.profile.map(|it| &it.if_file)))]);
            Plain { inputs, track: format!("{track:016x}") }
        };
        all.plain = forms().enumerate().map(plain).collect();
        all
    }

    pub fn of(&self, profile: Option<usize>, repo: &Repo) -> Inputs {
        if let Some(place) = self.place(profile) {
            return self.at(place, repo);
        }
        let all: Vec<Inputs> = (0..self.plain.len()).map(|place| self.at(place, repo)).collect();
        let checks = all.iter().map(|it| json!([it.change, it.environment, it.checks])).collect();
        let means = all.iter().map(|it| it.means).collect();
        let (checks, means) = (named([("profiles", checks)]), named([("profiles", means)]));
        Inputs { change: None, environment: None, checks, guards: self.guards, means }
    }

    /// Returns true unless `inputs` has a change that no profile asks for in `repo`.
    pub fn may_ask_for(&self, inputs: Inputs, repo: &Repo) -> bool {
        inputs.change.is_none() || (0..self.plain.len()).any(|place| self.at(place, repo).change == inputs.change)
    }

    /// What recipes are kept under: one change, for one profile's repositories.
    pub fn track(&self, profile: Option<usize>) -> Option<&String> {
        Some(&self.plain[self.place(profile)?].track)
    }

    pub fn tracks(&self) -> impl Iterator<Item = &String> {
        self.plain.iter().map(|plain| &plain.track)
    }

    /// Returns true if both would make the same patches.
    pub fn makes_the_same(&self, other: &Self) -> bool {
        let making = |it: &Plain| (it.inputs.change, it.inputs.environment);
        self.plain.iter().map(making).eq(other.plain.iter().map(making))
    }

    fn place(&self, profile: Option<usize>) -> Option<usize> {
        profile.filter(|place| *place < self.plain.len()).or(self.work.profiles.is_empty().then_some(0))
    }

    fn at(&self, place: usize, repo: &Repo) -> Inputs {
        if repo.row.is_some() { self.under(place, repo) } else { self.plain[place].inputs }
    }

    fn under(&self, place: usize, repo: &Repo) -> Inputs {
        let (work, form, files) = (&self.work, self.work.layers(Some(place), repo), &self.files[place]);
        let runs = |phase| form.commands(phase).0.iter().map(|command| command.run.as_str()).collect::<Vec<_>>();
        let (instruction, script, sandbox) =
            (form.instruction().unwrap_or_default(), runs(Phase::Script), form.sandbox());
        let (setup, checkers) = (
            runs(Phase::Setup),
            [Phase::OnlyIf, Phase::Baseline, Phase::MustFailBefore, Phase::Verify].map(runs).concat(),
        );
        let makers: Vec<&str> = texts(&work.harness).chain(script.iter().copied()).chain([&*instruction]).collect();
        let mut env = form.env();
        // A row's empty cell is as good as none.
        env.retain(|name, value| !value.is_empty() || sandbox.env.contains_key(name));
        let named_variables: BTreeMap<_, _> = env.iter().filter(|(name, _)| instruction.contains(*name)).collect();
        let (url, git_ref, folder) = repo.identity();
        let change = named([
            ("asked", json!(self.asked)),
            ("instruction", json!(instruction)),
            ("script", json!(script)),
            ("files", json!(files.for_making(&makers, &[&checkers[..], &setup].concat()))),
            ("variables", json!(named_variables)),
            // Any other task's id says this already.
            ("repository", json!(repo.row.as_ref().map(|_| (url, git_ref, folder)))),
        ]);
        let environment = named([
            ("image", json!(sandbox.image)),
            ("env", json!(env)),
            ("setup", json!(setup)),
            ("files", json!(files.for_making(&[&makers[..], &setup].concat(), &checkers))),
        ]);
        let commands = |phase| form.commands(phase).0.iter().map(command).collect();
        let checks = named([
            ("files", json!(files.all)),
            ("only_if", commands(Phase::OnlyIf)),
            ("setup", commands(Phase::Setup)),
            ("baseline", commands(Phase::Baseline)),
            ("must_fail_before", commands(Phase::MustFailBefore)),
            ("verify", commands(Phase::Verify)),
            ("profiles", work.profiles.iter().take(place + 1).map(|profile| json!(profile.if_file)).collect()),
            ("sandbox", json!(caps(&sandbox, work.lowered.as_ref()))),
        ]);
        let means = named([
            ("shared", json!(self.means)),
            ("script", commands(Phase::Script)),
            ("allow_hosts", json!(form.agent().allow_hosts)),
            ("command_timeout", json!(sandbox.command_timeout)),
            ("sandbox", json!(caps(&sandbox, None))),
        ]);
        Inputs { change: Some(change), environment: Some(environment), checks, guards: self.guards, means }
    }
}

/// What the agent is told, or runs, besides the instruction.
fn texts(harness: &Harness) -> impl Iterator<Item = &str> {
    let lists = [&harness.constraints.must, &harness.constraints.should, &harness.examples];
    lists.into_iter().flatten().map(String::as_str)
}

fn asked(harness: &Harness) -> Digest {
    let calls = |reply: &muster_proto::event::Reply| {
        json!([reply.text, reply.calls.iter().map(|call| [&call.name, &call.arguments]).collect::<Vec<_>>()])
    };
    let recordings = harness.recordings.iter().flatten();
    named([
        ("report", json!(harness.mode == Mode::Report)),
        ("must", json!(harness.constraints.must)),
        ("should", json!(harness.constraints.should)),
        ("examples", json!(harness.examples)),
        ("recordings", recordings.map(|(repo, all)| json!([repo, all.iter().map(calls).collect::<Value>()])).collect()),
    ])
}

fn guards(harness: &Harness) -> Digest {
    named([
        ("protect", json!(harness.protect)),
        ("allow", json!(harness.allow)),
        ("judge", json!(harness.judge)),
        ("policy.allow", json!(harness.policy.allow)),
        ("policy.deny", json!(harness.policy.deny)),
        ("policy.write", json!(harness.policy.write)),
    ])
}

fn means(TaskSpec { harness, sampling, .. }: &TaskSpec, models: &[Identity]) -> Digest {
    let Shares { reserve, repository, results, history } = harness.context;
    let plugin = |it: &Plugin| {
        json!([
            it.name,
            it.version,
            it.description,
            it.schema,
            it.permissions,
            it.calls_per_run,
            it.command,
            it.timeout
        ])
    };
    named([
        ("models", models.iter().map(|model| json!([model.api, model.model])).collect()),
        ("temperature", json!(sampling.temperature.map(|value| [value]))),
        ("top_p", json!(sampling.top_p.map(|value| [value]))),
        ("reasoning_effort", json!(sampling.reasoning_effort)),
        ("focus", json!(harness.focus)),
        ("context", json!((harness.context != Shares::default()).then_some([reserve, repository, results, history]))),
        ("tools", json!(harness.tools)),
        ("plugins", harness.plugins.iter().map(plugin).collect()),
        ("mcp", json!(harness.mcp)),
    ])
}

fn command(Command { run, timeout, allow_hosts }: &Command) -> Value {
    let timeout = (*timeout != DEFAULT_TIMEOUT).then_some(timeout);
    json!(named([("run", json!(run)), ("timeout", json!(timeout)), ("allow_hosts", json!(allow_hosts))]))
}

/// Without those that are the defaults, or are among `lowered`.
fn caps(sandbox: &Sandbox, lowered: Option<&Sandbox>) -> Digest {
    let (usual, lowered) = (Sandbox::default(), lowered.cloned().unwrap_or_default());
    let own = |cap: fn(&Sandbox) -> Value| Some(cap(sandbox)).filter(|it| ![cap(&usual), cap(&lowered)].contains(it));
    named([
        ("cpus", json!(own(|it| json!(it.cpus())))),
        ("memory", json!(own(|it| json!(it.memory())))),
        ("pids", json!(own(|it| json!(it.pids())))),
        ("disk", json!(sandbox.disk)),
        ("runtime", json!(sandbox.runtime)),
    ])
}

/// The digest of those inputs that are set, in the order of their names.
fn named<const N: usize>(inputs: [(&str, Value); N]) -> Digest {
    let is_set = |(_, value): &(&str, Value)| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        other => *other != 0,
    };
    match inputs.into_iter().filter(is_set).collect::<BTreeMap<_, _>>() {
        set if set.is_empty() => 0,
        set => shortened(ring::digest::digest(&SHA256, &serde_json::to_vec(&set).expect("it is valid JSON")).as_ref()),
    }
}

fn shortened(hash: &[u8]) -> Digest {
    hash.first_chunk().map_or(0, |bytes| Digest::from_be_bytes(*bytes))
}
