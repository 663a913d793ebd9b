//! A report's findings, merged across repositories.

use std::fmt::Write;

use anyhow::Result;
use muster_coordinator::code_span;
use muster_proto::{
    api::{Campaign, Task},
    event::Finding,
    status::Status,
    text::{counted, printable},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::output::pretty;

const ESCAPED_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');

pub type Found<'a> = (&'a Task, Vec<Finding>);

/// Each file's name and contents.
pub fn render(campaign: &Campaign, all: &[Found]) -> Result<[(&'static str, Vec<u8>); 4]> {
    let with_findings = all.iter().filter(|(_, findings)| !findings.is_empty());
    let listed: Value = with_findings
        .map(|(task, findings)| json!({"source": task.source, "base_commit": task.base_commit, "findings": findings}))
        .collect();
    Ok([
        ("findings.json", pretty(&listed)?),
        ("findings.md", markdown(campaign, all).into_bytes()),
        ("findings.csv", csv(all)?),
        ("findings.sarif", pretty(&sarif(campaign, all))?),
    ])
}

fn markdown(campaign: &Campaign, all: &[Found]) -> String {
    let total: usize = all.iter().map(|(_, findings)| findings.len()).sum();
    let mut text = format!(
        "# `{}`: {}\n\nEach cited line was checked to exist. What is said of it is the model's word.\n",
        campaign.name,
        counted(total, "finding")
    );
    for (task, findings) in all {
        let _ = write!(text, "\n## {}\n\n", code_span(&task.source.to_string()));
        match task.status {
            Status::Success if findings.is_empty() => text += "Nothing found.\n",
            Status::Success => {}
            Status::Skipped => drop(writeln!(text, "Not applicable: {}.", crate::output::status(task))),
            _ => drop(writeln!(text, "Not read to the end: {}.\n", crate::output::status(task))),
        }
        for finding in findings {
            let place = code_span(&format!("{}:{}-{}", finding.path, finding.first_line, finding.last_line));
            let _ = writeln!(text, "- {} {place} {}\n", finding.severity, code_span(&finding.title));
            text.extend(printable(&finding.detail).lines().map(|line| format!("      {line}\n")));
        }
    }
    text
}

fn csv(all: &[Found]) -> Result<Vec<u8>> {
    // A spreadsheet would run a cell that begins like a formula.
    let cell = |text: &str| {
        if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
            format!("'{}", printable(text))
        } else {
            printable(text)
        }
    };
    // Without the BOM, Excel does not read it as UTF-8.
    let mut writer = csv::Writer::from_writer("\u{feff}".as_bytes().to_vec());
    writer.write_record(["repo", "path", "first_line", "last_line", "severity", "title", "detail", "quote"])?;
    for (task, finding) in all.iter().flat_map(|(task, findings)| findings.iter().map(move |finding| (task, finding))) {
        let (repo, first, last) =
            (task.source.to_string(), finding.first_line.to_string(), finding.last_line.to_string());
        writer.write_record(
            [
                &repo,
                &finding.path,
                &first,
                &last,
                &finding.severity.to_string(),
                &finding.title,
                &finding.detail,
                &finding.quote,
            ]
            .map(|text| cell(text)),
        )?;
    }
    Ok(writer.into_inner()?)
}

/// One SARIF run for each repository that was read.
fn sarif(campaign: &Campaign, all: &[Found]) -> Value {
    let result = |finding: &Finding| {
        let uri = utf8_percent_encode(&finding.path, ESCAPED_IN_A_PATH).to_string();
        let region = json!({"startLine": finding.first_line, "endLine": finding.last_line});
        json!({
            "ruleId": campaign.name,
            "level": finding.severity,
            "message": {"text": format!("{}\n\n{}", finding.title, finding.detail).trim_end()},
            "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
        })
    };
    let run = |(task, findings): &Found| {
        json!({
            "tool": {"driver": {"name": "Muster", "version": env!("CARGO_PKG_VERSION")}},
            "invocations": [{"executionSuccessful": task.status.is_good()}],
            "properties": {"repository": task.source.to_string(), "commit": task.base_commit},
            "results": findings.iter().map(result).collect::<Value>(),
        })
    };
    json!({"version": "2.1.0", "runs": all.iter().map(run).collect::<Value>()})
}
