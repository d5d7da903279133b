//! Bringing back an object that died in the ledger, when the driver shows that it lives.

use super::Ledger;
use super::creation::Place;
use super::gauges::Account;
use super::layout::*;
use crate::Kind;

impl Ledger<'_> {
    /// The driver accepted a handle that had died here: a queued command kept it, or its release failed.
    /// The caller holds every shard, so no record is recycled meanwhile.
    #[cold]
    pub(super) fn revive(&self, index: u32, now: u64) {
        let record = self.record(index);
        let Some(kind) = Kind::from_code(record.kind.get()).filter(|_| record.alive.get() == 0) else { return };
        let (parent_serial, context_serial) = (record.parent_serial.get(), record.context_serial.get());
        let parent = if self.still_has_parent(record, kind) { record.parent.get() } else { 0 };
        let context = match parent {
            0 if kind == Kind::Context => 0,
            0 => self.revive_context(record.context.get(), context_serial, now),
            _ => {
                self.revive(parent, now);
                self.record(parent).holds.add(1);
                self.record(parent).context.get()
            }
        };
        record.parent.set(parent);
        record.context.set(context);
        record.watch.set(0);
        if kind == Kind::Context {
            record.detail.set(0);
        }
        if Marks(record.marks.get()).has(Marks::RESERVED) {
            self.reserve(record.device.get(), record.bytes.get(), u64::MAX);
        }
        if !self.retain_label(record.label.get()) {
            record.label.set(0);
        }
        if !self.retain_scope(record.scope.get()) {
            record.scope.set(0);
        }
        let account = Account::of(record);
        self.raise_allowances(record.home(), account, record.bytes.get(), now);
        let share = self.share(record.home(), account);
        self.admit(Place { index, record, share, context_serial, parent, parent_serial }, kind, record.bytes.get());
        self.release_scope(account.scope);
    }

    /// The parent's record may have been recycled, and each kind has serials of its own.
    fn still_has_parent(&self, child: &Record, kind: Kind) -> bool {
        let parent = self.record(child.parent.get());
        let parent_type = match kind {
            Kind::Event | Kind::CommandBuffer => Kind::Queue,
            Kind::Kernel => Kind::Program,
            _ => kind.handle_type(),
        };
        child.parent.get() != 0
            && parent.has_type(parent_type)
            && parent.serial.get() as u32 == child.parent_serial.get()
            && parent.context_serial.get() == child.context_serial.get()
    }

    /// The slot of the context with this serial, which may have died with its last member.
    fn revive_context(&self, old_slot: u32, serial: u32, now: u64) -> u32 {
        let is_it = |record: &Record| record.is(Kind::Context) && record.serial.get() as u32 == serial;
        if serial == 0 || is_it(self.context_record(old_slot)) {
            return if serial == 0 { 0 } else { old_slot };
        }
        let Some(index) = (1..self.records_used()).find(|&index| is_it(self.record(index))) else { return 0 };
        self.revive(index, now);
        self.record(index).context.get()
    }
}
