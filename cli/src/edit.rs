//! Says what an edited spec would redo, and asks before it discards successes.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::{Result, ensure};
use muster_proto::{api::Edit, spec::Spec, text::counted};

use crate::{
    api::Api,
    output::{cost, grouped, note},
    signals,
};

pub async fn foresee(api: &Api, spec: &Spec) -> Result<Edit> {
    api.post("/v1/plan/edit", spec).await
}

/// Nothing if the spec would redo nothing.
pub fn describe(edit: &Edit) -> Option<String> {
    let restarted = format!(
        "Tasks that start again: {}. Successes among them: {}. They have cost {} tokens, {}.",
        edit.restarted,
        edit.discarded,
        grouped(edit.tokens),
        cost(edit.cost_usd)
    );
    let lines = [
        (edit.restarted, restarted),
        (edit.verified_again, verified_again(edit.verified_again)),
        (edit.resumed, format!("Runs that go on from where they are: {}.", edit.resumed)),
    ];
    let lines: Vec<String> = lines.into_iter().filter(|(count, _)| *count > 0).map(|(_, line)| line).collect();
    (!lines.is_empty())
        .then(|| format!("The spec has changed. Results that stand: {}.\n{}", edit.kept, lines.join("\n")))
}

pub fn verified_again(patches: usize) -> String {
    format!("Patches that are verified again, for no tokens unless they now fail: {patches}.")
}

/// Asks only at a terminal.
pub async fn confirm(api: &Api, spec: &Spec) -> Result<()> {
    if !(stdin().is_terminal() && stderr().is_terminal()) {
        return Ok(());
    }
    let edit = foresee(api, spec).await?;
    let Some(text) = describe(&edit).filter(|_| edit.discarded > 0) else { return Ok(()) };
    note(format!("{text}\nDiscard the results of {}? [y/N]", counted(edit.discarded, "successful task")));
    // On a thread that nothing waits for, so that Ctrl-C ends the command.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(stdin().lines().next()));
    let answer = signals::stop_token()?.run_until_cancelled(answer).await;
    let is_yes = matches!(answer, Some(Ok(Some(Ok(line)))) if ["y", "yes"].contains(&&*line.trim().to_lowercase()));
    ensure!(is_yes, "nothing was changed. To keep those results, undo the edit, or give the campaign another `name`");
    Ok(())
}
