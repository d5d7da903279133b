//! The one way in which the general code changes the ledger.
//!
//! A change takes all of its locks before it does anything: first the few shards that it is likely to need, and if those
//! are too few, every shard. If the locks do not come within a millisecond it goes into the backlog, and the call returns.

use serde::{Deserialize, Serialize};

use super::Ledger;
use super::burial::Bequest;
use super::creation::Creation;
use super::lock::{Held, NeedsAllShards, Patience, Shards, pause};
use super::objects::{Edit, Holder, Moment, Release};
use crate::Kind;

/// How many changes one call replays for others, which takes some tens of microseconds.
const REPLAYED_BY_A_CALL: u64 = 256;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    /// `serial` is 0 unless the object has had to wait. It needs its name at once.
    Create {
        new: Creation,
        at: Moment,
        serial: u64,
    },
    Retain {
        kind: Kind,
        handle: u64,
        holder: Holder,
        now: u64,
    },
    Release {
        kind: Kind,
        handle: u64,
        holder: Holder,
        site: u32,
        now: u64,
    },
    /// The driver has refused a release that had to wait.
    UndoRelease {
        kind: Kind,
        handle: u64,
        holder: Holder,
        now: u64,
    },
    /// The rest of a release that a shortcut began.
    Settle {
        bequest: Bequest,
        now: u64,
    },
    Edit {
        kind: Kind,
        handle: u64,
        edit: Edit,
    },
    Reassign {
        handle: u64,
        site: u32,
        scope: u32,
        now: u64,
    },
    /// A command on a queue. `work` is 0 if it is no work.
    Use {
        queue: u64,
        work: u64,
    },
    ResetPeaks {
        now: u64,
    },
    ReserveWhatIsAlive,
    /// Left by a reader that has waited in vain, so that no other call waits for the same lock.
    Nothing,
}

impl Change {
    /// The handle whose references or marks it changes, or 0.
    pub(super) fn handle(&self) -> u64 {
        match *self {
            Change::Create { new, .. } => new.handle,
            Change::Retain { handle, .. }
            | Change::Release { handle, .. }
            | Change::UndoRelease { handle, .. }
            | Change::Edit { handle, .. } => handle,
            _ => 0,
        }
    }

    /// The scope in which it puts an object. The caller has it open, but may leave it before the replay.
    fn scope(&self) -> u32 {
        match *self {
            Change::Create { new, .. } => new.scope,
            Change::Reassign { scope, .. } => scope,
            _ => 0,
        }
    }
}

impl<'m> Ledger<'m> {
    /// Makes the change now or later. One that has to wait is taken to count.
    #[inline(always)]
    pub(super) fn submit(&self, change: &Change) -> Release {
        self.try_now(change).unwrap_or_else(|| {
            self.defer(change);
            Release::Counted
        })
    }

    /// Inlined, so that each caller has the code for its own kind of change alone.
    #[inline(always)]
    pub(super) fn try_now(&self, change: &Change) -> Option<Release> {
        let mut patience = Patience::default();
        if !self.has_backlog()
            && let shards @ 1.. = self.likely_shards(change)
            && let Some(held) = self.lock(shards, &mut patience)
            && let Ok(outcome) = self.apply(change, &held)
        {
            return Some(outcome);
        }
        self.try_with_all(change, &mut patience)
    }

    #[inline(never)]
    fn try_with_all(&self, change: &Change, patience: &mut Patience) -> Option<Release> {
        let all = self.catch_up(REPLAYED_BY_A_CALL, patience)?;
        Some(self.apply_with_all(change, &all))
    }

    /// A guess, made without a lock. It is empty for a change that always needs every shard.
    #[inline(always)]
    fn likely_shards(&self, change: &Change) -> Shards {
        let home = |handle| self.find(handle).map_or(0, |index| 1 << self.record(index).home());
        match *change {
            Change::Create { ref new, at, .. } if new.kind != Kind::Context && !self.may_set_peak(at, new.bytes) => {
                let parent = new.parent.filter(|&(kind, _)| kind != Kind::Context);
                1 << at.shard() | home(new.handle) | parent.map_or(0, |(_, handle)| home(handle))
            }
            // Any shard will do to learn that a handle is unknown.
            Change::Retain { handle, .. } | Change::Edit { handle, .. } | Change::Reassign { handle, .. } => {
                home(handle).max(1)
            }
            Change::Release { handle, .. } => self.find(handle).map_or(1, |index| self.shards_of_family(index)),
            Change::Settle { bequest, .. } if bequest.emptied_context == 0 => self.shards_of_family(bequest.parent),
            _ => 0,
        }
    }

