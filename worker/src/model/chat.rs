//! OpenAI's Chat Completions, as OpenAI, Azure, DeepSeek, Gemini, OpenRouter, vLLM, llama.cpp and Ollama speak it.

use muster_proto::{
    event::{End, Reply, ToolCall},
    price::Usage,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Fault, Kind, NOTHING_SAID, Prompt, Tool, Turn, argument_text, count, object, shown, text, user_message,
    valid_arguments,
};

/// What servers call the end of a whole reply.
const USUAL_ENDS: &[&str] =
    &["stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"];

pub fn tool(function: &Tool) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "function")]
    struct Offered<'a> {
        function: &'a Tool,
    }
    Offered { function }
}

pub fn body(prompt: &Prompt, effort: Option<&str>) -> Value {
    // DeepSeek wants the field on every turn once it thinks, even on one where it did not.
    let thinks = prompt
        .turns
        .iter()
        .any(|turn| matches!(turn, Turn::Model(reply, _) if reply.opaque.get("reasoning_content").is_some()));
    let mut messages = vec![json!({"role": "system", "content": prompt.system})];
    for (index, turn) in prompt.turns.iter().enumerate() {
        match turn {
            Turn::User(said) => messages.push(user_message(prompt, index, said)),
            Turn::Model(reply, results) => {
                messages.push(assistant(reply, thinks));
                messages.extend(reply.calls.iter().zip(results).map(|(call, result)| {
                    object([("role", "tool".into()), ("tool_call_id", json!(call.id)), ("content", shown(result))])
                }));
            }
        }
    }
    let mut body = object([("messages", messages.into()), ("stream_options", json!({"include_usage": true}))]);
    if let Some(effort) = effort {
        body["reasoning_effort"] = effort.into();
    }
    body
}

fn assistant(reply: &Reply, thinks: bool) -> Value {
    let said = if reply.text.is_empty() && reply.calls.is_empty() { NOTHING_SAID } else { &reply.text };
    let mut message = json!({"role": "assistant", "content": said});
    if thinks {
        message["reasoning_content"] = "".into();
    }
    reply.opaque.as_object().into_iter().flatten().for_each(|(field, value)| message[field] = value.clone());
    if !reply.calls.is_empty() {
        let calls = reply.calls.iter().map(|call| {
            let mut sent = json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": valid_arguments(call).0}});
            if !call.opaque.is_null() {
                sent["extra_content"] = call.opaque.clone();
            }
            sent
        });
        message["tool_calls"] = calls.collect();
    }
    message
}

#[derive(Default)]
pub struct Assembler {
    reply: Reply,
    /// The `index` of each of the reply's calls.
    indexes: Vec<Option<u64>>,
    usage: Option<Usage>,
    ended: bool,
}

impl super::Assembler for Assembler {
    fn feed(&mut self, event: &Value) -> Result<bool, Fault> {
        self.usage = usage(&event["usage"]).or(self.usage);
        let choice = &event["choices"][0];
        if let Some(error) = choice.get("error").filter(|error| !error.is_null()) {
            return Err(Fault::of_event(error));
        }
        // A server that ignores `stream` sends the whole message, where each call stands alone.
        let whole = choice.get("delta").is_none();
        let delta = &choice[if whole { "message" } else { "delta" }];
        let said = [text(&delta["content"]), text(&delta["refusal"])].concat();
        self.reply.text += &said;
        let mut carried = !said.is_empty();
        for field in ["reasoning_content", "reasoning"] {
            if let Some(more) = delta[field].as_str() {
                match &mut self.reply.opaque[field] {
                    Value::String(so_far) => *so_far += more,
                    unset => *unset = more.into(),
                }
                carried |= !more.is_empty();
            }
        }
        for detail in delta["reasoning_details"].as_array().into_iter().flatten() {
            join_detail(&mut self.reply.opaque["reasoning_details"], detail);
            carried = true;
        }
        for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
            self.join_call(fragment, whole);
            carried = true;
        }
        if !text(&delta["refusal"]).is_empty() {
            self.reply.end = End::Refused;
        }
        match text(&choice["finish_reason"]) {
            "" => return Ok(carried),
            "length" => self.reply.end = End::Cut,
            "content_filter" => self.reply.end = End::Refused,
            reason @ ("insufficient_system_resource" | "aborted" | "abort" | "error") => {
                return Err(Fault::new(Kind::Transient, format!("the reply ended with `{reason}`")));
            }
            reason if reason.to_ascii_lowercase().contains("malformed_function_call") => {
                self.reply.end = End::ParseFailure
            }
            reason if USUAL_ENDS.contains(&&*reason.to_ascii_lowercase()) || self.reply.end == End::Refused => {}
            _ => self.reply.end = End::Unclear,
        }
        self.ended = true;
        Ok(true)
    }

    fn finish(self: Box<Self>) -> Option<(Reply, Option<Usage>)> {
        self.ended.then_some((self.reply, self.usage))
    }
}

