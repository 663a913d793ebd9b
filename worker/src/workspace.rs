//! A run's checkout: fetched, put in a sandbox, and taken through the phases.

use std::sync::Arc;

use muster_executor::protocol::{NO_FOLDER, Request};
use muster_git::{Checkout, Patch, Snapshot};
use muster_proto::{
    event::{Change, Changes, Content, Event},
    ids::digest,
    phase::{Command, Phase},
    status::{Cause, Failure, Reason},
};
use tokio::net::unix::pipe::Receiver;

use crate::{
    agent::Agent,
    egress::Pass,
    run::{Context, Stop},
    sandbox::{Extras, Output, Sandbox},
    survey::matches,
    tools::Toolbox,
};

pub struct Workspace<'a> {
    pub context: Context<'a>,
    pub toolbox: Toolbox<'a>,
    snapshot: Option<Snapshot>,
    sandbox: Option<Sandbox>,
    /// Commands that ran and are not yet in the log.
    pub ran: Vec<Event>,
    /// What the model must be told of a restored sandbox.
    pub note: Option<String>,
    /// This worker has just logged that it is about to make a call with an outside effect.
    pub attempting: bool,
}

/// A phase's command that did not exit 0, or that ran into a cap of the sandbox.
pub struct Refused {
    exit: Option<i32>,
    hit_a_cap: bool,
    detail: String,
}

impl Refused {
    fn could_not_run(&self) -> bool {
        self.hit_a_cap || matches!(self.exit, Some(126 | 127))
    }

    pub fn because(self, reason: Reason) -> Failure {
        Failure::new(if self.exit.is_some() { reason } else { Reason::PhaseTimeout }, self.detail)
    }
}

impl<'a> Workspace<'a> {
    pub fn new(context: Context<'a>) -> Self {
        Self {
            context,
            toolbox: Toolbox::new(context),
            snapshot: None,
            sandbox: None,
            ran: Vec::new(),
            note: None,
            attempting: false,
        }
    }

    pub async fn snapshot(&mut self, agent: &Agent) -> Result<&Snapshot, Stop> {
        let Context { worker, task, .. } = self.context;
        let pinned = agent.base_commit.as_ref().or(task.base_commit.as_ref());
        let snapshot = match self.snapshot.take() {
            Some(snapshot) => snapshot,
            None => Box::pin(worker.cache.snapshot(&task.repo, pinned.map(String::as_str))).await?,
        };
        Ok(self.snapshot.insert(snapshot))
    }

    /// Takes the run's sandbox, or a fresh one, out of the workspace.
    pub async fn take_sandbox(&mut self, agent: &Agent) -> Result<Sandbox, Stop> {
        self.sandbox(agent).await?;
        self.sandbox.take().ok_or_else(|| Stop::SandboxLost("it was dropped".into()))
    }

    pub fn keep_sandbox(&mut self, sandbox: Sandbox) {
        self.sandbox = Some(sandbox);
    }

    pub fn drop_sandbox(&mut self) {
        self.sandbox = None;
    }

    /// The run's sandbox. If it has none, a fresh one: base plus changes, then `setup`.
    pub async fn sandbox(&mut self, agent: &Agent) -> Result<&mut Sandbox, Stop> {
        if let Some(sandbox) = self.sandbox.take() {
            return Ok(self.sandbox.insert(sandbox));
        }
        let mut sandbox = self.open_base(agent).await?;
        let (work, unfit) = (self.context.work, |why| Stop::Fail(Failure::new(Reason::CheckoutFailed, why)));
        let changes = self.expand(agent, &agent.changes).await?;
        sandbox.apply(&changes).await?.map_err(unfit)?;
        if !agent.changes.is_empty() && !work.setup.is_empty() {
            sandbox.forget().await?;
        }
        let mut note = (agent.steps > 0).then(|| include_str!("../prompts/restored.md").to_owned());
        match self.phase(&mut sandbox, Phase::Setup).await? {
            Err(refused) if agent.changes.is_empty() => return Err(Stop::Fail(refused.because(Reason::SetupFailed))),
            Err(refused) => {
                note.get_or_insert_default().push_str(&format!("With the changes so far, {}\n", refused.detail))
            }
            Ok(()) => {}
        }
        // What `setup` did to a changed file is undone, so that the sandbox holds the patch.
        let by_setup = sandbox.forget().await?.into_iter().filter(|_| !work.setup.is_empty());
        let overwritten: Changes =
            by_setup.filter_map(|(path, _)| Some((path.clone(), changes.get(&path)?.clone()))).collect();
        if !overwritten.is_empty() {
            sandbox.apply(&overwritten).await?.map_err(unfit)?;
            sandbox.forget().await?;
        }
        self.note = note;
        Ok(self.sandbox.insert(sandbox))
    }

    async fn open_base(&mut self, agent: &Agent) -> Result<Sandbox, Stop> {
        let checkout = self.snapshot(agent).await?.checkout();
        self.open(checkout).await?.map_err(Stop::Fail)
    }

