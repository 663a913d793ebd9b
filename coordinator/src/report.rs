//! A campaign's results for CI: JUnit XML and a Markdown summary.

use std::fmt::Write;

use muster_proto::{
    api::{Campaign, Task},
    diagnosis::summary,
    status::Status,
    text::{headline, printable},
};

/// A CI summary is limited to 1 MiB.
const MOST_ROWS: usize = 500;

pub fn junit(campaign: &Campaign, tasks: &[Task]) -> String {
    let element = |task: &Task| match task.status {
        Status::Success => None,
        Status::Skipped => Some("skipped"),
        Status::Failed | Status::Timeout if !task.reason.is_some_and(|reason| reason.is_infrastructure()) => {
            Some("failure")
        }
        _ => Some("error"),
    };
    let count = |name| tasks.iter().filter(|task| element(task) == Some(name)).count();
    let suite = format!("{}{}", campaign.name, if campaign.is_unverified() { " (unverified)" } else { "" });
    let mut text = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"{suite}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n",
        tasks.len(),
        count("failure"),
        count("error"),
        count("skipped"),
    );
    for task in tasks {
        let time =
            task.finished_at.zip(task.started_at).map_or(0.0, |(end, start)| end.duration_since(start).as_secs_f64());
        let _ = write!(
            text,
            "<testcase classname=\"{suite}\" name=\"{}\" time=\"{time:.3}\">",
            xml(&task.source.to_string())
        );
        if let Some(name) = element(task) {
            let message = task.reason.map_or(task.status.to_string(), |reason| reason.to_string());
            let _ = write!(
                text,
                "<{name} message=\"{message}\">{}</{name}>",
                xml(task.detail.as_deref().unwrap_or_default())
            );
        }
        text += "</testcase>\n";
    }
    text + "</testsuite>\n</testsuites>\n"
}

pub fn markdown(campaign: &Campaign, tasks: &[Task]) -> String {
    let counts: Vec<_> = campaign.counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
    let cost = campaign.cost_usd.map_or("cost unknown".into(), |usd| usd.to_string());
    let mut text = format!(
        "## `{}`: {}\n\n{}. {} tokens, {cost}.\n\n",
        campaign.name,
        campaign.state,
        counts.join(", "),
        campaign.tokens.total
    );
    if campaign.is_unverified() {
        text += "**Unverified:** this campaign has no `verify`.\n\n";
    }
    if let Some(pause) = &campaign.pause {
        let _ = write!(text, "Paused: {}\n\n", code_span(&pause.message));
    }
    text += "| repository | status | reason | files | tokens | detail |\n|---|---|---|--:|--:|---|\n";
    let mut worst_first: Vec<&Task> = tasks.iter().collect();
    worst_first.sort_by_key(|task| (task.status.is_good(), task.status));
    for task in worst_first.iter().take(MOST_ROWS) {
        let reason = task.reason.map(|reason| reason.to_string()).unwrap_or_default();
        let (repo, detail) =
            (code_span(&task.source.to_string()), code_span(&summary(task.detail.as_deref().unwrap_or_default(), 200)));
        let _ = writeln!(
            text,
            "| {repo} | {} | {reason} | {} | {} | {detail} |",
            task.status, task.files_changed, task.tokens.total
        );
    }
    if tasks.len() > MOST_ROWS {
        let _ = writeln!(text, "\n{} more tasks are not shown.", tasks.len() - MOST_ROWS);
    }
    text
}

fn xml(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// In a code span, mentions, links and HTML stay text.
pub fn code_span(text: &str) -> String {
    match printable(&headline(text, 200)).replace('`', "'").replace("\\|", "\\ |").replace('|', "\\|") {
        text if text.is_empty() => text,
        text => format!("`{text}`"),
    }
}
