//! Mends what models and their servers get wrong about tool calls, so that the history stays valid.

use std::{collections::HashSet, sync::LazyLock};

use muster_proto::event::{End, Reply, ToolCall};
use regex::Regex;
use serde_json::Value;

use super::{Prompt, Turn, argument_text, text};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"<tool_call>|<[|｜]+DSML[|｜]|<function=|<invoke name=|\[TOOL_CALLS\]|<[|｜]tool.calls?.(begin|section)")
});
static TAGGED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)<tool_call>(.*?)</tool_call>"));
static INVOKE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?s)<[|｜]+DSML[|｜]+ ?invoke name="([^"]+)">(.*?)</[|｜]+DSML[|｜]+ ?invoke>"#));
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?s)<[|｜]+DSML[|｜]+ ?parameter name="([^"]+)"(?: string="(\w+)")?>(.*?)</[|｜]+DSML[|｜]+ ?parameter>"#,
    )
});
static JSON_CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:name|tool)"\s*:\s*"(\w+)""#));

pub fn repair(mut reply: Reply, prompt: &Prompt) -> Reply {
    let is_tool = |name: &str| prompt.tools.iter().any(|tool| tool.name == name);
    if reply.calls.is_empty() && reply.end == End::Complete {
        recover(&mut reply, &is_tool);
    }
    let earlier = prompt.turns.iter().flat_map(|turn| match turn {
        Turn::Model(reply, _) => &reply.calls[..],
        Turn::User(_) => &[],
    });
    let mut ids: HashSet<String> = earlier.map(|call| call.id.clone()).collect();
    for call in &mut reply.calls {
        let words =
            || call.name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        let name = words().find(|word| is_tool(word)).or(words().next()).unwrap_or("unnamed");
        call.name = name[..name.len().min(64)].to_owned();
        while call.id.is_empty() || !ids.insert(call.id.clone()) {
            // Nine letters and digits, which is all that the strictest provider takes.
            call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
        }
    }
    reply
}

/// A call that was written as text is taken as one, or marked as a failure. It never counts as "done".
fn recover(reply: &mut Reply, is_tool: &dyn Fn(&str) -> bool) {
    let said = reply.text.trim();
    let names_a_tool = JSON_CALL.captures_iter(said).any(|found| is_tool(&found[1]));
    let only_in_reasoning = said.is_empty() && MARKUP.is_match(&reply.opaque.to_string());
    let markup = MARKUP.find(said);
    if markup.is_none() && !names_a_tool && !only_in_reasoning {
        return;
    }
    let calls: Option<Vec<ToolCall>> = match markup {
        Some(_) if said.contains("<tool_call>") => {
            let all_closed = said.matches("<tool_call>").count() == TAGGED.find_iter(said).count();
            TAGGED.captures_iter(said).map(|found| from_json(&found[1]).filter(|_| all_closed)).collect()
        }
        Some(_) => INVOKE.captures_iter(said).map(|found| from_dsml(&found[1], &found[2])).collect(),
        // With words around it, it may be an example.
        None => from_json(said.trim_matches('`').trim_start_matches("json")).map(|call| vec![call]),
    };
    match calls.filter(|calls| !calls.is_empty()) {
        Some(calls) => {
            reply.text = said[..markup.map_or(0, |markup| markup.start())].trim_end().to_owned();
            (reply.calls, reply.end) = (calls, End::Recovered);
        }
        None => reply.end = End::ParseFailure,
    }
}

fn from_json(json: &str) -> Option<ToolCall> {
    let call: Value = serde_json::from_str(json).ok()?;
    let name = text(call.get("name").or(call.get("tool"))?).to_owned();
    let arguments = ["arguments", "parameters", "input", "args"].iter().find_map(|field| call.get(field))?;
    Some(ToolCall { name, arguments: argument_text(arguments), ..ToolCall::default() })
}

fn from_dsml(name: &str, parameters: &str) -> Option<ToolCall> {
    let fields = PARAMETER.captures_iter(parameters).map(|found| {
        let is_json = found.get(2).is_some_and(|string| string.as_str() == "false");
        Some((found[1].to_owned(), if is_json { serde_json::from_str(&found[3]).ok()? } else { found[3].into() }))
    });
    Some(ToolCall {
        name: name.to_owned(),
        arguments: Value::Object(fields.collect::<Option<_>>()?).to_string(),
        ..ToolCall::default()
    })
}
