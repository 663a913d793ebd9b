//! The phases of a run, and the commands that a campaign gives them.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, value::MapAccessDeserializer},
};

use crate::{host::Host, units::Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    OnlyIf,
    Setup,
    Baseline,
    MustFailBefore,
    Script,
    Verify,
    /// No key of a campaign.
    Recipe,
}

impl Phase {
    pub const ALL: [Self; 6] =
        [Self::OnlyIf, Self::Setup, Self::Baseline, Self::MustFailBefore, Self::Script, Self::Verify];
    /// What a patch must pass.
    pub const CHECKS: [Self; 2] = [Self::MustFailBefore, Self::Verify];
}

crate::status::shown_as_stored!(Phase);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Command {
    pub run: String,
    pub timeout: Span,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<Host>,
}

/// Commands that run in order until one fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Commands(pub Vec<Command>);

pub const DEFAULT_TIMEOUT: Span = Span::seconds(15 * 60);
/// Linux refuses a single argument of 128 KiB.
pub const LONGEST_COMMAND: usize = 100_000;

impl Commands {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Timed {
    run: Commands,
    timeout: Option<Span>,
    #[serde(default)]
    allow_hosts: Vec<Host>,
}

impl<'de> Deserialize<'de> for Commands {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Forms)
    }
}

// Not `untagged`, which would hide the error inside a map.
struct Forms;

impl<'de> de::Visitor<'de> for Forms {
    type Value = Commands;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a command, a list of commands, or { run, timeout, allow_hosts } (put quotes around a command such as \"true\")")
    }

    fn visit_str<E: de::Error>(self, run: &str) -> Result<Commands, E> {
        if run.trim().is_empty() {
            return Err(E::custom("the command is empty"));
        }
        if run.len() > LONGEST_COMMAND || run.contains('\0') {
            return Err(E::custom("a command is at most 100,000 bytes, without NUL; put a long script under `files`"));
        }
        Ok(Commands(vec![Command { run: run.to_owned(), timeout: DEFAULT_TIMEOUT, allow_hosts: Vec::new() }]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Commands, A::Error> {
        let mut all = Vec::new();
        while let Some(Commands(more)) = list.next_element()? {
            all.extend(more);
        }
        Ok(Commands(all))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Commands, A::Error> {
        let Timed { mut run, timeout, allow_hosts } = Timed::deserialize(MapAccessDeserializer::new(map))?;
        for command in &mut run.0 {
            command.timeout = timeout.unwrap_or(command.timeout);
            command.allow_hosts.extend(allow_hosts.iter().cloned());
        }
        Ok(run)
    }
}

impl JsonSchema for Commands {
    fn schema_name() -> Cow<'static, str> {
        "Commands".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let text = json_schema!({"type": "string", "minLength": 1});
        let timed = json_schema!({
            "type": "object",
            "properties": {
                "run": {"anyOf": [text, {"type": "array", "items": text}]},
                "timeout": generator.subschema_for::<Span>(),
                "allow_hosts": generator.subschema_for::<Vec<Host>>(),
            },
            "required": ["run"],
            "additionalProperties": false,
        });
        json_schema!({"anyOf": [text, timed, {"type": "array", "items": {"anyOf": [text, timed]}}]})
    }
}
