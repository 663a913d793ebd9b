//! The reviewers' sessions that were signed out. They are stored, since a cookie outlives a coordinator.

use jiff::Timestamp;

use crate::core::Core;

impl Core {
    /// Those that have run out by now are forgotten.
    pub fn sign_out(&mut self, session: String, end: Timestamp) {
        let run_out = self.reviews.signed_out.iter().filter(|(_, end)| **end <= self.now.wall);
        for session in run_out.map(|(session, _)| session.clone()).collect::<Vec<_>>() {
            self.reviews.signed_out.remove(&session);
        }
        self.reviews.signed_out.insert(session, end);
    }

    pub fn is_signed_out(&self, session: &str) -> bool {
        self.reviews.signed_out.contains_key(session)
    }
}
