//! Drives one run: asks the agent what is next, does it, and logs what came of it.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use jiff::Timestamp;
use muster_bus::{self as bus, Bus, Log};
use muster_proto::{
    event::{Event, Record},
    learn::Distil,
    message::{Assignment, Finish, Leave},
    status::{Cause, Failure, Pause, Reason},
    task_spec::TaskSpec,
};

use crate::{
    SandboxError, Worker,
    agent::{Action, Agent, Next},
    call::Caller,
    clock::Clock,
    sandbox::Image,
    service::Control,
    workspace::Workspace,
};

/// What ends an action early.
pub enum Stop {
    Fail(Failure),
    /// The run goes back to the queue. With a pause, no other task of the campaign could pass either.
    Leave(String, Option<Pause>),
    SandboxLost(String),
    Disk(std::io::Error),
    Bus(bus::Error),
}

impl Stop {
    pub fn pause(cause: Cause, message: impl ToString) -> Self {
        Self::Leave(message.to_string(), Some(Pause::new(cause, message.to_string())))
    }
}

impl From<bus::Error> for Stop {
    fn from(error: bus::Error) -> Self {
        Self::Bus(error)
    }
}

impl From<SandboxError> for Stop {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::Unusable(_) => Self::pause(Cause::Setup, error),
            _ => Self::SandboxLost(error.to_string()),
        }
    }
}

impl From<muster_git::Error> for Stop {
    fn from(error: muster_git::Error) -> Self {
        match error {
            muster_git::Error::Task(failure) => Self::Fail(failure),
            muster_git::Error::Io(error) => Self::Disk(error),
            error => Self::Fail(Failure::new(Reason::FetchFailed, error)),
        }
    }
}

/// What every part of a run can see.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub worker: &'a Worker,
    pub bus: &'a Bus,
    pub task: &'a Assignment,
    /// The task's own, and the campaign's that it was made from.
    pub work: &'a TaskSpec,
    pub campaign: &'a TaskSpec,
    /// The place of its profile.
    pub profile: Option<usize>,
    pub clock: &'a Clock,
    pub control: &'a Control,
}

pub struct Run<'a> {
    pub context: Context<'a>,
    log: Log,
    pub agent: Agent,
    pub workspace: Workspace<'a>,
    pub caller: Caller<'a>,
}

impl Run<'_> {
    /// Returns when the coordinator has the run's result, or has the run back.
    pub async fn drive(
        worker: &Worker,
        bus: &Bus,
        task: &Assignment,
        work: &TaskSpec,
        control: &Control,
    ) -> Result<(), bus::Error> {
        let mut log = bus.run_log(&task.scope, &task.hold.run);
        let mut agent = claim(&mut log, task.hold.epoch, &worker.id).await?;
        resume(&mut log, &mut agent, work, task).await?;
        let clock = Clock::new(Duration::from_millis(agent.elapsed_ms));
        agent.profile = agent.profile.or(task.guidance.distil.as_ref().and_then(|distil| distil.profile));
        loop {
            let is_settled = work.profiles.is_empty() || agent.profile.is_some();
            let own = (is_settled && (agent.profile.is_some() || task.repo.row.is_some()))
                .then(|| work.layers(agent.profile, &task.repo).resolve());
            let context = Context {
                worker,
                bus,
                task,
                work: own.as_ref().unwrap_or(work),
                campaign: work,
                profile: agent.profile,
                clock: &clock,
                control,
            };
            let run = Run { context, log, agent, workspace: Workspace::new(context), caller: Caller::new(context) };
            match Box::pin(run.go()).await? {
                Some(so_far) => (log, agent) = so_far,
                None => return Ok(()),
            }
        }
    }

    /// Gives the run back once it has chosen its profile, since the work is then another.
    async fn go(mut self) -> Result<Option<(Log, Agent)>, bus::Error> {
        let Context { bus, task, work, worker, control, .. } = self.context;
        loop {
            if self.agent.profile.is_some() && !work.profiles.is_empty() {
                return Ok(Some((self.log, self.agent)));
            }
            let acted = match self.agent.next(work, task) {
                Next::Report(outcome) => {
                    tracing::info!(status = %outcome.status(), "finished");
                    drop(self.workspace);
                    return accepted(bus.ask(Finish { hold: task.hold.clone(), outcome: *outcome }).await?);
                }
                Next::Wait(block) => {
                    self.record(Event::Released { why: "it waits for a person".into() }).await?;
                    return accepted(
                        bus.ask(Leave { hold: task.hold.clone(), pause: None, block: Some(block) }).await?,
                    );
                }
                Next::Fail(failure) => Err(Stop::Fail(failure)),
                Next::Do(action) => self.act_within_limits(action).await,
            };
            for pass in std::mem::take(&mut *control.passes.lock().await) {
                let connections = std::mem::take(&mut *pass.connections());
                self.workspace.ran.extend((!connections.is_empty()).then_some(Event::Connected { connections }));
            }
            for event in std::mem::take(&mut self.workspace.ran) {
                self.record(event).await?;
            }
            let stop = match acted {
                Ok(event) => {
                    self.record(event).await?;
                    continue;
                }
                Err(stop) => stop,
            };
            self.workspace.drop_sandbox();
            self.caller.give_up_permit().await?;
            let stop = match stop {
                Stop::SandboxLost(_) | Stop::Disk(_) | Stop::Leave(_, Some(_))
                    if let Some(fault) = worker.check_health().await =>
                {
                    Stop::Leave(fault, None)
                }
                stop => stop,
            };
            let event = match stop {
                Stop::Bus(error) => return Err(error),
                Stop::Leave(why, pause) => {
                    self.record(Event::Released { why }).await?;
                    return accepted(bus.ask(Leave { hold: task.hold.clone(), pause, block: None }).await?);
                }
                Stop::SandboxLost(error) => Event::SandboxLost { error },
                Stop::Disk(error) => self.failed(Failure::new(Reason::FetchFailed, error)).await,
                Stop::Fail(failure) => self.failed(failure).await,
            };
            self.record(event).await?;
        }
    }

    /// Nothing that this can interrupt writes to the log, so an interrupted action simply did not happen.
    async fn act_within_limits(&mut self, action: Action) -> Result<Event, Stop> {
        let context @ Context { clock, control, task, .. } = self.context;
        let limit = task.budget.run_time;
        // A call that is out is paid for, so it is left to come back.
        let interruptible =
            !matches!(action, Action::Call | Action::Judge | Action::Audit) && !self.workspace.attempting;
        let _out = (!interruptible).then(|| control.calls_out.token());
        control.verifying.store(action == Action::Verify, Ordering::Relaxed);
        tokio::select! {
            biased;
            () = control.abandon.cancelled() => Err(Stop::Bus(bus::Error::Fenced)),
            () = control.hand_back.cancelled(), if interruptible => Err(context.handed_back()),
            () = clock.reaches(limit.0) => Err(Stop::Fail(Failure::new(Reason::RunTime, format!("the run took over {limit}")))),
            acted = Box::pin(self.act_and_shrink(action)) => acted,
        }
    }

    async fn act_and_shrink(&mut self, action: Action) -> Result<Event, Stop> {
        let mut event = self.act(action).await?;
        if let Some(changes) = event.changes_mut() {
            self.workspace.shrink(&self.agent, changes).await?;
        }
        Ok(event)
    }

    async fn record(&mut self, event: Event) -> Result<(), bus::Error> {
        let record = Record { at: Timestamp::now(), elapsed_ms: self.context.clock.used().as_millis() as u64, event };
        // The coordinator hears of a call's cost even if this worker has lost the log.
        let (appended, settled) = self
            .context
            .clock
            .stopped(async { tokio::join!(self.log.append(&record), self.caller.settle(&record.event)) })
            .await;
        self.agent.apply(record);
        appended.and(settled)
    }
}

