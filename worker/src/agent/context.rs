//! Keeps a prompt inside the window. The history only grows, until one compaction makes a lot of room at once.

use std::collections::BTreeMap;

use muster_proto::{
    event::{Event, Reply},
    price::Usage,
    task_spec::TaskSpec,
    text::shorten,
};

use super::{Agent, memory};
use crate::model::{Prompt, Turn};

/// For what a chat template adds around new messages.
const FRAMING_TOKENS: u64 = 256;
/// Before anything is measured. Code and JSON are denser than prose.
pub const BYTES_A_TOKEN: f64 = 3.0;
const DIGEST_BYTES: usize = 200;

/// Turns a request's bytes into tokens.
#[derive(Default)]
pub struct Gauge {
    /// The last usage that was reported since a compaction, and the size of its request.
    measured: Option<(Usage, u64)>,
    bytes_a_token: Option<f64>,
    /// What the last compaction kept the prompt under. An overflow error may have set it below the window.
    pub limit: Option<u64>,
}

impl Gauge {
    pub(super) fn measure(&mut self, usage: Option<Usage>, request_bytes: u64) {
        if let Some(usage) = usage {
            self.measured = Some((usage, request_bytes));
            self.bytes_a_token = Some((request_bytes as f64 / usage.input as f64).clamp(1.0, 6.0));
        }
    }

    pub(super) fn compacted(&mut self, limit: u64) {
        (self.measured, self.limit) = (None, Some(limit));
    }

    /// A true upper bound on the tokens of a request of this size, and an estimate. A token is at least a byte.
    pub fn tokens(&self, request_bytes: u64) -> (u64, u64) {
        let (usage, measured_bytes) = self.measured.unwrap_or_default();
        let added = request_bytes.saturating_sub(measured_bytes);
        (
            usage.total().saturating_add(added + FRAMING_TOKENS),
            usage.input.saturating_add((added as f64 / self.density()) as u64),
        )
    }

    fn density(&self) -> f64 {
        self.bytes_a_token.unwrap_or(BYTES_A_TOKEN)
    }
}

/// The compaction that brings a prompt under `limit` tokens, if it needs one and one would help.
pub fn plan(agent: &Agent, work: &TaskSpec, request_bytes: u64, limit: u64) -> Option<Event> {
    if agent.gauge.tokens(request_bytes).1 <= limit {
        return None;
    }
    let (shares, history) = (&work.harness.context, agent.turns.get(1..)?);
    let size = |turns: &[Turn]| turns.iter().map(bytes).sum::<usize>();
    let room = limit as f64 * agent.gauge.density();
    let fixed = (request_bytes as usize).saturating_sub(size(history));
    let free = (room as usize).saturating_sub(fixed);
    let target = ((room * shares.history / (1.0 - shares.reserve)) as usize).min(free / 2);

    let mut kept = agent.turns.clone();
    let newest = history.iter().rposition(|turn| matches!(turn, Turn::Model(..)))?;
    compact(&mut kept, 0, newest);
    let mut dropped = 0;
    while dropped < newest && (size(&kept[1 + dropped..]) > target || matches!(history[dropped], Turn::User(_))) {
        dropped += 1;
    }
    let state = agent.state(work);
    let note = if dropped > 0 { memory::render(&state, &agent.changes) } else { String::new() };
    let digested = newest - dropped + usize::from(size(&kept[1 + dropped..]) + note.len() > free);
    compact(&mut kept, dropped, digested);
    (size(&kept[1..]) + note.len() < size(history)).then_some(Event::Compacted {
        dropped,
        digested,
        note,
        state,
        limit_tokens: limit,
    })
}

pub(super) fn compact(turns: &mut Vec<Turn>, dropped: usize, digested: usize) {
    turns.drain(1..=dropped);
    for (index, turn) in turns.iter_mut().skip(1).enumerate() {
        let Turn::Model(reply, results) = turn else { continue };
        forget_thinking(reply);
        for result in results.iter_mut().filter(|result| index < digested && result.text.len() > 2 * DIGEST_BYTES) {
            (result.text, result.note) = (shorten(&result.text, DIGEST_BYTES), "Shortened to make room.".into());
        }
    }
}

/// Anthropic binds thinking to the prompt before it, so it must go when that changes.
pub(super) fn forget_thinking(reply: &mut Reply) {
    if let Some(blocks) = reply.opaque.as_array_mut() {
        blocks.retain(|block| !matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking")));
    }
}

fn bytes(turn: &Turn) -> usize {
    own_bytes(turn) + result_bytes(turn)
}

/// Without its results.
fn own_bytes(turn: &Turn) -> usize {
    const FRAMING: usize = 100;
    match turn {
        Turn::User(text) => text.len() + FRAMING,
        Turn::Model(reply, _) => {
            let calls: usize = reply.calls.iter().map(|call| call.arguments.len() + 2 * FRAMING).sum();
            reply.text.len().max(reply.opaque.to_string().len()) + calls + FRAMING
        }
    }
}

fn result_bytes(turn: &Turn) -> usize {
    let Turn::Model(_, results) = turn else { return 0 };
    // As JSON, in which each of these takes two bytes.
    let escaped = |text: &str| text.bytes().filter(|byte| matches!(byte, b'\n' | b'\t' | b'"')).count();
    results.iter().map(|result| result.text.len() + escaped(&result.text) + result.note.len()).sum()
}

/// The bytes of each part of a prompt.
pub fn make_up(prompt: &Prompt) -> BTreeMap<String, usize> {
    let (first, history) = prompt.turns.split_at(prompt.turns.len().min(1));
    let parts = [
        ("system", prompt.system.len()),
        ("tools", prompt.tools.iter().map(|tool| tool.description.len() + tool.parameters.get().len()).sum()),
        ("task", prompt.briefing.len()),
        ("repository", first.iter().map(bytes).sum()),
        ("history", history.iter().map(own_bytes).sum()),
        ("results", history.iter().map(result_bytes).sum()),
    ];
    parts.into_iter().map(|(part, bytes)| (part.to_owned(), bytes)).collect()
}
