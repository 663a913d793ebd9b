//! Stops a push that would undo a change which a reviewer asked for.

use muster_forge::ForgeError;
use muster_proto::{edits::Edits, ids::RunId, text::headline};

use super::{job::JobContext, wording::Proposal};

impl JobContext<'_> {
    pub(super) async fn keep_what_was_asked_for(&self, proposal: &Proposal) -> Result<(), ForgeError> {
        let request = &self.job.request;
        let is_guarded = !proposal.requested.is_empty() && request.may_take_back.as_ref() != Some(&proposal.run);
        let Some(pushed) = request.pushed.as_ref().filter(|it| is_guarded && it.run != proposal.run) else {
            return Ok(());
        };
        let edits = async |run: &RunId| self.patch(proposal, run).await.map(|patch| Edits::of(&patch));
        let (now, next) = (edits(&pushed.run).await?, edits(&proposal.run).await?);
        // A later comment, or a conflict, may well call for the very lines to be worded anew.
        let may_reword = proposal.goes_on_from_pushed
            && (proposal.base_commit != pushed.base_commit
                || proposal.requested.iter().any(|it| it.about == pushed.run));
        for asked in &proposal.requested {
            let Some(met_by) = &asked.met_by else { continue };
            let undone = now.undone((&edits(&asked.about).await?, &edits(met_by).await?), &next);
            let undone = if may_reword { undone.where_shrunk(&now, &next) } else { undone };
            let lines = undone.beyond(&Edits::default());
            if !lines.is_empty() {
                return Err(ForgeError::Permanent(format!(
                    "it was not pushed, since the new patch takes back what a reviewer asked for ({}). \
                     Send it back with `muster review`, or publish with --take-back. The lines:{lines}",
                    headline(&asked.text.replace('\n', " "), 200)
                )));
            }
        }
        Ok(())
    }
}
