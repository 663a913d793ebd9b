//! Anthropic's Messages API. Thinking goes back unchanged, in its place among the other blocks.

use std::collections::BTreeMap;

use muster_proto::{
    event::{End, Reply, ToolCall, ToolResult},
    price::Usage,
};
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    Fault, Kind, NOTHING_SAID, Prompt, Tool, Turn, argument_text, count, object, shown, text, valid_arguments,
};

pub fn tool(tool: &Tool) -> impl Serialize {
    #[derive(Serialize)]
    struct Offered<'a> {
        name: &'a str,
        description: &'a str,
        input_schema: &'a RawValue,
    }
    Offered { name: &tool.name, description: &tool.description, input_schema: &tool.parameters }
}

pub fn body(prompt: &Prompt, effort: Option<&str>) -> Value {
    let (mut messages, mut from_user) = (Vec::new(), vec![cached(said(prompt.briefing))]);
    for turn in prompt.turns {
        match turn {
            Turn::User(text) => from_user.push(said(text)),
            Turn::Model(reply, results) => {
                messages.extend([("user", from_user), ("assistant", blocks(reply))]);
                from_user = reply.calls.iter().zip(results).map(|(call, result)| answer(call, result)).collect();
            }
        }
    }
    messages.push(("user", from_user));
    // The last breakpoint writes the cache. The one before is where the last call wrote it, which a
    // step with many calls would put beyond the 20 blocks that a breakpoint looks back.
    for block in messages.iter_mut().rev().step_by(2).take(2).filter_map(|(_, content)| content.last_mut()) {
        *block = cached(block.take());
    }
    let messages =
        messages.into_iter().map(|(role, content)| object([("role", role.into()), ("content", content.into())]));
    let mut body = object([("system", vec![cached(said(prompt.system))].into()), ("messages", messages.collect())]);
    if let Some(effort) = effort {
        body["output_config"] = json!({"effort": effort});
    }
    body
}

fn said(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn answer(call: &ToolCall, result: &ToolResult) -> Value {
    object([
        ("type", "tool_result".into()),
        ("tool_use_id", json!(call.id)),
        ("content", shown(result)),
        ("is_error", result.failed.into()),
    ])
}

fn cached(mut block: Value) -> Value {
    block["cache_control"] = json!({"type": "ephemeral"});
    block
}

fn blocks(reply: &Reply) -> Vec<Value> {
    let sent = |call: &ToolCall| {
        let input = valid_arguments(call).1;
        object([("type", "tool_use".into()), ("id", json!(call.id)), ("name", json!(call.name)), ("input", input)])
    };
    let mut calls = reply.calls.iter();
    let kept = reply.opaque.as_array().into_iter().flatten().filter_map(|block| match text(&block["type"]) {
        "tool_use" => calls.next().map(sent),
        "text" if text(&block["text"]).trim().is_empty() => None,
        // Cut off before its signature, it would be refused.
        "thinking" if reply.end == End::Cut && text(&block["signature"]).is_empty() => None,
        _ => Some(block.clone()),
    });
    let mut blocks: Vec<Value> = kept.collect();
    blocks.extend(calls.map(sent));
    if blocks.last().is_none_or(|block| text(&block["type"]).ends_with("thinking")) {
        blocks.push(said(NOTHING_SAID));
    }
    blocks
}

#[derive(Default)]
pub struct Assembler {
    blocks: BTreeMap<u64, Map<String, Value>>,
    usage: Map<String, Value>,
    /// Whether the usage came with the reply's end. What comes with its start lacks the output.
    counted: bool,
    end: Option<End>,
}

impl super::Assembler for Assembler {
    fn feed(&mut self, event: &Value) -> Result<bool, Fault> {
        let fields = |value: &Value| value.as_object().cloned().unwrap_or_default();
        match text(&event["type"]) {
            "message_start" => self.usage = fields(&event["message"]["usage"]),
            "content_block_start" => drop(self.blocks.insert(count(&event["index"]), fields(&event["content_block"]))),
            "content_block_delta" => {
                let block = self.blocks.entry(count(&event["index"])).or_default();
                for field in ["text", "thinking", "signature", "partial_json"] {
                    if let Some(more) = event["delta"][field].as_str()
                        && let Value::String(so_far) = block.entry(field).or_insert("".into())
                    {
                        *so_far += more;
                    }
                }
            }
            "message_delta" => self.conclude(&event["delta"], &event["usage"])?,
            // A server that ignores `stream`.
            "message" => {
                self.blocks = (0..).zip(event["content"].as_array().into_iter().flatten().map(fields)).collect();
                self.conclude(event, &event["usage"])?;
            }
            _ => {}
        }
        Ok(!self.blocks.is_empty())
    }

    fn finish(self: Box<Self>) -> Option<(Reply, Option<Usage>)> {
        let mut reply = Reply { end: self.end?, ..Reply::default() };
        let blocks = self.blocks.into_values().map(Value::Object).map(|block| {
            reply.text += text(&block["text"]);
            if block["type"] != "tool_use" {
                return block;
            }
            let arguments =
                argument_text(block.get("partial_json").filter(|json| *json != "").unwrap_or(&block["input"]));
            reply.calls.push(ToolCall {
                id: text(&block["id"]).into(),
                name: text(&block["name"]).into(),
                arguments,
                opaque: Value::Null,
            });
            json!({"type": "tool_use"})
        });
        reply.opaque = blocks.collect();
        let counts = Value::Object(self.usage);
        let (cached_input, cache_write) =
            (count(&counts["cache_read_input_tokens"]), count(&counts["cache_creation_input_tokens"]));
        let input = count(&counts["input_tokens"]).saturating_add(cached_input).saturating_add(cache_write);
        Some((
            reply,
            self.counted.then_some(Usage { input, cached_input, cache_write, output: count(&counts["output_tokens"]) }),
        ))
    }
}

impl Assembler {
    fn conclude(&mut self, message: &Value, usage: &Value) -> Result<(), Fault> {
        // The counts are totals so far, not increments.
        self.usage.extend(usage.as_object().cloned().into_iter().flatten().filter(|(_, count)| count.is_u64()));
        self.counted = usage["output_tokens"].is_u64();
        self.end = match text(&message["stop_reason"]) {
            "" => self.end,
            "max_tokens" | "pause_turn" => Some(End::Cut),
            "refusal" => Some(End::Refused),
            "model_context_window_exceeded" => {
                return Err(Fault::new(Kind::Overflow, "the reply reached the end of the context window"));
            }
            "end_turn" | "tool_use" | "stop_sequence" => Some(End::Complete),
            _ => Some(End::Unclear),
        };
        Ok(())
    }
}
