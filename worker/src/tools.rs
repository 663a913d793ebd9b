//! The model's tools. A type's doc comment is the description that the model reads, and the same
//! type checks the arguments.

use std::{
    num::{NonZeroU32, NonZeroU64},
    sync::LazyLock,
    time::Instant,
};

use muster_executor::protocol::Request;
use muster_proto::{
    event::{Change, Content, End, Event, Reply, ToolCall, ToolResult},
    phase::LONGEST_COMMAND,
    text::shorten,
    units::Span,
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    agent::{Agent, merge},
    metrics,
    model::Tool,
    run::Stop,
    sandbox::OUTPUT_BYTES,
    workspace::Workspace,
};

/// Room for a command's head and tail, and the notes around them.
const LONGEST_RESULT: usize = OUTPUT_BYTES + 1000;
const MOST_CALLS: usize = 32;

/// List the files under a folder, without ignored ones. To find where something is, use search_code.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListFiles {
    #[serde(default)]
    path: String,
}

/// Read a text file. Each line comes after its number and a tab, which are not part of the file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    path: String,
    /// The first line to read, from 1.
    offset: Option<NonZeroU32>,
    /// How many lines.
    limit: Option<NonZeroU32>,
}

/// Find the lines that match a regular expression. Gives path:line:text.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SearchCode {
    /// Rust regex syntax; (?i) ignores case.
    pattern: String,
    /// A folder or a file.
    #[serde(default)]
    path: String,
    /// Such as *.py
    glob: Option<String>,
}

/// Replace exact text in a file. Line ends and encoding are kept. For one pattern in many files, a command is cheaper.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditFile {
    path: String,
    /// Must occur exactly once, unless `all` is true.
    old: String,
    new: String,
    /// Replace every occurrence.
    #[serde(default)]
    all: bool,
}

/// Make a file, or replace the whole of one. To change a part, use edit_file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    path: String,
    content: String,
}

/// Run a command in a fresh shell, with no input and no network. Gives its exit code and output.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCommand {
    command: String,
    /// To stop it sooner than the sandbox would.
    timeout_seconds: Option<NonZeroU64>,
}

/// Show the patch so far.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GitDiff {}

macro_rules! tools {
    ($($name:literal => $arguments:ident),* $(,)?) => {
        enum Checked {
            $($arguments($arguments)),*
        }

        /// Always in the same order, for the providers' caches.
        pub fn all() -> &'static [Tool] {
            static ALL: LazyLock<Vec<Tool>> = LazyLock::new(|| vec![$(describe::<$arguments>($name)),*]);
            &ALL
        }

        fn check(call: &ToolCall) -> Result<Checked, String> {
            match call.name.as_str() {
                $($name => arguments(&call.arguments).map(Checked::$arguments),)*
                other => Err(format!("there is no tool {other:?}. The tools are {}", [$($name),*].join(", "))),
            }
        }
    };
}

tools! {
    "list_files" => ListFiles,
    "read_file" => ReadFile,
    "search_code" => SearchCode,
    "edit_file" => EditFile,
    "write_file" => WriteFile,
    "run_command" => RunCommand,
    "git_diff" => GitDiff,
}

/// Only the plainest of JSON Schema, which every provider takes.
fn describe<T: JsonSchema>(name: &'static str) -> Tool {
    let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value();
    let mut parameters = serde_json::json!({"type": "object", "properties": {}});
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        parameters["properties"][key]["type"] = property["type"].get(0).unwrap_or(&property["type"]).clone();
        if let Some(text) = property.get("description") {
            parameters["properties"][key]["description"] = text.clone();
        }
    }
    if let Some(required) = schema.get("required") {
        parameters["required"] = required.clone();
    }
    Tool { name, description: schema["description"].as_str().unwrap_or_default().to_owned(), parameters }
}

fn arguments<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let text = if text.trim().is_empty() { "{}" } else { text };
    let mut fields: serde_json::Map<String, Value> =
        serde_json::from_str(text).map_err(|error| format!("the arguments are not a JSON object: {error}"))?;
    fields.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| format!("bad arguments: {error}"))
}

