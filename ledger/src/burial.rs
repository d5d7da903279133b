//! The death of an object once nothing holds it, and of whatever it alone kept alive.

use serde::{Deserialize, Serialize};

use super::Ledger;
use super::changes::Change;
use super::gauges::{Account, Share};
use super::layout::*;
use super::lock::{Held, NeedsAllShards, Shards};
use crate::Kind;

const BRIEF_MICROS: u64 = 1_000_000;

/// What a dead object was keeping alive.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bequest {
    pub parent: u32,
    /// Its context, if this was the context's last member in its shard.
    pub emptied_context: u32,
}

impl Ledger<'_> {
    /// The shards of a record and of its nearest ancestors. Without their locks it is only a guess.
    pub(super) fn shards_of_family(&self, index: u32) -> Shards {
        let parent = |&index: &u32| Some(self.record(index).parent.get()).filter(|&parent| parent != 0);
        std::iter::successors(Some(index), parent)
            .take(4)
            .fold(0, |shards, index| shards | 1 << self.record(index).home())
    }

    /// Checks that the shards are enough for whatever may die if this record loses one reference or child.
    pub(super) fn require_shards_for_burial(&self, mut index: u32, held: &Held) -> Result<(), NeedsAllShards> {
        let mut deaths = 0;
        while index != 0 {
            let record = self.record(index);
            held.require(record.home())?;
            if record.is(Kind::Context) {
                return held.require_all();
            }
            if [&record.refs, &record.kept, &record.holds].map(|count| u64::from(count.get())).iter().sum::<u64>() > 1 {
                break;
            }
            deaths += 1;
            // A context loses its last reference only when every shard is held, so this cannot miss that.
            let slot = record.context.get();
            let members = self.cell(record.home(), CONTEXT_GAUGES + slot as usize).objects.get();
            if slot != 0 && members <= deaths && self.context_record(slot).is_unheld() {
                return held.require_all();
            }
            index = record.parent.get();
        }
        Ok(())
    }

    /// The caller holds what `require_shards_for_burial` asks for.
    pub(super) fn bury_if_unheld(&self, index: u32, now: u64) {
        let record = self.record(index);
        if !record.is_unheld() || record.alive.get() == 0 {
            return;
        }
        if record.is(Kind::Context) {
            return self.bury_context_if_empty(index, now);
        }
        let share = self.share(record.home(), Account::of(record));
        self.end_ties(record, now);
        self.retire(index, record, record.kind.get(), share, now);
        self.let_go(Bequest { parent: record.parent.get(), emptied_context: self.leave_context(share) }, now);
    }

    /// Lets go of a parent that is in the same shard, and that the program holds. Any other is returned for `settle`.
    #[inline(always)]
    pub(super) fn leave_parent(&self, child: &Record) -> u32 {
        let index = child.parent.get();
        if index != 0 {
            let parent = self.record(index);
            if parent.shard.get() == child.shard.get() && parent.refs.get() != 0 {
                parent.holds.set(parent.holds.get().saturating_sub(1));
                return 0;
            }
        }
        index
    }

    /// The context's slot if that may have been its last holder, else 0.
    #[inline(always)]
    pub(super) fn leave_context(&self, share: Share) -> u32 {
        let (members, slot) = (&share.context.objects, share.account.context);
        members.sub(1);
        // Read under the shard's lock: either this sees the context's last release, or that release sees this.
        if members.get() == 0 && self.context_record(slot).is_unheld() { slot } else { 0 }
    }

    /// Ends the record's share of `--limit` and its use of its label, and tells its watch.
    fn end_ties(&self, record: &Record, now: u64) {
        if Marks(record.marks.get()).has(Marks::RESERVED) {
            self.unreserve(record.device.get(), record.bytes.get());
        }
        self.release_label(record.label.get());
        if record.watch.get() != 0 {
            self.watches[record.watch.get() as usize].released(record, now);
        }
    }

    #[inline(always)]
    pub(super) fn retire(&self, index: u32, record: &Record, kind: u8, share: Share, now: u64) {
        let (bytes, own) = (record.bytes.get(), share.shard);
        record.alive.set(0);
        own.kinds[usize::from(kind)].live.sub(1);
        share.site_counts.live.sub(1);
        if kind != Kind::Context as u8 && self.is_idle(share.account.context) {
            self.note_keeper(record);
        }
        self.count_code(share.account.context, kind, -1);
        if bytes != 0 {
            self.discharge(share, bytes);
            if now < record.born.get() + BRIEF_MICROS {
                share.site.brief.add(1);
            }
        }
        self.quarantine(own, index, record);
        self.count_in_scope(share, -1);
    }

    /// For a shortcut, once it has let go of its shard.
    #[inline(never)]
    pub(super) fn settle(&self, bequest: Bequest, now: u64) {
        self.submit(&Change::Settle { bequest, now });
    }

    pub(super) fn apply_bequest(&self, bequest: Bequest, now: u64, held: &Held) -> Result<(), NeedsAllShards> {
        self.require_shards_for_burial(bequest.parent, held)?;
        if bequest.emptied_context != 0 {
            held.require_all()?;
        }
        self.let_go(bequest, now);
        Ok(())
    }

    fn let_go(&self, bequest: Bequest, now: u64) {
        if bequest.parent != 0 {
            let parent = self.record(bequest.parent);
            parent.holds.set(parent.holds.get().saturating_sub(1));
            self.bury_if_unheld(bequest.parent, now);
        }
        if bequest.emptied_context != 0 {
            self.bury_if_unheld(self.contexts[bequest.emptied_context as usize].record.get(), now);
        }
    }

    /// The caller holds every shard.
    #[inline(never)]
    fn bury_context_if_empty(&self, index: u32, now: u64) {
        let record = self.record(index);
        let slot = record.context.get();
        if slot != 0 {
            if self.members(slot) != 0 {
                return;
            }
            self.end_context_life(record);
            self.free_context_slot(slot);
        }
        self.end_ties(record, now);
        self.retire(index, record, record.kind.get(), self.share(record.home(), Account::of(record)), now);
        for device in self.list_items(record.detail.get()) {
            self.let_go(Bequest { parent: device.get() as u32, emptied_context: 0 }, now);
        }
    }
}
