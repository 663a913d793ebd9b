//! Forges and git, each set up when it is first needed, since most commands need neither.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use muster_forge::{Forge, ForgeError, Retries};
use muster_git::{Bench, Benches};
use muster_proto::config::Config;

pub struct Outside {
    pub config: Config,
    retries: Retries,
    forges: Mutex<HashMap<String, Arc<Forge>>>,
    benches: OnceLock<Benches>,
}

impl Outside {
    pub fn new(config: &Config, retries: Retries) -> Self {
        Self { config: config.clone(), retries, forges: Mutex::default(), benches: OnceLock::new() }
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

    pub fn bench(&self) -> Result<Bench<'_>, ForgeError> {
        if let Some(benches) = self.benches.get() {
            return Ok(benches.open()?);
        }
        let benches = Benches::new(&self.config.state_dir.join("publishing"), &self.config.network);
        let benches =
            benches.map_err(|error| ForgeError::Permanent(format!("the coordinator has no room for git: {error}")))?;
        Ok(self.benches.get_or_init(|| benches).open()?)
    }
}
