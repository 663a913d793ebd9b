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
    spec::{anchored, check_negations, parse},
};

/// The CSV reader lets an open quote swallow the rest of a file. This last line shows when it has.
const END: &str = "\0";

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
    Ok(rows.into_iter().map(|Cells(repo)| Cells(anchored(repo, source.folder()))).collect())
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
    // Excel names its separator in a first line like `sep=;`, or takes it from the region's settings.
    let skipped = usize::from(source.text.trim_start_matches('"').starts_with("sep="));
    let text = format!("{}\n{END}", source.text.replace("\r\n", "\n").replace('\r', "\n"));
    let records = |separator: u8| {
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
        let records = reader.from_reader(text.as_bytes()).into_records().flatten().skip(skipped);
        records.filter(|record| record.iter().any(|cell| !cell.is_empty()))
    };
    let has_columns =
        |head: &csv::StringRecord| ["id", "repo"].iter().all(|it| head.iter().any(|cell| variable_name(cell) == *it));
    let found = [b',', b';', b'\t'].into_iter().find_map(|it| Some((it, records(it).next().filter(has_columns)?)));
    let no_head =
        || anyhow!("{}: its first row must name the columns, with `id` and `repo` among them", source.path.display());
    let (separator, head) = found.ok_or_else(no_head)?;

    let mut rows = Vec::new();
    for record in records(separator).skip(1).take_while(|record| record.as_slice() != END) {
        let wrong = |problem: &str| source.error(record.position().map(|place| place.line() as usize), "", problem);
        if record.as_slice().ends_with(END) {
            return Err(wrong("a quote in this row is never closed"));
        }
        let unnamed = |(place, cell): (usize, &str)| !cell.is_empty() && head.get(place).is_none_or(str::is_empty);
        if record.iter().enumerate().any(unnamed) {
            return Err(wrong("this row has a cell in a column without a name. Put quotes around text with a comma"));
        }
        let cell = |place| record.get(place).filter(|cell| !cell.is_empty()).map_or(Value::Null, Into::into);
        let named = head.iter().enumerate().filter(|(_, name)| !name.is_empty());
        let cells = named.map(|(place, name)| (name.to_owned(), cell(place))).collect();
        rows.push(from_cells(cells).map_err(|error| wrong(&error.to_string()))?);
    }
    Ok(rows)
}

fn from_cells(cells: Vec<(String, Value)>) -> serde_json::Result<Cells> {
    Cells::deserialize(MapDeserializer::new(cells.into_iter()))
}
