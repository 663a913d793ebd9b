//! `muster recipes`, and the recipes in a results folder.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result, ensure};
use muster_proto::{
    api::{Campaign, EVENTS},
    ids::CampaignName,
    learn::{Learning, RecipeState, RecipeView, Written},
    text::{headline, printable},
};

use crate::{
    Exit,
    api::Api,
    args::Global,
    output::{self, grouped, say, write_whole},
    session,
};

const RUN_ALL: &str = include_str!("../templates/run-recipes.sh");

pub async fn recipes(global: &Global, name: CampaignName, number: Option<u32>) -> Result<Exit> {
    session::connect(global, async |api| {
        let learning =
            api.campaign(&name).await?.learning.with_context(|| format!("`{name}` does not have `learn: true`"))?;
        match number {
            Some(number) if global.json => output::json(&written(api, &name, number).await?)?,
            Some(number) => {
                let script = written(api, &name, number).await?.script;
                ensure!(!script.is_empty(), "recipe {number} has no script: {}", why_unwritten(&learning, number));
                output::raw(script.as_bytes())?;
            }
            None => output::report(global, &learning, || list(&learning))?,
        }
        Ok(Exit::Good)
    })
    .await
}

fn why_unwritten(learning: &Learning, number: u32) -> String {
    match learning.recipes.iter().find(|recipe| recipe.number == number) {
        Some(recipe) if recipe.state == RecipeState::Trial => "it is still being written".into(),
        Some(recipe) if !recipe.why.is_empty() => printable(&recipe.why),
        _ => "the model submitted none".into(),
    }
}

async fn written(api: &Api, name: &CampaignName, number: u32) -> Result<Written> {
    api.get(&format!("/v1/campaigns/{name}/recipes/{number}"), &()).await
}

pub fn list(learning: &Learning) {
    let row = |(recipe, run): (&RecipeView, &muster_proto::learn::Distilling)| {
        let name =
            format!("{}{}", recipe.number, recipe.profile.as_ref().map(|it| format!(" ({it})")).unwrap_or_default());
        [name, recipe.state.to_string(), recipe.solved.to_string(), grouped(run.tokens), headline(&recipe.why, 90)]
    };
    if !learning.recipes.is_empty() {
        output::table(
            ["recipe", "state", "solved", "tokens", "why"],
            learning.recipes.iter().zip(&learning.distillings).map(row),
        );
    }
    if let Some(why) = &learning.stopped {
        say(format!("The agent took the rest: {why}."));
    }
}

/// `recipes/` has those that hold, ready to be another campaign's script. `distilling/` has every attempt.
pub async fn export(api: &Api, campaign: &Campaign, results: &Path) -> Result<()> {
    let Some(learning) = campaign.learning.as_ref().filter(|learning| !learning.recipes.is_empty()) else {
        return Ok(());
    };
    let write_script = |path: &Path, bytes: &[u8]| {
        write_whole(path, bytes).and_then(|()| Ok(fs::set_permissions(path, PermissionsExt::from_mode(0o755))?))
    };
    let recipes = results.join("recipes");
    fs::create_dir_all(&recipes)?;
    for recipe in &learning.recipes {
        let Written { script, events } = written(api, &campaign.name, recipe.number).await?;
        let folder = results.join(format!("distilling/{}", recipe.number));
        fs::create_dir_all(&folder)?;
        write_whole(&folder.join("recipe"), script.as_bytes())?;
        write_whole(
            &folder.join(EVENTS),
            events.iter().map(|event| format!("{event}\n")).collect::<String>().as_bytes(),
        )?;
        let file = recipes.join(recipe.number.to_string());
        if recipe.state != RecipeState::Admitted {
            let _ = fs::remove_file(file);
            continue;
        }
        write_script(&file, script.as_bytes())?;
    }
    write_script(&recipes.join("run"), run_all(learning).as_bytes())
}

/// As in the campaign, the first profile that fits has its recipes run.
fn run_all(learning: &Learning) -> String {
    let of = |profile: Option<String>| {
        let recipes = learning.recipes.iter().filter(|it| it.state == RecipeState::Admitted && it.profile == profile);
        recipes.map(|recipe| format!("\"$here/{}\"; ", recipe.number)).collect::<String>()
    };
    let branch = |files: &Vec<String>| {
        let tests: Vec<String> = files.iter().map(|file| format!("[ -e '{}' ]", file.replace('\'', "'\\''"))).collect();
        format!("if {}; then {}exit; fi\n", tests.join(" || "), of(Some(files.join(" or "))))
    };
    format!("{RUN_ALL}{}{}exit\n", learning.profiles.iter().map(branch).collect::<String>(), of(None))
}
