//! Asks about one group after another.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    io::stdin,
};

use anyhow::Result;
use muster_proto::{
    ids::CampaignName,
    review::{Group, Ruling, Verdict},
};
use tokio::sync::{Mutex, mpsc};

use super::{members, page, print, rule};
use crate::{
    api::{Api, Gone},
    args::Global,
    output::{note, prompt, say},
    session::Session,
};

/// It outlives a change of the state folder's host, which starts `ask_all` again.
struct Walk<'a> {
    name: &'a CampaignName,
    answers: Mutex<mpsc::UnboundedReceiver<String>>,
    skipped: RefCell<HashSet<String>>,
    /// The group on the screen. After a change of host, an answer is still about that one.
    shown: RefCell<Option<Group>>,
    sent_back: Cell<bool>,
}

/// Gives whether a task was sent back.
pub async fn walk(global: &Global, name: &CampaignName) -> Result<bool> {
    let (sender, answers) = mpsc::unbounded_channel();
    std::thread::spawn(move || stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let (skipped, shown, sent_back) = Default::default();
    let walk = Walk { name, answers: Mutex::new(answers), skipped, shown, sent_back };
    Session::existing(global)?.linger(async |api| walk.ask_all(api).await).await?;
    Ok(walk.sent_back.get())
}

impl Walk<'_> {
    async fn ask_all(&self, api: &Api) -> Result<()> {
        while let Some(group) = self.next(api).await? {
            if !self.ask(api, &group).await? {
                break;
            }
            self.shown.take();
        }
        let review = page(api, self.name, 0, 1).await?;
        print::failures(self.name, &review.failures);
        say("");
        print::totals(self.name, &review.totals);
        Ok(())
    }

    async fn next(&self, api: &Api) -> Result<Option<Group>> {
        let mut skip = 0;
        while self.shown.borrow().is_none() {
            let mut review = page(api, self.name, skip, 25).await?;
            review.groups.retain(|group| group.waiting > 0 && !self.skipped.borrow().contains(&group.id));
            skip += 25;
            if let Some(group) = review.groups.into_iter().next() {
                say("");
                print::totals(self.name, &review.totals);
                print::group(&group);
                self.shown.replace(Some(group));
            } else if skip >= review.totals.waiting_groups {
                break;
            }
        }
        Ok(self.shown.borrow().clone())
    }

    /// Gives whether to go on.
    async fn ask(&self, api: &Api, group: &Group) -> Result<bool> {
        let reject = if group.has_agent { "r [note for the agent]" } else { "r" };
        let mut is_cut = group.example.hunk.left_out > 0;
        let (verdict, words) = loop {
            prompt(&format!("a approve, {reject} reject, s skip, e every hunk, q quit: "));
            let Some(line) = self.answers.lock().await.recv().await else { return Ok(false) };
            match line.trim().split_once(' ').unwrap_or((line.trim(), "")) {
                ("a", "") if is_cut => note("Only a part of it has been shown: `e` shows all."),
                ("a", "") => break (Verdict::Approve, None),
                ("r", words) => break (Verdict::Reject, Some(words.to_owned()).filter(|words| !words.is_empty())),
                ("s", "") => {
                    self.skipped.borrow_mut().insert(group.id.clone());
                    return Ok(true);
                }
                ("e", "") => {
                    print::members(&members(api, self.name, &group.id).await?);
                    is_cut = false;
                }
                ("q", "") => return Ok(false),
                _ => note("That is none of the answers."),
            }
        };
        let ruling = Ruling { verdict, tickets: vec![group.ticket.clone()], tasks: Vec::new(), note: words };
        match rule(api, self.name, &ruling).await {
            Ok(_) => self.sent_back.set(self.sent_back.get() || ruling.note.is_some()),
            Err(error) if error.is::<Gone>() => return Err(error),
            Err(error) => note(format!("Nothing was done: {error:#}")),
        }
        Ok(true)
    }
}
