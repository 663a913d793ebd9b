//! Publishes one result: the commit, the push, and then the request.

use jiff::Timestamp;
use muster_forge::{ForgeError, ObservedState, PullBranches, PullText, RemotePull, locate};
use muster_git::{Draft, ScratchRepo};
use muster_proto::ids::RunId;

use super::{
    job::JobContext,
    outcome::Report,
    record::{Applied, Pushed, foreign_commits},
    wording::{Proposal, TEMPLATES},
};

impl JobContext<'_> {
    pub async fn publish(&self, proposal: &Proposal, report: &mut Report) -> Result<(), ForgeError> {
        proposal.check()?;
        let (scratch, request) = (self.remotes.scratch()?, &self.job.request);
        let (place, tip) = self.place(&scratch, proposal).await?;
        let found = if proposal.branch_only && request.seen.is_none() { None } else { self.find(&place).await? };
        if let Some(seen) = found.as_ref().map(RemotePull::observed).filter(|seen| !seen.is_open()) {
            report.seen = Some(seen);
            return Ok(());
        }
        self.keep_what_was_asked_for(proposal).await?;
        let pushed = self.push(&scratch, proposal, place, tip).await?;
        let (job, noted) = (self.job.clone(), pushed.clone());
        self.coordinator.ask(move |core| core.note_push(&job, noted)).await?;
        let wanted = proposal.applied();
        if proposal.branch_only && found.is_none() {
            report.applied = Some(wanted);
            return Ok(());
        }

        let before = request.applied.as_ref().filter(|before| !before.branch_only);
        let draft = match &found {
            // A person's own choice stands, unless the campaign's has changed from draft to ready.
            Some(found) => found.text().draft && (wanted.draft || before.is_none_or(|before| !before.draft)),
            None => wanted.draft,
        };
        let text =
            match found.as_ref().filter(|_| before.is_none_or(|it| it.wording == wanted.wording)).map(RemotePull::text)
            {
                Some(PullText { title, body, .. }) => PullText { title, body: proposal.renew_evidence(&body), draft },
                None => {
                    let template = scratch.first_file(&proposal.base_commit, &TEMPLATES).await?;
                    let body = proposal.body(template.as_deref().filter(|_| proposal.settings.template));
                    PullText { title: proposal.title(), body, draft }
                }
            };
        let (forge, project) = (self.forge()?, &pushed.place.project);
        self.confirm().await?;
        let found = match found {
            Some(found) => forge.reword(project, &found, &text).await?,
            None => forge.open(&pushed.place, &text).await?,
        };
        // The forge may not have caught up with the push, and has run no check on it yet.
        let mut seen = ObservedState { head: pushed.commit.clone(), ..found.observed() };
        if let Some(earlier) = &request.seen {
            seen.review = earlier.review;
            seen.checks = if earlier.head == seen.head { earlier.checks } else { seen.checks };
        }
        report.seen = Some(seen);
        if before.is_none_or(|before| before.people != wanted.people) {
            report.applied = Some(Applied { people: String::new(), ..wanted.clone() });
            forge.involve(project, &found, &proposal.people()).await?;
        }
        report.applied = Some(wanted);
        Ok(())
    }

    pub(super) async fn patch(&self, proposal: &Proposal, run: &RunId) -> Result<Vec<u8>, ForgeError> {
        self.bus.run_log(&proposal.scope, run).patch().await.map_err(|error| ForgeError::Transient(error.to_string()))
    }

    /// Where it goes, and the commit that its branch has now.
    async fn place(
        &self,
        scratch: &ScratchRepo<'_>,
        proposal: &Proposal,
    ) -> Result<(PullBranches, Option<String>), ForgeError> {
        let (job, branch) = (self.job, &self.job.request.branch);
        let (mut project, mut fork) = (String::new(), None);
        if !job.request.forge.is_empty() {
            let moved = || ForgeError::Permanent(format!("{} is no longer on a forge of muster.toml", job.repo));
            let (forge, settings) = (self.forge()?, &proposal.settings);
            let upstream = forge.project(locate(&self.remotes.config, &job.repo.url).ok_or_else(moved)?.1).await?;
            project = upstream.full_name.clone();
            fork = match &job.request.pushed {
                _ if upstream.archived == Some(true) => {
                    return Err(ForgeError::Permanent(format!("{project} is archived")));
                }
                Some(pushed) => pushed.place.fork.clone(),
                None if forge.may_push(&project).await? => None,
                None if settings.fork => {
                    self.confirm().await?;
                    Some(forge.fork(&upstream, settings.fork_owner.as_deref()).await?)
                }
                None => return Err(ForgeError::Permanent(cannot_push(&project))),
            };
        }
        let names: Vec<&str> =
            [branch].into_iter().chain(&job.repo.git_ref).map(|it| it.trim_start_matches("refs/heads/")).collect();
        let mut branches = scratch.branches(&self.remote(&project).await?, &names).await?;
        let base = match names.get(1).filter(|name| **name != "HEAD") {
            Some(name) => branches.tips.contains_key(*name).then(|| name.to_string()),
            None => branches.default.clone(),
        };
        if [&base, &branches.default].contains(&&Some(branch.clone())) {
            return Err(ForgeError::Permanent(format!(
                "{branch} is a base branch: name another `pull_request.branch`"
            )));
        }
        if base.is_none() && !proposal.branch_only {
            return Err(ForgeError::Permanent(
                "the task's `ref` is not a branch, so there is nothing to merge into".into(),
            ));
        }
        if let Some(fork) = &fork {
            let unready = || ForgeError::Transient(format!("the fork {fork} is not ready"));
            let listed = scratch.branches(&self.remote(fork).await?, &[branch]).await;
            branches = listed.ok().filter(|branches| branches.default.is_some()).ok_or_else(unready)?;
        }
        Ok((
            PullBranches { project, fork, branch: branch.clone(), base: base.unwrap_or_default() },
            branches.tips.remove(branch),
        ))
    }

    /// On the same base a commit is added. On another, one commit replaces Muster's own.
    async fn push(
        &self,
        scratch: &ScratchRepo<'_>,
        proposal: &Proposal,
        place: PullBranches,
        tip: Option<String>,
    ) -> Result<Pushed, ForgeError> {
        let (job, base) = (self.job, &proposal.base_commit);
        let (upstream, head) = (self.remote(&place.project).await?, self.remote(place.head()).await?);
        let mut there = None;
        if let Some(tip) = &tip {
            scratch.fetch(&head, Some(&format!("refs/heads/{}", place.branch)), tip).await?;
            there = Some(
                scratch
                    .sealed(tip, &job.task)
                    .await?
                    .ok_or_else(|| ForgeError::Permanent(foreign_commits(&place.branch)))?,
            );
        }
        scratch.fetch(&upstream, job.repo.git_ref.as_deref(), base).await?;
        let content = scratch.apply(base, self.patch(proposal, &proposal.run).await?).await?;
        let commit = match tip.clone().filter(|_| there.as_ref() == Some(&content)) {
            Some(commit) => commit,
            None => {
                let (settings, on_top) = (&proposal.settings, there.is_some_and(|there| there.base == *base));
                let draft = Draft {
                    task: &job.task,
                    content: &content,
                    parent: tip.as_ref().filter(|_| on_top).unwrap_or(base),
                    message: &if on_top { proposal.further_message() } else { proposal.message() },
                    author: settings.author(),
                    sign_off: settings.sign_off,
                    sign: settings.sign,
                };
                let commit = scratch.commit(draft).await?;
                self.confirm().await?;
                let history = place.fork.as_ref().map(|_| (&upstream, base.as_str()));
                scratch.push(&head, &place.branch, (tip.as_deref(), Some(&commit)), history).await?;
                commit
            }
        };
        let earlier = job.request.pushed.as_ref();
        let (replaced, at) = match earlier.filter(|earlier| earlier.commit == commit) {
            Some(same) => (same.replaced.clone(), same.at),
            None => (earlier.map(|earlier| earlier.commit.clone()), Timestamp::now()),
        };
        let (run, models) = (proposal.run.clone(), proposal.models.clone());
        Ok(Pushed { place, run, base_commit: base.clone(), commit, replaced, at, models })
    }
}

pub fn cannot_push(project: &str) -> String {
    format!("the token may not push to {project}: give it write access, or set `pull_request.fork: true`")
}
