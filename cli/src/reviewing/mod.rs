//! Grouped review, and the pages.

mod print;
mod ui;
mod walk;

use anyhow::Result;
use clap::{Args, Subcommand};
use muster_proto::{
    api::Affected,
    ids::CampaignName,
    review::{Group, Members, Review, Ruling, Verdict, Window},
    text::counted,
};

pub use self::ui::announce;
use crate::{
    Exit,
    api::Api,
    args::{Global, Watch},
    output, run, session,
};

#[derive(Subcommand)]
pub enum Command {
    /// Read a campaign's patches by kind of change, and approve or reject each kind
    Review(Options),
    /// Serve the pages for local campaigns, and print a link that signs in
    Ui {
        /// The campaign that the link leads to
        campaign: Option<CampaignName>,
        /// Run the tasks of this campaign that the pages retry, answer or send back
        #[arg(long, requires = "campaign")]
        work: bool,
        #[command(flatten)]
        watch: Watch,
    },
}

#[derive(Args)]
pub struct Options {
    campaign: CampaignName,
    /// Print the groups, and ask nothing [default where there is no terminal]
    #[arg(long, group = "what")]
    list: bool,
    /// Ask about each group that waits [default at a terminal]
    #[arg(long, short, group = "what", conflicts_with = "json")]
    interactive: bool,
    /// Print every hunk of one group
    #[arg(long, group = "what", value_name = "TICKET")]
    show: Option<CampaignName>,
    /// Approve groups, by the tickets that the list prints
    #[arg(long, groups = ["what", "ruling"], value_name = "TICKET", num_args = 1..)]
    approve: Vec<String>,
    /// Reject groups
    #[arg(long, groups = ["what", "ruling"], value_name = "TICKET", num_args = 1..)]
    reject: Vec<String>,
    /// Take back the verdict on groups
    #[arg(long, groups = ["what", "ruling"], value_name = "TICKET", num_args = 1..)]
    reopen: Vec<String>,
    /// With --reject: send the tasks back to the agent with these words, and run them
    #[arg(long, requires = "reject", value_name = "TEXT")]
    note: Option<String>,
    /// Rule on this repository or task only
    #[arg(long, requires = "ruling", value_name = "REPO")]
    only: Vec<String>,
    #[command(flatten)]
    watch: Watch,
}

pub async fn dispatch(global: &Global, command: Command) -> Result<Exit> {
    match command {
        Command::Review(options) => review(global, options).await,
        Command::Ui { campaign, work, watch } => ui::ui(global, campaign, work, watch).await,
    }
}

async fn review(global: &Global, options: Options) -> Result<Exit> {
    let Options { campaign: name, list, interactive, show, approve, reject, reopen, note, only, watch } = options;
    let rulings = [(Verdict::Approve, approve), (Verdict::Reject, reject), (Verdict::Reopen, reopen)];
    let sent_back = if let Some((verdict, tickets)) = rulings.into_iter().find(|(_, tickets)| !tickets.is_empty()) {
        let ruling = Ruling { verdict, tickets, tasks: only, note };
        let done = session::connect(global, async |api| rule(api, &name, &ruling).await).await?;
        if global.json && ruling.note.is_none() {
            output::json(&done)?;
        }
        ruling.note.is_some()
    } else if let Some(id) = show {
        let members = session::connect(global, async |api| members(api, &name, id.as_str()).await).await?;
        output::report(global, &members, || print::members(&members))?;
        false
    } else if interactive || (!list && !global.json && output::is_a_dialogue()) {
        walk::walk(global, &name).await?
    } else {
        let review = session::connect(global, async |api| whole(api, &name).await).await?;
        output::report(global, &review, || print::review(&name, &review))?;
        false
    };
    if sent_back { run::resume(global, name, watch).await } else { Ok(Exit::Good) }
}

async fn rule(api: &Api, name: &CampaignName, ruling: &Ruling) -> Result<Affected> {
    let done: Affected = api.post(&format!("/v1/campaigns/{name}/review"), ruling).await?;
    output::note(format!("{name}: {} in {}", ruling.summary(), counted(done.tasks, "task")));
    Ok(done)
}

async fn page(api: &Api, name: &CampaignName, skip: usize, limit: u32) -> Result<Review> {
    api.get(&format!("/v1/campaigns/{name}/review"), &Window { skip: skip.try_into()?, limit }).await
}

async fn whole(api: &Api, name: &CampaignName) -> Result<Review> {
    let mut groups: Vec<Group> = Vec::new();
    loop {
        let mut review = page(api, name, groups.len(), 1000).await?;
        groups.append(&mut review.groups);
        if groups.len() >= review.totals.groups {
            return Ok(Review { groups, ..review });
        }
    }
}

async fn members(api: &Api, name: &CampaignName, id: &str) -> Result<Members> {
    let mut examples = Vec::new();
    loop {
        let window = Window { skip: examples.len().try_into()?, limit: 1000 };
        let mut members: Members = api.get(&format!("/v1/campaigns/{name}/review/{id}"), &window).await?;
        examples.append(&mut members.examples);
        if examples.len() >= members.group.hunks {
            return Ok(Members { examples, ..members });
        }
    }
}
