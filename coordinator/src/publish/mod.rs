//! Pull requests.

use muster_proto::{
    bus::Bus,
    ids::{Name, TaskId},
    pull::{Pull, PullRequest, Pulls},
};

use crate::{Settings, core::Core, service::Handle, state::TaskKey, table::tables};

tables! {
    Publishing, PublishingRows {
        pulls: TaskId => Pull,
    }
}

/// What is not stored.
#[derive(Default)]
pub struct Live {}

impl Core {
    /// A spec was submitted.
    pub fn configure_publishing(&mut self, _name: &Name, _request: Option<PullRequest>) {}

    /// A task has its result.
    pub fn offer_result(&mut self, _key: &TaskKey) {}

    /// The campaign is about to be deleted.
    pub fn forget_pulls(&mut self, _name: &Name) {}

    pub fn pull_view(&self, _key: &TaskKey) -> Option<Pull> {
        None
    }

    pub fn pulls_view(&self, _name: &Name) -> Option<Pulls> {
        None
    }
}

/// Works the queue for as long as the coordinator lives.
pub async fn serve(_coordinator: &Handle, _bus: &Bus, _settings: &Settings) {}
