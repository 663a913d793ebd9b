//! The route for recipes.

use axum::{Json, extract::State};
use muster_proto::{ids::Name, learn::Written};

use super::{App, extract::Path, handlers::Answer, openapi::Routes};

pub fn routes(api: &mut Routes) {
    api.get("/v1/campaigns/{name}/recipes/{number}", "A recipe, and the log of the run that wrote it", recipe)
        .gives::<Written>();
}

async fn recipe(State(app): State<App>, Path((name, number)): Path<(Name, String)>) -> Answer<Written> {
    let Json((scope, (script, run))) =
        app.ask(move |core| Ok((core.campaign(&name)?.scope.clone(), core.recipe(&name, &number)?))).await?;
    let (mut log, mut events) = (app.bus.run_log(&scope, &run), Vec::new());
    while let Some(event) = log.next().await? {
        events.push(event);
    }
    Ok(Json(Written { script, events }))
}
