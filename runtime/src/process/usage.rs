//! Access to the table of `--usage`, and the passing of its summary to the ledger.

use std::sync::atomic::Ordering::Relaxed;

use clmem_os::stack::with_room;

use super::state::Process;
use crate::sync::holds_a_lock;
use crate::uses::UseTable;

/// The summary is renewed this often at most, and only after a further tenth of the run.
const LEAST_INTERVAL_MICROS: u64 = 200_000;

impl Process {
    /// Runs `work` under a lock, and gives it the time. It does nothing without `--usage`.
    #[inline]
    pub fn with_usage(&self, work: impl FnOnce(&mut UseTable, u64)) {
        if !self.settings.usage || holds_a_lock() {
            return;
        }
        let now = self.clock.coarse_micros();
        self.uses.with(|uses| work(uses, now));
        // A process that is killed leaves only what is in the ledger.
        if now > self.analysis.usage_due.load(Relaxed) {
            self.publish_usage();
        }
    }

    /// Makes every peak start again from what is live now.
    pub fn reset_peaks(&self) {
        self.ledger.reset_peaks(self.clock.micros());
        self.with_usage(|uses, _| uses.lifetimes.reset_peak());
    }

    #[cold]
    pub(crate) fn publish_usage(&self) {
        if self.settings.usage && !holds_a_lock() && !self.switches.is_stopped() {
            let now = self.clock.micros();
            self.analysis.usage_due.store(now + LEAST_INTERVAL_MICROS.max(now / 10), Relaxed);
            with_room(|| self.ledger.set_usage(&self.uses.with(|uses| uses.summary(now))));
        }
    }
}
