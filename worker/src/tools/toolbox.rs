//! The tools that a campaign offers, and whether a call to one may run.

use std::{
    collections::HashSet,
    path::{Component, Path, PathBuf},
    sync::{Arc, OnceLock},
};

use jsonschema::Validator;
use muster_proto::{
    event::ToolCall,
    harness::{Mode, Permission, Plugin, Policy},
};
use serde_json::Value;

use super::{
    builtin::{self, Builtin, EditFile, RunCommand, SubmitRecipe, WriteFile},
    mcp::{Remote, Server},
    shell,
};
use crate::{agent::Agent, guard::Fence, model::Tool, run::Context};

const FOR_REPORTS: &[&str] = &["list_files", "read_file", "search_code", "report_finding", "update_plan", "give_up"];

const FOR_DISTILLING: &[&str] = &["read_file", "search_code", "run_command", "give_up", "submit_recipe"];

/// Checks calls and rules on them. What it must compile for that, it compiles at first use.
pub struct Toolbox<'a> {
    context: Context<'a>,
    pub tools: Arc<[Tool]>,
    fence: OnceLock<Fence>,
    /// One for each plugin.
    validators: Vec<OnceLock<Result<Validator, String>>>,
}

pub enum Checked<'a> {
    Builtin(Builtin),
    Plugin(&'a Plugin, Value),
    Remote(&'a Server, &'a Remote, Value),
}

pub enum Ruling {
    Run,
    Deny(String),
    /// What a person is asked.
    Ask(String),
}

impl<'a> Context<'a> {
    fn remotes(&self) -> impl Iterator<Item = (&'a Server, &'a Remote)> + use<'a> {
        let (worker, harness) = (self.worker, &self.work.harness);
        let servers = harness.mcp.iter().filter_map(|name| worker.mcp.get(name));
        let all = servers.flat_map(|server| server.tools.iter().map(move |remote| (server, remote)));
        all.filter(|(_, remote)| harness.mode == Mode::Change || remote.permission == Permission::Read)
    }

    fn tools(&self) -> Vec<Tool> {
        if self.task.guidance.distil.is_some() {
            return builtin::ALL.iter().filter(|tool| FOR_DISTILLING.contains(&&*tool.name)).cloned().collect();
        }
        let harness = &self.work.harness;
        let offered = |tool: &Tool| match (harness.mode, tool.name.as_str()) {
            (_, "submit_recipe") => false,
            (Mode::Report, "report_finding") => true,
            (Mode::Report, name) if !FOR_REPORTS.contains(&name) => false,
            (Mode::Change, "report_finding") => false,
            (_, "run_checks") if !self.work.has_checks() => false,
            _ => harness.tools.is_empty() || harness.tools.contains(&tool.name),
        };
        let plugins = harness.plugins.iter().map(|it| Tool::new(&it.name, &it.description, &it.schema));
        builtin::ALL
            .iter()
            .filter(|tool| offered(tool))
            .cloned()
            .chain(plugins)
            .chain(self.remotes().map(|(_, remote)| remote.tool.clone()))
            .collect()
    }
}

impl<'a> Toolbox<'a> {
    pub fn new(context: Context<'a>) -> Self {
        let validators = context.work.harness.plugins.iter().map(|_| OnceLock::new()).collect();
        Self { context, tools: context.tools().into(), fence: OnceLock::new(), validators }
    }

    /// Why a task with these tools cannot run on this worker.
    pub fn problem(&self) -> Option<String> {
        let Context { worker, work, .. } = self.context;
        if let Some(name) = work.harness.mcp.iter().find(|name| !worker.mcp.contains_key(*name)) {
            return Some(format!("The worker {} has no [mcp.{name}] in its config.", worker.id));
        }
        let remotes = self.context.remotes().map(|(_, remote)| &remote.tool.name);
        let plugins = work.harness.plugins.iter().map(|plugin| &plugin.name);
        let mut names = HashSet::new();
        let twice =
            builtin::ALL.iter().map(|tool| &tool.name).chain(plugins).chain(remotes).find(|it| !names.insert(*it))?;
        Some(format!("Two tools are named {twice}. Rename the plugin, or the MCP server."))
    }

