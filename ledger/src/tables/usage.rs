//! The latest summary of `--usage`. The layer works it out, and the ledger keeps it for readers in other processes.

use crate::data::Usage;
use crate::storage::Ledger;

impl Ledger<'_> {
    pub fn set_usage(&self, usage: &Usage) {
        self.usage.write(&serde_json::to_string(usage).unwrap_or_default());
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        serde_json::from_str(&self.usage.read()?).ok()
    }
}
