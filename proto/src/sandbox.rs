//! The `sandbox` key.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    spec::Invalid,
    units::{Size, Span},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sandbox {
    #[serde(default)]
    pub image: String,
    pub cpus: Option<f64>,
    /// The container's whole cap. It includes `disk`.
    pub memory: Option<Size>,
    pub pids: Option<u32>,
    pub disk: Option<Size>,
    /// For the model's commands.
    pub command_timeout: Option<Span>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub runtime: Option<String>,
}

impl Sandbox {
    pub const DEFAULT_MEMORY: Size = Size::mib(2048);

    pub fn cpus(&self) -> f64 {
        self.cpus.unwrap_or(1.0)
    }
    pub fn memory(&self) -> Size {
        self.memory.unwrap_or(Self::DEFAULT_MEMORY)
    }
    pub fn pids(&self) -> u32 {
        self.pids.unwrap_or(512)
    }
    pub fn disk(&self) -> Size {
        self.disk.unwrap_or(Size(self.memory().0 / 2))
    }
    pub fn command_timeout(&self) -> Span {
        self.command_timeout.unwrap_or(Span::seconds(120))
    }

    /// These settings, and `base`'s where they are silent.
    pub fn over(&self, base: &Self) -> Self {
        Self {
            image: if self.image.is_empty() { &base.image } else { &self.image }.clone(),
            cpus: self.cpus.or(base.cpus),
            memory: self.memory.or(base.memory),
            pids: self.pids.or(base.pids),
            disk: self.disk.or(base.disk),
            command_timeout: self.command_timeout.or(base.command_timeout),
            env: base.env.clone().into_iter().chain(self.env.clone()).collect(),
            runtime: self.runtime.clone().or(base.runtime.clone()),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let check = Invalid::unless;
        check(!self.image.is_empty(), "sandbox.image", "is missing: name one, such as `python:3.13`")?;
        let image = self.image.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
            && !self.image.contains("..");
        check(image && self.image.len() <= 512, "sandbox.image", "is not an image name, such as `python:3.13`")?;
        check((0.01..=1024.0).contains(&self.cpus()), "sandbox.cpus", "must be from 0.01 to 1024")?;
        check(self.memory() >= Size::mib(64), "sandbox.memory", "must be at least 64MiB")?;
        check(self.pids() >= 16, "sandbox.pids", "must be at least 16")?;
        let fits = self.disk().0 + Size::mib(32).0 <= self.memory().0;
        check(fits, "sandbox.disk", "is held in memory, so it must be at least 32MiB below `memory`")?;
        let usable = |(name, value): (&String, &String)| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0') && value.len() < 100_000
        };
        check(self.env.iter().all(usable), "sandbox.env", "has a name or a value that no variable can have")
    }
}
