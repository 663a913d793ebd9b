//! Recipes as the API shows them.

use muster_proto::{
    ids::{CampaignName, RunId},
    learn::{self, Distilling, RecipeState, RecipeView},
};

use super::Attempt;
use crate::core::{Core, Refusal};

impl Core {
    pub fn learning_view(&self, name: &CampaignName) -> Option<learn::Learning> {
        let campaign = &self.state.campaigns[name];
        let is_current = |track: &String| self.fingerprints[name].tracks().any(|it| it == track);
        let mut view = learn::Learning {
            profiles: self.state.works[name].profiles.iter().map(|it| it.if_file.clone()).collect(),
            recipes: Vec::new(),
            distillings: Vec::new(),
            stopped: None,
        };
        for (_, track) in self.tracks_of(name).filter(|(key, _)| is_current(&key.1)) {
            let profile = track.profile.and_then(|place| self.state.works[name].profiles.get(place));
            view.stopped = view.stopped.or(track.stopped.clone());
            for attempt in &track.attempts {
                let spent = self.ledger.runs.get(&attempt.run).map_or(attempt.spent, |account| account.spent);
                let was_admitted = matches!(attempt.state, RecipeState::Admitted | RecipeState::Withdrawn);
                view.recipes.push(RecipeView {
                    number: attempt.number,
                    state: attempt.state,
                    why: attempt.why.clone(),
                    profile: profile.map(|profile| profile.name()),
                    admitted_at: attempt.finished_at.filter(|_| was_admitted),
                    solved: self.solved_by(name, attempt.number),
                });
                view.distillings.push(Distilling {
                    recipe: attempt.number,
                    run_id: attempt.run.clone(),
                    finished_at: attempt.finished_at,
                    tokens: spent.tokens(),
                    cost_usd: spent.cost(),
                });
            }
        }
        view.recipes.sort_by_key(|recipe| recipe.number);
        view.distillings.sort_by_key(|run| run.recipe);
        (campaign.learn.is_some() || !view.recipes.is_empty()).then_some(view)
    }

    /// A recipe's script, and the run that wrote it.
    pub fn recipe(&self, name: &CampaignName, number: &str) -> Result<(String, RunId), Refusal> {
        let attempt = self.attempts_of(name).find(|attempt| attempt.number.to_string() == number);
        let attempt = attempt.ok_or_else(|| Refusal::NotFound(format!("recipe {number} in `{name}`")))?;
        Ok((attempt.script.clone(), attempt.run.clone()))
    }

    pub(super) fn attempts_of<'a>(&'a self, name: &'a CampaignName) -> impl Iterator<Item = &'a Attempt> {
        self.tracks_of(name).flat_map(|(_, track)| &track.attempts)
    }

    pub(super) fn solved_by(&self, name: &CampaignName, recipe: u32) -> usize {
        let made = self.state.tasks_of(name).filter_map(|(_, task)| task.success_made());
        made.filter(|made| !made.by_agent && made.recipes.contains(&recipe)).count()
    }
}
