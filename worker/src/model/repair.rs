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
static DSML_OPENING: LazyLock<Regex> = LazyLock::new(|| pattern(r"<[|｜]+DSML[|｜]+ ?(invoke|parameter)"));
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
    if reply.calls.is_empty() && reply.end == End::Complete && reply.text.trim().is_empty() {
        reply.end = End::Unclear;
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
    // With words around it, bare JSON may be an example.
    let bare = serde_json::from_str(said.trim_matches('`').trim_start_matches("json")).ok().filter(|_| names_a_tool);
    // The outermost form decides, since a call's arguments may quote another.
    let (words, calls) = match (bare, markup) {
        (Some(call), _) => ("", from_json(&call).map(|call| vec![call])),
        (None, Some(markup)) if markup.as_str().contains("DSML") => (&said[..markup.start()], from_dsml(said)),
        (None, Some(markup)) => (&said[..markup.start()], from_tags(said)),
        (None, None) => ("", None),
    };
    match calls.filter(|calls| !calls.is_empty()) {
        Some(calls) => (reply.text, reply.calls, reply.end) = (words.trim_end().to_owned(), calls, End::Recovered),
        None => reply.end = End::ParseFailure,
    }
}

fn from_json(call: &Value) -> Option<ToolCall> {
    let name = text(call.get("name").or(call.get("tool"))?).to_owned();
    let arguments = ["arguments", "parameters", "input", "args"].iter().find_map(|field| call.get(field))?;
    Some(ToolCall { name, arguments: argument_text(arguments), ..ToolCall::default() })
}

/// Nothing unless every call is whole.
fn from_tags(mut said: &str) -> Option<Vec<ToolCall>> {
    let mut calls = Vec::new();
    while let Some((_, rest)) = said.split_once("<tool_call>") {
        let mut json = serde_json::Deserializer::from_str(rest).into_iter();
        calls.push(from_json(&json.next()?.ok()?)?);
        said = rest[json.byte_offset()..].trim_start().strip_prefix("</tool_call>")?;
    }
    Some(calls)
}

/// Nothing unless every call and every parameter is closed.
fn from_dsml(said: &str) -> Option<Vec<ToolCall>> {
    let (mut calls, mut closed) = (Vec::new(), 0);
    for call in INVOKE.captures_iter(said) {
        let mut arguments = serde_json::Map::new();
        for found in PARAMETER.captures_iter(&call[2]) {
            let is_json = found.get(2).is_some_and(|string| string.as_str() == "false");
            let value = if is_json { serde_json::from_str(&found[3]).ok()? } else { found[3].into() };
            arguments.insert(found[1].to_owned(), value);
            closed += 1;
        }
        let arguments = Value::Object(arguments).to_string();
        calls.push(ToolCall { name: call[1].to_owned(), arguments, ..ToolCall::default() });
        closed += 1;
    }
    (closed == DSML_OPENING.find_iter(said).count()).then_some(calls)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;

    const OTHER_CALL: &str = r#"<tool_call>{"name": "git_diff", "arguments": {}}</tool_call>"#;
    const PIECES: &[&str] =
        &["a", "é｜", " ", "\n", "\"", "\\", "{", "}", "```", "<", "<tool_call>", "</tool_call>", OTHER_CALL];

    /// The text up to the end of a call, and what may follow that.
    type Written = (String, &'static str);

    fn arguments(rng: &mut Rng) -> Value {
        let content: String = (0..rng.usize(..6)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect();
        json!({"content": content, "lines": [rng.u8(..)]})
    }

    fn as_json(arguments: &Value) -> String {
        json!({"name": "write_file", "arguments": arguments}).to_string()
    }

    fn tagged(arguments: &Value) -> String {
        format!("<tool_call>\n{}\n</tool_call>", as_json(arguments))
    }

    fn dsml(arguments: &Value) -> String {
        let parameter = |(name, value): (&String, &Value)| {
            let (is_string, value) = (value.is_string(), argument_text(value));
            format!("<｜DSML｜parameter name=\"{name}\" string=\"{is_string}\">{value}</｜DSML｜parameter>\n")
        };
        let parameters: String = arguments.as_object().unwrap().iter().map(parameter).collect();
        format!("<｜DSML｜invoke name=\"write_file\">\n{parameters}</｜DSML｜invoke>")
    }

    fn in_each_markup(arguments: &Value) -> [Written; 4] {
        [
            (as_json(arguments), ""),
            (format!("```json\n{}", as_json(arguments)), "\n```"),
            (format!("Now:\n{}", tagged(arguments)), ""),
            (format!("Now:\n<｜DSML｜tool_calls>\n{}", dsml(arguments)), "\n</｜DSML｜tool_calls>"),
        ]
    }

    /// How the reply ends, and each call's name and arguments.
    fn heard(text: &str) -> (End, Vec<(String, String)>) {
        let prompt = Prompt { system: "", tools: &crate::tools::builtin::ALL, briefing: "", turns: &[] };
        let reply = repair(Reply { text: text.into(), ..Reply::default() }, &prompt);
        (reply.end, reply.calls.into_iter().map(|call| (call.name, call.arguments)).collect())
    }

    fn recovered(all: &[&Value]) -> (End, Vec<(String, String)>) {
        (End::Recovered, all.iter().map(|arguments| ("write_file".into(), arguments.to_string())).collect())
    }

    #[test]
    fn a_call_in_any_markup_is_recovered_whole_whatever_its_arguments_quote() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..200 {
            let (first, second) = (arguments(&mut rng), arguments(&mut rng));
            for (call, closing) in in_each_markup(&first) {
                assert_eq!(heard(&format!("{call}{closing}")), recovered(&[&first]), "{call}");
            }
            for markup in [tagged, dsml] {
                let text = format!("{}\n{}", markup(&first), markup(&second));
                assert_eq!(heard(&text), recovered(&[&first, &second]), "{text}");
            }
        }
    }

    #[test]
    fn a_call_that_is_cut_anywhere_is_never_recovered() {
        let mut rng = Rng::with_seed(2);
        for (call, _) in (0..10).flat_map(|_| in_each_markup(&arguments(&mut rng))) {
            for (end, _) in call.char_indices() {
                assert_eq!(heard(&call[..end]).1, [], "{}", &call[..end]);
            }
        }
    }

    #[test]
    fn one_part_that_is_not_closed_fails_the_whole_reply() {
        let mut rng = Rng::with_seed(3);
        for _ in 0..50 {
            let (first, second) = (arguments(&mut rng), arguments(&mut rng));
            let texts = [
                format!("{}{}", tagged(&first), tagged(&second).strip_suffix("</tool_call>").unwrap()),
                format!("{}{}", dsml(&first), dsml(&second).strip_suffix("</｜DSML｜invoke>").unwrap()),
                dsml(&first).replacen("</｜DSML｜parameter>", "", 1),
                dsml(&first).replace("</｜DSML｜parameter>", ""),
            ];
            for text in texts {
                assert_eq!(heard(&text), (End::ParseFailure, Vec::new()), "{text}");
            }
        }
    }
}