/// Runs a reply's calls in order, and gives the checkpoint.
pub async fn step(reply: &Reply, agent: &Agent, workspace: &mut Workspace<'_>) -> Result<Event, Stop> {
    let mut step = Step { agent, workspace, changes: Vec::new(), new_files: Vec::new(), dirty: false };
    let mut results = Vec::new();
    for (index, call) in reply.calls.iter().enumerate() {
        let started = Instant::now();
        let checked = match check(call) {
            _ if reply.end == End::Cut && index + 1 == reply.calls.len() => {
                Err("the call was cut off by the output limit. Send it again, in smaller pieces".into())
            }
            _ if index >= MOST_CALLS => Err(format!("only {MOST_CALLS} calls of one reply are run")),
            checked => checked,
        };
        let outcome = match checked {
            Ok(checked) => {
                let outcome = step.run(checked).await?;
                metrics::TOOL_SECONDS.with_label_values(&[&call.name]).observe(started.elapsed().as_secs_f64());
                outcome
            }
            Err(problem) => Err(format!("not run: {problem}")),
        };
        let failed = outcome.is_err();
        let text = truncate(&outcome.unwrap_or_else(|problem| format!("Error: {problem}")));
        results.push(ToolResult { text, failed, ms: started.elapsed().as_millis() as u64 });
    }
    step.scan().await?;
    if let Some(last) = results.last_mut() {
        if !step.new_files.is_empty() {
            last.text +=
                &format!("\n[New files, now part of the patch: {}]", shorten(&step.new_files.join(", "), 1000));
        }
        last.text.extend(step.workspace.note.take().map(|note| format!("\n{note}")));
    }
    Ok(Event::Stepped { results, changes: step.changes })
}

/// Every result passes through here.
fn truncate(text: &str) -> String {
    match text.len() {
        ..=LONGEST_RESULT => text.to_owned(),
        _ => shorten(text, OUTPUT_BYTES) + "\n[To see more, ask for one file or a narrower range.]",
    }
}

struct Step<'s, 'a> {
    agent: &'s Agent,
    workspace: &'s mut Workspace<'a>,
    changes: Vec<Change>,
    new_files: Vec<String>,
    /// Whether a tool may have changed files since the last scan.
    dirty: bool,
}

impl Step<'_, '_> {
    async fn run(&mut self, call: Checked) -> Result<Result<String, String>, Stop> {
        self.dirty |= matches!(call, Checked::EditFile(_) | Checked::WriteFile(_) | Checked::RunCommand(_));
        let request = match call {
            Checked::ListFiles(ListFiles { path }) => Request::List { path },
            Checked::ReadFile(ReadFile { path, offset, limit }) => {
                let number = |value: Option<NonZeroU32>, default| value.map_or(default, |value| value.get() as usize);
                Request::Read { path, first: number(offset, 1), lines: number(limit, 400), bytes: OUTPUT_BYTES }
            }
            Checked::SearchCode(SearchCode { pattern, path, glob }) => Request::Search { pattern, path, glob },
            Checked::EditFile(EditFile { path, old, new, all }) => Request::Edit { path, old, new, all },
            Checked::WriteFile(WriteFile { path, content }) => Request::Write { path, content },
            Checked::RunCommand(command) => return self.command(command).await,
            Checked::GitDiff(GitDiff {}) => return self.diff().await,
        };
        Ok(self.workspace.sandbox(self.agent).await?.text(request).await?)
    }

    async fn command(
        &mut self,
        RunCommand { command, timeout_seconds }: RunCommand,
    ) -> Result<Result<String, String>, Stop> {
        if command.len() > LONGEST_COMMAND || command.contains('\0') {
            return Ok(Err("a command is at most 100,000 bytes, without NUL. Put a long script in /tmp".into()));
        }
        let context = self.workspace.context;
        let most = context.work.sandbox.command_timeout();
        let limit = timeout_seconds.map_or(most, |seconds| Span::seconds(seconds.get()).min(most));
        let output = context.run_command(self.workspace.sandbox(self.agent).await?, &command, limit).await?;
        Ok(match output.exit {
            Some(code) if output.text.is_empty() => Ok(format!("exit {code}, no output")),
            Some(code) => Ok(format!("exit {code}\n{}", output.text)),
            None => Err(format!("timed out\n{}", output.text)),
        })
    }

    async fn diff(&mut self) -> Result<Result<String, String>, Stop> {
        self.scan().await?;
        let mut all = self.agent.changes.clone();
        merge(&mut all, self.changes.clone(), &self.agent.generated);
        Ok(match self.workspace.patch(self.agent, &all).await? {
            Ok(patch) if patch.is_empty() => Ok("Nothing is changed.".into()),
            Ok(patch) => Ok(String::from_utf8_lossy(&patch.text).into_owned()),
            Err(refusal) => Err(refusal.detail),
        })
    }

    async fn scan(&mut self) -> Result<(), Stop> {
        if !std::mem::take(&mut self.dirty) {
            return Ok(());
        }
        for (change, tracked) in self.workspace.sandbox(self.agent).await?.scan().await? {
            let known = self.agent.changes.get(&change.path).is_some_and(|before| *before != Content::Deleted);
            if !tracked && !known && !self.agent.generated.contains(&change.path) && change.now != Content::Deleted {
                self.new_files.push(change.path.to_string());
            }
            self.changes.push(change);
        }
        Ok(())
    }
}