    /// Holds a call against its tool's schema.
    pub(super) fn check(&self, call: &ToolCall) -> Result<Checked<'a>, String> {
        if !self.tools.iter().any(|tool| tool.name == call.name) {
            let names: Vec<&str> = self.tools.iter().map(|tool| &*tool.name).collect();
            return Err(format!("there is no tool {:?}. The tools are {}", call.name, names.join(", ")));
        }
        let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        let arguments = Value::Object(
            serde_json::from_str(text).map_err(|error| format!("the arguments are not a JSON object: {error}"))?,
        );
        let validate = |by: &Validator| by.validate(&arguments).map_err(|error| format!("bad arguments: {error}"));
        let mut plugins = self.context.work.harness.plugins.iter().zip(&self.validators);
        if let Some((plugin, validator)) = plugins.find(|(plugin, _)| plugin.name == call.name) {
            let compile = || jsonschema::validator_for(&plugin.schema).map_err(|error| error.to_string());
            validate(validator.get_or_init(compile).as_ref()?)?;
            return Ok(Checked::Plugin(plugin, arguments));
        }
        if let Some((server, remote)) = self.context.remotes().find(|(_, remote)| remote.tool.name == call.name) {
            validate(&remote.validator)?;
            return Ok(Checked::Remote(server, remote, arguments));
        }
        builtin::check(&call.name, arguments).map(Checked::Builtin)
    }

    /// `earlier` is how many calls to the same tool come before this one in its reply.
    pub(super) fn rule(&self, call: &Checked, agent: &Agent, earlier: u32) -> Ruling {
        let harness = &self.context.work.harness;
        let is_used_up = |plugin: &Plugin| {
            let runs = agent.uses.get(&plugin.name).map_or(0, |uses| uses.runs) + earlier;
            plugin.calls_per_run.is_some_and(|most| runs >= most)
        };
        match call {
            Checked::Builtin(Builtin::AskPerson(ask)) => Ruling::Ask(format!("the agent asks: {}", ask.question)),
            Checked::Builtin(Builtin::EditFile(EditFile { path, .. }) | Builtin::WriteFile(WriteFile { path, .. })) => {
                let fence = self.fence.get_or_init(|| Fence::new(harness));
                fence.bars(&self.rooted(path)).map_or(Ruling::Run, Ruling::Deny)
            }
            Checked::Builtin(
                Builtin::RunCommand(RunCommand { command: text, .. })
                | Builtin::SubmitRecipe(SubmitRecipe { script: text }),
            ) => by_policy(text, &harness.policy),
            Checked::Plugin(plugin, _) if is_used_up(plugin) => {
                Ruling::Deny(format!("{} has used up its calls for this run", plugin.name))
            }
            Checked::Plugin(plugin, arguments) if plugin.permissions.contains(&Permission::Destructive) => {
                destructive(&plugin.name, arguments)
            }
            Checked::Remote(_, remote, arguments) if remote.permission == Permission::Destructive => {
                destructive(&remote.tool.name, arguments)
            }
            _ => Ruling::Run,
        }
    }

    /// A tool's path, from the repository's root.
    fn rooted(&self, path: &str) -> String {
        let root = Path::new(muster_executor::protocol::WORKSPACE);
        let mut whole = PathBuf::new();
        for part in root.join(self.context.task.repo.folder()).join(path).components() {
            if part == Component::ParentDir {
                whole.pop();
            } else {
                whole.push(part)
            }
        }
        whole.strip_prefix(root).unwrap_or(&whole).display().to_string()
    }
}

fn by_policy(script: &str, policy: &Policy) -> Ruling {
    let commands = shell::commands(script);
    let listed = |command: &[String], rules: &[String]| rules.iter().any(|rule| shell::begins_with(command, rule));
    if let Some(command) = commands.iter().find(|command| listed(command, &policy.deny)) {
        return Ruling::Deny(format!("the task does not allow `{}`", command.join(" ")));
    }
    match commands.iter().find(|command| !policy.allow.is_empty() && !listed(command, &policy.allow)) {
        Some(command) => Ruling::Ask(format!("the agent wants to run `{}`, in: {script}", command[0])),
        None => Ruling::Run,
    }
}

fn destructive(name: &str, arguments: &Value) -> Ruling {
    Ruling::Ask(format!("the agent wants to call the destructive tool {name} with {arguments}"))
}

impl Checked<'_> {
    pub(super) fn arguments(&self) -> Value {
        match self {
            Self::Builtin(arguments) => serde_json::to_value(arguments).unwrap_or_default(),
            Self::Plugin(_, arguments) | Self::Remote(_, _, arguments) => arguments.clone(),
        }
    }

    /// Whether restoring the sandbox would not undo it.
    pub(super) fn reaches_outside(&self) -> bool {
        matches!(self, Self::Remote(_, remote, _) if remote.permission != Permission::Read)
    }
}
