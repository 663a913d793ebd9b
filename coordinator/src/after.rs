//! Turns the names in each repository's `after` into places in the list, and refuses a cycle.

use std::collections::HashMap;

use muster_proto::{ids::TaskId, repo::Repo, spec::Invalid};

/// For each of `repos`, the places of those that it waits for.
pub fn resolve(repos: &[(TaskId, Repo)]) -> Result<Vec<Vec<usize>>, Invalid> {
    let mut after = vec![Vec::new(); repos.len()];
    let names = repos.iter().flat_map(|(_, repo)| &repo.after);
    let mut found: HashMap<&str, Vec<usize>> = names.map(|name| (name.trim_end_matches('/'), Vec::new())).collect();
    if found.is_empty() {
        return Ok(after);
    }
    for (place, (_, repo)) in repos.iter().enumerate() {
        for alias in repo.aliases() {
            if let Some(places) = found.get_mut(&*alias).filter(|places| places.last() != Some(&place)) {
                places.push(place);
            }
        }
    }
    let mut links = 0;
    for (place, (_, repo)) in repos.iter().enumerate() {
        for name in &repo.after {
            let others = &found[name.trim_end_matches('/')];
            if others.is_empty() {
                return Err(Invalid::new("repos", format!("{repo} comes `after` {name:?}, which is not listed")));
            }
            after[place].extend(others);
            links += others.len();
            Invalid::unless(links <= 1_000_000, "repos", "`after` makes over a million links")?;
        }
    }
    let stuck: Vec<String> = never_free(&after).into_iter().take(5).map(|place| repos[place].1.to_string()).collect();
    let problem = format!("`after` makes a cycle, so these could never start: {}", stuck.join(", "));
    Invalid::unless(stuck.is_empty(), "repos", &problem)?;
    Ok(after)
}

/// The places that are in a cycle, or wait for one.
fn never_free(after: &[Vec<usize>]) -> Vec<usize> {
    let mut followers = vec![Vec::new(); after.len()];
    for (place, earlier) in after.iter().enumerate() {
        earlier.iter().for_each(|other| followers[*other].push(place));
    }
    let mut waiting: Vec<usize> = after.iter().map(Vec::len).collect();
    let mut free: Vec<usize> = (0..after.len()).filter(|place| waiting[*place] == 0).collect();
    while let Some(place) = free.pop() {
        for &follower in &followers[place] {
            waiting[follower] -= 1;
            if waiting[follower] == 0 {
                free.push(follower);
            }
        }
    }
    (0..after.len()).filter(|place| waiting[*place] > 0).collect()
}
