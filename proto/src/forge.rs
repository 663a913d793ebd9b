//! `[forges.NAME]`.

use serde::{Deserialize, Serialize};

use crate::{
    config::{check_address, check_variable},
    spec::Invalid,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forge {
    pub kind: ForgeKind,
    pub url: String,
    pub token_env: Option<String>,
    pub read_token_env: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    Gitea,
    Github,
    Gitlab,
}

impl Forge {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        check_address(&self.url)?;
        check_variable("token_env", self.token_env.as_deref())?;
        check_variable("read_token_env", self.read_token_env.as_deref())
    }
}
