//! What the first prompt says of what the campaign has learned.

use muster_proto::{ids::RunId, learn::Distil, message::Assignment, text::shorten};

use crate::{
    agent::{
        context::BYTES_A_TOKEN,
        prompt::{quoted, section},
    },
    run::{Context, Stop},
    sandbox::Sandbox,
};

/// Enough to show the style of a change. It is paid for at each step.
const EXAMPLE_BYTES: usize = 2500;
const MOST_FEEDBACK_BYTES: usize = 60_000;
const MOST_DIFF_BYTES: usize = 36_000;

pub async fn for_agent(context: Context<'_>) -> Result<String, Stop> {
    let guidance = &context.task.guidance;
    let mut text = hints(context) + &feedback(context.task);
    text += &section(
        "Why patches for other repositories were first rejected",
        "",
        guidance.lessons.iter().map(|it| quoted(it)),
    );
    if let Some(run) = &guidance.example {
        text += &section("The verified patch for a similar repository", "", [diff(context, run, EXAMPLE_BYTES).await?]);
    }
    Ok(text)
}

pub async fn for_distilling(context: Context<'_>, sandbox: &mut Sandbox, distil: &Distil) -> Result<String, Stop> {
    let guidance = &context.task.guidance;
    let quarter = (context.window() as f64 * BYTES_A_TOKEN / 4.0) as usize;
    // A patch repeats itself, and can be cut. A script that is cut says little.
    let (room, most) = (quarter.min(MOST_DIFF_BYTES) / distil.examples.len(), quarter / (guidance.recipes.len() + 1));
    let mut text = format!("# Your sandbox\nIt holds {}, unchanged.\n", context.task.repo.short_name());
    // A copy from this machine may not run in this image.
    let probe = sandbox.run(
        "ast-grep --version",
        context.work.sandbox.command_timeout(),
        Default::default(),
        &context.work.sandbox,
    );
    let probe = probe.await?;
    if probe.exit == Some(0) {
        text += &format!(
            "{} is here: `ast-grep run -l LANGUAGE -p PATTERN -r REWRITE -U .`. It exits 1 if nothing matches.\n",
            probe.text.trim()
        );
    }
    text += &hints(context);
    let first =
        context.work.script.0.iter().map(|command| &command.run).chain(guidance.recipes.iter().map(|it| &it.script));
    text += &section(
        "These run before your recipe, and made part of each patch. Do only what they leave",
        "",
        first.map(|it| quoted(&shorten(it, most))),
    );
    if let Some((script, why)) = &distil.turned_down {
        text +=
            &section("The last recipe, and why it was turned down", "", [quoted(&shorten(script, most)), quoted(why)]);
    }
    for (case, run) in distil.examples.iter().filter_map(|case| Some((case, case.run.as_ref()?))) {
        text += &section(
            &format!("The verified patch for {}", case.repo.short_name()),
            "",
            [diff(context, run, room).await?],
        );
    }
    Ok(text)
}

/// What people have said in the task's earlier runs, but for the note that this run was started with.
fn feedback(task: &Assignment) -> String {
    let note = task.redo.as_ref().and_then(|redo| redo.note.as_deref()).unwrap_or_default();
    let requests = task.guidance.requests.iter().filter(|request| !note.contains(*request));
    let all = section("What reviewers have asked for in this repository; the patch must hold it", "- ", requests)
        + &section("What people have answered about this repository", "- ", &task.guidance.answers);
    shorten(&all, MOST_FEEDBACK_BYTES)
}

fn hints(context: Context<'_>) -> String {
    section("Hints from the people who run this task", "- ", &context.task.guidance.hints)
}

/// Without the lines that say nothing of the change.
async fn diff(context: Context<'_>, run: &RunId, room: usize) -> Result<String, Stop> {
    let patch = context.bus.run_log(&context.task.scope, run).patch().await?;
    let text = String::from_utf8_lossy(&patch);
    let lines: Vec<&str> = text.lines().collect();
    let is_change = |place: usize| lines.get(place).is_some_and(|line| line.starts_with(['+', '-']));
    let is_kept = |place: &usize| match lines[*place] {
        line if line.starts_with(' ') => is_change(place + 1) || is_change(place.wrapping_sub(1)),
        line => !["diff --git ", "index ", "--- a/"].iter().any(|start| line.starts_with(start)),
    };
    Ok(quoted(&shorten(
        &(0..lines.len()).filter(is_kept).map(|place| lines[place]).collect::<Vec<_>>().join("\n"),
        room,
    )))
}
