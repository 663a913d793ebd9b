//! OpenAI's Responses API, without stored state. The reply's items are kept whole, and sent back in their order.

use muster_proto::{
    event::{End, Reply, ToolCall},
    price::Usage,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Fault, NOTHING_SAID, Prompt, Tool, Turn, argument_text, count, object, shown, text, user_message, valid_arguments,
};

pub fn tool(tool: &Tool) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "function")]
    struct Offered<'a> {
        #[serde(flatten)]
        tool: &'a Tool,
        strict: bool,
    }
    Offered { tool, strict: false }
}

pub fn body(prompt: &Prompt, effort: Option<&str>) -> Value {
    let mut input = Vec::new();
    for (index, turn) in prompt.turns.iter().enumerate() {
        match turn {
            Turn::User(said) => input.push(user_message(prompt, index, said)),
            Turn::Model(reply, results) => {
                input.extend(items(reply));
                input.extend(reply.calls.iter().zip(results).map(|(call, result)| {
                    let kind = "function_call_output".into();
                    object([("type", kind), ("call_id", json!(call.id)), ("output", shown(result))])
                }));
            }
        }
    }
    let mut body = object([("instructions", prompt.system.into()), ("input", input.into()), ("store", false.into())]);
    // Encrypted reasoning comes by default. Asking for it is an error with a model that does not reason.
    if let Some(effort) = effort {
        body["reasoning"] = json!({"effort": effort});
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    body
}

fn items(reply: &Reply) -> Vec<Value> {
    let sent = |call: &ToolCall| json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": valid_arguments(call).0});
    let mut calls = reply.calls.iter();
    let kept = reply.opaque.as_array().into_iter().flatten().filter_map(|item| match text(&item["type"]) {
        "function_call" => calls.next().map(sent),
        // Nothing is stored, so reasoning that is only an id cannot be found again.
        "reasoning" if item["encrypted_content"].is_null() && item["content"][0].is_null() => None,
        _ => Some(item.clone()),
    });
    let mut items: Vec<Value> = kept.collect();
    items.extend(calls.map(sent));
    // Reasoning is refused without the item that it led to.
    while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
    if items.is_empty() {
        items.push(json!({"role": "assistant", "content": NOTHING_SAID}));
    }
    items
}

#[derive(Default)]
pub struct Assembler {
    /// From the `.done` events, since `.added` may lack the encrypted reasoning.
    items: Vec<Value>,
    response: Option<Value>,
}

impl super::Assembler for Assembler {
    fn feed(&mut self, event: &Value) -> Result<bool, Fault> {
        match text(&event["type"]) {
            "response.output_item.done" => self.items.push(event["item"].clone()),
            "response.failed" => return Err(Fault::of_event(&event["response"]["error"])),
            "response.completed" | "response.incomplete" => self.response = Some(event["response"].clone()),
            // A server that ignores `stream`.
            "" if event["output"].is_array() => self.response = Some(event.clone()),
            kind => return Ok(kind == "response.output_item.added" || kind.ends_with(".delta")),
        }
        Ok(true)
    }

    fn finish(self: Box<Self>) -> Option<(Reply, Option<Usage>)> {
        let response = self.response?;
        // An item that was cut off may be in the final list alone.
        let items =
            response["output"].as_array().filter(|all| all.len() > self.items.len()).cloned().unwrap_or(self.items);
        let end = match text(&response["incomplete_details"]["reason"]) {
            "content_filter" => End::Refused,
            _ if response["status"] == "incomplete" => End::Cut,
            _ if response["status"] == "completed" || response["status"].is_null() => End::Complete,
            _ => End::Unclear,
        };
        let mut reply = Reply { end, ..Reply::default() };
        for item in &items {
            if item["type"] == "function_call" {
                let (id, name) = (text(&item["call_id"]).to_owned(), text(&item["name"]).to_owned());
                reply.calls.push(ToolCall {
                    id,
                    name,
                    arguments: argument_text(&item["arguments"]),
                    opaque: Value::Null,
                });
            }
            for part in item["content"].as_array().into_iter().flatten().filter(|_| item["type"] == "message") {
                reply.text.extend([text(&part["text"]), text(&part["refusal"])]);
                reply.end = if part["type"] == "refusal" { End::Refused } else { reply.end };
            }
        }
        let place_holder =
            |item: Value| if item["type"] == "function_call" { json!({"type": "function_call"}) } else { item };
        reply.opaque = items.into_iter().map(place_holder).collect();
        Some((reply, usage(&response["usage"])))
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    let (input, details) = (usage["input_tokens"].as_u64()?, &usage["input_tokens_details"]);
    let (cached_input, cache_write) =
        (count(&details["cached_tokens"]).min(input), count(&details["cache_write_tokens"]).min(input));
    Some(Usage { input, cached_input, cache_write, output: usage["output_tokens"].as_u64()? })
}
