//! A worker's part in learning: it sketches a repository, runs recipes, and tries a new one out.

mod brief;
mod trial;

use std::{collections::BTreeSet, path::PathBuf, sync::LazyLock};

use muster_proto::{
    event::{Change, Changes, Event},
    ids::digest,
    learn::Recipe,
    phase::{Command, Phase},
    units::Span,
};
use regex::Regex;

pub use self::{
    brief::{for_agent, for_distilling},
    trial::{regression, trial},
};
use crate::{agent::Agent, run::Stop, sandbox::Extras, workspace::Workspace};

pub const LONGEST_RECIPE: usize = 60_000;
const RECIPE_TIMEOUT: Span = Span::seconds(600);
const LAUNCHER: &str =
    r#"printf %s "$MUSTER_RECIPE" > /tmp/recipe && chmod +x /tmp/recipe && unset MUSTER_RECIPE && /tmp/recipe"#;
const LARGEST_SKETCH: usize = 128;
static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+|\S").expect("a valid pattern"));

/// The program on this machine's `PATH`, which is copied into sandboxes that may want it.
pub fn ast_grep() -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join("ast-grep")).find(|path| path.is_file())
}

/// The smallest hashes of the pairs of tokens in lines of the form `path:number:text`.
pub fn sketch(matches: &str) -> Vec<u32> {
    let mut hashes = BTreeSet::new();
    for text in matches.lines().filter_map(|line| line.splitn(3, ':').nth(2)) {
        let tokens: Vec<&str> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
        hashes.extend(tokens.windows(2).filter_map(|pair| u32::from_str_radix(&digest(&pair)[..8], 16).ok()));
    }
    hashes.into_iter().take(LARGEST_SKETCH).collect()
}

impl Workspace<'_> {
    pub async fn apply_recipe(&mut self, agent: &Agent, recipe: &Recipe) -> Result<Event, Stop> {
        let changes = self.run_recipe(agent, &format!("recipe {}", recipe.number), &recipe.script).await?;
        let changes = match changes {
            Ok(changes) if self.alters_patch(agent, &changes).await? => changes,
            _ => Vec::new(),
        };
        Ok(Event::Applied { recipe: recipe.number, changes })
    }

    /// Git may see no change where the bytes differ, as in line ends that it converts. Only the files in `changes`
    /// are compared, so there is usually no patch to make for the side before.
    async fn alters_patch(&mut self, agent: &Agent, changes: &[Change]) -> Result<bool, Stop> {
        let after: Changes = changes.iter().map(|change| (change.path.clone(), change.now.clone())).collect();
        let earlier = after.keys().filter_map(|path| Some((path.clone(), agent.changes.get(path)?.clone())));
        let before: Changes = earlier.collect();
        if before == after {
            return Ok(false);
        }
        Ok(match (self.patch(agent, &before).await?, self.patch(agent, &after).await?) {
            (Ok(before), Ok(after)) => before.text != after.text,
            _ => true,
        })
    }

    /// What it changed, or its output if it failed. Half of its work is worth nothing, so that is undone.
    async fn run_recipe(
        &mut self,
        agent: &Agent,
        name: &str,
        script: &str,
    ) -> Result<Result<Vec<Change>, String>, Stop> {
        let context = self.context;
        let command = Command {
            run: LAUNCHER.into(),
            timeout: RECIPE_TIMEOUT,
            allow_hosts: context.work.agent.allow_hosts.clone(),
        };
        let extras = Extras { env: vec![("MUSTER_RECIPE".into(), script.to_owned())], room: 3000, ..Extras::default() };
        let sandbox = self.sandbox(agent).await?;
        let output = context.run_command(sandbox, None, &command, extras).await?;
        let changes = self.changes(agent).await?.into_iter().map(|(change, _)| change).collect();
        let (exit, text) = (output.exit, output.text);
        self.ran.push(Event::Ran {
            phase: Phase::Recipe,
            command: name.into(),
            exit,
            output: text.clone(),
            ms: output.ms,
        });
        if exit != Some(0) || output.hit_a_cap {
            self.drop_sandbox();
            return Ok(Err(format!("it {}: {text}", exit.map_or("timed out".into(), |code| format!("exited {code}")))));
        }
        Ok(Ok(changes))
    }
}
