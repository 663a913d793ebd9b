//! What the first prompt says of the repository, so that the usual task can begin with an edit.

use std::{collections::BTreeSet, sync::LazyLock};

use muster_executor::{excerpt, protocol::Request};
use muster_proto::phase::{Command, Phase};
use regex::Regex;

use crate::{
    agent::{context::BYTES_A_TOKEN, prompt::quoted},
    run::{Context, Stop},
    sandbox::{Extras, OUTPUT_BYTES, Sandbox},
};

const STACKS: &[(&str, &str)] = &[
    ("pyproject.toml", "Python"),
    ("setup.py", "Python"),
    ("requirements.txt", "Python"),
    ("package.json", "Node"),
    ("tsconfig.json", "TypeScript"),
    ("go.mod", "Go"),
    ("Cargo.toml", "Rust"),
    ("pom.xml", "Maven"),
    ("build.gradle", "Gradle"),
    ("build.gradle.kts", "Gradle"),
    ("Gemfile", "Ruby"),
    ("composer.json", "PHP"),
    ("CMakeLists.txt", "CMake"),
];
const CONVENTIONS: &[&str] = &["AGENTS.md", "CLAUDE.md", ".github/copilot-instructions.md", ".cursorrules"];
const IMPORT: &str = r"^(import |from \S+ import |use |#include |using |require |const .* = require\()";
/// However large the window, more than this costs more on each step than it saves.
const MOST_BYTES: usize = 12_000;
const LONGEST_MATCH: usize = 240;
/// Enough for whole lines of a minified file.
const GREP_BYTES: usize = 1 << 20;
static GREP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b(?:grep|rg) ").expect("a valid pattern"));
static PLACE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(?:.*?:)??\d+:").expect("a valid pattern"));
static QUIET_GREP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^((?:git grep|grep|rg)(?: -\w+)*? -\w*)[ql]").expect("a valid pattern"));

pub async fn survey(context: Context<'_>, sandbox: &mut Sandbox) -> Result<String, Stop> {
    let (repo, work) = (&context.task.repo, context.work);
    let room = ((context.window() as f64 * work.harness.context.repository * BYTES_A_TOKEN) as usize).min(MOST_BYTES);
    let mut text = format!("# Repository\n{}\n", repo.short_name());
    if !repo.folder().is_empty() {
        text += &format!("Your working folder is its {}/. Leave the rest alone.\n", repo.folder());
    }
    let hosts = work.agent.allow_hosts.iter().map(ToString::to_string);
    let reachable: Vec<String> =
        context.worker.gateway.client_settings.registries.iter().cloned().chain(hosts).collect();
    if !reachable.is_empty() {
        text += &format!("Commands can download from these, and nothing else: {}\n", reachable.join(", "));
    }
    let map = sandbox.text(Request::List { path: String::new() }).await?.unwrap_or_default();
    let mut stacks: Vec<&str> =
        STACKS.iter().filter(|(file, _)| map.lines().any(|line| line == *file)).map(|(_, stack)| *stack).collect();
    stacks.dedup();
    if !stacks.is_empty() {
        text += &format!("Stack: {}\n", stacks.join(", "));
    }
    let (conventions_file, conventions) = conventions(sandbox, room / 5).await?.unwrap_or_default();
    let matches = matches(context, sandbox).await?;
    let (imports, tests) = imports_and_tests(sandbox, &matches).await?;
    let sections = [
        ("Files", overview(&map), 15),
        (&format!("Its conventions, from {conventions_file}"), conventions, 22),
        ("Lines that the task's search matched, as path:line:text", matches, 45),
        ("Imports of the first of those files", imports, 13),
        ("Tests that mention them", tests, 5),
    ];
    for (title, body, percent) in sections.into_iter().filter(|(_, body, _)| !body.trim().is_empty()) {
        text += &format!("\n## {title}\n{}\n", quoted(&first_lines(&body, room * percent / 100)));
    }
    Ok(text)
}

/// The first such file that there is, and its start.
async fn conventions(sandbox: &mut Sandbox, bytes: usize) -> Result<Option<(&'static str, String)>, Stop> {
    for file in CONVENTIONS {
        if let Ok(text) = sandbox.text(Request::Read { path: file.to_string(), first: 1, lines: 200, bytes }).await? {
            return Ok(Some((file, text)));
        }
    }
    Ok(None)
}

