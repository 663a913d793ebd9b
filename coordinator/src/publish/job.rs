//! Does the jobs that the queue hands out.

use std::{sync::Arc, time::Duration};

use muster_bus::Bus;
use muster_forge::{Forge, ForgeError, PullBranches, Remark, RemotePull, Retries};
use muster_git::{Remote, ScratchRepo};
use muster_proto::{
    ids::TaskId,
    pull::{Checks, PullState},
    repo::Repo,
};
use tokio::task::JoinSet;

use super::{
    outcome::Report,
    record::{Clock, DesiredState, Merging, PullRecord, Pushed},
    remotes::Remotes,
    upkeep::Findings,
    wording::Proposal,
};
use crate::{
    Settings,
    service::{Handle, NotLeading},
    state::TaskKey,
};

const TICK: Duration = Duration::from_millis(200);
const LONGEST_JOB: Duration = Duration::from_secs(3600);

pub struct Job {
    pub key: TaskKey,
    pub task: TaskId,
    pub repo: Repo,
    /// What it is for, unless it only looks.
    pub want: Option<DesiredState>,
    pub step: Step,
    pub request: PullRecord,
    pub clock: Clock,
}

pub enum Step {
    Publish(Box<Proposal>),
    Poll,
    Upkeep { feedback: bool },
    Merge(Merging),
    Close { delete_branch: bool },
}

impl Step {
    /// The most calls that change something.
    pub fn writes(&self) -> u32 {
        match self {
            Self::Publish(proposal) => {
                let settings = &proposal.settings;
                let lists = [&settings.labels, &settings.reviewers, &settings.assignees];
                let request = 1 + lists.iter().filter(|list| !list.is_empty()).count() as u32;
                u32::from(settings.fork) + if proposal.branch_only { 0 } else { request }
            }
            Self::Merge(_) | Self::Close { .. } => 1,
            Self::Poll | Self::Upkeep { .. } => 0,
        }
    }
}

/// Works the queue for as long as the coordinator lives.
pub async fn serve(coordinator: &Handle, bus: &Bus, settings: &Settings) {
    let (remotes, mut running) = (Arc::new(Remotes::new(&settings.config, Retries::ByTheCaller)), JoinSet::new());
    loop {
        match coordinator.ask(|core| core.next_jobs()).await {
            Ok(jobs) => {
                for job in jobs {
                    running.spawn(work(Arc::new(job), remotes.clone(), coordinator.clone(), bus.clone()));
                }
            }
            // The next leader starts them again.
            Err(NotLeading) => running.abort_all(),
        }
        tokio::select! {
            Some(_) = running.join_next() => while running.try_join_next().is_some() {},
            () = tokio::time::sleep(TICK) => {}
        }
    }
}

async fn work(job: Arc<Job>, remotes: Arc<Remotes>, coordinator: Handle, bus: Bus) {
    let mut report = Report::default();
    let context = JobContext { job: &job, remotes: &remotes, coordinator: &coordinator, bus: &bus };
    let ended = tokio::time::timeout(LONGEST_JOB, Box::pin(context.run(&mut report))).await;
    report.fault = ended.unwrap_or_else(|_| Err(ForgeError::Transient("it took over an hour".into()))).err();
    if let Some(fault) = &report.fault {
        tracing::info!(campaign = %job.key.0, repo = %job.repo, "a pull request's job failed: {fault}");
    }
    let _ = coordinator.ask(move |core| core.finish_job(&job, report)).await;
}

/// A job, and the means to do it.
pub struct JobContext<'a> {
    pub job: &'a Arc<Job>,
    pub remotes: &'a Remotes,
    pub coordinator: &'a Handle,
    pub bus: &'a Bus,
}

impl From<NotLeading> for ForgeError {
    fn from(_: NotLeading) -> Self {
        Self::Transient("the coordinator lost the lead".into())
    }
}

