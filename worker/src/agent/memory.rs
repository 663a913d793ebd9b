//! The state that outlives the conversation's old turns.

use muster_proto::{
    event::{Changes, Memory, ToolResult},
    text::{headline, shorten},
};

use super::prompt::{constraints, section};

const MOST_ENTRIES: usize = 15;

pub fn note(list: &mut Vec<String>, entry: &str) {
    let entry = headline(&entry.replace('\n', " "), 200);
    list.retain(|earlier| *earlier != entry);
    list.drain(..list.len().saturating_sub(MOST_ENTRIES - 1));
    list.push(entry);
}

pub fn summary(result: &ToolResult) -> String {
    format!("{} {}", result.tool, headline(&result.asked, 100))
}

pub fn remember(memory: &mut Memory, result: &ToolResult) {
    memory.seen.extend(result.seen.clone());
    let strings = |key: &str| result.validated[key].as_array().into_iter().flatten().filter_map(|entry| entry.as_str());
    match result.tool.as_str() {
        _ if result.failed || (result.text.starts_with("exit ") && !result.text.starts_with("exit 0")) => {
            note(&mut memory.failed, &format!("{}: {}", summary(result), result.text));
        }
        "update_plan" => {
            memory.plan.clear();
            strings("plan").for_each(|step| note(&mut memory.plan, step));
            strings("decisions").for_each(|decision| note(&mut memory.decisions, decision));
        }
        _ => note(&mut memory.done, &summary(result)),
    }
}

/// What takes the place of the turns that are dropped.
pub fn render(memory: &Memory, changes: &Changes) -> String {
    let changed: Vec<String> = changes.keys().map(ToString::to_string).collect();
    [
        "Earlier turns were removed to make room. The task at the top still stands, and so do your changes.\n".into(),
        section("Your plan", "- ", &memory.plan),
        section("Decisions", "- ", &memory.decisions),
        section("Your latest steps", "- ", &memory.done),
        section("Tried, and failed", "- ", &memory.failed),
        section("Files changed so far", "- ", (!changed.is_empty()).then(|| shorten(&changed.join(", "), 1000))),
        constraints(&memory.constraints),
    ]
    .concat()
}
