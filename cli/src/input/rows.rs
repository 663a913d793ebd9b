//! Reads `tasks` from CSV, JSON Lines or YAML.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, anyhow, bail, ensure};
use muster_proto::{
    phase::{Commands, Phase},
    repo::Repo,
    row::Cells,
    template::variable_name,
};
use serde::{Deserialize, de::value::MapDeserializer};
use serde_json::{Value, value::RawValue};

use super::{
    Source,
    repos::anchored,
    spec::{check_negations, parse},
    table,
};

pub fn read(path: &Path) -> Result<Vec<Cells>> {
    let reader = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("csv" | "tsv" | "txt") => table,
        Some("jsonl" | "ndjson") => json_lines,
        Some("yaml" | "yml" | "json") => yaml,
        _ => bail!("{}: `tasks` reads .csv, .tsv, .jsonl and .yaml. Save a workbook as \"CSV UTF-8\"", path.display()),
    };
    let source = Source::read(path)?;
    let rows = reader(&source)?;
    ensure!(!rows.is_empty(), "{} has no rows", path.display());
    rows.into_iter()
        .map(|Cells(repo)| anchored(repo, source.folder()).map(Cells).map_err(|it| source.error(None, "", &it)))
        .collect()
}

/// The rows' own checks.
pub fn commands<'a>(repos: impl Iterator<Item = &'a Repo>) -> impl Iterator<Item = &'a Commands> {
    repos.filter_map(|repo| repo.row.as_ref()).flat_map(|row| Phase::CHECKS.map(|phase| row.commands(phase))).flatten()
}

fn yaml(source: &Source) -> Result<Vec<Cells>> {
    let rows: Vec<Cells> = parse(source)?;
    check_negations(source, commands(rows.iter().map(|row| &row.0))).map(|()| rows)
}

fn json_lines(source: &Source) -> Result<Vec<Cells>> {
    let row = |line: &str| {
        let mut cells = Vec::new();
        for (name, raw) in serde_json::from_str::<BTreeMap<String, &RawValue>>(line)? {
            let is_check = Phase::CHECKS.iter().any(|phase| phase.to_string() == variable_name(&name));
            // As it is written, so that the version 1.10 does not become 1.1.
            let value = match serde_json::from_str(raw.get())? {
                Value::String(text) if text.trim().is_empty() => Value::Null,
                value @ (Value::String(_) | Value::Null) => value,
                value if is_check => value,
                _ => raw.get().into(),
            };
            cells.push((name, value));
        }
        from_cells(cells)
    };
    let lines = source.text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let located = |(line, number)| {
        row(line).map_err(|error| source.error(Some(number), "", &error.to_string().replace(" at line 1", " at")))
    };
    lines.map(located).collect()
}

fn table(source: &Source) -> Result<Vec<Cells>> {
    let has_columns = |names: &[String]| ["id", "repo"].iter().all(|wanted| names.iter().any(|name| name == wanted));
    let no_head =
        || anyhow!("{}: its first row must name the columns, with `id` and `repo` among them", source.path.display());
    let row = |(line, cells): table::Row| {
        let cells =
            cells.into_iter().map(|(name, cell)| (name, if cell.is_empty() { Value::Null } else { cell.into() }));
        from_cells(cells.collect()).map_err(|error| source.error(Some(line), "", &error.to_string()))
    };
    table::read(source, has_columns)?.ok_or_else(no_head)?.into_iter().map(row).collect()
}

fn from_cells(cells: Vec<(String, Value)>) -> serde_json::Result<Cells> {
    Cells::deserialize(MapDeserializer::new(cells.into_iter()))
}
