//! Reads a request of any of the three APIs, as strictly as its provider would.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use axum::http::HeaderMap;
use serde_json::Value;

use super::{Api, Call};

enum Item {
    User(String),
    /// Calls as id, name and arguments.
    Assistant {
        calls: Vec<(String, String, Value)>,
        thought: Option<String>,
    },
    Result {
        id: String,
        text: String,
    },
}

fn need(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Gives the call and its output limit.
pub fn read(
    api: Api,
    headers: &HeaderMap,
    bytes: &[u8],
    thoughts: &HashMap<String, Option<String>>,
) -> Result<(Call, u64), String> {
    let body: Value = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    need(body["stream"] == true && !list(&body["tools"]).is_empty(), "a request streams, and has tools")?;
    let (items, limit) = match api {
        Api::Chat => (chat(&body)?, body.get("max_tokens").unwrap_or(&body["max_completion_tokens"])),
        Api::Responses => (responses(&body)?, &body["max_output_tokens"]),
        Api::Anthropic => (anthropic(&body, headers)?, &body["max_tokens"]),
    };
    let limit = limit.as_u64().filter(|limit| *limit > 0).ok_or("a request has an output limit")?;
    need(!matches!(items.last(), Some(Item::Assistant { .. })), "the last message is not the assistant's")?;

    let (mut open, mut ids, mut news, mut step, mut repo) = (Vec::new(), HashSet::new(), Vec::new(), 0, String::new());
    for item in items {
        need(
            matches!(item, Item::Result { .. }) || open.is_empty(),
            "each tool call is answered before anything else",
        )?;
        match item {
            Item::User(said) => {
                need(!said.trim().is_empty(), "no message is empty")?;
                repo.extend(
                    said.split_once("# Repository\n").and_then(|(_, rest)| rest.lines().next()).filter(|_| step == 0),
                );
                news.push(said);
            }
            Item::Assistant { calls, thought } => {
                for (id, name, arguments) in calls {
                    need(!id.is_empty() && ids.insert(id.clone()), "each tool call has an id of its own")?;
                    need(
                        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !name.is_empty(),
                        "a tool's name is plain",
                    )?;
                    need(arguments.is_object(), "a tool call's arguments are a JSON object")?;
                    need(
                        thoughts.get(&id).is_none_or(|sent| *sent == thought),
                        "reasoning comes back as it was sent, and only then",
                    )?;
                    open.push(id);
                }
                (step, news) = (step + 1, Vec::new());
            }
            Item::Result { id, text } => {
                open.remove(open.iter().position(|call| *call == id).ok_or("a tool result answers an open call")?);
                news.push(text);
            }
        }
    }
    need(open.is_empty(), "each tool call is answered")?;
    Ok((
        Call {
            api,
            repo,
            step,
            step_in_run: 0,
            attempt: 0,
            news,
            body,
            at: Instant::now(),
            billed: (0, 0),
            throttled: false,
        },
        limit,
    ))
}

fn parsed(arguments: &Value) -> Value {
    serde_json::from_str(&text(arguments)).unwrap_or_default()
}

fn chat(body: &Value) -> Result<Vec<Item>, String> {
    need(body["stream_options"]["include_usage"] == true, "usage is asked for")?;
    let messages = list(&body["messages"]).iter().filter(|message| message["role"] != "system");
    let item = |message: &Value| match text(&message["role"]).as_str() {
        "user" => Ok(Item::User(text(&message["content"]))),
        "tool" => Ok(Item::Result { id: text(&message["tool_call_id"]), text: text(&message["content"]) }),
        _ => {
            let calls = list(&message["tool_calls"]);
            need(
                !calls.is_empty() || (message.get("tool_calls").is_none() && message["content"] != ""),
                "no message is empty",
            )?;
            let call = |call: &Value| {
                (text(&call["id"]), text(&call["function"]["name"]), parsed(&call["function"]["arguments"]))
            };
            Ok(Item::Assistant {
                calls: calls.iter().map(call).collect(),
                thought: message.get("reasoning_content").map(text).filter(|thought| !thought.is_empty()),
            })
        }
    };
    messages.map(item).collect()
}

fn responses(body: &Value) -> Result<Vec<Item>, String> {
    need(body["store"] == false, "nothing is stored")?;
    let mut items = Vec::new();
    for input in list(&body["input"]) {
        match input["type"].as_str() {
            Some("function_call_output") => {
                items.push(Item::Result { id: text(&input["call_id"]), text: text(&input["output"]) })
            }
            _ if input["role"] == "user" => items.push(Item::User(text(&input["content"]))),
            kind => {
                if !matches!(items.last(), Some(Item::Assistant { .. })) {
                    items.push(Item::Assistant { calls: Vec::new(), thought: None });
                }
                let Some(Item::Assistant { calls, thought }) = items.last_mut() else { unreachable!() };
                match kind {
                    Some("function_call") => {
                        calls.push((text(&input["call_id"]), text(&input["name"]), parsed(&input["arguments"])))
                    }
                    Some("reasoning") => *thought = Some(text(&input["encrypted_content"])),
                    _ => {}
                }
            }
        }
    }
    Ok(items)
}

fn anthropic(body: &Value, headers: &HeaderMap) -> Result<Vec<Item>, String> {
    need(headers.contains_key("anthropic-version"), "the API's version is named")?;
    need(
        (1..=4).contains(&body.to_string().matches("\"cache_control\"").count()),
        "there are one to four cache breakpoints",
    )?;
    let mut items = Vec::new();
    for (index, message) in list(&body["messages"]).iter().enumerate() {
        let blocks = list(&message["content"]);
        need(message["role"] == ["user", "assistant"][index % 2], "roles alternate")?;
        need(!blocks.is_empty() && blocks.iter().all(|block| block["text"] != ""), "no message or block is empty")?;
        if index % 2 == 0 {
            items.extend(blocks.iter().map(|block| match block.get("tool_use_id") {
                Some(id) => Item::Result { id: text(id), text: text(&block["content"]) },
                None => Item::User(text(&block["text"])),
            }));
        } else {
            let calls = blocks.iter().filter(|block| block["type"] == "tool_use");
            let calls = calls.map(|block| (text(&block["id"]), text(&block["name"]), block["input"].clone())).collect();
            items.push(Item::Assistant { calls, thought: blocks[0].get("signature").map(text) });
        }
    }
    Ok(items)
}
