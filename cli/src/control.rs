//! `cancel`, `pause` and `delete`.

use anyhow::Result;
use muster_proto::{
    api::{Affected, Selection},
    ids::CampaignName,
};

use crate::{
    Exit,
    args::Global,
    output::{report, say},
    session,
};

pub async fn cancel(global: &Global, name: CampaignName, which: Selection) -> Result<Exit> {
    let done: Affected =
        session::connect(global, async |api| api.post(&format!("/v1/campaigns/{name}/cancel"), &which).await).await?;
    report(global, &done, || say(format!("{name}: {} cancelled", done.tasks)))?;
    Ok(Exit::Good)
}

pub async fn pause(global: &Global, name: CampaignName) -> Result<Exit> {
    let campaign = session::connect(global, async |api| api.pause(&name).await).await?;
    report(global, &campaign, || say(format!("{name}: {}", campaign.state)))?;
    Ok(Exit::Good)
}

pub async fn delete(global: &Global, name: CampaignName) -> Result<Exit> {
    let done = session::connect(global, async |api| api.delete(&name).await).await?;
    report(global, &done, || say(format!("{name}: deleted")))?;
    Ok(Exit::Good)
}
