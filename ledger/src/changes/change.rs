//! A change to the ledger as a value, so that it can be applied now or wait in the journal.
//!
//! To add a kind of change, add a variant. The compiler then names the places that must handle it, and
//! `tests/model/` fails until one of its steps makes the change.

use serde::{Deserialize, Serialize};

use crate::data::{Creation, Holder, Key, Kind, Marks, Moment, Part, Release, Use};
use crate::objects::{Edit, Parents};
use crate::storage::{Attempt, HeldShards, Ledger, ShardSet};
use crate::tables::Misuse;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    /// `serial` is 0 until the change goes into the journal. The object needs its name then, before it has a record.
    Create { new: Creation, at: Moment, serial: u64 },
    /// See `Ledger::retain`.
    Retain { kind: Kind, key: Key, holder: Holder, now: u64 },
    /// See `Ledger::release`.
    Release { kind: Kind, key: Key, holder: Holder, site: u32, now: u64 },
    /// The driver has refused a release that went into the journal.
    UndoRelease { kind: Kind, key: Key, holder: Holder, now: u64 },
    /// The rest of a release that the fast path began.
    ReleaseParents { parents: Parents, now: u64 },
    /// A change to one record that leaves its references alone.
    Edit { kind: Kind, key: Key, edit: Edit },
    /// See `Ledger::reassign`.
    Reassign { kind: Kind, key: Key, site: u32, scope: u32, now: u64 },
    /// See `Ledger::take_part`. `serial` is as for `Create`.
    TakePart { part: Part, now: u64, serial: u64 },
    /// See `Ledger::note_command`.
    Command { queue: Key },
    /// See `Ledger::note_use`.
    Use { key: Key, how: Use },
    /// See `Ledger::reset_peaks`.
    ResetPeaks { now: u64 },
    /// See `Ledger::reserve_what_is_alive`.
    ReserveWhatIsAlive,
    /// A reader that gave up waiting adds this. Later calls then find changes in the journal, and do not wait for the
    /// same lock.
    Nothing,
}

impl Change {
    /// The object that a lookup would find changed.
    pub fn key(&self) -> Option<Key> {
        match *self {
            Change::Create { new, .. } => Some(new.key),
            Change::TakePart { part, .. } => Some(part.key()),
            Change::Retain { key, .. }
            | Change::Release { key, .. }
            | Change::UndoRelease { key, .. }
            | Change::Edit { key, .. }
            | Change::Reassign { key, .. } => Some(key),
            Change::ReleaseParents { .. }
            | Change::Command { .. }
            | Change::Use { .. }
            | Change::ResetPeaks { .. }
            | Change::ReserveWhatIsAlive
            | Change::Nothing => None,
        }
    }

    /// The object that it makes a child or a member of.
    pub fn parent(&self) -> Option<Key> {
        match *self {
            Change::Create { new, .. } => new.parent_key().map(|(_, key)| key),
            Change::TakePart { part, .. } => Some(part.block),
            _ => None,
        }
    }

    /// The scope in which it puts an object, or 0.
    pub fn scope(&self) -> u32 {
        match *self {
            Change::Create { new, .. } => new.scope,
            Change::TakePart { part, .. } => part.scope,
            Change::Reassign { scope, .. } => scope,
            _ => 0,
        }
    }
}

impl Ledger<'_> {
    /// Guesses, without a lock, which shards the change needs. The set is empty if it is known to need them all.
    #[inline(always)]
    pub(crate) fn likely_shards(&self, change: &Change) -> ShardSet {
        let shard_of = |key| self.find(key).map_or(0, |index| 1 << self.record(index).shard_index());
        match *change {
            Change::Create { ref new, at, .. } if new.kind != Kind::Context && !self.may_set_peak(at, new.bytes) => {
                let parent = new.parent_key().filter(|&(kind, _)| kind != Kind::Context);
                1 << at.shard_index() | shard_of(new.key) | parent.map_or(0, |(_, key)| shard_of(key))
            }
            Change::TakePart { part, .. } => (shard_of(part.block) | shard_of(part.key())).max(1),
            // For an unknown handle any shard will do, so the first is taken.
            Change::Retain { key, .. } | Change::Edit { key, .. } | Change::Reassign { key, .. } => {
                shard_of(key).max(1)
            }
            Change::Release { key, .. } => self.find(key).map_or(1, |index| self.shards_of_family(index)),
            Change::ReleaseParents { parents, .. } if parents.emptied_context == 0 => {
                self.shards_of_family(parents.parent)
            }
            _ => 0,
        }
    }

    #[inline(always)]
    pub(crate) fn apply(&self, change: &Change, held: &HeldShards) -> Attempt<Release> {
        match *change {
            Change::Create { ref new, at, serial } => self.apply_creation(new, at, serial, held)?,
            Change::Retain { kind, key, holder, now } => return self.apply_retain(kind, key, holder, now, held),
            Change::Release { kind, key, holder, site, now } => {
                return self.apply_release(kind, key, holder, site, now, held);
            }
            Change::UndoRelease { kind, key, holder, now } => {
                return self.apply_undo_release(kind, key, holder, now, held);
            }
            Change::ReleaseParents { parents, now } => self.apply_release_of_parents(parents, now, held)?,
            Change::Edit { kind, key, edit } => return self.apply_edit(kind, key, edit, held),
            Change::Reassign { kind, key, site, scope, now } => {
                self.apply_reassignment(kind, key, site, scope, now, held)?
            }
            Change::TakePart { ref part, now, serial } => return self.apply_take(part, now, serial, held),
            Change::Command { queue } => _ = self.apply_command(queue),
            Change::Use { key, how } => self.apply_use(self.peek(key), how),
            Change::ResetPeaks { now } => {
                self.add_point(now);
                self.reset_all_gauges(now);
                self.reset_resident_peak();
            }
            Change::ReserveWhatIsAlive => self.reserve_live_objects(),
            Change::Nothing => {}
        }
        Ok(Release::Counted)
    }

    /// Gives back the reference that a deferred release took. A release that was in excess took none.
    fn apply_undo_release(
        &self,
        kind: Kind,
        key: Key,
        holder: Holder,
        now: u64,
        held: &HeldShards,
    ) -> Attempt<Release> {
        match self.find_typed(kind, key, held)? {
            Some((_, record)) if record.marks().contains(Marks::LATE_EXCESS) => Ok(Release::Excess),
            _ => self.apply_retain(kind, key, holder, now, held),
        }
    }

    /// Records the outcome of a replayed release, whose caller can no longer be told. An excess counts as misuse only
    /// on a live object. A dead record may belong to an earlier object at the same address, and the finding would be
    /// false.
    pub(crate) fn note_late_release(&self, kind: Kind, key: Key, site: u32, is_excess: bool) {
        let record = self.find(key).map(|index| self.record(index));
        let Some(record) = record.filter(|record| record.has_type(kind)) else { return };
        let mut marks = record.marks();
        marks.set(Marks::LATE_EXCESS, is_excess);
        record.set_marks(marks);
        if let Some(known) = record.known().filter(|known| is_excess && known.alive) {
            self.add_misuse(Misuse::OverRelease, &known, site);
        }
    }
}
