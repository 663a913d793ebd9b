//! A run's first changes: a person's patch, an earlier run's, or what `script` makes.

use muster_proto::{
    edits::Edits,
    event::{Change, Event, Origin},
    ids::digest,
    message::{Redo, Rerun},
    phase::Phase,
    status::{Failure, Reason},
    text::shorten,
};

use crate::{
    agent::{Agent, prompt::quoted},
    run::{Context, Stop},
    workspace::{Workspace, refusal},
};

/// What came of `script`.
struct Scripted {
    changes: Vec<Change>,
    failure: Option<Failure>,
    digest: String,
}

impl Workspace<'_> {
    pub async fn script(&mut self, agent: &Agent) -> Result<Event, Stop> {
        let task = self.context.task;
        if let Some(patch) = &task.start_patch {
            self.drop_sandbox();
            let changes = self.snapshot(agent).await?.changes_of(&patch.0).await?;
            return Ok(Event::Scripted {
                changes,
                failure: None,
                note: None,
                origin: Some(Origin::Patch { is_cleared: false }),
            });
        }
        match &task.redo {
            Some(redo) => self.redo(agent, redo).await,
            None => self.run_script(agent).await.map(|scripted| self.event(scripted, None)),
        }
    }

    async fn redo(&mut self, agent: &Agent, redo: &Redo) -> Result<Event, Stop> {
        let Context { task, work, bus, .. } = self.context;
        let mut note = redo.note.as_ref().map(|note| include_str!("../prompts/sent_back.md").replace("{note}", note));
        let patch = bus.run_log(&task.scope, &redo.from).patch().await?;
        if let Some(rerun) = &redo.rerun {
            let scripted = self.run_script(agent).await?;
            if scripted.failure.is_some() || !self.stands(agent, &patch, rerun, &scripted).await? {
                return Ok(self.event(scripted, note));
            }
            self.drop_sandbox();
        }
        let applied = match patch.is_empty() {
            true => Ok(Vec::new()),
            false => refusal(self.snapshot(agent).await?.changes_of(&patch).await)?,
        };
        if let Ok(changes) = applied {
            self.drop_sandbox();
            return Ok(Event::Scripted {
                changes,
                failure: None,
                note,
                origin: Some(Origin::Patch { is_cleared: redo.is_cleared }),
            });
        }
        // A script may well do without the agent.
        if work.script.is_empty() || note.is_some() || !task.guidance.requests.is_empty() {
            let earlier = quoted(&shorten(&String::from_utf8_lossy(&patch), 12_000));
            *note.get_or_insert_default() += &include_str!("../prompts/conflict.md").replace("{patch}", &earlier);
        }
        self.run_script(agent).await.map(|scripted| self.event(scripted, note))
    }

    async fn stands(&mut self, agent: &Agent, patch: &[u8], rerun: &Rerun, now: &Scripted) -> Result<bool, Stop> {
        Ok(match rerun {
            Rerun::IfSame(digest) => *digest == now.digest,
            Rerun::IfContained => {
                let changes = now.changes.iter().map(|change| (change.path.clone(), change.now.clone())).collect();
                let own = self.patch(agent, &changes).await?;
                own.is_ok_and(|own| Edits::of(&own.text).beyond(&Edits::of(patch)).is_empty())
            }
            Rerun::Never => false,
        })
    }

    async fn run_script(&mut self, agent: &Agent) -> Result<Scripted, Stop> {
        let mut sandbox = self.take_sandbox(agent).await?;
        let failure =
            self.phase(&mut sandbox, Phase::Script).await?.err().map(|refused| refused.because(Reason::ScriptFailed));
        self.keep_sandbox(sandbox);
        let changes: Vec<Change> = self.changes(agent).await?.into_iter().map(|(change, _)| change).collect();
        // Only an agent has further use for it.
        if self.context.work.instruction.is_none() {
            self.drop_sandbox();
        }
        Ok(Scripted { digest: digest(&changes), changes, failure })
    }

    fn event(&self, Scripted { changes, failure, digest }: Scripted, note: Option<String>) -> Event {
        let Context { task, work, .. } = self.context;
        let requested = (!task.guidance.requests.is_empty()).then(|| include_str!("../prompts/requested.md").into());
        let note = note.or(requested).filter(|_| work.instruction.is_some());
        Event::Scripted { changes, failure, note, origin: Some(Origin::Script { digest }) }
    }
}
