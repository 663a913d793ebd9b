//! What each tool does.

use std::num::NonZeroU32;

use muster_executor::protocol::{FileAnswer, Request};
use muster_proto::{
    event::{Changes, Event, Finding, Handling, ToolResult},
    harness::Plugin,
    phase::{Command, LONGEST_COMMAND},
    text::{headline, shorten},
    units::Span,
};
use serde_json::Value;

use super::{Step, builtin::*, outcome, toolbox::Checked};
use crate::{
    agent::merge,
    learn::{LONGEST_RECIPE, regression},
    run::Stop,
    sandbox::{Extras, Output},
};

const MOST_FINDINGS: usize = 500;

impl Step<'_, '_> {
    pub(super) async fn execute(&mut self, call: Checked<'_>) -> Result<ToolResult, Stop> {
        let request = match call {
            Checked::Plugin(plugin, arguments) => return self.plugin(plugin, &arguments).await,
            Checked::Remote(server, remote, arguments) => {
                return Ok(match server.call(remote, &arguments).await {
                    Ok((text, is_error)) => outcome(if is_error { Err(text) } else { Ok(text) }),
                    Err(why) => broken(why),
                });
            }
            Checked::Builtin(call) => match call {
                Builtin::ListFiles(ListFiles { path }) => Request::List { path },
                Builtin::ReadFile(ReadFile { path, offset, limit }) => {
                    let number =
                        |value: Option<NonZeroU32>, default| value.map_or(default, |value| value.get() as usize);
                    Request::Read { path, first: number(offset, 1), lines: number(limit, 400), bytes: self.room }
                }
                Builtin::SearchCode(SearchCode { pattern, path, glob }) => Request::Search { pattern, path, glob },
                Builtin::EditFile(EditFile { path, old, new, all }) => Request::Edit { path, old, new, all },
                Builtin::WriteFile(WriteFile { path, content }) => {
                    Request::Write { path, content, seen: self.seen.clone().into_iter().collect() }
                }
                Builtin::RunCommand(command) => return self.command(command).await,
                Builtin::SubmitRecipe(SubmitRecipe { script }) => return self.submit(&script).await,
                Builtin::GitDiff(_) => return self.diff().await,
                Builtin::RunChecks(_) => return self.checks().await,
                Builtin::RollBack(RollBack { checkpoint }) => return Ok(self.roll_back(checkpoint)),
                Builtin::ReportFinding(finding) => return self.finding(finding).await,
                Builtin::UpdatePlan(_) | Builtin::GiveUp(_) => return Ok(outcome(Ok("Recorded.".into()))),
                Builtin::AskPerson(_) => {
                    let answer = self.agent.verdict.as_ref().and_then(|verdict| verdict.answer.as_deref());
                    let note = format!("The person says: {}", answer.unwrap_or("Go on as you think best."));
                    return Ok(ToolResult { note, ..outcome(Ok("Answered.".into())) });
                }
            },
        };
        self.file_tool(request).await
    }

    async fn file_tool(&mut self, request: Request) -> Result<ToolResult, Stop> {
        let is_edit = matches!(request, Request::Edit { .. });
        self.dirty |= is_edit || matches!(request, Request::Write { .. });
        let FileAnswer { text, path, hash_before, hash, stale } =
            match self.workspace.sandbox(self.agent).await?.file(request).await? {
                Ok(answer) => answer,
                Err(why) => {
                    let note = if why.starts_with("No such file") {
                        "Find the path with list_files or search_code."
                    } else {
                        ""
                    };
                    return Ok(ToolResult { note: note.into(), ..outcome(Err(why)) });
                }
            };
        // An edit shows the model nothing of what else has changed in the file.
        let knows_it = !path.is_empty() && (!is_edit || self.seen.get(&path) == Some(&hash_before));
        let seen = knows_it.then_some((path, hash));
        if stale {
            let result =
                outcome(Err(format!("not written: the file has changed since you read it. It is now:\n{text}")));
            return Ok(ToolResult {
                decision: Handling::StateStale,
                seen,
                note: "Write it again from these contents, or use edit_file.".into(),
                ..result
            });
        }
        Ok(ToolResult { seen, ..outcome(Ok(text)) })
    }

    async fn run(&mut self, run: String, timeout: Span, env: Vec<(String, String)>) -> Result<Output, Stop> {
        self.dirty = true;
        let (context, extras) = (self.workspace.context, Extras { env, room: self.room, ..Extras::default() });
        let command = Command { run, timeout, allow_hosts: context.work.agent.allow_hosts.clone() };
        context.run_command(self.workspace.sandbox(self.agent).await?, None, &command, extras).await
    }

    async fn command(&mut self, RunCommand { command, timeout_seconds }: RunCommand) -> Result<ToolResult, Stop> {
        if command.len() > LONGEST_COMMAND || command.contains('\0') {
            return Ok(outcome(Err("a command is at most 100,000 bytes, without NUL".into())));
        }
        let most = self.workspace.context.work.sandbox.command_timeout();
        let limit = timeout_seconds.map_or(most, |seconds| Span::seconds(seconds.get()).min(most));
        Ok(exited(self.run(command, limit, Vec::new()).await?))
    }