    #[inline(always)]
    fn apply(&self, change: &Change, held: &Held) -> Result<Release, NeedsAllShards> {
        match *change {
            Change::Create { ref new, at, serial } => self.apply_creation(new, at, serial, held)?,
            Change::Retain { kind, handle, holder, now } => return self.apply_retain(kind, handle, holder, now, held),
            Change::Release { kind, handle, holder, site, now } => {
                return self.apply_release(kind, handle, holder, site, now, held);
            }
            Change::UndoRelease { kind, handle, holder, now } => {
                return self.apply_undoing(kind, handle, holder, now, held);
            }
            Change::Settle { bequest, now } => self.apply_bequest(bequest, now, held)?,
            Change::Edit { kind, handle, edit } => return self.apply_edit(kind, handle, edit, held),
            Change::Reassign { handle, site, scope, now } => self.apply_reassignment(handle, site, scope, now, held)?,
            Change::Use { queue, work } => self.apply_use(queue, work),
            Change::ResetPeaks { now } => self.apply_reset_of_peaks(now),
            Change::ReserveWhatIsAlive => self.apply_reservation_of_what_is_alive(),
            Change::Nothing => {}
        }
        Ok(Release::Counted)
    }

    #[inline(never)]
    fn apply_with_all(&self, change: &Change, all: &Held) -> Release {
        self.apply(change, all).expect("every shard is enough for any change")
    }

    #[cold]
    pub(super) fn defer(&self, change: &Change) {
        let mut change = *change;
        if let Change::Create { new, serial, .. } = &mut change {
            *serial = self.header.serials[new.kind as usize].add_shared(1) + 1;
        }
        self.retain_scope(change.scope());
        // This leaves the processor to a holder that is merely slow, and makes the room last for minutes.
        if self.is_backlog_long() {
            pause();
        }
        // The panic boundary stops the counting, and reports say that they are incomplete.
        assert!(self.add_to_backlog(&change), "a thread stayed paused inside clmem until the backlog was full");
    }

    /// Holds every shard, with the backlog replayed. `None` if that takes too long, or more than `most` changes.
    pub(super) fn catch_up(&self, most: u64, patience: &mut Patience) -> Option<Held<'m>> {
        let (stuck_at, start) = (&self.header.backlog_stuck_at, self.backlog_tickets().start);
        // Another call has waited in vain, and nothing has moved since.
        if self.has_backlog() && stuck_at.get() == start {
            patience.give_up();
        }
        let Some(all) = self.lock_all(patience) else {
            if stuck_at.get() != start {
                stuck_at.set(start);
            }
            return None;
        };
        if self.has_backlog() && !self.drain_backlog(most, |change| self.replay(change, &all)) {
            return None;
        }
        Some(all)
    }

    fn replay(&self, change: &Change, all: &Held) {
        let outcome = self.apply_with_all(change, all);
        if let Change::Release { kind, handle, site, .. } = *change {
            self.note_late_release(kind, handle, site, outcome == Release::Excess);
        }
        self.release_scope(change.scope());
    }

    /// Locks for a reader: `shards`, or every shard if that is empty. On `None` the reader must consult the backlog.
    pub(super) fn lock_to_read(&self, shards: Shards) -> Option<Held<'m>> {
        let mut patience = Patience::default();
        if shards != 0
            && !self.has_backlog()
            && let Some(held) = self.lock(shards, &mut patience)
        {
            return Some(held);
        }
        self.catch_up_to_read(REPLAYED_BY_A_CALL, &mut patience)
    }

    pub(super) fn catch_up_to_read(&self, most: u64, patience: &mut Patience) -> Option<Held<'m>> {
        let all = self.catch_up(most, patience);
        if all.is_none() && !self.has_backlog() {
            self.defer(&Change::Nothing);
        }
        all
    }
}
