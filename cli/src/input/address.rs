//! A repository's address as people write it: a URL, a path, or `owner/name` on their forge.

use std::{cell::OnceCell, collections::BTreeMap, path::Path};

use muster_proto::{forge::ForgeConfig, repo::Repo};

use super::{config, resolve};
use crate::args::Global;

/// The config's forges, or why they are unknown. They are read when an address first needs them.
pub struct Forges<'a> {
    read: Box<dyn Fn() -> Result<BTreeMap<String, ForgeConfig>, String> + 'a>,
    all: OnceCell<Result<BTreeMap<String, ForgeConfig>, String>>,
}

impl<'a> Forges<'a> {
    pub fn new(global: &'a Global) -> Self {
        let read = || {
            let forges = config::plain(global).map_err(|error| format!("{error:#}"))?.forges;
            if forges.is_empty() && global.server.is_some() {
                return Err("this command cannot see the coordinator's forges, and no muster.toml here has one".into());
            }
            Ok(forges)
        };
        Self { read: Box::new(read), all: OnceCell::new() }
    }

    #[cfg(test)]
    pub fn of(config: &'a str) -> Self {
        Self { read: Box::new(|| Ok(toml::from_str(config).unwrap())), all: OnceCell::new() }
    }

    /// The address of `owner/name` on the only forge, or of `host/owner/name` on the forge at that host.
    fn address(&self, written: &str) -> Result<String, String> {
        let forges = self.all.get_or_init(&self.read).as_ref().map_err(Clone::clone)?;
        if let Some(address) = forges.values().find_map(|forge| forge.address_with_host(written)) {
            return Ok(address);
        }
        match Vec::from_iter(forges)[..] {
            [] => Err("muster.toml has no `[forges.NAME]` to look on".into()),
            [(name, forge)] => forge.address(written).ok_or(format!("it is no `owner/name` on the forge `{name}`")),
            _ => {
                let names: Vec<&str> = forges.keys().map(String::as_str).collect();
                Err(format!("muster.toml has several forges that it could be on ({})", names.join(", ")))
            }
        }
    }
}

/// Makes the address whole, and keeps what was written as the repository's name. A path starts at `folder`.
pub fn anchored(mut repo: Repo, folder: &Path, forges: &Forges) -> Result<Repo, String> {
    repo.url = repo.url.trim().to_owned();
    if repo.url.is_empty() || !repo.is_path() {
        return Ok(repo);
    }
    let written = &repo.url;
    let path = || resolve(folder, written.as_ref()).to_string_lossy().into_owned();
    let start = written.split_once('/').filter(|(_, name)| !name.is_empty()).map(|(start, _)| start);
    let url = match start.filter(|start| !matches!(*start, "" | "~" | "." | "..") && !folder.join(written).exists()) {
        None => path(),
        Some(start) => match forges.address(written) {
            Ok(address) => address,
            // A checkout that is missing among others fails its own task, and not the campaign.
            Err(_) if folder.join(start).exists() => path(),
            Err(cause) => {
                return Err(format!(
                    "{written} is not a folder here, and {cause}. For a repository on a forge, write its whole address, \
                     such as https://git.example.com/owner/name"
                ));
            }
        },
    };
    Ok(Repo { name: repo.name.or(Some(repo.url)), url, ..repo })
}
