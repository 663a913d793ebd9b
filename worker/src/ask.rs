//! The two things that a model is asked: the agent's next step, and the judge's view of a patch.

use std::sync::LazyLock;

use muster_proto::{
    event::{Event, Reply},
    message::{CallId, Charge, Settlement},
    status::{Failure, Reason},
    text::shorten,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    agent::{
        Agent, NO_VERDICT,
        context::{self, BYTES_A_TOKEN, Gauge},
        prompt::{briefing, section, system},
    },
    call::{Answered, Caller},
    model::{Prompt, Tool, Turn},
    run::Stop,
    tools::builtin::describe,
    workspace::Workspace,
};

const AUDITED_BYTES: usize = 24_000;

/// Give your verdict.
#[derive(Deserialize, JsonSchema)]
struct Verdict {
    in_scope: bool,
    /// What is out of scope, if anything.
    #[serde(default)]
    reason: String,
}

static JUDGES_TOOLS: LazyLock<[Tool; 1]> = LazyLock::new(|| [describe::<Verdict>("verdict")]);

impl Caller<'_> {
    /// The model's reply, or what must be logged before it can be asked.
    pub async fn next_step(&mut self, agent: &Agent, workspace: &mut Workspace<'_>) -> Result<Event, Stop> {
        let (context, work) = (self.context, self.context.work);
        let (briefing, tools) = (briefing(work), workspace.toolbox.tools.clone());
        let prompt =
            Prompt { system: system(work, context.task), tools: &tools, briefing: &briefing, turns: &agent.turns };
        if let Some(recordings) = &work.harness.recordings {
            let replies = recordings.get(&context.task.repo.to_string());
            return replayed(replies.map_or(&[], Vec::as_slice), agent.steps, &prompt);
        }
        let restored = context.control.hand_back.run_until_cancelled(workspace.sandbox(agent)).await;
        restored.ok_or_else(|| context.handed_back())??;
        if let Some(text) = workspace.note.take() {
            return Ok(Event::Told { text });
        }
        let request = context.client()?.request(&prompt, &work.sampling, &context.task.fingerprint);
        let request_bytes = request.bytes();
        let tokens @ (_, estimate) = agent.gauge.tokens(request_bytes);
        let usable = (context.window() as f64 * (1.0 - work.harness.context.reserve)) as u64;
        // After an overflow, the real window is known to be smaller than this prompt.
        let limit = agent.gauge.limit.unwrap_or(usable).min(if self.overflowed() { estimate * 3 / 4 } else { usable });
        if let Some(compaction) = context::plan(agent, work, request_bytes, limit) {
            self.forget_failure();
            return Ok(compaction);
        }
        Ok(match self.call(agent, Some(workspace.sandbox(agent).await?), request, &prompt, tokens).await? {
            Ok(Answered { reply, settlement, ms }) => {
                Event::Replied { prompt: context::make_up(&prompt), reply, request_bytes, settlement, ms }
            }
            Err(failed) => failed,
        })
    }

    /// An audit is of a recipe, of which a part of the patch says enough.
    pub async fn judge(&mut self, agent: &Agent, workspace: &mut Workspace<'_>, is_audit: bool) -> Result<Event, Stop> {
        let (context, work) = (self.context, self.context.work);
        let room = (context.window() as f64 * BYTES_A_TOKEN / 2.0) as usize;
        let patch = match workspace.patch(agent, &agent.changes).await? {
            Ok(patch) if patch.text.len() > room && !is_audit => {
                return Ok(Event::Rejected {
                    failure: Failure::new(Reason::GuardRefused, "the patch is too large for the judge to read"),
                });
            }
            Ok(patch) => patch,
            Err(failure) if is_audit => return Err(Stop::Fail(failure)),
            Err(failure) => return Ok(Event::Rejected { failure }),
        };
        let (system, room) = match is_audit {
            true => (include_str!("../prompts/audit.md"), room.min(AUDITED_BYTES)),
            false => (include_str!("../prompts/judge.md"), room),
        };
        let turns = [Turn::User(format!(
            "# Repository\n{}\n{}\n# Patch\n{}",
            context.task.repo.short_name(),
            section("Reviewers have also asked for this", "- ", &context.task.guidance.requests),
            shorten(&String::from_utf8_lossy(&patch.text), room)
        ))];
        let prompt = Prompt { system, tools: &*JUDGES_TOOLS, briefing: &briefing(work), turns: &turns };
        let request = context.client()?.request(&prompt, &work.sampling, &context.task.fingerprint);
        let tokens = Gauge::default().tokens(request.bytes());
        Ok(match self.call(agent, None, request, &prompt, tokens).await? {
            Ok(Answered { reply, settlement, .. }) => match verdict(&reply) {
                Ok(Verdict { in_scope, reason }) => {
                    Event::Judged { objection: (!in_scope).then_some(reason), settlement }
                }
                // No verdict is no approval. Nor is it reason enough to throw away all of a recipe's results.
                Err(error) if is_audit => Event::CallFailed { kind: NO_VERDICT.into(), error, settlement },
                Err(error) => Event::Judged { objection: Some(error), settlement },
            },
            Err(failed) => failed,
        })
    }
}

fn replayed(replies: &[Reply], steps: u64, prompt: &Prompt) -> Result<Event, Stop> {
    let Some(reply) = replies.get(steps as usize).cloned() else {
        let detail = format!("the recording ends after {steps} steps");
        return Err(Stop::Fail(Failure::new(Reason::ReplayDiverged, detail)));
    };
    let settlement = Settlement { call: CallId::default(), charge: Charge::Nothing };
    Ok(Event::Replied { prompt: context::make_up(prompt), reply, request_bytes: 0, settlement, ms: 0 })
}

fn verdict(reply: &Reply) -> Result<Verdict, String> {
    let given = reply.calls.first().and_then(|call| serde_json::from_str(&call.arguments).ok());
    given.ok_or_else(|| format!("it gave no verdict, and said: {}", reply.text))
}
