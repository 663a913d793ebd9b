//! `muster init`.

use std::{
    fs::File,
    io::{ErrorKind, Write},
};

use anyhow::{Context, Result};

use crate::{Exit, args::Global, output};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Language {
    Python,
    Node,
    Go,
    Rust,
    Maven,
    Gradle,
}

/// Python and Node come last, since projects in other languages often have their files too.
const PROFILES: [(Language, &str); 6] = [
    (Language::Go, include_str!("../templates/profiles/go.yaml")),
    (Language::Rust, include_str!("../templates/profiles/rust.yaml")),
    (Language::Maven, include_str!("../templates/profiles/maven.yaml")),
    (Language::Gradle, include_str!("../templates/profiles/gradle.yaml")),
    (Language::Python, include_str!("../templates/profiles/python.yaml")),
    (Language::Node, include_str!("../templates/profiles/node.yaml")),
];

/// An empty list of `languages` means all of them.
pub fn init(global: &Global, languages: Option<Vec<Language>>) -> Result<Exit> {
    let campaign = languages.map_or(include_str!("../templates/campaign.yaml").to_owned(), |wanted| {
        let chosen = PROFILES.iter().filter(|(language, _)| wanted.is_empty() || wanted.contains(language));
        chosen.fold(include_str!("../templates/mixed.yaml").to_owned(), |text, (_, profile)| text + profile)
    });
    let mut results = serde_json::Map::new();
    for (name, text) in [("campaign.yaml", &*campaign), ("muster.toml", include_str!("../templates/muster.toml"))] {
        let result = match File::create_new(name).and_then(|mut file| file.write_all(text.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => "kept",
            written => written.map(|()| "written").with_context(|| format!("{name} cannot be written"))?,
        };
        if !global.json {
            output::say(format!("{name}: {result}"));
        }
        results.insert(name.into(), result.into());
    }
    let advice = "Edit campaign.yaml, check it with `muster doctor`, and then `muster run campaign.yaml --model provider/name`.\n\
                  For repositories in several languages, start from `muster init --profiles`.";
    output::report(global, &results, || output::say(advice))?;
    Ok(Exit::Good)
}
