//! Lists of repositories, and addresses as people write them.

use std::path::Path;

use anyhow::{Context, Result};
use muster_proto::{
    repo::{Entry, Repo},
    template::variable_name,
};

use super::{Source, resolve, table};

/// What exports call the address, best first.
const ADDRESS_COLUMNS: &[&str] = &[
    "clone_url",
    "http_url_to_repo",
    "url",
    "repo_url",
    "repository_url",
    "ssh_url",
    "html_url",
    "web_url",
    "repo",
    "repository",
];

pub fn read_list(path: &Path) -> Result<Vec<Repo>> {
    let list = Source::read(path)?;
    if path.extension().is_some_and(|extension| extension == "json") {
        #[derive(serde::Deserialize)]
        struct Reported {
            source: Entry<Repo>,
        }
        let reported: Vec<Reported> = serde_json::from_str(&list.text)
            .with_context(|| format!("{} is not a report's findings.json", path.display()))?;
        return Ok(reported.into_iter().map(|entry| Repo { after: Vec::new(), ..entry.source.0 }).collect());
    }
    // In a plain list, a line such as `repo` is a folder.
    let is_table = path.extension().is_some_and(|it| ["csv", "tsv"].iter().any(|known| it.eq_ignore_ascii_case(known)));
    let is_head = |names: &[String]| is_table && names.iter().any(|name| ADDRESS_COLUMNS.contains(&name.as_str()));
    let entries: Vec<(usize, Repo)> = match table::read(&list, is_head)? {
        Some(rows) => rows.into_iter().map(|(line, cells)| (line, from_cells(&cells))).collect(),
        None => {
            let text = list.text.replace("\r\n", "\n");
            let lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.split(" #").next().unwrap_or(line).trim()));
            let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
            lines.map(|(number, line)| (number, line.to_owned().into())).collect()
        }
    };
    let checked = |repo: Repo| {
        if !repo.is_path() && repo.url.contains([' ', '\t', ',', ';', '"']) {
            return Err("write one address on each line, or give a .csv with a `url` column".into());
        }
        repo.check().and_then(|()| anchored(repo, list.folder()))
    };
    entries
        .into_iter()
        .map(|(line, repo)| checked(repo).map_err(|problem| list.error(Some(line), "", &problem)))
        .collect()
}

fn from_cells(cells: &[(String, String)]) -> Repo {
    let cell = |wanted: &str| {
        cells
            .iter()
            .find(|(name, cell)| variable_name(name) == wanted && !cell.is_empty())
            .map(|(_, cell)| cell.clone())
    };
    Repo { git_ref: cell("ref"), ..ADDRESS_COLUMNS.iter().find_map(|name| cell(name)).unwrap_or_default().into() }
}

/// Makes a path absolute, and keeps what was written as the repository's name.
pub fn anchored(mut repo: Repo, folder: &Path) -> Result<Repo, String> {
    repo.url = repo.url.trim().to_owned();
    if repo.url.is_empty() || !repo.is_path() {
        return Ok(repo);
    }
    let start = repo.url.split_once('/').filter(|(_, name)| !name.is_empty()).map(|(start, _)| start);
    if let Some(start) = start.filter(|start| !matches!(*start, "" | "~") && !folder.join(start).exists()) {
        return Err(format!(
            "{} is read as a path, and there is no folder {start:?}. For a repository on a forge, write its whole \
             address, such as https://git.example.com/owner/name",
            repo.url
        ));
    }
    let url = resolve(folder, repo.url.as_ref()).to_string_lossy().into_owned();
    Ok(Repo { name: repo.name.or(Some(repo.url)), url, ..repo })
}
