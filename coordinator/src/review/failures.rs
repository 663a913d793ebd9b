//! Failures by reason, and by error with its particulars taken out.

use std::{cmp::Reverse, collections::BTreeMap, sync::LazyLock};

use muster_proto::{
    api::Task,
    diagnosis::telling_line,
    ids::digest,
    repo::Repo,
    review::Failures,
    status::{Reason, Status},
    text::{headline, shorten},
};
use regex::{Captures, Regex};

static PARTICULARS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?-u)(\w+://)?[\w.@:~-]*(/[\w.@:~-]+)+|\b[\w-]+\.\w+(:\d+)+|\b(0x[0-9a-f]+|[0-9a-f]{7,}|\d+(\.\d+)*(ms|s)?)\b",
    )
});
static WORDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)[\w-]+"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The commonest first.
pub fn group(tasks: &[Task]) -> Vec<Failures> {
    let mut alike: BTreeMap<(Reason, String), Vec<&Task>> = BTreeMap::new();
    for task in tasks {
        if let Some(reason) = task.reason.filter(|_| matches!(task.status, Status::Failed | Status::Timeout)) {
            let error = normalise(task.detail.as_deref().unwrap_or_default(), &task.source);
            alike.entry((reason, error)).or_default().push(task);
        }
    }
    let group = |((reason, error), tasks): ((Reason, String), Vec<&Task>)| Failures {
        id: digest(&(reason, &error))[..12].into(),
        reason,
        error,
        advice: reason.advice(tasks[0].detail.as_deref().unwrap_or_default()).into(),
        repo: tasks[0].source.to_string(),
        run_id: tasks[0].run_id.clone(),
        detail: shorten(tasks[0].detail.as_deref().unwrap_or_default(), 2000),
        tasks: tasks.iter().map(|task| task.task_id.clone()).collect(),
    };
    let mut groups: Vec<Failures> = alike.into_iter().map(group).collect();
    groups.sort_by_key(|group| Reverse(group.tasks.len()));
    groups
}

pub(super) fn normalise(detail: &str, repo: &Repo) -> String {
    let line = telling_line(detail);
    let line = PARTICULARS.replace_all(&line, "…");
    let is_its_name =
        |word: &str| word.len() > 1 && [Some(repo.short_name()), repo.git_ref.as_deref()].contains(&Some(word));
    let unnamed = |word: &Captures| if is_its_name(&word[0]) { "…".into() } else { word[0].to_owned() };
    headline(&WORDS.replace_all(&line, unnamed), 200)
}
