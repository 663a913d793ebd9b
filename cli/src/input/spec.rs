//! Loads `campaign.yaml`, and brings in the files that it names.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::{Context, Result, bail};
use muster_proto::{
    ids::TaskId,
    phase::{Commands, Phase},
    repo::{Entry, Repo},
    row::Tasks,
    spec::{File, MOST_REPOS, Spec},
    units::Blob,
};

use serde::de::DeserializeOwned;

use super::{
    Source, read_bounded,
    repos::{anchored, read_list},
    resolve, rows,
};

pub fn load(path: &Path) -> Result<(Spec, Source)> {
    let source = Source::read(path)?;
    let mut spec: Spec = parse(&source)?;
    if let Some(Tasks::File { file }) = &spec.tasks {
        spec.tasks = Some(Tasks::Rows(rows::read(&resolve(source.folder(), file.as_ref()))?));
    }
    spec.list_rows().map_err(|invalid| source.invalid(&invalid))?;
    let own = [&spec.only_if, &spec.setup, &spec.baseline, &spec.must_fail_before, &spec.script, &spec.verify];
    let profiles = spec.profiles.iter().flat_map(|profile| Phase::ALL.map(|phase| profile.commands(phase))).flatten();
    check_negations(&source, own.into_iter().chain(profiles).chain(rows::commands(spec.repos.iter().map(|it| &it.0))))?;
    let mut repos = Vec::new();
    for Entry(repo) in spec.repos {
        match &repo.file {
            Some(list) => repos.extend(read_list(&resolve(source.folder(), list.as_ref()))?),
            None => {
                repos.push(anchored(repo, source.folder()).map_err(|problem| source.error(None, "repos", &problem))?)
            }
        }
    }
    spec.repos = repos.into_iter().map(Entry).collect();
    let mut files = Vec::new();
    for Entry(file) in spec.files {
        match file.content {
            Some(_) => files.push(file),
            None => {
                let (path, name) = (resolve(source.folder(), file.name.as_ref()), Path::new(&file.name).file_name());
                let read = read_files(&path, &name.unwrap_or_default().to_string_lossy(), &mut files);
                read.map_err(|error| source.error(None, "files", &format!("{error:#}")))?;
            }
        }
    }
    spec.files = files.into_iter().map(Entry).collect();
    for plugin in &mut spec.plugins {
        if let Some(manifest) = &plugin.0.file {
            *plugin = parse(&Source::read(&resolve(source.folder(), manifest.as_ref()))?)?;
        }
    }
    Ok((spec, source))
}

pub(super) fn parse<T: DeserializeOwned>(source: &Source) -> Result<T> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        reject_unsupported_tags: true,
        budget: serde_saphyr::budget! { max_nodes: MOST_REPOS * 12, max_events: MOST_REPOS * 16 },
    };
    let mut track = serde_path_to_error::Track::new();
    let read = serde_saphyr::with_deserializer_from_str_with_options(&source.text, options, |yaml| {
        serde::Deserialize::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    read.map_err(|error| {
        let message = error.to_string();
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        source.error(error.location().map(|place| place.line() as usize), &track.path().to_string(), problem)
    })
}

/// YAML reads the `!` of `verify: ! grep …` as a tag, which would turn the check into its opposite.
pub(super) fn check_negations<'a>(source: &Source, phases: impl Iterator<Item = &'a Commands>) -> Result<()> {
    let commands: Vec<&str> = phases.flat_map(|phase| &phase.0).map(|command| command.run.as_str()).collect();
    let is_command = |rest: &str| {
        let rest = rest.trim();
        !rest.is_empty() && commands.iter().any(|command| rest.starts_with(command) || command.starts_with(rest))
    };
    let is_tag =
        |line: &str, at: usize| line[..at].trim_end().ends_with([':', '-', '[', ',']) && is_command(&line[at + 1..]);
    match source.text.lines().position(|line| line.match_indices("! ").any(|(at, _)| is_tag(line, at))) {
        Some(index) => Err(source.error(
            Some(index + 1),
            "",
            "YAML drops a `!` at the start of a value: put the command in quotes",
        )),
        None => Ok(()),
    }
}

/// A file goes by its last name; a folder's files by the folder's last name and their path in it.
fn read_files(path: &Path, name: &str, files: &mut Vec<File>) -> Result<()> {
    if files.len() >= 10_000 || name.len() > 1024 {
        bail!("there are over 10,000 files, or they are nested too deeply");
    }
    if !path.is_dir() {
        files.push(File { name: name.to_owned(), content: Some(Blob(read_bounded(path)?)) });
        return Ok(());
    }
    for entry in path.read_dir().with_context(|| format!("{} cannot be read", path.display()))? {
        let entry = entry?;
        if entry.file_name() != ".git" && entry.file_name() != "__pycache__" {
            read_files(
                &entry.path(),
                format!("{name}/{}", entry.file_name().to_string_lossy()).trim_start_matches('/'),
                files,
            )?;
        }
    }
    Ok(())
}

/// Keeps the repositories that `--repo` and `--limit` choose, and those that they come after.
pub fn narrow(spec: &mut Spec, named: &[String], limit: Option<usize>) -> Result<()> {
    let all: Vec<Repo> = spec.repos.iter().map(|entry| entry.0.clone()).collect();
    let mut chosen = if named.is_empty() { all.clone() } else { Vec::new() };
    for text in named {
        let own = anchored(text.clone().into(), Path::new(""));
        let is_meant =
            |repo: &&Repo| repo.answers_to(text) || own.as_ref().is_ok_and(|own| repo.identity().0 == own.identity().0);
        let listed: Vec<Repo> = all.iter().filter(is_meant).cloned().collect();
        if listed.is_empty() {
            Repo::from(text.clone()).check().map_err(anyhow::Error::msg)?;
            let own = own.map_err(|problem| anyhow::anyhow!("--repo {problem}"))?;
            if own.is_path() && !Path::new(&own.url).exists() {
                bail!("--repo {text}: the campaign lists no such repository, and there is no such folder");
            }
            chosen.push(own);
        }
        chosen.extend(listed);
    }
    let mut seen = HashSet::new();
    chosen.retain(|repo| seen.insert(TaskId::of(&spec.name, repo)));
    chosen.truncate(limit.unwrap_or(usize::MAX));
    keep(spec, chosen);
    Ok(())
}

/// Leaves only `chosen`, and those that they come after.
pub fn keep(spec: &mut Spec, mut chosen: Vec<Repo>) {
    let all: Vec<Repo> = spec.repos.drain(..).map(|entry| entry.0).collect();
    let mut seen: HashSet<TaskId> = chosen.iter().map(|repo| TaskId::of(&spec.name, repo)).collect();
    let mut is_new = |repo: &Repo| seen.insert(TaskId::of(&spec.name, repo));
    let mut named: HashMap<String, Vec<&Repo>> = HashMap::new();
    for repo in &all {
        repo.aliases().into_iter().for_each(|alias| named.entry(alias).or_default().push(repo));
    }
    let mut next = 0;
    while let Some(after) = chosen.get(next).map(|repo| repo.after.clone()) {
        let earlier = after.iter().filter_map(|name| named.get(name.trim_end_matches('/'))).flatten();
        chosen.extend(earlier.filter(|repo| is_new(repo)).map(|repo| (*repo).clone()));
        next += 1;
    }
    spec.repos = chosen.into_iter().map(Entry).collect();
}
