//! A list in JSON: from `gh` or `glab`, from a forge's API, or a report's `findings.json`.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_proto::repo::{Entry, Repo};
use serde_json::{Deserializer, Value, from_str, value::RawValue};

use super::{Column, List};

/// The keys under which an API's answer has its list, or a search result its repository.
const WRAPPERS: [&str; 6] = ["items", "repositories", "repos", "data", "value", "repository"];
const DEEPEST: usize = 5;

/// Each page of an API, and each line of JSON Lines, is a value of its own.
pub fn read(list: &mut List) -> Result<()> {
    let source = list.source;
    for value in Deserializer::from_str(&source.text).into_iter::<&RawValue>() {
        let value = value.map_err(|error| source.error(Some(error.line()), "", &format!("not JSON: {error}")))?;
        walk(list, value, 0)?;
    }
    Ok(())
}

/// A value stays text until it is needed, so that a large answer takes little more memory than its file.
fn walk(list: &mut List, value: &RawValue, depth: usize) -> Result<()> {
    let (source, text) = (list.source, value.get());
    let added = match text.as_bytes()[0] {
        b'[' if depth < DEEPEST => {
            return from_str::<Vec<&RawValue>>(text)?.into_iter().try_for_each(|item| walk(list, item, depth + 1));
        }
        b'{' if depth < DEEPEST => {
            let fields: BTreeMap<String, &RawValue> = from_str(text)?;
            match WRAPPERS.iter().filter_map(|key| fields.get(*key)).find(|it| it.get().starts_with(['[', '{'])) {
                Some(inner) => return walk(list, inner, depth + 1),
                None => add_object(list, &fields),
            }
        }
        b'"' => list.add(from_str::<String>(text)?.into()),
        _ => Err("an entry is an address, or an object with a `url`".into()),
    };
    added.map_err(|problem| {
        let before = &source.text[..text.as_ptr().addr() - source.text.as_ptr().addr()];
        source.error(Some(before.matches('\n').count() + 1), "", &problem)
    })
}

fn add_object(list: &mut List, fields: &BTreeMap<String, &RawValue>) -> Result<(), String> {
    // A fork has a `source` too, beside its own address.
    if let Some(source) = fields.get("source").filter(|_| !fields.contains_key("url")) {
        let Entry::<Repo>(repo) = from_str(source.get()).map_err(|error| error.to_string())?;
        return list.add(Repo { after: Vec::new(), ..repo });
    }
    let known: Vec<_> = fields.iter().filter_map(|(key, value)| Some((Column::named(key)?, cell(value)?))).collect();
    list.add_cells(&known.iter().map(|(column, cell)| (column, cell.clone())).collect::<Vec<_>>())
}

/// An owner or a branch may be an object with a name, and `after` a list.
fn cell(value: &RawValue) -> Option<String> {
    let text = match from_str(value.get()).ok()? {
        Value::String(text) => text,
        // As it is written, so that the branch 1.10 does not become 1.1.
        Value::Number(_) => value.get().into(),
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","),
        other => ["login", "full_path", "name"].iter().find_map(|key| other[key].as_str())?.into(),
    };
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
