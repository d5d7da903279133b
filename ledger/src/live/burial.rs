//! The death of an object once nothing holds it, and of whatever it alone kept alive.

use super::Ledger;
use super::gauges::{Account, Share};
use super::layout::*;
use super::lock::Held;
use super::objects::Moment;
use crate::Kind;

const BRIEF_MICROS: u64 = 1_000_000;

/// What a dead object was keeping alive.
#[derive(Clone, Copy)]
pub struct Bequest {
    pub parent: u32,
    /// Its context, if this was the context's last member in its lane.
    pub emptied_context: u32,
}

impl Ledger<'_> {
    #[inline(always)]
    pub(super) fn bury_if_unheld(&self, index: u32, record: &Record, held: Held, at: Moment) {
        if !record.is_unheld() || record.alive.get() == 0 {
            return;
        }
        if record.is(Kind::Context) {
            drop(held);
            return self.bury_context_if_empty(index, at);
        }
        let share = self.share(record.home(), Account::of(record));
        self.close_limit_and_watch(record, at.now);
        self.retire(index, record, record.kind.get(), share, at.now);
        let bequest = Bequest { parent: self.leave_parent(record), emptied_context: self.leave_context(share) };
        drop(held);
        if bequest.parent | bequest.emptied_context != 0 {
            self.settle(bequest, at);
        }
    }

    /// Lets go of a parent that is in the same lane, and that the program holds. Any other is returned for `settle`.
    #[inline(always)]
    pub(super) fn leave_parent(&self, child: &Record) -> u32 {
        let index = child.parent.get();
        if index != 0 {
            let parent = self.record(index);
            if parent.lane.get() == child.lane.get() && parent.refs.get() != 0 {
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
        // Read under the lane's lock: either this sees the context's last release, or that release sees this.
        if members.get() == 0 && self.context_record(slot).is_unheld() { slot } else { 0 }
    }

    /// Ends the record's share of `--limit`, and tells its watch.
    fn close_limit_and_watch(&self, record: &Record, now: u64) {
        if Marks(record.marks.get()).has(Marks::RESERVED) {
            self.unreserve(record.device.get(), record.bytes.get());
        }
        if record.watch.get() != 0 {
            self.watches[record.watch.get() as usize].released(record, now);
        }
    }

    #[inline(always)]
    pub(super) fn retire(&self, index: u32, record: &Record, kind: u8, share: Share, now: u64) {
        let (bytes, own) = (record.bytes.get(), share.lane);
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
    }

    #[inline(never)]
    pub(super) fn settle(&self, bequest: Bequest, at: Moment) {
        if bequest.parent != 0 {
            let parent = self.record(bequest.parent);
            let held = self.lock(parent.home());
            parent.holds.set(parent.holds.get().saturating_sub(1));
            self.bury_if_unheld(bequest.parent, parent, held, at);
        }
        if bequest.emptied_context != 0 {
            self.bury_context_if_empty(self.contexts[bequest.emptied_context as usize].record.get(), at);
        }
    }

    #[inline(never)]
    fn bury_context_if_empty(&self, index: u32, at: Moment) {
        let all = self.lock_all();
        let record = self.record(index);
        let slot = record.context.get();
        if !(record.is(Kind::Context) && record.alive.get() != 0 && record.is_unheld()) {
            return;
        }
        if slot != 0 {
            if self.sum(CONTEXT_GAUGES + slot as usize, |cell| cell.objects.get()) != 0 {
                return;
            }
            self.end_context_life(record);
            self.free_context_slot(&all, slot);
        }
        let sub_devices = self.list_items(record.detail.get());
        self.close_limit_and_watch(record, at.now);
        self.retire(index, record, record.kind.get(), self.share(record.home(), Account::of(record)), at.now);
        drop(all);
        for device in sub_devices {
            self.settle(Bequest { parent: device.get() as u32, emptied_context: 0 }, at);
        }
    }
}
