//! Reads `tasks` from CSV, JSON Lines or YAML.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, anyhow, bail, ensure};
use muster_proto::{
    phase::{Commands, Phase},
    repo::Repo,
    row::{Cells, Row},
    spec::{LARGEST_REQUEST, MOST_REPOS},
    template::variable_name,
};
use serde::{Deserialize, de::value::MapDeserializer};
use serde_json::{Value, value::RawValue};

use super::{
    Source,
    address::{Forges, anchored},
    columns::{Column, Meaning},
    spec::{check_negations, parse},
    table,
    variables::Used,
};

const MOST_VARIABLES: usize = 2_000_000;
/// Up to this many bytes of names, every empty cell of a table becomes a variable.
const FEW_EMPTY_CELLS: usize = 1 << 20;

/// The rows so far. Each carries its variables' names, so they can be far larger than their file.
struct Rows<'a> {
    used: &'a mut Used,
    all: Vec<Repo>,
    size: Size,
}

#[derive(Default)]
struct Size {
    variables: usize,
    bytes: usize,
}

pub fn read(path: &Path, used: &mut Used, forges: &Forges) -> Result<Vec<Repo>> {
    let reader = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("csv" | "tsv" | "txt") => table,
        Some("jsonl" | "ndjson") => json_lines,
        Some("yaml" | "yml" | "json") => yaml,
        _ => bail!("{}: `tasks` reads .csv, .tsv, .jsonl and .yaml. Save a workbook as \"CSV UTF-8\"", path.display()),
    };
    let (source, mut rows) = (Source::read_lines(path)?, Rows { used, all: Vec::new(), size: Size::default() });
    if !source.text.trim().is_empty() {
        reader(&source, &mut rows)?;
    }
    ensure!(!rows.all.is_empty(), "{} has no rows", path.display());
    let whole = |repo| anchored(repo, source.folder(), forges).map_err(|problem| source.error(None, "", &problem));
    rows.all.into_iter().map(whole).collect()
}

impl Size {
    fn add(&mut self, variables: usize, bytes: usize) -> Result<(), String> {
        (self.variables, self.bytes) = (self.variables + variables, self.bytes + bytes);
        if self.variables > MOST_VARIABLES || self.bytes > LARGEST_REQUEST {
            let advice = "leave out the columns that the campaign does not use, or split it";
            return Err(format!("the rows have over 2,000,000 variables, or over 64 MiB with their names: {advice}"));
        }
        Ok(())
    }
}

impl Rows<'_> {
    fn add(&mut self, cells: serde_json::Result<Cells>) -> Result<(), String> {
        let Cells(repo) = cells.map_err(|error| error.to_string().replace(" at line 1", " at"))?;
        if self.all.len() == MOST_REPOS {
            return Err("a table has at most 200,000 rows".into());
        }
        for (name, value) in repo.row.iter().flat_map(|row| &row.variables) {
            self.size.add(1, name.len() + value.len())?;
        }
        self.used.add_row(&repo);
        self.all.push(repo);
        Ok(())
    }

    /// Makes a variable of each empty cell under `names`. If there are many, only of those that the campaign uses: for
    /// a shell, one that is not set is empty too.
    fn add_empty_cells(&mut self, mut names: Vec<String>) -> Result<(), String> {
        let mut rows: Vec<&mut Row> = self.all.iter_mut().filter_map(|repo| repo.row.as_deref_mut()).collect();
        let filled: usize = rows.iter().flat_map(|row| row.variables.keys()).map(String::len).sum();
        if rows.len() * names.iter().map(String::len).sum::<usize>() - filled > FEW_EMPTY_CELLS {
            names.retain(|name| self.used.has(name));
        }
        for name in names {
            let empty = rows.iter_mut().filter(|row| !row.variables.contains_key(&name));
            for row in empty {
                self.size.add(1, name.len())?;
                row.variables.insert(name.clone(), String::new());
            }
        }
        Ok(())
    }
}

/// The rows' own checks.
pub fn commands<'a>(repos: impl Iterator<Item = &'a Repo>) -> impl Iterator<Item = &'a Commands> {
    repos.filter_map(|repo| repo.row.as_ref()).flat_map(|row| Phase::CHECKS.map(|phase| row.commands(phase))).flatten()
}

fn yaml(source: &Source, rows: &mut Rows) -> Result<()> {
    for cells in parse::<Vec<Cells>>(source)? {
        rows.add(Ok(cells)).map_err(|problem| source.error(None, "", &problem))?;
    }
    check_negations(source, commands(rows.all.iter()))
}

fn json_lines(source: &Source, rows: &mut Rows) -> Result<()> {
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
    let mut lines = source.text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    lines.try_for_each(|(line, number)| rows.add(row(line)).map_err(|it| source.error(Some(number), "", &it)))
}

fn table(source: &Source, rows: &mut Rows) -> Result<()> {
    let is_head = |head: &[String]| head.iter().any(|it| variable_name(it) == "id") && repo_column(head).is_some();
    let no_head =
        || anyhow!("{}: its first row must name the columns, with `id` and `repo` among them", source.path.display());
    let (mut head, records) = table::read(source, table::MOST_LINES_ABOVE, is_head)?.ok_or_else(no_head)?;
    repo_column(&head).into_iter().for_each(|place| head[place] = "repo".into());
    let names = Row::variables_under(head.iter().filter(|heading| !heading.is_empty()));
    let names = names.map_err(|problem| source.error(None, "", &problem))?;
    for record in records {
        let (line, cells) = record?;
        let cells = cells.into_iter().map(|(place, cell)| (head[place].clone(), cell.into()));
        rows.add(from_cells(cells.collect())).map_err(|problem| source.error(Some(line), "", &problem))?;
    }
    rows.add_empty_cells(names).map_err(|problem| source.error(None, "", &problem))
}

/// `repo`, or else the column that an export has the address in.
fn repo_column(head: &[String]) -> Option<usize> {
    let columns = head.iter().enumerate().filter_map(|(place, heading)| Some((place, Column::named(heading)?)));
    let addresses = columns.filter(|(_, column)| matches!(column.meaning, Meaning::Address | Meaning::FullName));
    let order = |it: &Column| (variable_name(&it.heading) != "repo", it.meaning != Meaning::Address, it.rank);
    addresses.min_by_key(|(_, column)| order(column)).map(|(place, _)| place)
}

fn from_cells(cells: Vec<(String, Value)>) -> serde_json::Result<Cells> {
    Cells::deserialize(MapDeserializer::new(cells.into_iter()))
}
