//! The general path: takes the locks for a `Change` and applies it, or else puts it in the journal.
//!
//! A change takes all of its locks before it does anything. It first tries the few shards that it is likely to need,
//! and then every shard. If the locks do not come within a millisecond, it goes into the journal and the call returns.
//! Later changes queue up behind it without waiting. Whoever next gets every shard replays the journal in order, so
//! counts and peaks come out exact.

use super::change::Change;
use crate::data::{Kind, Release};
use crate::storage::{HeldShards, Ledger, ShardSet, WaitBudget, pause};

/// How many changes one call replays for others, which takes some tens of microseconds.
const REPLAYED_BY_A_CALL: u64 = 256;

impl<'m> Ledger<'m> {
    /// Applies the change now or later. A change that has to wait is reported as `Counted`.
    #[inline(always)]
    pub(crate) fn submit(&self, change: &Change) -> Release {
        self.try_now(change).unwrap_or_else(|| {
            self.defer(change);
            Release::Counted
        })
    }

    /// Returns `None` if the change has to wait. It is inlined, so that each caller gets only the code for its variant.
    #[inline(always)]
    pub(crate) fn try_now(&self, change: &Change) -> Option<Release> {
        let mut budget = WaitBudget::default();
        if !self.has_deferred()
            && let shards @ 1.. = self.likely_shards(change)
            && let Some(held) = self.lock(shards, &mut budget)
            && let Ok(outcome) = self.apply(change, &held)
        {
            return Some(outcome);
        }
        self.try_with_all(change, &mut budget)
    }

    #[inline(never)]
    fn try_with_all(&self, change: &Change, budget: &mut WaitBudget) -> Option<Release> {
        let all = self.catch_up(REPLAYED_BY_A_CALL, budget)?;
        Some(self.apply_with_all(change, &all))
    }

    #[inline(never)]
    fn apply_with_all(&self, change: &Change, all: &HeldShards) -> Release {
        self.apply(change, all).expect("every shard is enough for any change")
    }

    #[cold]
    pub(crate) fn defer(&self, change: &Change) {
        let mut change = *change;
        let next_serial = |kind: Kind| self.header.serials[kind as usize].add_shared(1) + 1;
        match &mut change {
            Change::Create { new, serial, .. } => *serial = next_serial(new.kind),
            Change::TakePart { serial, .. } => *serial = next_serial(Kind::Buffer),
            _ => {}
        }
        // The caller may leave the scope before the replay, so the change keeps it from being forgotten.
        self.retain_scope(change.scope());
        // Sleeping leaves the processor to a lock holder that is merely slow, and makes the room last for minutes.
        if self.is_journal_long() {
            pause();
        }
        // Dropping the change would make the counts silently wrong. A panic makes the layer stop counting, and reports
        // then say that they are incomplete.
        assert!(self.add_to_journal(&change), "a thread stayed paused inside clmem until the journal was full");
    }

    /// Locks every shard and replays the journal. Returns `None` if the locks do not come in time, or if the journal
    /// has more than `most` changes. In that case the first `most` are still replayed.
    pub(crate) fn catch_up(&self, most: u64, budget: &mut WaitBudget) -> Option<HeldShards<'m>> {
        let (stuck_at, start) = (&self.header.journal_stuck_at, self.journal_tickets().start);
        // If another call gave up waiting and nothing has been replayed since, it is useless to wait again.
        if self.has_deferred() && stuck_at.get() == start {
            budget.give_up();
        }
        let Some(all) = self.lock_all(budget) else {
            if stuck_at.get() != start {
                stuck_at.set(start);
            }
            return None;
        };
        if self.has_deferred() && !self.drain_journal(most, |change| self.replay(change, &all)) {
            return None;
        }
        Some(all)
    }

    pub(crate) fn replay(&self, change: &Change, all: &HeldShards) {
        let outcome = self.apply_with_all(change, all);
        if let Change::Release { kind, key, site, .. } = *change {
            self.note_late_release(kind, key, site, outcome == Release::Excess);
        }
        self.release_scope(change.scope());
    }

    /// Locks `shards` for a reader, or every shard if the set is empty. On `None` the reader must consult the journal.
    pub(crate) fn lock_to_read(&self, shards: ShardSet) -> Option<HeldShards<'m>> {
        let mut budget = WaitBudget::default();
        if shards != 0
            && !self.has_deferred()
            && let Some(held) = self.lock(shards, &mut budget)
        {
            return Some(held);
        }
        self.catch_up_to_read(REPLAYED_BY_A_CALL, &mut budget)
    }

    pub(crate) fn catch_up_to_read(&self, most: u64, budget: &mut WaitBudget) -> Option<HeldShards<'m>> {
        let all = self.catch_up(most, budget);
        if all.is_none() && !self.has_deferred() {
            self.defer(&Change::Nothing);
        }
        all
    }
}