impl Context<'_> {
    pub fn distil(&self) -> Result<&Distil, Stop> {
        self.task
            .guidance
            .distil
            .as_ref()
            .ok_or_else(|| Stop::Fail(Failure::new(Reason::GaveUp, "this run writes no recipe")))
    }

    pub async fn image(&self) -> Result<Arc<Image>, SandboxError> {
        // A profile's own files need volumes of their own.
        let with_files =
            self.profile.filter(|it| self.campaign.profiles.get(*it).is_some_and(|it| !it.files.is_empty()));
        let key = format!("{} {with_files:?}", self.task.fingerprint);
        // Boxed, as are the other large futures: each is otherwise copied into all that await it.
        self.clock.stopped(Box::pin(self.worker.engine.image(self.work, &key, self.task.guidance.is_learning))).await
    }

    pub fn handed_back(&self) -> Stop {
        Stop::Leave("the worker is draining, or the campaign is paused".into(), None)
    }
}

/// Reads the log and appends a claim, which fences every earlier worker.
async fn claim(log: &mut Log, epoch: u64, worker: &str) -> Result<Agent, bus::Error> {
    let mut agent = Agent::default();
    // Most logs are empty, so the append is tried first.
    while agent.epoch < epoch {
        let event = Event::Claimed { epoch, worker: worker.to_owned() };
        let record = Record { at: Timestamp::now(), elapsed_ms: agent.elapsed_ms, event };
        match log.append(&record).await {
            Ok(()) => {
                agent.apply(record);
                return Ok(agent);
            }
            Err(bus::Error::Fenced) => {
                while let Some(record) = log.next().await? {
                    agent.apply(record);
                }
            }
            Err(error) => return Err(error),
        }
    }
    Err(bus::Error::Fenced)
}

/// Logs that the run is to go on, if the log does not say so yet. A person's word on the earlier stage goes first.
async fn resume(log: &mut Log, agent: &mut Agent, work: &TaskSpec, task: &Assignment) -> Result<(), bus::Error> {
    while agent.resumptions != task.resumptions {
        let event = match agent.next(work, task) {
            Next::Do(Action::Decide(verdict)) => Event::Decided { verdict },
            _ => Event::Resumed { resumptions: task.resumptions },
        };
        let record = Record { at: Timestamp::now(), elapsed_ms: agent.elapsed_ms, event };
        log.append(&record).await?;
        agent.apply(record);
    }
    Ok(())
}

fn accepted<T>(hold_was_good: bool) -> Result<Option<T>, bus::Error> {
    if hold_was_good { Ok(None) } else { Err(bus::Error::Fenced) }
}