    pub async fn open(&mut self, checkout: Checkout) -> Result<Result<Sandbox, Failure>, Stop> {
        let Context { worker, work, task, .. } = self.context;
        let image = self.context.image().await?;
        self.fill(Box::pin(worker.engine.start(&image, work, &task.hold.run)).await?, checkout).await
    }

    async fn fill(&mut self, mut sandbox: Sandbox, checkout: Checkout) -> Result<Result<Sandbox, Failure>, Stop> {
        let Context { worker, work, task, .. } = self.context;
        let (archives, pipe) = std::io::pipe().map_err(Stop::Disk)?;
        // Only for speed, and a user's pipes may have used up their memory.
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 1 << 18);
        let archives = Receiver::from_owned_fd(archives.into()).map_err(Stop::Disk)?;
        let (unpacked, written) = tokio::join!(sandbox.unpack(archives), Box::pin(checkout.write(pipe)));
        // A lost sandbox also fails the writer, and a failed writer the unpacking.
        let (unpacked, written) = (unpacked?, refusal(written)?);
        if let Err(failure) = written.and(unpacked.map_err(|why| Failure::new(Reason::CheckoutFailed, why))) {
            return Ok(Err(failure));
        }
        let begin = Request::Begin {
            folder: task.repo.folder(),
            env: work.sandbox.env.clone().into_iter().collect(),
            files: worker.gateway.client_settings.files.clone().into_iter().collect(),
            listeners: worker.gateway.listeners(work),
        };
        match sandbox.text(begin).await? {
            Ok(_) => Ok(Ok(sandbox)),
            Err(why) if why.starts_with(NO_FOLDER) => Ok(Err(Failure::new(Reason::PathNotFound, why))),
            Err(why) => Err(Stop::pause(Cause::Setup, why)),
        }
    }

    /// Runs `only_if`, in an idle sandbox that has run nothing else if there is one. Says whether there was.
    async fn applies(&mut self, agent: &Agent, kind: &str) -> Result<(Sandbox, bool), Stop> {
        let (scanners, checkout) = (&self.context.worker.scanners, self.snapshot(agent).await?.checkout());
        let shared = if self.context.work.only_if.is_empty() { None } else { scanners.take(kind).await };
        let is_shared = shared.is_some();
        let opened = match shared {
            Some(sandbox) => self.fill(sandbox, checkout).await?,
            None => self.open(checkout).await?,
        };
        let mut sandbox = opened.map_err(Stop::Fail)?;
        match self.phase(&mut sandbox, Phase::OnlyIf).await? {
            Ok(()) => Ok((sandbox, is_shared)),
            Err(refused) if refused.exit == Some(1) && !refused.hit_a_cap => {
                scanners.give(kind.to_owned(), sandbox).await;
                Err(Stop::Fail(refused.because(Reason::NotApplicable)))
            }
            Err(refused) => Err(Stop::Fail(refused.because(Reason::OnlyIfError))),
        }
    }

    /// The lines that the task's search matches, if it applies.
    pub async fn scan(&mut self, agent: &Agent) -> Result<String, Stop> {
        let kind = self.context.scanner_kind().await?;
        let (mut sandbox, _) = self.applies(agent, &kind).await?;
        let found = matches(self.context, &mut sandbox).await?;
        self.context.worker.scanners.give(kind, sandbox).await;
        Ok(found)
    }

    pub async fn prepare(&mut self, agent: &Agent) -> Result<Event, Stop> {
        let kind = self.context.scanner_kind().await?;
        let (mut sandbox, is_shared) = Box::pin(self.applies(agent, &kind)).await?;
        if is_shared {
            self.context.worker.scanners.give(kind, sandbox).await;
            sandbox = self.open_base(agent).await?;
        }
        self.phase(&mut sandbox, Phase::Setup)
            .await?
            .map_err(|refused| Stop::Fail(refused.because(Reason::SetupFailed)))?;
        if let Err(refused) = self.phase(&mut sandbox, Phase::Baseline).await? {
            let reason = if refused.could_not_run() { Reason::BaselineError } else { Reason::BaselineFailed };
            return Err(Stop::Fail(refused.because(reason)));
        }
        for command in &self.context.work.must_fail_before.0 {
            match self.command(&mut sandbox, Phase::MustFailBefore, command).await? {
                Ok(()) => {
                    let detail = format!("`must_fail_before` passes on the base commit: {}", command.run);
                    return Err(Stop::Fail(Failure::new(Reason::PassedBefore, detail)));
                }
                Err(refused) if refused.could_not_run() => {
                    return Err(Stop::Fail(refused.because(Reason::BaselineError)));
                }
                Err(_) => {}
            }
        }
        let (altered, generated): (Vec<_>, Vec<_>) =
            sandbox.forget().await?.into_iter().partition(|(_, tracked)| *tracked);
        let [altered, generated] = [altered, generated].map(|files| files.into_iter().map(|(path, _)| path).collect());
        // Under an edited spec, a run that has changes already is prepared again.
        self.sandbox = agent.changes.is_empty().then_some(sandbox);
        Ok(Event::Prepared { altered, generated })
    }

    /// What has changed since the last scan, but for the files that `setup` or `baseline` made, and whether the base
    /// commit has each path. A tracked file that was moved onto one of those would be lost, so no patch is made of it.
    pub async fn changes(&mut self, agent: &Agent) -> Result<Vec<(Change, bool)>, Stop> {
        let all = self.sandbox(agent).await?.scan().await?.into_iter();
        let (left_out, mut changes): (Vec<_>, Vec<_>) =
            all.partition(|(change, _)| agent.generated.contains(&change.path));
        let gone = changes.iter().filter(|(change, _)| !left_out.is_empty() && change.now == Content::Deleted);
        let before = self.snapshot(agent).await?.blobs(gone.map(|(change, _)| &change.path)).await?;
        for (change, _) in &mut changes {
            let is_same = |(other, _): &&(Change, bool)| matches!(&other.now, Content::File { bytes, .. } if before.get(&change.path) == Some(&bytes.0));
            if let Some((place, _)) = left_out.iter().find(is_same) {
                change.now = Content::Unavailable {
                    why: format!("it was moved to {}, which `setup` or `baseline` makes", place.path),
                };
            }
        }
        Ok(changes)
    }

    /// The patch for `changes`, or why there can be none.
    pub async fn patch(&mut self, agent: &Agent, changes: &Changes) -> Result<Result<Patch, Failure>, Stop> {
        if changes.is_empty() {
            return Ok(Ok(Patch::default()));
        }
        let changes = self.expand(agent, changes).await?;
        refusal(Box::pin(self.snapshot(agent).await?.patch(&changes)).await)
    }

    pub async fn phase(&mut self, sandbox: &mut Sandbox, phase: Phase) -> Result<Result<(), Refused>, Stop> {
        for command in &self.context.work.commands(phase).0 {
            if let Err(refused) = self.command(sandbox, phase, command).await? {
                return Ok(Err(refused));
            }
        }
        Ok(Ok(()))
    }

    pub async fn command(
        &mut self,
        sandbox: &mut Sandbox,
        phase: Phase,
        command: &Command,
    ) -> Result<Result<(), Refused>, Stop> {
        let Output { exit, hit_a_cap, text, ms, .. } =
            self.context.run_command(sandbox, Some(phase), command, Extras::default()).await?;
        let ending = match exit {
            None => "timed out".into(),
            Some(0) if hit_a_cap => "ran into a cap of the sandbox".into(),
            Some(code) => format!("exited {code}"),
        };
        let detail = format!("`{phase}` {ending}: {}\n{text}", command.run);
        self.ran.push(Event::Ran { phase, command: command.run.clone(), exit, output: text, ms });
        Ok(if exit == Some(0) && !hit_a_cap { Ok(()) } else { Err(Refused { exit, hit_a_cap, detail }) })
    }
}

