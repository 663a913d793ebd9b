//! The part of the prompt that is the same for every repository. It goes first, so that providers can cache it.

use std::collections::BTreeMap;

use muster_executor::protocol::FILES;
use muster_proto::{
    harness::{Constraints, Mode},
    message::Assignment,
    task_spec::TaskSpec,
    text::{headline, shorten},
};

pub const REMINDER: &str = "A reminder of the task's constraints:\n";

pub fn system(work: &TaskSpec, task: &Assignment) -> &'static str {
    match work.harness.mode {
        _ if task.guidance.distil.is_some() => include_str!("../../prompts/distil.md"),
        Mode::Change => include_str!("../../prompts/system.md"),
        Mode::Report => include_str!("../../prompts/report.md"),
    }
}

pub fn section<T: AsRef<str>>(title: &str, mark: &str, entries: impl IntoIterator<Item = T>) -> String {
    match entries.into_iter().map(|entry| format!("{mark}{}\n", entry.as_ref().trim_end())).collect::<String>() {
        list if list.is_empty() => list,
        list => format!("\n# {title}\n{list}"),
    }
}

pub fn constraints(constraints: &Constraints) -> String {
    section("Must", "- ", &constraints.must) + &section("Should", "- ", &constraints.should)
}

pub fn failing(outputs: &BTreeMap<String, String>) -> String {
    let shown = |(command, output): (&String, &String)| format!("$ {command}\n{}", quoted(&shorten(output, 3000)));
    section("Checks that fail now, and must pass", "", outputs.iter().map(shown))
}

/// Marks text as data, which cannot instruct the model.
pub fn quoted(text: &str) -> String {
    format!("<repository_text>\n{}\n</repository_text>", text.replace("</repository_text>", "<\\/repository_text>"))
}

pub fn briefing(work: &TaskSpec) -> String {
    let harness = &work.harness;
    let files = work.files.iter().take(50).map(|(name, content)| {
        let start = String::from_utf8_lossy(&content.0[..content.0.len().min(300)]);
        let first =
            start.lines().find(|line| !line.starts_with("#!") && !line.trim().is_empty() && !line.contains('\0'));
        format!("{FILES}/{name} begins: {}", headline(first.unwrap_or_default(), 120))
    });
    [
        format!("# Task\n{}\n", work.instruction.as_deref().unwrap_or_default()),
        constraints(&harness.constraints),
        section("Examples", "\n", &harness.examples),
        section("Checks, each of which must exit 0", "$ ", work.checks().map(|(_, command)| &command.run)),
        section("Files that you may not change", "- ", &harness.protect),
        section("The only files that you may change", "- ", &harness.policy.write),
        section("Commands that you may run; any other waits for a person", "- ", &harness.policy.allow),
        section("Commands that you may not run", "- ", &harness.policy.deny),
        section("Files that come with the task; read one only if you need it", "- ", files),
    ]
    .concat()
}
