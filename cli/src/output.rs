//! What is printed and written. Reports go to stdout; progress and errors go to stderr.

use std::{
    io::{ErrorKind, IsTerminal, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use muster_proto::{api, status::Status, text::printable, units::Usd};
use serde::Serialize;

use crate::args::Global;

// A reader that has gone, as `head` does, is no error.
pub fn say(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stdout(), "{}", printable(text.as_ref()));
}

pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text.as_ref()));
}

/// Leaves the line open for an answer.
pub fn prompt(text: &str) {
    let _ = write!(std::io::stderr(), "{}", printable(text));
}

pub fn is_a_dialogue() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

#[derive(Clone, Copy)]
pub enum Ink {
    Plain,
    Bold,
    Red,
    Green,
    OnRed,
    OnGreen,
}

/// One line. The only escape sequences in it are those for the inks, and only on a terminal.
pub fn paint<'a>(parts: impl IntoIterator<Item = (Ink, &'a str)>) {
    let in_colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let painted = parts.into_iter().map(|(ink, text)| {
        let code = match ink {
            Ink::Plain => "0",
            Ink::Bold => "1",
            Ink::Red => "31",
            Ink::Green => "32",
            Ink::OnRed => "31;7",
            Ink::OnGreen => "32;7",
        };
        if in_colour { format!("\x1b[{code}m{}\x1b[0m", printable(text)) } else { printable(text) }
    });
    let _ = writeln!(std::io::stdout(), "{}", painted.collect::<String>());
}

/// Exact bytes for a pipe, and safe ones for a terminal. Half a patch on a full disk must not pass for the whole.
pub fn raw(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout();
    let written = match stdout.is_terminal() {
        true => stdout.write_all(printable(&String::from_utf8_lossy(bytes)).as_bytes()),
        false => stdout.write_all(bytes),
    };
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("the output cannot be written"),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    raw(&pretty(value)?)
}

/// Prints `value` if JSON was asked for, and otherwise leaves it to `in_words`.
pub fn report(global: &Global, value: &impl Serialize, in_words: impl FnOnce()) -> Result<()> {
    if global.json {
        return json(value);
    }
    in_words();
    Ok(())
}

pub fn pretty(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok([serde_json::to_vec_pretty(value)?, b"\n".to_vec()].concat())
}

/// Nobody sees half of the file, even after a crash.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut draft = tempfile::Builder::new();
        let mut draft =
            draft.permissions(PermissionsExt::from_mode(0o666)).tempfile_in(path.parent().unwrap_or(path))?;
        draft.write_all(bytes)?;
        std::io::Result::Ok(draft.persist(path)?)
    };
    write().map(drop).with_context(|| format!("{} cannot be written", path.display()))
}

pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<[String; N]> = std::iter::once(head.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    say(rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n"));
}

pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn cost(usd: Option<Usd>) -> String {
    usd.map_or("no price".into(), |usd| usd.to_string())
}

pub fn status(task: &api::Task) -> String {
    match task.reason {
        Some(reason) => format!("{} ({reason})", task.status),
        None if task.rejected => labelled(task.status, task.is_unverified()) + ", rejected",
        None => labelled(task.status, task.is_unverified()),
    }
}

pub fn counts(campaign: &api::Campaign) -> String {
    let counts = campaign
        .counts
        .iter()
        .map(|(status, count)| format!("{count} {}", labelled(*status, campaign.is_unverified())));
    counts.collect::<Vec<_>>().join(", ")
}

fn labelled(status: Status, unverified: bool) -> String {
    if status == Status::Success && unverified { "success (unverified)".into() } else { status.to_string() }
}

pub fn caps(campaign: &api::Campaign) -> String {
    let tokens = campaign.budget.campaign_tokens.map(|tokens| format!("{} tokens", grouped(tokens.get())));
    tokens.into_iter().chain(campaign.budget.campaign_usd.map(|usd| usd.to_string())).collect::<Vec<_>>().join(" and ")
}
