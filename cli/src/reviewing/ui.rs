//! `muster ui`, and where the pages are.

use std::{cell::OnceCell, io::IsTerminal, time::Duration};

use anyhow::{Result, ensure};
use muster_proto::{
    api::{Campaign, State},
    ids::CampaignName,
    review::held,
};
use serde_json::json;

use crate::{
    Exit,
    api::Api,
    args::{Global, Watch},
    local,
    output::{self, note, say},
    run,
    session::Session,
    signals,
};

/// A log is kept and read by others, so only a terminal gets the link that signs in.
pub fn announce(api: &Api, name: &CampaignName) {
    match (api.is_local(), std::io::stderr().is_terminal()) {
        (true, false) => note(format!("Live page: {} (`muster ui` signs in)", api.page(Some(name)))),
        _ => note(format!("Live page: {}", api.page_that_signs_in(Some(name)))),
    }
}

pub async fn ui(global: &Global, name: Option<CampaignName>, work: bool, watch: Watch) -> Result<Exit> {
    let tell = |api: &Api| {
        let url = api.page_that_signs_in(name.as_ref());
        output::report(global, &json!({"url": url}), || say(&url))
    };
    let session = Session::plain(global)?;
    let config = match &session {
        Session::Local(config) => config,
        Session::Remote(api) => {
            ensure!(!work, "--work is for local campaigns: a coordinator has its own workers");
            return tell(api).map(|()| Exit::Good);
        }
    };
    let (stop, kept) = (signals::stop_token()?, OnceCell::new());
    let serve = async |api: &Api| {
        let mut campaign = look(api, name.as_ref()).await?;
        if kept.get().is_none() {
            let _ = kept.set(local::keep_address(config, api)?);
            tell(api)?;
            note("Ctrl-C stops serving the pages.");
        }
        loop {
            if let Some(it) =
                campaign.filter(|it| work && it.state == State::Paused && it.pause == Some(held(&it.name)))
            {
                return Ok(Some(it.name));
            }
            if stop.run_until_cancelled(tokio::time::sleep(Duration::from_millis(250))).await.is_none() {
                return Ok(None);
            }
            campaign = look(api, name.as_ref()).await?;
        }
    };
    while let Some(name) = session.linger(serve).await? {
        run::resume(global, name, watch.clone()).await?;
    }
    Ok(Exit::Good)
}

/// It also notices when the command that hosts the state folder has gone.
async fn look(api: &Api, name: Option<&CampaignName>) -> Result<Option<Campaign>> {
    match name {
        Some(name) => api.campaign(name).await.map(Some),
        None => api.workers().await.map(|_| None),
    }
}
