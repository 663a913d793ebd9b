//! The route for recipes.

use axum::{Json, extract::State};
use muster_proto::{ids::CampaignName, learn::Written};

use super::{Answer, App, extract::Path, openapi::Routes};

pub fn routes(api: &mut Routes) {
    api.get("/v1/campaigns/{name}/recipes/{number}", "A recipe, and the log of the run that wrote it", recipe)
        .gives::<Written>();
}

async fn recipe(State(app): State<App>, Path((name, number)): Path<(CampaignName, String)>) -> Answer<Written> {
    let (scope, (script, run)) =
        app.ask(move |core| Ok((core.campaign(&name)?.scope.clone(), core.recipe(&name, &number)?))).await?;
    let (mut log, mut events) = (app.bus.run_log(&scope, &run), Vec::new());
    while let Some(event) = log.next().await? {
        events.push(event);
    }
    Ok(Json(Written { script, events }))
}