impl Assembler {
    /// Finds a fragment's call by its id, else by its index, else by its coming last.
    fn join_call(&mut self, fragment: &Value, whole: bool) {
        let (id, index) = (text(&fragment["id"]), fragment["index"].as_u64());
        let (name, arguments) =
            (text(&fragment["function"]["name"]), argument_text(&fragment["function"]["arguments"]));
        let calls = &mut self.reply.calls;
        let same = |place: &usize| {
            let other_id = !id.is_empty() && !calls[*place].id.is_empty() && calls[*place].id != id;
            !other_id && (index.is_none() || self.indexes[*place] == index)
        };
        // Some servers give no id, and no index or always the same. There, a second name starts the next call.
        let starts_anew = |call: &ToolCall| {
            let is_whole = || serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
            let repeats_its_head = !id.is_empty() && arguments.is_empty();
            !name.is_empty()
                && !call.name.is_empty()
                && !repeats_its_head
                && (is_whole() || (index.is_none() && id.is_empty()))
        };
        let continued = (0..calls.len()).rev().find(same).filter(|place| !whole && !starts_anew(&calls[*place]));
        let place = continued.unwrap_or(calls.len());
        if continued.is_none() {
            calls.push(ToolCall::default());
            self.indexes.push(index);
        }
        let call = &mut calls[place];
        if call.id.is_empty() {
            call.id = id.to_owned();
        }
        if call.name != name {
            call.name += name;
        }
        call.arguments += &arguments;
        if !fragment["extra_content"].is_null() {
            call.opaque = fragment["extra_content"].clone();
        }
    }
}

/// OpenRouter streams one block of reasoning in pieces, and its signature holds only for the whole.
fn join_detail(details: &mut Value, piece: &Value) {
    let mut all = details.as_array_mut().map(std::mem::take).unwrap_or_default();
    let continues = |last: &&mut Value| {
        last["type"] == piece["type"] && last["index"] == piece["index"] && piece.get("data").is_none()
    };
    match (all.last_mut().filter(continues).and_then(Value::as_object_mut), piece.as_object()) {
        (Some(last), Some(fields)) => {
            for (field, value) in fields.iter().filter(|(_, value)| !value.is_null() && **value != "") {
                match last.get_mut(field) {
                    Some(Value::String(so_far)) if field == "text" || field == "summary" => *so_far += text(value),
                    _ => drop(last.insert(field.clone(), value.clone())),
                }
            }
        }
        _ => all.push(piece.clone()),
    }
    *details = all.into();
}

fn usage(usage: &Value) -> Option<Usage> {
    let (input, details) = (usage["prompt_tokens"].as_u64()?, &usage["prompt_tokens_details"]);
    Some(Usage {
        input,
        cached_input: count(&details["cached_tokens"]).max(count(&usage["prompt_cache_hit_tokens"])).min(input),
        cache_write: count(&details["cache_write_tokens"]).min(input),
        // Gemini and xAI bill their thinking, and count it in the total alone.
        output: usage["completion_tokens"].as_u64()?.max(count(&usage["total_tokens"]).saturating_sub(input)),
    })
}
