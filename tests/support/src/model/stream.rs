//! A reply as each API streams it. Arguments come in two pieces, interleaved between parallel calls.

use serde_json::{Value, json};

use super::{Api, Reply};

pub fn render(api: Api, reply: &Reply, ids: &[String], thought: Option<&str>, usage: (u64, u64)) -> String {
    let (mut events, ending) = match api {
        Api::Chat => chat(reply, ids, thought, usage),
        Api::Responses => responses(reply, ids, thought, usage),
        Api::Anthropic => anthropic(reply, ids, thought, usage),
    };
    let error = json!({"type": "overloaded_error", "message": "Overloaded"});
    match api {
        _ if reply.breaks_off => {}
        Api::Responses if reply.fails_inside => {
            events.push(json!({"type": "response.failed", "response": {"error": error}}))
        }
        _ if reply.fails_inside => events.push(json!({"type": "error", "error": error})),
        _ => events.extend(ending),
    }
    let named = |event: &Value| event["type"].as_str().map_or(String::new(), |name| format!("event: {name}\n"));
    let text: String = events.iter().map(|event| format!("{}data: {event}\n\n", named(event))).collect();
    if api == Api::Chat && !reply.breaks_off { text + "data: [DONE]\n\n" } else { text }
}

/// Each call's index with the first half of its arguments, and then each with the second.
fn pieces(reply: &Reply) -> Vec<(usize, &str)> {
    let halves =
        || reply.calls.iter().map(|(_, text)| text.split_at(text.floor_char_boundary(text.len() / 2))).enumerate();
    halves()
        .map(|(index, (first, _))| (index, first))
        .chain(halves().map(|(index, (_, second))| (index, second)))
        .collect()
}

fn chat(reply: &Reply, ids: &[String], thought: Option<&str>, (input, output): (u64, u64)) -> (Vec<Value>, Vec<Value>) {
    let delta = |delta: Value| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]});
    let mut events = vec![delta(json!({"role": "assistant", "content": null, "reasoning_content": thought}))];
    events.push(delta(json!({"content": reply.text})));
    for (index, (id, (name, _))) in ids.iter().zip(&reply.calls).enumerate() {
        events.push(delta(json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}]})));
    }
    events.extend(
        pieces(reply)
            .iter()
            .map(|(index, text)| delta(json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]}))),
    );
    let reason = if reply.cut { "length" } else { ["tool_calls", "stop"][usize::from(ids.is_empty())] };
    let mut ending = vec![json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})];
    if !reply.no_usage {
        ending.push(json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": null}}));
    }
    (events, ending)
}

fn responses(
    reply: &Reply,
    ids: &[String],
    thought: Option<&str>,
    (input, output): (u64, u64),
) -> (Vec<Value>, Vec<Value>) {
    let mut items: Vec<Value> = thought
        .iter()
        .map(|it| json!({"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": it}))
        .collect();
    if !reply.text.is_empty() {
        items.push(
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}),
        );
    }
    let calls = ids.iter().zip(&reply.calls);
    items.extend(calls.map(
        |(id, (name, arguments))| json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
    ));
    let mut events = vec![json!({"type": "response.created"})];
    events.extend(items.iter().map(|item| json!({"type": "response.output_item.added", "item": {"type": item["type"], "encrypted_content": "part"}})));
    events.extend(pieces(reply).iter().map(
        |(index, text)| json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": text}),
    ));
    events.extend(items.iter().map(|item| json!({"type": "response.output_item.done", "item": item})));
    let status = if reply.cut { "incomplete" } else { "completed" };
    let usage = (!reply.no_usage).then(|| json!({"input_tokens": input, "output_tokens": output}));
    (
        events,
        vec![
            json!({"type": format!("response.{status}"), "response": {"status": status, "output": items, "usage": usage}}),
        ],
    )
}

fn anthropic(
    reply: &Reply,
    ids: &[String],
    thought: Option<&str>,
    (input, output): (u64, u64),
) -> (Vec<Value>, Vec<Value>) {
    let start =
        |index: usize, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index: usize, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let mut events =
        vec![json!({"type": "message_start", "message": {"usage": {"input_tokens": input, "output_tokens": 1}}})];
    if let Some(thought) = thought {
        events.extend([
            start(0, json!({"type": "thinking", "thinking": ""})),
            delta(0, json!({"type": "signature_delta", "signature": thought})),
        ]);
    }
    events.extend([
        start(1, json!({"type": "text", "text": ""})),
        delta(1, json!({"type": "text_delta", "text": reply.text})),
    ]);
    for (index, (id, (name, _))) in ids.iter().zip(&reply.calls).enumerate() {
        events.push(start(index + 2, json!({"type": "tool_use", "id": id, "name": name, "input": {}})));
    }
    events.extend(
        pieces(reply)
            .iter()
            .map(|(index, text)| delta(index + 2, json!({"type": "input_json_delta", "partial_json": text}))),
    );
    let reason = if reply.cut { "max_tokens" } else { ["tool_use", "end_turn"][usize::from(ids.is_empty())] };
    let usage = (!reply.no_usage).then(|| json!({"output_tokens": output}));
    (
        events,
        vec![
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ],
    )
}
