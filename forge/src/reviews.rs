//! Whether a pull request is approved, and whose word counts.

use muster_proto::pull::Reviewed;
use serde_json::Value;

use crate::{
    Account, Forge,
    error::{Result, unless},
};

/// GitLab's role of Developer.
const MAY_PUSH: u64 = 30;

/// One person's last word on a pull request.
pub struct Opinion {
    pub user: Account,
    pub word: Reviewed,
    /// The forge has marked a review of theirs as by someone who may write.
    pub is_official: bool,
}

impl Forge {
    /// Only people who may write count, since anyone can review a public repository's pull request.
    pub(crate) async fn reviewed(&self, project: &str, number: u64) -> Result<Reviewed> {
        let opinions = self.api.opinions(self, project, number).await?;
        for word in [Reviewed::ChangesRequested, Reviewed::Approved] {
            for opinion in opinions.iter().filter(|opinion| opinion.word == word) {
                // In doubt, nothing is merged.
                let in_doubt = word == Reviewed::ChangesRequested;
                if opinion.is_official || self.may_write(project, &opinion.user).await?.unwrap_or(in_doubt) {
                    return Ok(word);
                }
            }
        }
        Ok(Reviewed::None)
    }

    /// `None` if the forge will not say.
    pub(crate) async fn may_write(&self, project: &str, user: &Account) -> Result<Option<bool>> {
        let role: Option<Option<Value>> =
            unless(&[403], unless(&[404], self.get(&self.api.role_path(project, user)).await))?;
        Ok(role.map(Option::unwrap_or_default).map(|role| {
            matches!(role["permission"].as_str(), Some("write" | "admin" | "owner"))
                || role["access_level"].as_u64() >= Some(MAY_PUSH)
        }))
    }
}
