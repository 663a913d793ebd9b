//! Grouped review.

use muster_proto::ids::{Name, TaskId};

use crate::{core::Core, state::TaskKey, table::tables};

tables! {
    Reviews, ReviewRows {
        approvals: TaskId => String,
    }
}

impl Core {
    /// Whether a person has approved the task's patch as it is now.
    pub fn is_approved(&self, _key: &TaskKey) -> bool {
        false
    }

    /// The campaign is about to be deleted.
    pub fn forget_reviews(&mut self, _name: &Name) {}
}