/// Of the first files in `matches`: their imports, and the paths of the tests that mention them.
async fn imports_and_tests(sandbox: &mut Sandbox, matches: &str) -> Result<(String, String), Stop> {
    let (mut imports, mut tests) = (String::new(), BTreeSet::new());
    for file in paths(matches).into_iter().take(5) {
        imports += &search(sandbox, IMPORT, file, None).await?;
        let stem = file.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default();
        if stem.len() > 2 && !stem.starts_with('_') && !file.to_lowercase().contains("test") {
            let users =
                search(sandbox, &format!(r"\b{}\b", regex::escape(stem)), "", Some("*{test,Test,spec}*")).await?;
            tests.extend(paths(&users).into_iter().map(str::to_owned));
        }
    }
    Ok((imports, Vec::from_iter(tests).join("\n")))
}

fn paths(matches: &str) -> Vec<&str> {
    let mut paths: Vec<&str> = matches.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    paths.dedup();
    paths
}

/// The lines that `focus` matches, or else what `only_if` prints when its grep is not quiet.
pub async fn matches(context: Context<'_>, sandbox: &mut Sandbox) -> Result<String, Stop> {
    if let Some(focus) = &context.work.harness.focus {
        return search(sandbox, focus, "", None).await;
    }
    let mut found = String::new();
    let is_grep = |command: &&Command| QUIET_GREP.is_match(&command.run) || command.run.contains("grep -n");
    for command in context.work.only_if.0.iter().filter(is_grep) {
        let loud = Command { run: QUIET_GREP.replace(&command.run, "${1}nH").into(), ..command.clone() };
        let lines = grep(context, sandbox, &loud).await?;
        // Where in a long line it matches, only grep knows.
        let mut matched = String::new();
        if lines.lines().any(|line| line.len() > LONGEST_MATCH) {
            let only_matches = Command { run: GREP.replace(&loud.run, "${0}-o ").into(), ..loud };
            matched = grep(context, sandbox, &only_matches).await?;
        }
        for (index, line) in lines.lines().enumerate() {
            if found.len() > OUTPUT_BYTES {
                found += &format!("[and {} more lines]\n", lines.lines().count() - index);
                break;
            }
            found += &(around_match(line.trim(), &matched) + "\n");
        }
    }
    Ok(found)
}

async fn grep(context: Context<'_>, sandbox: &mut Sandbox, command: &Command) -> Result<String, Stop> {
    let extras = Extras { room: GREP_BYTES, ..Extras::default() };
    let output = context.run_command(sandbox, Some(Phase::OnlyIf), command, extras).await?;
    Ok(if output.exit == Some(0) { output.text } else { String::new() })
}

/// `line` is as `grep -n` prints it, and `matched` what `grep -no` prints.
fn around_match(line: &str, matched: &str) -> String {
    let (place, text) =
        line.split_at(PLACE.find(line).map_or(0, |place| place.end()).min(line.floor_char_boundary(400)));
    let at = matched.lines().find_map(|it| it.strip_prefix(place)).and_then(|it| text.find(it));
    format!("{place}{}", excerpt(text.as_bytes(), at.unwrap_or(0), LONGEST_MATCH))
}

async fn search(sandbox: &mut Sandbox, pattern: &str, path: &str, glob: Option<&str>) -> Result<String, Stop> {
    let found = sandbox
        .text(Request::Search { pattern: pattern.into(), path: path.into(), glob: glob.map(Into::into) })
        .await?;
    Ok(found.ok().filter(|text| text != "No line matches.").unwrap_or_default())
}

/// Whole lines only: half of one would be taken for the file's text.
fn first_lines(text: &str, room: usize) -> String {
    let mut kept = String::new();
    for (index, line) in text.lines().enumerate() {
        if kept.len() + line.len() >= room {
            return format!("{kept}[and {} more lines]", text.lines().count() - index);
        }
        kept.extend([line, "\n"]);
    }
    kept.pop();
    kept
}

/// A long listing as its top level alone.
fn overview(map: &str) -> String {
    if map.lines().count() <= 40 {
        return map.to_owned();
    }
    let mut top: Vec<&str> = map
        .lines()
        .map(|line| if line.ends_with(" files)") { line } else { line.split_inclusive('/').next().unwrap_or(line) })
        .collect();
    top.dedup();
    top.join("\n")
}
