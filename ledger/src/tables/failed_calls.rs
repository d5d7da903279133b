//! Every call that returned an error, counted by its API, its site and its status.

use super::tallies::Topic;
use crate::data::{Api, FailureCause};
use crate::storage::{Ledger, Word};

// The positions of an entry's counters.
const COUNT: usize = 0;
const CAUSE: usize = 1;
const HAS_OWN_FINDING: usize = 2;

#[derive(Clone, Debug)]
pub struct FailedCalls {
    pub api: Api,
    pub site: u32,
    /// This is 0 for a call that fails by returning a null pointer.
    pub status: i32,
    pub count: u64,
    /// Why the first of them failed.
    pub cause: Option<FailureCause>,
    /// They were short of memory, or misused a handle, and that is reported by itself.
    pub has_own_finding: bool,
}

impl Ledger<'_> {
    fn failure_counters(&self, api: Api, site: u32, status: i32) -> &[Word] {
        self.tally(&[Topic::FailedCall as u32, api as u32, site, status.cast_unsigned()].map(u64::from))
    }

    /// Returns true for the first such failure.
    pub fn count_failed_call(&self, api: Api, site: u32, status: i32) -> bool {
        self.failure_counters(api, site, status)[COUNT].add_shared(1) == 0
    }

    pub fn set_cause(&self, api: Api, site: u32, status: i32, cause: &FailureCause) {
        if !self.has_cause(api, site, status) {
            self.failure_counters(api, site, status)[CAUSE].set(self.store_json(cause).into());
        }
    }

    pub fn has_cause(&self, api: Api, site: u32, status: i32) -> bool {
        self.failure_counters(api, site, status)[CAUSE].get() != 0
    }

    /// See `FailedCalls::has_own_finding`.
    pub fn mark_reported(&self, api: Api, site: u32, status: i32) {
        self.failure_counters(api, site, status)[HAS_OWN_FINDING].set(1);
    }

    pub(crate) fn failed_calls(&self) -> Vec<FailedCalls> {
        let row = |([api, site, status], counters): ([u32; 3], [u64; 3])| FailedCalls {
            api: Api::from_code(api as u8),
            site,
            status: status.cast_signed(),
            count: counters[COUNT],
            cause: self.load_json(counters[CAUSE] as u32),
            has_own_finding: counters[HAS_OWN_FINDING] != 0,
        };
        self.tallies_of(Topic::FailedCall).map(row).collect()
    }
}
