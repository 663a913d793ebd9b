//! The built-in tools. A type's doc comment is what the model reads, and the same type checks the arguments.

use std::{
    num::{NonZeroU32, NonZeroU64},
    sync::LazyLock,
};

use muster_proto::event::Severity;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::model::Tool;

macro_rules! tools {
    ($($(#[$doc:meta])* $name:literal => $arguments:ident { $($(#[$about:meta])* $field:ident: $kind:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Serialize, Deserialize, JsonSchema)]
            #[serde(deny_unknown_fields)]
            pub struct $arguments { $($(#[$about])* pub $field: $kind,)* }
        )*

        #[derive(Serialize)]
        #[serde(untagged)]
        pub enum Builtin {
            $($arguments($arguments)),*
        }

        /// Always in the same order, for the providers' caches.
        pub static ALL: LazyLock<Vec<Tool>> = LazyLock::new(|| vec![$(describe::<$arguments>($name)),*]);

        pub fn check(name: &str, arguments: Value) -> Result<Builtin, String> {
            match name {
                $($name => typed(arguments).map(Builtin::$arguments),)*
                _ => Err("there is no such tool".into()),
            }
        }
    };
}

tools! {
    /// List the files under a folder, to see the layout. Not for finding where something is: use search_code.
    /// Example: {"path": "src"}
    "list_files" => ListFiles {
        #[serde(default)]
        path: String,
    }
    /// Read a text file before you rewrite it, or a long output as output:N. Each line comes after its number and a tab,
    /// which are not in the file. Not needed for lines that you have seen. Example: {"path": "a.py", "offset": 40, "limit": 30}
    "read_file" => ReadFile {
        path: String,
        /// The first line, from 1.
        offset: Option<NonZeroU32>,
        limit: Option<NonZeroU32>,
    }
    /// Find the lines that match a regular expression, as path:line:text. Not for file names: use list_files.
    /// Example: {"pattern": "utcnow\\(", "glob": "*.py"}
    "search_code" => SearchCode {
        pattern: String,
        /// A folder or a file.
        #[serde(default)]
        path: String,
        glob: Option<String>,
    }
    /// Replace exact text in a file; line ends and encoding are kept. Not for one pattern in many files, where a command is
    /// cheaper. Example: {"path": "a.py", "old": "x = 1", "new": "x = 2"}
    "edit_file" => EditFile {
        path: String,
        /// Must occur exactly once, unless `all` is true.
        old: String,
        new: String,
        #[serde(default)]
        all: bool,
    }
    /// Make a new file, or replace the whole of one. Not for changing a part: use edit_file.
    /// Example: {"path": "a.py", "content": "x = 1\n"}
    "write_file" => WriteFile {
        path: String,
        content: String,
    }
    /// Run a command in a fresh shell, to test or to change many files. Not for anything that needs input, or a host not listed for you.
    /// Example: {"command": "python -m pytest -q tests/test_a.py"}
    "run_command" => RunCommand {
        command: String,
        timeout_seconds: Option<NonZeroU64>,
    }
    /// Show the patch so far, to see what a command or a script changed. Not needed after edit_file. Example: {}
    "git_diff" => GitDiff {}
    /// Run the task's checks here, to see what still fails. Not needed just before you finish. Example: {}
    "run_checks" => RunChecks {}
    /// Record your plan and decisions in a long task; they are kept when old turns are removed. Not for a task of a few steps.
    /// Example: {"plan": ["fix the callers", "run the tests"], "decisions": ["keep the old name as an alias"]}
    "update_plan" => UpdatePlan {
        plan: Vec<String>,
        #[serde(default)]
        decisions: Vec<String>,
    }
    /// Undo all changes since a checkpoint; 0 is the start. Call it alone, after a wrong turn. Not for one bad edit.
    /// Example: {"checkpoint": 2}
    "roll_back" => RollBack {
        checkpoint: usize,
    }
    /// Ask a person when the task is ambiguous and a wrong guess would do harm. It can take hours. Not for what you can look up.
    /// Example: {"question": "Are the two Config classes both meant?"}
    "ask_person" => AskPerson {
        question: String,
    }
    /// End as a failure when the task cannot be done here. Not when it is done, or does not apply.
    /// Example: {"reason": "the library has no replacement for this call"}
    "give_up" => GiveUp {
        reason: String,
    }
    /// Run your recipe on every example. If it is accepted you are done; if not, you are told what differs.
    /// Example: {"script": "#!/bin/sh\n..."}
    "submit_recipe" => SubmitRecipe {
        script: String,
    }
    /// Record one finding, with the lines that show it. Not for guesses, or for saying that there is none.
    /// Example: {"path": "db.py", "first_line": 12, "last_line": 14, "severity": "error", "title": "SQL built from input", "detail": "..."}
    "report_finding" => ReportFinding {
        path: String,
        first_line: NonZeroU32,
        last_line: NonZeroU32,
        severity: Severity,
        title: String,
        detail: String,
    }
}

/// Only the plainest of JSON Schema, which every provider takes.
pub fn describe<T: JsonSchema>(name: &str) -> Tool {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    let mut parameters = json!({"type": "object", "properties": {}});
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let plain = &mut parameters["properties"][key];
        plain["type"] = property["type"].get(0).unwrap_or(&property["type"]).clone();
        for field in ["description", "items", "enum"].into_iter().filter(|field| property.get(field).is_some()) {
            plain[field] = property[field].clone();
        }
    }
    if let Some(required) = schema.get("required") {
        parameters["required"] = required.clone();
    }
    Tool::new(name, &schema["description"].as_str().unwrap_or_default().replace('\n', " "), &parameters)
}

fn typed<T: DeserializeOwned>(mut arguments: Value) -> Result<T, String> {
    arguments.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    serde_path_to_error::deserialize(arguments).map_err(|error| format!("bad arguments: {error}"))
}
