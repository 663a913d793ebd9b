//! Stops a campaign's new requests, and lets them go on.

use muster_proto::{ids::CampaignName, pull::Checks};
use serde::{Deserialize, Serialize};

use crate::core::Core;

/// Fewer failures than this say nothing about a campaign.
const FEWEST_FAILURES: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub message: String,
    until: Until,
}

/// The order that lifts a pause.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    Publish,
    /// Only with `--resume`, so that a script which publishes again does not.
    Resume,
}

impl Core {
    pub(super) fn publishing_pause(&self, name: &CampaignName) -> Option<&Pause> {
        self.publishing.lines.get(name)?.pause.as_ref()
    }

    /// Pauses the queue if the checks of most requests have failed, and more would be opened.
    pub(super) fn judge_checks(&mut self, name: &CampaignName) {
        let line = self.publishing.lines.get(name).cloned().unwrap_or_default();
        let (mut failed, mut passed, mut more) = (0, 0, false);
        for (_, request) in self.publishing.of(name) {
            more |= request.wants_opening();
            let counts = request.pushed.as_ref().is_some_and(|pushed| Some(pushed.at) > line.accepted_at);
            match request.seen.as_ref().filter(|_| counts).map(|seen| seen.checks) {
                Some(Checks::Failed) => failed += 1,
                Some(Checks::Passed) => passed += 1,
                _ => {}
            }
        }
        if more && line.pause.is_none() && failed >= FEWEST_FAILURES && failed > passed {
            let message = format!("The checks of {failed} of {} requests have failed.", failed + passed);
            self.pause_publishing(name, "muster", message, Until::Resume);
        }
    }

    pub(super) fn pause_publishing(&mut self, name: &CampaignName, by: &str, why: String, until: Until) {
        if self.publishing_pause(name).is_some_and(|pause| pause.until == Until::Resume) {
            return;
        }
        let option = if until == Until::Resume { " --resume" } else { "" };
        let pause = Pause { message: format!("{why} `muster publish {name}{option}` goes on."), until };
        if self.publishing.lines.or_default(name).pause.replace(pause).is_none() {
            self.record(name, by, "paused publishing".into());
        }
    }

    pub(super) fn lift_publishing_pause(&mut self, name: &CampaignName, by: &str, order: Until) {
        if self.publishing_pause(name).is_some_and(|pause| order == Until::Resume || pause.until == order) {
            let line = self.publishing.lines.or_default(name);
            line.pause = None;
            if order == Until::Resume {
                line.accepted_at = Some(self.now.wall);
            }
            self.record(name, by, "resumed publishing".into());
        }
    }
}
