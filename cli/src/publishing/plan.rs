//! `muster plan`, and the discovery that `muster run` starts with.

use anyhow::{Result, bail};
use muster_proto::{
    api::{Edit, Problem},
    forge::{self, Plan},
    repo::Entry,
    spec::{Invalid, Spec},
    text::counted,
};
use serde::Serialize;

use super::{Planning, tracking::tally};
use crate::{
    Exit,
    api::Api,
    args::Global,
    edit, input,
    output::{self, note, say},
    session::Session,
};

const MOST_PROBLEMS: usize = 20;

#[derive(Serialize)]
struct Planned<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    edit: &'a Edit,
}

pub async fn plan(global: &Global, Planning { file, model, sample, watch }: Planning) -> Result<Exit> {
    let (spec, source) = input::spec::load(global, &file, &model)?;
    spec.work().map_err(|invalid| source.invalid(&invalid))?;
    let session = Session::with_models(global, &spec.model).await?;
    let ask = async |api: &Api| {
        let plan = ask(api, &spec, forge::Planning { access: true }).await?;
        let found = Spec { repos: plan.repos.iter().cloned().map(Entry).collect(), ..spec.clone() };
        Ok((edit::foresee(api, &found).await?, plan, found))
    };
    let (edit, plan, spec) = session.run(None, ask).await.map_err(|error| source.locate(error))?;
    match (global.json, sample) {
        (true, None) => output::json(&Planned { plan: &plan, edit: &edit })?,
        (false, None) => {
            plan.repos.iter().for_each(|repo| say(repo.to_string()));
            say(format!("\n{}", findings(&spec, &plan, &edit)));
        }
        (_, Some(_)) => note(findings(&spec, &plan, &edit)),
    }
    if let Some(count) = sample {
        crate::quote::quote(global, spec, source, count, watch).await?;
    }
    Ok(Exit::good_if(plan.problems.is_empty()))
}

fn findings(spec: &Spec, plan: &Plan, edit: &Edit) -> String {
    let mut lines = vec![format!("{}: {}", spec.name, found(plan))];
    lines.extend(edit::describe(edit));
    lines.extend(plan.notes.iter().cloned());
    lines.extend(plan.problems.iter().take(MOST_PROBLEMS).map(|problem| format!("Cannot publish: {problem}")));
    if plan.problems.len() > MOST_PROBLEMS {
        lines.push(format!("And {} more, which --json lists.", plan.problems.len() - MOST_PROBLEMS));
    }
    lines.join("\n")
}

fn found(plan: &Plan) -> String {
    let left_out =
        if plan.left_out.is_empty() { String::new() } else { format!(" Left out: {}.", tally(&plan.left_out)) };
    format!("{}, {} of them new.{left_out}", counted(plan.repos.len(), "task"), plan.new)
}

/// Replaces each entry of `repos` that is a query by the repositories that it finds, and says what was left out.
pub async fn discover(api: &Api, spec: &mut Spec) -> Result<()> {
    let plan = ask(api, spec, forge::Planning::default()).await?;
    note(format!("Found {}", found(&plan)));
    spec.repos = plan.repos.into_iter().map(Entry).collect();
    Ok(())
}

async fn ask(api: &Api, spec: &Spec, forge::Planning { access }: forge::Planning) -> Result<Plan> {
    let answer: serde_json::Value = api.post(&format!("/v1/plan?access={access}"), spec).await?;
    // A slow answer has begun with the status 200 before its fault is known.
    if answer.get("error").is_some() {
        let Problem { error, key } = serde_json::from_value(answer)?;
        bail!(Invalid::new(key.unwrap_or_default(), error));
    }
    let plan: Plan = serde_json::from_value(answer)?;
    Invalid::unless(!plan.repos.is_empty(), "repos", &format!("the queries found {}", found(&plan)))?;
    Ok(plan)
}
