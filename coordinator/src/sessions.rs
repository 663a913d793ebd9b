//! The sessions on the pages that were signed out. They are stored, since a cookie outlives a coordinator.

use jiff::Timestamp;

use crate::core::Core;

impl Core {
    pub fn sign_out(&mut self, session: String, end: Timestamp) {
        self.state.signed_out.insert(session, end);
    }

    pub fn sweep_sessions(&mut self) {
        self.state.signed_out.retain(|end| *end > self.now.wall);
    }

    pub fn is_signed_out(&self, session: &str) -> bool {
        self.state.signed_out.contains_key(session)
    }
}
