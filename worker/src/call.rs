//! One model call: a permit, the call, and what its failure means for the run.

use std::time::{Duration, Instant};

use muster_bus::{self as bus};
use muster_proto::{
    backoff::Backoff,
    event::{Event, Reply},
    message::{CallId, Charge, Decision, Permit, Settle, Settlement, Signal, WantPermit},
    model::Model,
    status::{Cause, Failure, Reason},
};

use crate::{
    agent::Agent,
    metrics,
    model::{Attempt, Client, Fault, Kind, Prompt, Request},
    run::{Context, Stop},
    sandbox::Sandbox,
};

/// Failures in a row that cost money, or that came while other runs got answers.
const MOST_FAILURES: u32 = 5;

pub struct Answered {
    pub reply: Reply,
    pub settlement: Settlement,
    pub ms: u64,
}

pub struct Caller<'a> {
    pub context: Context<'a>,
    calls: u64,
    /// A call whose permit was asked for, and that has not been sent.
    unsent: Option<CallId>,
    signal: Signal,
    /// How the last call failed, and the model's count of answers before it.
    last_failure: Option<(Fault, u64)>,
    failures: u32,
    own_failures: u32,
    /// Calls in a row that the model has rejected, fleet-wide.
    rejections: u32,
}

impl<'a> Caller<'a> {
    pub fn new(context: Context<'a>) -> Self {
        Self {
            context,
            calls: 0,
            unsent: None,
            signal: Signal::default(),
            last_failure: None,
            failures: 0,
            own_failures: 0,
            rejections: 0,
        }
    }

    pub fn overflowed(&self) -> bool {
        self.last_failure.as_ref().is_some_and(|(fault, _)| fault.kind == Kind::Overflow)
    }

    pub fn forget_failure(&mut self) {
        self.last_failure = None;
    }

    /// `tokens` is the prompt's bound and estimate. The inner error is the event of a call that failed.
    pub async fn call(
        &mut self,
        agent: &Agent,
        sandbox: Option<&mut Sandbox>,
        request: Request,
        prompt: &Prompt<'_>,
        tokens: (u64, u64),
    ) -> Result<Result<Answered, Event>, Stop> {
        let context = self.context;
        let client = context.client()?;
        let ready = async {
            self.recover(agent).await?;
            let permit = context.clock.stopped(self.permit(tokens, client)).await?;
            // No call is paid for against a dead sandbox.
            if let Some(sandbox) = sandbox {
                sandbox.ping().await?;
            }
            Ok::<_, Stop>(permit)
        };
        let permit =
            context.control.hand_back.run_until_cancelled(ready).await.ok_or_else(|| context.handed_back())??;

        self.unsent = None;
        let (started, call, served) = (Instant::now(), permit.call, permit.served);
        let Attempt { result, charge, signal } = client.call(permit, request, prompt).await;
        let name = client.identity.name.as_str();
        metrics::MODEL_SECONDS.with_label_values(&[name]).observe(started.elapsed().as_secs_f64());
        metrics::MODEL_CALLS
            .with_label_values(&[name, result.as_ref().map_or_else(|fault| fault.kind.label(), |_| "ok")])
            .inc();
        self.signal = signal;
        let settlement = Settlement { call, charge };
        let earlier = self.last_failure.take();
        Ok(match result {
            Ok(reply) => {
                (self.failures, self.own_failures) = (0, 0);
                Ok(Answered { reply, settlement, ms: started.elapsed().as_millis() as u64 })
            }
            Err(fault) => {
                tracing::info!(model = name, "a call failed: {}", fault.message);
                let others_were_served = earlier.is_some_and(|(_, before)| served > before)
                    && !matches!(fault.kind, Kind::Throttled | Kind::Overloaded);
                self.failures += 1;
                self.own_failures += u32::from(charge != Charge::Nothing || others_were_served);
                self.last_failure = Some((fault.clone(), served));
                Err(Event::CallFailed { kind: fault.kind.label().into(), error: fault.message, settlement })
            }
        })
    }

