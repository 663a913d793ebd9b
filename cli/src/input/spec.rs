//! Loads `campaign.yaml`, and brings in the files that it names.

use std::path::Path;

use anyhow::{Context, Result, bail};
use muster_proto::{
    phase::{Commands, Phase},
    repo::{Entry, Repo},
    row::{Cells, Tasks},
    spec::{File, MOST_REPOS, Spec},
    units::Blob,
};
use serde::de::DeserializeOwned;

use super::{
    Source,
    address::{Forges, anchored},
    list, read_bounded, resolve, rows,
    variables::{Used, read_look_alikes},
};
use crate::{args::Global, output::note};

/// Any `models` take the place of the file's own.
pub fn load(global: &Global, path: &Path, models: &[String]) -> Result<(Spec, Source)> {
    let source = Source::read(path)?;
    let mut spec: Spec = parse(&source)?;
    if !models.is_empty() {
        spec.model = models.to_vec();
    }
    for files in spec.profiles.iter_mut().map(|profile| &mut profile.files).chain([&mut spec.files]) {
        let read = with_contents(std::mem::take(files), source.folder());
        *files = read.map_err(|error| source.error(None, "files", &format!("{error:#}")))?;
    }
    for plugin in &mut spec.plugins {
        if let Some(manifest) = &plugin.0.file {
            *plugin = parse(&Source::read(&resolve(source.folder(), manifest.as_ref()))?)?;
        }
    }
    let forges = Forges::new(global);
    if let Some(tasks) = spec.tasks.take() {
        let rows = read_tasks(tasks, Used::by(&spec)?, &source, &forges)?;
        spec.tasks = Some(Tasks::Rows(rows.into_iter().map(Cells).collect()));
    }
    spec.list_rows().map_err(|invalid| source.invalid(&invalid))?;
    let own = [&spec.only_if, &spec.setup, &spec.baseline, &spec.must_fail_before, &spec.script, &spec.verify];
    let profiles = spec.profiles.iter().flat_map(|profile| Phase::ALL.map(|phase| profile.commands(phase))).flatten();
    check_negations(&source, own.into_iter().chain(profiles).chain(rows::commands(spec.repos.iter().map(|it| &it.0))))?;
    let mut repos = Vec::with_capacity(spec.repos.len());
    for Entry(repo) in spec.repos {
        match &repo.file {
            Some(file) => {
                let (listed, remark) = list::read(&resolve(source.folder(), file.as_ref()), &forges)?;
                remark.into_iter().for_each(note);
                repos.extend(listed.into_iter().map(Entry));
            }
            None => {
                let whole = anchored(repo, source.folder(), &forges);
                repos.push(Entry(whole.map_err(|problem| source.error(None, "repos", &problem))?));
            }
        }
    }
    spec.repos = repos;
    Ok((spec, source))
}

fn read_tasks(tasks: Tasks, mut used: Used, source: &Source, forges: &Forges) -> Result<Vec<Repo>> {
    let mut repos = match tasks {
        Tasks::File { file } => rows::read(&resolve(source.folder(), file.as_ref()), &mut used, forges)?,
        Tasks::Rows(rows) => rows.into_iter().map(|row| row.0).inspect(|repo| used.add_row(repo)).collect(),
    };
    let remark = read_look_alikes(&mut repos, &used).map_err(|problem| source.error(None, "tasks", &problem))?;
    remark.into_iter().for_each(|remark| note(format!("Of the columns of `tasks`, {remark}")));
    Ok(repos)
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

fn with_contents(named: Vec<Entry<File>>, folder: &Path) -> Result<Vec<Entry<File>>> {
    let mut files = Vec::new();
    for Entry(file) in named {
        match file.content {
            Some(_) => files.push(file),
            None => {
                let name = Path::new(&file.name).file_name().unwrap_or_default().to_string_lossy();
                read_files(&resolve(folder, file.name.as_ref()), &name, &mut files)?;
            }
        }
    }
    Ok(files.into_iter().map(Entry).collect())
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