impl JobContext<'_> {
    async fn run(&self, report: &mut Report) -> Result<(), ForgeError> {
        match (&self.job.step, &self.job.request.pushed) {
            (Step::Publish(proposal), _) => self.publish(proposal, report).await,
            (step, None) => {
                report.withdrawn = matches!(step, Step::Close { .. });
                Ok(())
            }
            (Step::Poll, Some(pushed)) => self.look(pushed, report).await.map(drop),
            (Step::Upkeep { feedback }, Some(pushed)) => self.survey(pushed, *feedback, report).await,
            (Step::Merge(how), Some(pushed)) => self.merge(pushed, *how, report).await,
            (Step::Close { delete_branch }, Some(pushed)) => self.close(pushed, *delete_branch, report).await,
        }
    }

    pub fn forge(&self) -> Result<Arc<Forge>, ForgeError> {
        self.remotes.forge(&self.job.request.forge)
    }

    /// A plain remote is reached with git's own credentials.
    pub async fn remote(&self, project: &str) -> Result<Remote, ForgeError> {
        if self.job.request.forge.is_empty() {
            return Ok(Remote { url: self.job.repo.url.clone(), credential: None });
        }
        self.forge()?.remote(project).await
    }

    pub async fn confirm(&self) -> Result<(), ForgeError> {
        let job = self.job.clone();
        let wanted = self.coordinator.ask(move |core| core.is_still_wanted(&job)).await?;
        if wanted { Ok(()) } else { Err(ForgeError::Transient("it was called off".into())) }
    }

    /// By its number if that is known. Otherwise a crash may have lost it.
    pub async fn find(&self, place: &PullBranches) -> Result<Option<RemotePull>, ForgeError> {
        match &self.job.request.seen {
            _ if self.job.request.forge.is_empty() => Ok(None),
            Some(seen) => self.forge()?.request(&place.project, seen.number).await.map(Some),
            None => self.forge()?.find(place).await,
        }
    }

    async fn look(&self, pushed: &Pushed, report: &mut Report) -> Result<Option<RemotePull>, ForgeError> {
        let Some(before) = &self.job.request.seen else { return Ok(None) };
        let (found, mut seen) = self.forge()?.watch(&pushed.place.project, before.number).await?;
        if pushed.replaced.as_ref() == Some(&seen.head) {
            seen.checks = Checks::None;
        }
        report.seen = Some(seen);
        Ok(Some(found))
    }

    async fn survey(&self, pushed: &Pushed, feedback: bool, report: &mut Report) -> Result<(), ForgeError> {
        let (found, place, heard) = (self.look(pushed, report).await?, &pushed.place, &self.job.request.heard);
        if report.seen.as_ref().is_some_and(|seen| !seen.is_open()) {
            return Ok(());
        }
        let mut remarks = Vec::new();
        if let Some(found) = found.filter(|_| feedback) {
            let (forge, id) = (self.forge()?, format!("checks {}", pushed.commit));
            if report.seen.as_ref().is_some_and(|seen| seen.checks == Checks::Failed) && !heard.contains(&id) {
                remarks.push(Remark { id, text: forge.failures(&place.project, &found).await?, is_by_person: false });
            }
            remarks.extend(forge.comments(&place.project, found.number, heard).await?);
        }
        let scratch = self.remotes.scratch()?;
        let (base_tip, branch_tip) = tokio::try_join!(
            self.tip(&scratch, &place.project, &place.base),
            self.tip(&scratch, place.head(), &place.branch)
        )?;
        report.findings = Some(Findings { base_tip, branch_tip, remarks });
        Ok(())
    }

    async fn tip(&self, scratch: &ScratchRepo<'_>, project: &str, branch: &str) -> Result<Option<String>, ForgeError> {
        Ok(scratch.branches(&self.remote(project).await?, &[branch]).await?.tips.remove(branch))
    }

    async fn merge(&self, pushed: &Pushed, how: Merging, report: &mut Report) -> Result<(), ForgeError> {
        let Some(found) = self.look(pushed, report).await? else { return Ok(()) };
        let now = PullRecord { seen: report.seen.clone(), ..self.job.request.clone() };
        if now.is_green(self.job.clock, how.without_checks) {
            let (forge, project) = (self.forge()?, &pushed.place.project);
            let method = match how.method {
                Some(method) => method,
                None => forge.project(project).await?.first_method(),
            };
            self.confirm().await?;
            forge.merge(project, found.number, &pushed.commit, method).await?;
            report.seen.iter_mut().for_each(|seen| seen.state = PullState::Merged);
            // The merge is done, whether or not the forge now tells of it.
            let merged = forge.request(project, found.number).await.ok().and_then(|found| found.observed().merged);
            report.seen.iter_mut().for_each(|seen| seen.merged = merged.clone());
        }
        let is_merged = report.seen.as_ref().is_some_and(|seen| seen.state == PullState::Merged);
        if is_merged && how.delete_branch { self.delete_branch(pushed).await } else { Ok(()) }
    }

    async fn close(&self, pushed: &Pushed, delete_branch: bool, report: &mut Report) -> Result<(), ForgeError> {
        let found = self.find(&pushed.place).await?;
        self.confirm().await?;
        report.seen = match found.map(|found| found.observed()) {
            Some(seen) if seen.is_open() => {
                Some(self.forge()?.close(&pushed.place.project, seen.number).await?.observed())
            }
            other => other,
        };
        if delete_branch {
            self.delete_branch(pushed).await?;
        }
        // A first publication that got no further than its push would otherwise keep its branch for ever.
        report.withdrawn = report.seen.is_none() && (delete_branch || self.job.request.applied.is_none());
        Ok(())
    }

    /// Not if it holds anyone else's commit.
    async fn delete_branch(&self, Pushed { place, commit, .. }: &Pushed) -> Result<(), ForgeError> {
        let scratch = self.remotes.scratch()?;
        match self.tip(&scratch, place.head(), &place.branch).await? {
            Some(tip) if tip == *commit => {
                Ok(scratch.push(&self.remote(place.head()).await?, &place.branch, (Some(commit), None), None).await?)
            }
            Some(_) => {
                Err(ForgeError::Permanent(format!("{} has someone else's commits, so it was kept", place.branch)))
            }
            None => Ok(()),
        }
    }
}
