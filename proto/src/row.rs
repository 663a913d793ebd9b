//! `tasks`: work that differs by row.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{
        self, Error,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use crate::{
    phase::{Commands, LONGEST_COMMAND, Phase},
    repo::Repo,
    template::variable_name,
};

/// The columns that are no variables.
const OWN_COLUMNS: [&str; 8] = ["id", "repo", "ref", "path", "after", "instruction", "verify", "must_fail_before"];

/// What one row adds to its repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    pub id: String,
    pub variables: BTreeMap<String, String>,
    /// These three take the place of the campaign's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub must_fail_before: Option<Commands>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Commands>,
}

impl Row {
    pub fn commands(&self, phase: Phase) -> Option<&Commands> {
        match phase {
            Phase::MustFailBefore => self.must_fail_before.as_ref(),
            Phase::Verify => self.verify.as_ref(),
            _ => None,
        }
        .filter(|commands| !commands.is_empty())
    }

    /// The variables of a table with these headings.
    pub fn variables_under<'a>(mut headings: impl Iterator<Item = &'a String>) -> Result<Vec<String>, String> {
        let mut seen = BTreeSet::new();
        headings.try_for_each(|heading| name_column(heading, &mut seen).map(drop))?;
        Ok(seen.into_iter().filter(|name| !OWN_COLUMNS.contains(&name.as_str())).collect())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.id.is_empty() || self.id.len() > 200 || self.id.contains(char::is_control) {
            return Err("a row needs an `id` of 1 to 200 bytes, on one line".into());
        }
        let size: usize = self.variables.iter().map(|(name, value)| name.len() + value.len()).sum();
        if size >= LONGEST_COMMAND || self.variables.values().any(|value| value.contains('\0')) {
            return Err(format!("the variables of {} are over 100,000 bytes, or hold a NUL", self.id));
        }
        match self.variables.keys().find(|name| name.is_empty() || variable_name(name) != **name) {
            Some(name) => Err(format!("{name:?} is not a variable's name: use a to z, digits and `_`")),
            None => Ok(()),
        }
    }
}

fn name_column(heading: &str, seen: &mut BTreeSet<String>) -> Result<String, String> {
    let name = variable_name(heading);
    if name.is_empty() || seen.len() >= 500 || !seen.insert(name.clone()) {
        let problem = "a row has at most 500 columns, each with a name of its own in Latin letters or digits";
        return Err(format!("the column {heading:?} cannot be used: {problem}"));
    }
    Ok(name)
}

impl Repo {
    /// A row's variables, with `id` and `repo`. There are none without a row.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.row.iter().flat_map(|row| {
            let own = row.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            own.chain([("id", row.id.as_str()), ("repo", self.given())])
        })
    }

    pub fn variable(&self, wanted: &str) -> Option<&str> {
        self.variables().find_map(|(name, value)| (name == wanted).then_some(value))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Tasks {
    File { file: String },
    Rows(Vec<Cells>),
}

/// A row as people write it: one flat map, in which every key that means nothing else is a variable.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cells(pub Repo);

impl<'de> Deserialize<'de> for Cells {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Columns)
    }
}

struct Columns;

impl<'de> de::Visitor<'de> for Columns {
    type Value = Cells;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a row: a map with `id`, `repo` and any variables")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Cells, A::Error> {
        let (mut repo, mut row, mut seen) = (Repo::default(), Row::default(), BTreeSet::new());
        while let Some(column) = map.next_key::<String>()? {
            let name = name_column(&column, &mut seen).map_err(A::Error::custom)?;
            let mut text = || {
                let cell = map.next_value::<Option<String>>()?.unwrap_or_default();
                Ok::<_, A::Error>(Some(cell.replace("\r\n", "\n").trim().to_owned()).filter(|text| !text.is_empty()))
            };
            match name.as_str() {
                "id" => row.id = text()?.unwrap_or_default(),
                "repo" => repo.url = text()?.unwrap_or_default(),
                "ref" => repo.git_ref = text()?,
                "path" => repo.path = text()?,
                "after" => {
                    repo.after = text()?.iter().flat_map(|ids| ids.split(',')).map(|id| id.trim().into()).collect()
                }
                "instruction" => row.instruction = text()?,
                "verify" => row.verify = map.next_value()?,
                "must_fail_before" => row.must_fail_before = map.next_value()?,
                _ => drop(row.variables.insert(name, text()?.unwrap_or_default())),
            }
        }
        if repo.url.is_empty() {
            return Err(A::Error::custom("a row needs a `repo`"));
        }
        repo.row = Some(Box::new(row));
        repo.check().map(|()| Cells(repo)).map_err(A::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Tasks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Forms)
    }
}

struct Forms;

impl<'de> de::Visitor<'de> for Forms {
    type Value = Tasks;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("{ file: NAME }, or a list of rows")
    }

    fn visit_str<E>(self, file: &str) -> Result<Tasks, E> {
        Ok(Tasks::File { file: file.to_owned() })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Tasks, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Tasks::Rows)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Tasks, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Named {
            file: String,
        }
        Named::deserialize(MapAccessDeserializer::new(map)).map(|Named { file }| Tasks::File { file })
    }
}

impl JsonSchema for Tasks {
    fn schema_name() -> Cow<'static, str> {
        "Tasks".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let commands = generator.subschema_for::<Commands>();
        json_schema!({"type": "array", "items": {
            "type": "object",
            "properties": {"verify": commands, "must_fail_before": commands},
            "required": ["id", "repo"],
            "additionalProperties": {"type": "string"},
        }})
    }
}
