//! Lists of repositories: lines, tables, and what the forges' own tools print.

mod json;
mod lines;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, path::Path};

use anyhow::{Result, ensure};
use muster_proto::{repo::Repo, spec::MOST_REPOS};

use super::{
    Source,
    address::{Forges, anchored},
    columns::{self, Column, Meaning},
    table,
};

/// One entry's cells that are not empty, in the columns that mean something.
type Cells<'a> = [(&'a Column, String)];

struct List<'a> {
    source: &'a Source,
    forges: &'a Forges<'a>,
    repos: Vec<Repo>,
    /// The headings of columns that steer, and had a cell that was not used.
    unread: BTreeSet<String>,
}

/// The repositories, and what the person should know of how they were read.
pub fn read(path: &Path, forges: &Forges) -> Result<(Vec<Repo>, Option<String>)> {
    let source = Source::read_lines(path)?;
    let mut list = List { source: &source, forges, repos: Vec::new(), unread: BTreeSet::new() };
    if path.extension().is_some_and(|it| it == "json") || source.text.trim_start().starts_with(['[', '{']) {
        json::read(&mut list)?;
    } else if !list.read_table()? {
        for (line, address) in lines::addresses(&source.text) {
            list.add(address.to_owned().into()).map_err(|problem| source.error(Some(line), "", &problem))?;
        }
    }
    ensure!(!list.repos.is_empty(), "{} names no repository", path.display());
    Ok((list.repos, columns::not_read(&list.unread).map(|note| format!("{}: {note}", path.display()))))
}

impl List<'_> {
    /// Returns false if the file has no row of headings.
    fn read_table(&mut self) -> Result<bool> {
        let source = self.source;
        let extension = source.path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_table = extension == "csv" || extension == "tsv";
        let is_head = |headings: &[String]| {
            let has = |meaning| headings.iter().filter_map(|it| Column::named(it)).any(|it| it.meaning == meaning);
            let is_alone = headings.len() == 1;
            // In a plain list, a line such as `repo` or `../repo` is a folder, and `#` starts a comment.
            let is_folder = || is_alone && source.folder().join(&headings[0]).exists();
            let is_plain = headings[0].contains(['#', '/']) || is_folder();
            let has_name = has(Meaning::Name) && (is_alone || has(Meaning::Owner) || has(Meaning::Branch));
            (is_table || !is_plain) && (has(Meaning::Address) || has(Meaning::FullName) || has_name)
        };
        if lines::is_printed_by_a_tool(&source.text) {
            return Ok(false);
        }
        let lines_above = if is_table { table::MOST_LINES_ABOVE } else { 0 };
        let Some((head, rows)) = table::read(source, lines_above, is_head)? else { return Ok(false) };
        let columns: Vec<_> = head.iter().map(|heading| Column::named(heading)).collect();
        if let Some(slip) = head.iter().find(|heading| columns::misspelt(heading) == Some("branch")) {
            return Err(source.error(None, "", &format!("the column {slip:?} looks like `branch`: rename it")));
        }
        for row in rows {
            let (line, cells) = row?;
            let cells: Vec<_> = cells.into_iter().filter_map(|(at, it)| Some((columns[at].as_ref()?, it))).collect();
            self.add_cells(&cells).map_err(|problem| source.error(Some(line), "", &problem))?;
        }
        Ok(true)
    }

    fn add_cells(&mut self, cells: &Cells) -> Result<(), String> {
        let best = |meaning: Meaning| {
            let all = cells.iter().filter(|(column, _)| column.meaning == meaning);
            let all = all.filter(|(_, cell)| meaning != Meaning::Address || !is_api_address(cell));
            all.min_by_key(|(column, _)| column.rank).map(|(_, cell)| cell.clone())
        };
        let mut name = best(Meaning::FullName).or(best(Meaning::Name));
        let mut url = best(Meaning::Address)
            .or_else(|| name.take())
            .ok_or("this entry has no address: give it a `url`, or `nameWithOwner` from `gh repo list --json`")?;
        if !url.contains(['/', ':']) && !self.source.folder().join(&url).exists() {
            let full_name = best(Meaning::FullName).filter(|name| name.contains('/'));
            url = full_name.or(best(Meaning::Owner).map(|owner| format!("{owner}/{url}"))).unwrap_or(url);
        }
        let path = best(Meaning::Folder).filter(|path| !is_own_path(path, &url, cells));
        let (git_ref, after) = (best(Meaning::Branch).or(best(Meaning::Revision)), best(Meaning::After));
        let is_used = |cell: &String| [&git_ref, &path, &after].iter().any(|used| used.as_ref() == Some(cell));
        let unread = cells.iter().filter(|(column, cell)| column.steers() && !is_used(cell));
        self.unread.extend(unread.map(|(column, _)| column.heading.clone()));
        let after = after.iter().flat_map(|names| names.split(',')).map(|name| name.trim().into()).collect();
        self.add(Repo { git_ref, path, name, after, ..url.into() })
    }

    fn add(&mut self, repo: Repo) -> Result<(), String> {
        // The fence around a list that was copied from Markdown.
        if repo.url.starts_with("```") {
            return Ok(());
        }
        if self.repos.len() == MOST_REPOS {
            return Err("a list has at most 200,000 repositories".into());
        }
        let may_be_folder = || repo.is_path() && super::resolve(self.source.folder(), repo.url.as_ref()).exists();
        if repo.url.contains([' ', '\t', ',', ';', '"']) && !may_be_folder() {
            return Err("write one address on each line, or give a .csv with the columns `url` and `ref`".into());
        }
        repo.check()?;
        self.repos.push(anchored(repo, self.source.folder(), self.forges)?);
        Ok(())
    }
}

/// In the answers of GitHub, Gitea and Azure DevOps, `url` is not one that git can fetch.
fn is_api_address(cell: &str) -> bool {
    let is_github = cell.contains("://api.") && cell.split('/').nth(3) == Some("repos");
    is_github || ["/api/v1/repos/", "/api/v3/repos/", "/_apis/"].iter().any(|part| cell.contains(part))
}

/// GitLab's `path` is the end of the repository's address, and that of other exports is its `owner/name`.
fn is_own_path(path: &str, url: &str, cells: &Cells) -> bool {
    let is_gitlabs = |(column, _): &(&Column, _)| {
        ["httpurltorepo", "sshurltorepo", "weburl", "pathwithnamespace"].contains(&&*columns::key(&column.heading))
    };
    let ends_it = url.trim_end_matches(".git").strip_suffix(path).is_some_and(|start| start.ends_with(['/', ':']));
    ends_it && (path.contains('/') || cells.iter().any(is_gitlabs))
}
