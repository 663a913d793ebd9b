//! Which of the rows' variables a campaign uses, and what the others mean.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::{repo::Repo, spec::Spec, template};

use super::columns::{self, Column, Meaning};

type Field = fn(&mut Repo) -> &mut Option<String>;

/// The variables that some text of the campaign names, as `{{ name }}` or as `TASK_NAME`.
#[derive(Default)]
pub struct Used(BTreeSet<String>);

impl Used {
    /// By its keys and its files. Its rows are added as they are read.
    pub fn by(spec: &Spec) -> serde_json::Result<Self> {
        let mut used = Self::default();
        let keys = serde_json::to_string(&Spec { files: Vec::new(), ..spec.clone() })?;
        used.0.extend(template::names(&keys));
        used.scan(&keys);
        let files = spec.files.iter().chain(spec.profiles.iter().flat_map(|profile| &profile.files));
        let contents = files.filter_map(|file| file.0.content.as_ref());
        contents.for_each(|content| used.scan(&String::from_utf8_lossy(&content.0)));
        Ok(used)
    }

    pub fn add_row(&mut self, repo: &Repo) {
        let commands = super::rows::commands([repo].into_iter()).flat_map(|commands| &commands.0);
        let instruction = repo.row.iter().flat_map(|row| &row.instruction);
        commands.map(|command| &command.run).chain(instruction).for_each(|text| self.scan(text));
    }

    fn scan(&mut self, text: &str) {
        let is_end = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let names = text.split("TASK_").skip(1).filter_map(|rest| rest.split(is_end).next());
        self.0.extend(names.map(str::to_ascii_lowercase));
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }
}

/// Reads a column such as `branch` as the `ref`, and `folder` as the `path`, unless the rows have those or the campaign
/// uses it as a variable. Gives a note on the columns that only look like such.
pub fn read_look_alikes(repos: &mut [Repo], used: &Used) -> Result<Option<String>, String> {
    let rows = repos.iter().filter_map(|repo| repo.row.as_ref());
    let filled = rows.flat_map(|row| &row.variables).filter(|(_, value)| !value.is_empty());
    let names: BTreeSet<&String> = filled.map(|(name, _)| name).collect();
    if let Some((slip, known)) =
        names.iter().filter(|it| !used.has(it)).find_map(|it| Some((it, columns::misspelt(it)?)))
    {
        return Err(format!("the column `{slip}` looks like `{known}`, and nothing uses it as a variable: rename it"));
    }
    let known = names.into_iter().filter_map(|name| Some((name.clone(), Column::named(name)?)));
    let mut unread: BTreeMap<String, Column> = known.filter(|(_, column)| column.steers()).collect();
    let fields: [(Meaning, Field); 2] = [(Meaning::Branch, |it| &mut it.git_ref), (Meaning::Folder, |it| &mut it.path)];
    for (meaning, field) in fields {
        if repos.iter_mut().any(|repo| field(repo).is_some()) {
            unread.retain(|name, column| column.meaning != meaning || !used.has(name));
            continue;
        }
        let free = unread.values().filter(|column| column.meaning == meaning && !used.has(&column.heading));
        let Some(name) = free.min_by_key(|column| column.rank).map(|column| column.heading.clone()) else { continue };
        for repo in repos.iter_mut() {
            *field(repo) = repo.variable(&name).filter(|value| !value.is_empty()).map(Into::into);
            repo.check().map_err(|problem| format!("{repo}, by its column `{name}`: {problem}"))?;
        }
        unread.remove(&name);
    }
    unread.retain(|name, column| matches!(column.meaning, Meaning::Branch | Meaning::Folder) || !used.has(name));
    Ok(columns::not_read(unread.keys()))
}
