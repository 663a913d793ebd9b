//! `cancel`, `pause` and `delete`.

use anyhow::Result;
use muster_proto::{
    api::{Affected, Campaign, Selection},
    ids::Name,
};
use serde::Serialize;

use crate::{Exit, args::Global, output, session};

pub async fn cancel(global: &Global, name: Name, which: Selection) -> Result<Exit> {
    let done: Affected =
        session::connect(global, async |api| api.post(&format!("/v1/campaigns/{name}/cancel"), &which).await).await?;
    report(global, &done, format!("{name}: {} cancelled", done.tasks))
}

pub async fn pause(global: &Global, name: Name) -> Result<Exit> {
    let campaign: Campaign =
        session::connect(global, async |api| api.post(&format!("/v1/campaigns/{name}/pause"), &()).await).await?;
    report(global, &campaign, format!("{name}: {}", campaign.state))
}

pub async fn delete(global: &Global, name: Name) -> Result<Exit> {
    let done: Affected =
        session::connect(global, async |api| api.delete(&format!("/v1/campaigns/{name}")).await).await?;
    report(global, &done, format!("{name}: deleted"))
}

fn report(global: &Global, value: &impl Serialize, text: String) -> Result<Exit> {
    match global.json {
        true => output::json(value)?,
        false => output::say(text),
    }
    Ok(Exit::Good)
}
