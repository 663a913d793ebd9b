//! What people have said about one task. It stays with the task through every retry and edit.

use muster_proto::ids::RunId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Feedback {
    /// Review notes, and comments on the pull request.
    pub requests: Vec<ChangeRequest>,
    /// Each with what was asked.
    pub answers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeRequest {
    pub text: String,
    /// The run whose patch it was about.
    pub about: RunId,
    /// The next run that succeeded. What the two patches differ in is what was asked for.
    pub met_by: Option<RunId>,
}

impl Feedback {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn ask_for(&mut self, text: String, about: &RunId) {
        self.requests.push(ChangeRequest { text, about: about.clone(), met_by: None });
    }

    /// A run has succeeded. It has met every request but those about the patch that it only carried on, if any.
    pub fn meet(&mut self, run: &RunId, carried_on: Option<&RunId>) {
        for request in self.requests.iter_mut().filter(|request| Some(&request.about) != carried_on) {
            request.met_by.get_or_insert_with(|| run.clone());
        }
    }
}
