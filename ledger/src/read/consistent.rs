//! Takes snapshots that show one instant, whether or not the journal can be replayed.
//!
//! A reader that can lock every shard replays the journal and copies the ledger. Any other reader replays the
//! journal on a private copy, with `replay.rs`.

use super::snapshot::{Coverage, Snapshot, Stats};
use crate::data::{HALF_REPLAYED, UNSTEADY};
use crate::storage::{Ledger, TOTAL_GAUGE, WaitBudget, pause};

const MOST_ATTEMPTS: u32 = 64;

impl Ledger<'_> {
    /// This also works on another process's ledger. Calls that are in progress may be half counted.
    pub fn stats(&self) -> Stats {
        if !self.has_deferred() {
            return self.copy_stats();
        }
        let is_replayed =
            || !self.has_deferred() || self.is_own && self.catch_up(u64::MAX, &mut WaitBudget::default()).is_some();
        self.read(Coverage::Stats, || is_replayed().then(|| self.copy(Coverage::Stats))).stats
    }

    /// The `live_bytes` of `stats`, which this reads much more quickly.
    pub fn total_live_bytes(&self) -> u64 {
        self.entered_live_bytes().unwrap_or_else(|| self.stats().live_bytes)
    }

    /// The same, unless changes are waiting in the journal.
    pub fn entered_live_bytes(&self) -> Option<u64> {
        (!self.has_deferred()).then(|| self.live_bytes(TOTAL_GAUGE))
    }

    /// This takes no lock, and leaves out what waits in the journal.
    pub fn device_live_bytes(&self, device: u8) -> u64 {
        self.live_bytes(crate::storage::DEVICE_GAUGES + usize::from(device))
    }

    /// Copies this process's own ledger. Other threads do not wait for it, because they use the journal meanwhile.
    pub fn snapshot(&self) -> Snapshot {
        self.own_snapshot(Coverage::Everything)
    }

    /// The same without `scopes`, and with only the `spans` that began at this microsecond or later.
    pub fn snapshot_since(&self, start: u64) -> Snapshot {
        self.own_snapshot(Coverage::Since(start))
    }

    fn own_snapshot(&self, extent: Coverage) -> Snapshot {
        let under_locks = || {
            let _all = self.catch_up_to_read(u64::MAX, &mut WaitBudget::default())?;
            Some(self.copy(extent))
        };
        self.read(extent, under_locks)
    }

    /// Copies a ledger without writing to it. Use this for another process's ledger, or after a panic.
    pub fn snapshot_unlocked(&self) -> Snapshot {
        self.read(Coverage::Everything, || (!self.has_deferred()).then(|| self.copy(Coverage::Everything)))
    }

    /// Like `snapshot_unlocked`, but it leaves out `Snapshot::objects` and so needs little memory.
    pub fn snapshot_without_objects(&self) -> Snapshot {
        self.read(Coverage::Totals, || (!self.has_deferred()).then(|| self.copy(Coverage::Totals)))
    }

    /// Returns what `directly` gives, or else a snapshot that includes the journal.
    ///
    /// A change that is replayed while the ledger is copied could be lost or counted twice. So the reader starts
    /// again if the replay has moved, and after the last attempt it settles for a snapshot with a caveat.
    fn read(&self, extent: Coverage, directly: impl Fn() -> Option<Snapshot>) -> Snapshot {
        let mut attempts = 0;
        loop {
            if let Some(snapshot) = directly() {
                return snapshot;
            }
            attempts += 1;
            let (start, is_last) = (self.journal_tickets().start, attempts == MOST_ATTEMPTS);
            // Only waiting changes keep other threads off the records, and they may have been replayed by now.
            let has_deferred = self.has_deferred();
            let is_steady = || has_deferred && self.journal_tickets().start == start;
            if is_last || has_deferred && !self.is_replaying() {
                let mut snapshot = self.copy_with_journal(extent, || is_last || is_steady());
                let is_steady = is_steady();
                if is_last || is_steady && !snapshot.caveats.iter().any(|caveat| caveat == HALF_REPLAYED) {
                    if !is_steady {
                        snapshot.caveats.push(UNSTEADY.to_owned());
                    }
                    return snapshot;
                }
            }
            // Another thread is replaying the journal, and may only need the processor.
            pause();
        }
    }
}
