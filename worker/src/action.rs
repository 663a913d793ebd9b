//! Does one of the agent's actions, and gives the event that came of it.

use muster_bus::{self as bus, Bus};
use muster_git::Patch;
use muster_proto::{
    event::{Event, Finding, Need, Record},
    harness::Mode,
    ids::digest,
    learn::Learned,
    message::{Earlier, Outcome, Pin, Pinned},
    status::{Cause, Failure, Reason},
    units::Blob,
};

use crate::{
    agent::{Action, prompt},
    guard, learn,
    run::{Run, Stop},
    survey::{matches, survey},
    tools,
    verify::Verified,
};

impl Run<'_> {
    pub async fn act(&mut self, action: Action) -> Result<Event, Stop> {
        let (context, agent, workspace) = (self.context, &self.agent, &mut self.workspace);
        match action {
            Action::Profile => self.profile().await,
            Action::Fetch => self.fetch().await,
            Action::Prepare(Some(earlier)) if let Some(finished) = Self::reuse(self.context.bus, &earlier).await? => {
                Ok(finished)
            }
            Action::Prepare(_) => workspace.prepare(agent).await,
            // A report has no patch to verify again. Its findings stand, since it still applies.
            Action::Script
                if let Some(redo) =
                    context.task.redo.as_ref().filter(|_| context.work.harness.mode == Mode::Report)
                    && let earlier = (Earlier { scope: context.task.scope.clone(), run: redo.from.clone() })
                    && let Some(finished) = Self::reuse(context.bus, &earlier).await? =>
            {
                Ok(finished)
            }
            Action::Script => workspace.script(agent).await,
            Action::Recipe(recipe) => workspace.apply_recipe(agent, &recipe).await,
            Action::Scan => workspace.scan(agent).await.map(|found| self.defer(&found)),
            Action::Defer => matches(context, workspace.sandbox(agent).await?).await.map(|found| self.defer(&found)),
            Action::Introduce(more) => {
                let (learned, own) =
                    (learn::for_agent(context).await?, survey(context, workspace.sandbox(agent).await?).await?);
                Ok(Event::Told { text: format!("{own}{learned}\n{more}") })
            }
            Action::Brief => Ok(Event::Told {
                text: learn::for_distilling(context, workspace.sandbox(agent).await?, context.distil()?).await?,
            }),
            Action::Try(place) => {
                workspace.drop_sandbox();
                let (distil, script) = (context.distil()?, agent.written.as_deref().unwrap_or_default());
                Ok(Event::Tried { trial: learn::trial(context, distil, &distil.held_out[place], script).await? })
            }
            Action::Conclude(learned) => {
                let patch = if learned.is_none() {
                    workspace.patch(agent, &agent.patched()).await?.map_err(Stop::Fail)?
                } else {
                    Patch::default()
                };
                Ok(self.finished(None, patch, learned))
            }
            Action::Tell(text) => Ok(Event::Told { text }),
            Action::Call => self.caller.next_step(agent, workspace).await,
            Action::Tools(reply) => tools::step(&reply, agent, workspace).await,
            Action::Judge | Action::Audit => self.caller.judge(agent, workspace, action == Action::Audit).await,
            Action::Verify => self.verify().await,
            Action::Block(need, why) => {
                let patch =
                    if need == Need::Guard { workspace.patch(agent, &agent.patched()).await?.ok() } else { None };
                Ok(Event::Blocked { need, why, patch: Blob(patch.unwrap_or_default().text) })
            }
            Action::Decide(verdict) => Ok(Event::Decided { verdict }),
        }
    }

    fn defer(&self, matches: &str) -> Event {
        let tried = self.agent.recipes.keys().max().copied().unwrap_or(0);
        self.finished(None, Patch::default(), Some(Learned::Waits { sketch: learn::sketch(matches), tried }))
    }

    async fn profile(&mut self) -> Result<Event, Stop> {
        let (work, repo) = (self.context.work, &self.context.task.repo);
        let rooted = |file: &String| format!("{}/{file}", repo.folder()).trim_start_matches('/').to_owned();
        let markers = || {
            work.profiles.iter().enumerate().flat_map(|(place, it)| it.if_file.iter().map(move |file| (place, file)))
        };
        let snapshot = self.workspace.snapshot(&self.agent).await?;
        let existing = snapshot.existing(&markers().map(|(_, file)| rooted(file)).collect::<Vec<_>>()).await?;
        let (profile, file) = markers().find(|(_, file)| existing.contains(&rooted(file))).unzip();
        if profile.is_none() && !work.stands_alone(repo) {
            let files: Vec<&str> = markers().map(|(_, file)| file.as_str()).collect();
            let detail = format!("no profile fits: it has none of {}", files.join(", "));
            return Err(Stop::Fail(Failure::new(Reason::NoProfile, detail)));
        }
        let profile = profile.unwrap_or(work.profiles.len());
        Ok(Event::Profiled { base_commit: snapshot.commit.clone(), profile, file: file.cloned() })
    }

    async fn fetch(&mut self) -> Result<Event, Stop> {
        let (context, task, work) = (self.context, self.context.task, self.context.work);
        if let Some(problem) = self.workspace.toolbox.problem() {
            return Err(Stop::pause(Cause::Setup, problem));
        }
        let (snapshot, image) = tokio::join!(self.workspace.snapshot(&self.agent), context.image());
        let (base_commit, image) = (snapshot?.commit.clone(), image?);
        let model = context
            .client()
            .ok()
            .map(|client| (&client.identity.model, &client.config.sampling, &client.config.extra_body));
        let harness = (env!("CARGO_PKG_VERSION"), prompt::system(work, task), &self.workspace.toolbox.tools);
        let fingerprint = digest(&(
            &task.fingerprint,
            task.repo.identity(),
            &base_commit,
            &image.id,
            model,
            harness,
            (&task.start_patch, &task.redo, &task.repo.row),
        ));
        let pin = Pin {
            hold: task.hold.clone(),
            base_commit: base_commit.clone(),
            profile: self.agent.profile,
            fingerprint: fingerprint.clone(),
        };
        match context.bus.ask(pin).await? {
            Pinned::Yes { equal } => Ok(Event::Fetched { base_commit, fingerprint, image_id: image.id.clone(), equal }),
            Pinned::Superseded => Err(Stop::Bus(bus::Error::Fenced)),
        }
    }

    /// Nothing if the earlier run's log has been deleted.
    async fn reuse(bus: &Bus, earlier: &Earlier) -> Result<Option<Event>, Stop> {
        let Some(Record { event: Event::Finished { outcome, patch, findings }, .. }) =
            bus.run_log(&earlier.scope, &earlier.run).newest().await?
        else {
            return Ok(None);
        };
        let reused_from = outcome.reused_from.clone().or(Some(earlier.run.clone()));
        Ok(Some(Event::Finished { outcome: Outcome { steps: 0, reused_from, ..outcome }, patch, findings }))
    }

    async fn verify(&mut self) -> Result<Event, Stop> {
        let harness = &self.context.work.harness;
        if harness.mode == Mode::Report {
            return Ok(self.finished(None, Patch::default(), None));
        }
        let Verified { patch, mut renewed } = match self.workspace.verify(&self.agent, &self.agent.changes).await? {
            Ok(verified) => verified,
            Err(failure) => return Ok(Event::Rejected { failure }),
        };
        // A file that joins a patch from an earlier run is new to the guards.
        let is_cleared = self.agent.waived && (renewed.is_empty() || self.agent.blocks > 0);
        self.workspace.shrink(&self.agent, &mut renewed).await?;
        self.workspace.ran.extend((!renewed.is_empty()).then_some(Event::Renewed { changes: renewed }));
        let objections = if is_cleared { Vec::new() } else { guard::objections(&patch, harness) };
        if !objections.is_empty() {
            let detail = format!("the patch is not allowed: {}", objections.join("; "));
            return Ok(Event::Rejected { failure: Failure::new(Reason::GuardRefused, detail) });
        }
        let is_new = || self.context.task.guidance.accepted_patch != Some(digest(&Blob(patch.text.clone())));
        if self.agent.awaits_audit(self.context.task) && !patch.is_empty() && is_new() {
            return Ok(Event::Passed);
        }
        Ok(self.finished(patch.is_empty().then(|| Failure::new(Reason::NoChange, "nothing was changed")), patch, None))
    }

    /// A failed run keeps its patch, if one can be made.
    pub async fn failed(&mut self, failure: Failure) -> Event {
        let patch = match self.agent.is_beyond_saving() {
            true => None,
            false => self.workspace.patch(&self.agent, &self.agent.patched()).await.ok().and_then(Result::ok),
        };
        self.finished(Some(failure), patch.unwrap_or_default(), None)
    }

    fn finished(&self, failure: Option<Failure>, patch: Patch, learned: Option<Learned>) -> Event {
        let (agent, work) = (&self.agent, self.context.work);
        let findings: Vec<Finding> = agent.findings.clone();
        // A replay is there to be run, and an MCP server's answers are in no fingerprint.
        let self_contained = work.harness.recordings.is_none() && work.harness.mcp.is_empty() && agent.blocks == 0;
        let made = agent.made(self.context.task);
        // A recipe may yet be withdrawn.
        let is_final = failure.is_none() && learned.is_none() && made.recipes.is_empty();
        let outcome = Outcome {
            made: Some(made),
            learned,
            lesson: agent.lesson.clone(),
            reusable: is_final && work.has_checks() && self_contained && !agent.fingerprint.is_empty(),
            was_preparing: failure.is_some() && agent.is_preparing(),
            failure,
            base_commit: agent.base_commit.clone(),
            steps: agent.steps,
            files_changed: patch.paths.len() as u64,
            baseline_passed: agent.altered.is_some() && !work.baseline.is_empty(),
            fingerprint: agent.fingerprint.clone(),
            reused_from: None,
            findings: findings.len() as u64,
            patch_digest: digest(&Blob(patch.text.clone())),
            image_id: agent.image_id.clone(),
        };
        Event::Finished { outcome, patch: Blob(patch.text), findings }
    }
}
