//! Brings the tables of an older stored format up to date, one format at a time.
//!
//! The rows that a step changes are stored in one batch with the new format's number, so a crash repeats the whole step.

use std::sync::Arc;

use muster_proto::{
    format::FORMAT,
    ids::{CampaignName, digest},
    model::Identity,
    repo::Repo,
    task_spec::TaskSpec,
};

use crate::{core::Core, fingerprint::Fingerprints, policy, state::TaskKey};

/// The step from format 1, and from each later one.
const STEPS: [fn(&mut Core); FORMAT as usize - 1] = [from_format_1];

impl Core {
    pub fn migrate(&mut self) {
        let format = self.state.format.get(&()).copied().unwrap_or(1);
        if format < FORMAT {
            STEPS[format as usize - 1..].iter().for_each(|step| step(self));
            self.state.format.insert((), FORMAT);
        }
    }
}

/// Format 1 had one digest for all that a task ran under, and kept neither feedback nor rejections apart.
fn from_format_1(core: &mut Core) {
    for name in core.state.campaigns.keys().cloned().collect::<Vec<CampaignName>>() {
        let (work, models) = (core.state.works[&name].clone(), core.state.campaigns[&name].models.clone());
        let old = Format1::new(&work, &models);
        let lowered = policy::lowered(&core.settings.config.limits, &work.sandbox, &Default::default());
        let work = Arc::new(TaskSpec { lowered, ..TaskSpec::clone(&work) });
        let new = Arc::new(Fingerprints::new(work.clone(), &models));
        core.state.works.insert(name.clone(), work);
        core.fingerprints.insert(name.clone(), new.clone());
        for key in core.state.all_tasks_of(&name).map(|(key, _)| key.clone()).collect::<Vec<TaskKey>>() {
            let Some(task) = core.state.tasks.get_mut(&key) else { continue };
            // One that was set aside under an earlier spec keeps its digest, in case that spec comes back.
            if task.listed || task.format_1_fingerprint == Some(old.of(task.profile, &task.repo)) {
                (task.inputs, task.format_1_fingerprint) = (Some(new.of(task.profile, &task.repo)), None);
            }
            let model = models.get(task.rung).filter(|_| task.inputs.is_some());
            let made = task.end.iter_mut().flat_map(|end| &mut end.outcome.made).chain(&mut task.made_before);
            for made in made {
                (made.model, made.by_person) = (model.filter(|_| made.by_agent).cloned(), task.start_patch.is_some());
            }
            if let Some((redo, note)) = task.redo.as_ref().and_then(|redo| Some((redo, redo.note.clone()?))) {
                task.feedback.ask_for(note, &redo.from);
                if let Some(run) = task.run.as_ref().filter(|_| task.success_made().is_some()) {
                    task.feedback.meet(run, None);
                }
            }
            if core.is_rejected(&key) {
                core.follow_verdicts(&key);
            }
        }
        for (place, before) in old.under_profiles.iter().enumerate() {
            core.move_track(&name, before, new.track(Some(place)));
        }
        core.move_track(&name, &old.whole, new.track(None));
    }
}

/// The digests by which format 1 knew what a task had run under.
pub struct Format1 {
    whole: String,
    under_profiles: Vec<String>,
}

impl Format1 {
    pub fn new(work: &TaskSpec, models: &[Identity]) -> Self {
        let (work, no_row) = (TaskSpec { lowered: None, ..work.clone() }, Repo::default());
        let models: Vec<_> = models.iter().map(|model| (model.api, &model.model)).collect();
        let under = |place: usize| {
            let asked: Vec<_> = work.profiles.iter().take(place + 1).map(|profile| &profile.if_file).collect();
            digest(&(work.layers(Some(place), &no_row).resolve(), &models, asked))
        };
        let under_profiles = (0..=work.profiles.len()).filter(|_| !work.profiles.is_empty()).map(under).collect();
        Self { whole: digest(&(&work, &models)), under_profiles }
    }

    pub fn of(&self, profile: Option<usize>, repo: &Repo) -> String {
        let shared = profile.and_then(|place| self.under_profiles.get(place)).unwrap_or(&self.whole);
        repo.row.as_ref().map_or_else(|| shared.clone(), |row| digest(&(shared, row, repo.identity())))
    }
}
