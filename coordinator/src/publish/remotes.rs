//! Forges and git, each set up when it is first needed, since most commands need neither.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use muster_forge::{Forge, ForgeError, Retries};
use muster_git::{ScratchRepo, ScratchRepos};
use muster_proto::config::Config;

pub struct Remotes {
    pub config: Config,
    retries: Retries,
    forges: Mutex<HashMap<String, Arc<Forge>>>,
    scratch_repos: OnceLock<ScratchRepos>,
}

impl Remotes {
    pub fn new(config: &Config, retries: Retries) -> Self {
        Self { config: config.clone(), retries, forges: Mutex::default(), scratch_repos: OnceLock::new() }
    }

    pub fn forge(&self, name: &str) -> Result<Arc<Forge>, ForgeError> {
        let mut forges = self.forges.lock().unwrap_or_else(PoisonError::into_inner);
        if !forges.contains_key(name) {
            let forge = Forge::new(&self.config, name, self.retries)
                .map_err(|invalid| ForgeError::Permanent(invalid.problem))?;
            forges.insert(name.to_owned(), Arc::new(forge));
        }
        Ok(forges[name].clone())
    }

    pub fn scratch(&self) -> Result<ScratchRepo<'_>, ForgeError> {
        if let Some(scratch_repos) = self.scratch_repos.get() {
            return Ok(scratch_repos.open()?);
        }
        let scratch_repos = ScratchRepos::new(&self.config.state_dir.join("publishing"), &self.config.network);
        let scratch_repos = scratch_repos
            .map_err(|error| ForgeError::Permanent(format!("the coordinator has no room for git: {error}")))?;
        Ok(self.scratch_repos.get_or_init(|| scratch_repos).open()?)
    }
}
