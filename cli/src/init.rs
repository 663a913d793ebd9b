//! `muster init`.

use std::{
    fs::File,
    io::{ErrorKind, Write},
};

use anyhow::{Context, Result};

use crate::{Exit, args::Global, output};

const TEMPLATES: [(&str, &str); 2] = [
    ("campaign.yaml", include_str!("../templates/campaign.yaml")),
    ("muster.toml", include_str!("../templates/muster.toml")),
];

pub fn init(global: &Global) -> Result<Exit> {
    let mut results = serde_json::Map::new();
    for (name, text) in TEMPLATES {
        let result = match File::create_new(name).and_then(|mut file| file.write_all(text.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => "kept",
            written => written.map(|()| "written").with_context(|| format!("{name} cannot be written"))?,
        };
        if !global.json {
            output::say(format!("{name}: {result}"));
        }
        results.insert(name.into(), result.into());
    }
    match global.json {
        true => output::json(&results)?,
        false => output::say(
            "Edit campaign.yaml, check it with `muster doctor`, and then `muster run campaign.yaml --model provider/name`.",
        ),
    }
    Ok(Exit::Good)
}