    /// After a failed call, waits a little if the fault can clear, and otherwise stops.
    async fn recover(&self, agent: &Agent) -> Result<(), Stop> {
        let Some((Fault { kind, message }, served)) = &self.last_failure else { return Ok(()) };
        let never_answered = *served == 0 && agent.steps == 0;
        let name = self.context.task.model.as_ref().map_or("", |model| &model.name);
        let set_up = |remedy| {
            Stop::pause(
                Cause::Setup,
                format!("The model {name:?} cannot be used: {message}\n{remedy}, then run it again."),
            )
        };
        let fail = |reason| Stop::Fail(Failure::new(reason, message));
        Err(match kind {
            Kind::Key => set_up("Check the key in its `api_key_env` variable"),
            Kind::Setup => set_up("Check its `model`, `base_url`, `api` and sampling settings"),
            // It looks like every task's fault. If this run is still refused after two resumptions, it is its own.
            Kind::Rejected if (never_answered || self.rejections >= 3) && agent.rejections <= 2 => {
                set_up("Check its settings, and that the key may use it")
            }
            Kind::Unreachable if never_answered && self.failures >= MOST_FAILURES => set_up("Check its `base_url`"),
            Kind::Billing => Stop::pause(Cause::Billing, format!("The provider of {name:?} wants payment: {message}")),
            Kind::Overflow => fail(Reason::ContextOverflow),
            Kind::Rejected => fail(Reason::ModelRefused),
            _ if self.own_failures >= MOST_FAILURES => fail(Reason::ModelFailed),
            // The coordinator holds the whole fleet back.
            Kind::Throttled => return Ok(()),
            Kind::Unreachable | Kind::Transient | Kind::Overloaded => {
                let most =
                    Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(8) }.wait(self.failures);
                let wait = tokio::time::sleep(most.mul_f64(0.25 + 0.75 * fastrand::f64()));
                self.context.clock.stopped(wait).await;
                return Ok(());
            }
        })
    }

    async fn permit(&mut self, (input_bound, input_estimate): (u64, u64), client: &Client) -> Result<Permit, Stop> {
        let Context { bus, task, .. } = self.context;
        self.calls += 1;
        let call = *self.unsent.insert(CallId { epoch: task.hold.epoch, number: self.calls });
        let output_wanted = client.output_wanted(input_estimate);
        loop {
            match bus
                .ask(WantPermit { run: task.hold.run.clone(), call, input_bound, input_estimate, output_wanted })
                .await?
            {
                Decision::Granted(permit) => return Ok(permit),
                Decision::Wait => {}
                Decision::Yield => return Err(Stop::Leave("the campaign is paused, or short of money".into(), None)),
                Decision::Superseded => return Err(Stop::Bus(bus::Error::Fenced)),
                Decision::RunCap { spent, cap } => {
                    let detail =
                        format!("{spent} of {cap} tokens are spent, and the next prompt may take {input_bound}");
                    return Err(Stop::Fail(Failure::new(Reason::RunTokens, detail)));
                }
            }
        }
    }

    /// Tells the coordinator what the call behind `event` cost, if there was one.
    pub async fn settle(&mut self, event: &Event) -> Result<(), bus::Error> {
        match event.settlement() {
            Some(settlement) => self.report(settlement.clone()).await,
            None => Ok(()),
        }
    }

    pub async fn give_up_permit(&mut self) -> Result<(), bus::Error> {
        match self.unsent.take() {
            Some(call) => self.report(Settlement { call, charge: Charge::Nothing }).await,
            None => Ok(()),
        }
    }

    async fn report(&mut self, settlement: Settlement) -> Result<(), bus::Error> {
        let (run, signal) = (self.context.task.hold.run.clone(), std::mem::take(&mut self.signal));
        self.rejections = self.context.bus.ask(Settle { run, settlement, signal }).await?;
        Ok(())
    }
}

impl<'a> Context<'a> {
    pub fn client(&self) -> Result<&'a Client, Stop> {
        let Context { worker, task, .. } = *self;
        let wanted = task.model.as_ref().ok_or_else(|| Stop::pause(Cause::Setup, "the campaign has no model"))?;
        let problem = match worker.models.get(&wanted.name) {
            Some(Ok(client)) if client.identity == *wanted => return Ok(client),
            Some(Ok(client)) => format!(
                "is {:?} here, and {:?} at the coordinator, or their APIs differ",
                client.identity.model, wanted.model
            ),
            Some(Err(problem)) => format!("cannot be used: {problem}"),
            None => "is not in the config".to_owned(),
        };
        Err(Stop::pause(Cause::Setup, format!("On the worker {}, the model {:?} {problem}.", worker.id, wanted.name)))
    }

    /// In tokens. A replay, which has no model, gets the usual one.
    pub fn window(&self) -> u64 {
        self.client().map_or(Model::default().context_window(), |client| client.config.context_window())
    }
}
