//! Carries an order out once, however often a client that lost the answer sends it.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    core::{Core, Refusal},
    state::Receipt,
};

/// Longer than the command line goes on trying.
const KEPT_FOR: Duration = Duration::from_secs(3600);

impl Core {
    /// The answer is stored with the order's own changes, so the next leader has both or neither.
    pub fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        key: Option<String>,
        order: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Some(key) = key else { return order(self) };
        if let Some(receipt) = self.state.receipts.get(&key) {
            let unreadable = |_| Refusal::Conflict("this order has been carried out already".into());
            return serde_json::from_str(&receipt.answer).map_err(unreadable);
        }
        let done = order(self)?;
        let answer = serde_json::to_string(&done).expect("answers are valid JSON");
        self.state.receipts.insert(key, Receipt { at: self.now.wall, answer });
        Ok(done)
    }

    pub fn sweep_receipts(&mut self) {
        self.state.receipts.retain(|receipt| self.now.wall < receipt.at + KEPT_FOR);
    }
}