impl Context<'_> {
    async fn scanner_kind(&self) -> Result<String, Stop> {
        let caps = muster_proto::sandbox::Sandbox { env: Default::default(), ..self.work.sandbox.clone() };
        Ok(digest(&(&self.image().await?.volume_prefix, caps, self.worker.gateway.listeners(self.work))))
    }

    /// `phase` is absent for the agent's own. Waits for a place in the worker's pool, which model calls do not use.
    pub async fn run_command(
        &self,
        sandbox: &mut Sandbox,
        phase: Option<Phase>,
        command: &Command,
        mut extras: Extras,
    ) -> Result<Output, Stop> {
        let (gateway, by) = (&self.worker.gateway, phase.map_or("agent".into(), |phase| phase.to_string()));
        let pass = Arc::new(Pass::new(gateway.clone(), by, &command.allow_hosts));
        self.control.passes.lock().await.push(pass.clone());
        // `setup` always has the proxy, so that a forgotten host is named.
        let with_proxy = phase == Some(Phase::Setup) || self.work.names_hosts();
        extras.env.extend(gateway.client_settings.env(with_proxy, &self.work.sandbox.env));
        extras.pass = Some(pass.clone());
        extras.is_check = matches!(phase, Some(Phase::Baseline | Phase::MustFailBefore | Phase::Verify));
        let _place = self.clock.stopped(self.worker.commands.acquire()).await;
        let mut output = sandbox.run(&command.run, command.timeout, extras, &self.work.sandbox).await?;
        output.text += &pass.problems();
        Ok(output)
    }
}

pub fn refusal<T>(result: Result<T, muster_git::Error>) -> Result<Result<T, Failure>, Stop> {
    match result {
        Err(muster_git::Error::Task(failure)) => Ok(Err(failure)),
        other => Ok(Ok(other?)),
    }
}
