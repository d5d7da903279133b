//! Bringing back an object that died in the ledger, when the driver shows that it lives.

use super::Ledger;
use super::burial::Bequest;
use super::creation::Place;
use super::gauges::Account;
use super::layout::*;
use super::lock::Held;
use super::objects::Moment;
use crate::Kind;

impl<'m> Ledger<'m> {
    #[inline(always)]
    pub(super) fn ensure_alive(&self, index: u32, held: Held<'m>, at: Moment) -> Option<Held<'m>> {
        if self.record(index).alive.get() != 0 { Some(held) } else { self.revive(index, held, at) }
    }

    /// The driver accepted a handle that had died here: a queued command kept it, or its release failed.
    #[cold]
    fn revive(&self, index: u32, held: Held<'m>, at: Moment) -> Option<Held<'m>> {
        let record = self.record(index);
        let identity = || (record.kind.get(), record.serial.get(), record.handle.get());
        let (before, old_parent, parent_serial) = (identity(), record.parent.get(), record.parent_serial.get());
        let (is_context, context_serial) = (record.is(Kind::Context), record.context_serial.get());
        drop(held);

        let same_parent = old_parent != 0 && self.record(old_parent).serial.get() as u32 == parent_serial;
        let parent = if same_parent && self.hold_record(old_parent, at) { old_parent } else { 0 };
        let context = match parent {
            0 if is_context => 0,
            0 => self.revive_context(record.context.get(), context_serial, at),
            _ => self.record(parent).context.get(),
        };
        let account = Account { context, ..Account::of(record) };
        let held = match is_context {
            true => self.lock_all(),
            false => self.lock_for_charge(record.home(), account, record.bytes.get(), at.now),
        };
        if identity() != before || record.alive.get() != 0 {
            drop(held);
            self.settle(Bequest { parent, emptied_context: context }, at);
            let held = self.lock(record.home());
            return (identity() == before && record.alive.get() != 0).then_some(held);
        }
        record.parent.set(parent);
        record.context.set(context);
        record.watch.set(0);
        if is_context {
            record.detail.set(0);
        }
        if Marks(record.marks.get()).has(Marks::RESERVED) {
            self.reserve(record.device.get(), record.bytes.get(), u64::MAX);
        }
        let place =
            Place { index, record, share: self.share(record.home(), account), context_serial, parent, parent_serial };
        self.admit(place, Kind::from_code(before.0)?, record.bytes.get(), &held);
        Some(held)
    }

    /// The slot of the context with this serial, which may have died with its last member.
    fn revive_context(&self, old_slot: u32, serial: u32, at: Moment) -> u32 {
        let is_it = |record: &Record| record.is(Kind::Context) && record.serial.get() as u32 == serial;
        if serial == 0 || is_it(self.context_record(old_slot)) {
            return if serial == 0 { 0 } else { old_slot };
        }
        let index = (1..self.records_used()).find(|&index| is_it(self.record(index)));
        index.filter(|&index| self.hold_record(index, at)).map_or(0, |index| self.record(index).context.get())
    }
}