    /// The same verification as at the end, so it sees the same dependencies and leaves no file behind.
    async fn checks(&mut self) -> Result<ToolResult, Stop> {
        let changes = self.changes_so_far().await?;
        let earlier = self.workspace.ran.len();
        let Err(failure) = self.workspace.verify(self.agent, &changes).await? else {
            let note = "If the work is done, reply without a tool call.".into();
            return Ok(ToolResult { note, ..outcome(Ok("Every check passes.".into())) });
        };
        Ok(match self.workspace.ran[earlier..].last() {
            Some(Event::Ran { command, exit, output, .. }) if *exit != Some(0) => {
                let result = exited(Output { exit: *exit, hit_a_cap: false, text: output.clone(), page: None, ms: 0 });
                ToolResult {
                    note: format!("This check failed: {command}\n{}", result.note).trim_end().into(),
                    ..result
                }
            }
            _ => outcome(Err(failure.detail)),
        })
    }

    async fn changes_so_far(&mut self) -> Result<Changes, Stop> {
        self.scan().await?;
        let mut all = self.agent.changes.clone();
        merge(&mut all, self.changes.clone(), &self.agent.generated);
        Ok(all)
    }

    async fn plugin(&mut self, plugin: &Plugin, arguments: &Value) -> Result<ToolResult, Stop> {
        let arguments = arguments.to_string();
        if arguments.len() > LONGEST_COMMAND {
            return Ok(outcome(Err("the arguments are over 100,000 bytes".into())));
        }
        let limit = plugin.timeout.unwrap_or(self.workspace.context.work.sandbox.command_timeout());
        let output = self.run(plugin.command.clone(), limit, vec![("MUSTER_ARGUMENTS".into(), arguments)]).await?;
        Ok(match output.exit {
            None | Some(126 | 127) => broken(output.text),
            Some(0) => outcome(Ok(output.text)),
            Some(code) => outcome(Err(format!("exit {code}\n{}", output.text))),
        })
    }

    async fn submit(&mut self, script: &str) -> Result<ToolResult, Stop> {
        if script.len() > LONGEST_RECIPE || script.contains('\0') {
            return Ok(outcome(Err("a recipe is at most 60,000 bytes, without NUL".into())));
        }
        let context = self.workspace.context;
        Ok(outcome(Box::pin(regression(context, context.distil()?, script)).await?))
    }

    async fn diff(&mut self) -> Result<ToolResult, Stop> {
        let all = self.changes_so_far().await?;
        Ok(outcome(match self.workspace.patch(self.agent, &all).await? {
            Ok(patch) if patch.is_empty() => Ok("Nothing is changed.".into()),
            Ok(patch) => Ok(String::from_utf8_lossy(&patch.text).into_owned()),
            Err(refusal) => Err(refusal.detail),
        }))
    }

    fn roll_back(&mut self, checkpoint: usize) -> ToolResult {
        let latest = self.agent.checkpoints.len();
        if checkpoint >= latest {
            return outcome(Err(format!("the workspace is at checkpoint {latest}. Name an earlier one")));
        }
        self.rolled_back_to = Some(checkpoint);
        self.workspace.drop_sandbox();
        outcome(Ok(format!("The workspace is back at checkpoint {checkpoint}.")))
    }

    /// A finding stands only if its file has the lines that it cites.
    async fn finding(&mut self, finding: ReportFinding) -> Result<ToolResult, Stop> {
        let ReportFinding { path, first_line, last_line, severity, title, detail } = finding;
        let sandbox = self.workspace.sandbox(self.agent).await?;
        let line = |number: NonZeroU32| Request::Read {
            path: path.clone(),
            first: number.get() as usize,
            lines: 1,
            bytes: 300,
        };
        let cited = match sandbox.file(line(last_line)).await?.and(sandbox.file(line(first_line)).await?) {
            Ok(_) if last_line < first_line => Err("`last_line` is before `first_line`".into()),
            Ok(_) if self.agent.findings.len() >= MOST_FINDINGS => {
                Err(format!("a report takes {MOST_FINDINGS} findings"))
            }
            Ok(cited) if cited.path.is_empty() || cited.path.starts_with('/') || !cited.text.contains('\t') => {
                Err("that is no line of the repository".into())
            }
            cited => cited,
        };
        Ok(match cited {
            Err(why) => outcome(Err(format!("not recorded: {why}"))),
            Ok(cited) => {
                let quote = headline(
                    cited.text.lines().next().and_then(|line| line.split_once('\t')).map_or("", |(_, text)| text),
                    200,
                );
                let (first_line, last_line, title, detail) =
                    (first_line.get(), last_line.get(), headline(&title, 200), shorten(&detail, 4000));
                let text = format!("Recorded. Its first line is: {quote}");
                ToolResult {
                    finding: Some(Finding { path: cited.path, first_line, last_line, severity, title, detail, quote }),
                    ..outcome(Ok(text))
                }
            }
        })
    }
}

fn broken(why: String) -> ToolResult {
    ToolResult { decision: Handling::Broken, ..outcome(Err(format!("the tool itself failed: {why}"))) }
}

fn exited(output: Output) -> ToolResult {
    let note = match (output.page, output.exit) {
        (Some(page), _) => format!("read_file pages through the whole output, as the path output:{page}."),
        (_, None) => "Run a smaller part of it.".into(),
        (_, Some(127)) => "The image lacks that program. Use another.".into(),
        _ => String::new(),
    };
    let result = outcome(match output.exit {
        Some(code) if output.text.is_empty() => Ok(format!("exit {code}, no output")),
        Some(code) => Ok(format!("exit {code}\n{}", output.text)),
        None => Err(format!("timed out\n{}", output.text)),
    });
    ToolResult { note, ..result }
}
