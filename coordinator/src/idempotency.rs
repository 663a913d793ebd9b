//! Carries a command out once, however often a client that lost the answer sends it.

use std::{cmp::Reverse, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    core::{Core, Refusal},
    state::Receipt,
};

/// Longer than the command line goes on trying.
const KEPT_FOR: Duration = Duration::from_secs(3600);
/// Of all receipts, since every snapshot of the journal holds them.
const MOST_BYTES: usize = 8 << 20;
/// A receipt's key and time.
const OVERHEAD: usize = 100;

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

    /// The oldest go first, since a client that lost an answer asks again at once.
    pub fn sweep_receipts(&mut self) {
        let mut receipts: Vec<&Receipt> = self.state.receipts.values().collect();
        receipts.sort_unstable_by_key(|receipt| Reverse(receipt.at));
        let mut bytes = 0;
        let first_too_many = receipts.into_iter().find(|receipt| {
            bytes += OVERHEAD + receipt.answer.len();
            bytes > MOST_BYTES
        });
        let dropped_until = first_too_many.map(|receipt| receipt.at).max(Some(self.now.wall - KEPT_FOR));
        self.state.receipts.retain(|receipt| Some(receipt.at) > dropped_until);
    }
}
