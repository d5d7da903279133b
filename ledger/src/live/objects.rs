//! The life of an object: creation, references, and death once nothing holds it.
//!
//! A child counts in its parent's `holds`. A context's members count in its gauge instead, lane by lane,
//! so that threads which share a context share no counter.

use super::Ledger;
use super::gauges::Account;
use super::layout::*;
use super::lock::Held;
use crate::Kind;

const BRIEF_MICROS: u64 = 1_000_000;
const PARENT_UNSEEN: &str = "partial: some objects belong to a context that clmem did not see being made";
const FULL: &str = "incomplete: the ledger is full, so some objects are not counted";

/// Who owns a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Program,
    Manager,
}

/// The calling thread's lane, and microseconds since the ledger started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub lane: u8,
    pub now: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Creation {
    pub kind: Kind,
    pub handle: u64,
    /// The handle that it keeps alive, and that handle's type.
    pub parent: Option<(Kind, u64)>,
    pub bytes: u64,
    pub marks: Marks,
    /// A program's source hash, a kernel's name, or a context's `sub_device_list`.
    pub detail: u64,
    /// For a context. Other objects inherit theirs.
    pub device: u8,
    pub site: u32,
    pub scope: u32,
    pub watch: u32,
    pub holder: Holder,
}

impl Creation {
    #[inline(always)]
    pub fn new(kind: Kind, handle: u64, parent: Option<(Kind, u64)>) -> Creation {
        let (marks, holder) = (Marks::NONE, Holder::Program);
        Creation { kind, handle, parent, bytes: 0, marks, detail: 0, device: 0, site: 0, scope: 0, watch: 0, holder }
    }
}

/// What the ledger knows of a handle.
#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub kind: Kind,
    pub serial: u64,
    pub alive: bool,
    pub refs: u32,
    pub kept: u32,
    pub bytes: u64,
    pub detail: u64,
    pub marks: Marks,
    pub device: u8,
    pub site: u32,
    pub release_site: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Counted,
    Unknown,
    /// The holder had no reference to give up.
    Excess,
}

/// What a dead object was keeping alive.
#[derive(Clone, Copy)]
struct Bequest {
    parent: u32,
    /// Its context, if this was the context's last member in its lane.
    emptied_context: u32,
}

impl Record {
    #[inline(always)]
    fn references(&self, holder: Holder) -> &Half {
        match holder {
            Holder::Program => &self.refs,
            Holder::Manager => &self.kept,
        }
    }

    #[inline(always)]
    fn is_unheld(&self) -> bool {
        self.refs.get() | self.kept.get() | self.holds.get() == 0
    }

    #[inline(always)]
    fn is(&self, kind: Kind) -> bool {
        self.kind.get() == kind as u8
    }

    #[inline(always)]
    fn has_type(&self, kind: Kind) -> bool {
        self.is(kind) || Kind::from_code(self.kind.get()).is_some_and(|own| own.handle_type() == kind)
    }

    #[inline(always)]
    fn home(&self) -> usize {
        usize::from(self.lane.get()) % LANES
    }
}

impl Lane {
    #[inline(always)]
    fn note_allocation(&self, new: &Creation, serial: u64, now: u64) {
        let count = self.allocations.get();
        self.allocations.set(count + 1);
        let recent = &self.recent[count as usize % RECENT];
        recent.time.set(now);
        recent.serial.set(serial);
        recent.bytes.set(new.bytes);
        recent.site.set(new.site);
        recent.kind.set(new.kind as u32);
    }
}

impl<'m> Ledger<'m> {
    /// Finds and locks a handle's record, dead or alive.
    #[inline(always)]
    pub(super) fn lock_handle(&self, kind: Kind, handle: u64) -> Option<(u32, &'m Record, Held<'m>)> {
        let index = self.find(handle)?;
        let record = self.record(index);
        let held = self.lock(record.home());
        (record.handle.get() == handle && record.has_type(kind)).then_some((index, record, held))
    }

    pub fn lookup(&self, kind: Kind, handle: u64) -> Option<Known> {
        let (_, record, _held) = self.lock_handle(kind.handle_type(), handle)?;
        Some(Known {
            kind: Kind::from_code(record.kind.get())?,
            serial: record.serial.get(),
            alive: record.alive.get() != 0,
            refs: record.refs.get(),
            kept: record.kept.get(),
            bytes: record.bytes.get(),
            detail: record.detail.get(),
            marks: Marks(record.marks.get()),
            device: record.device.get(),
            site: record.site.get(),
            release_site: record.release_site.get(),
        })
    }

    /// Like `lookup`, for a handle of any type.
    pub fn identify(&self, handle: u64) -> Option<Known> {
        self.lookup(Kind::from_code(self.record(self.find(handle)?).kind.get())?, handle)
    }

    pub fn mark(&self, kind: Kind, handle: u64, mark: Marks) {
        if let Some((_, record, _held)) = self.lock_handle(kind, handle) {
            record.marks.set(record.marks.get() | mark.0);
        }
    }

    /// False if the handle is not a live object.
    pub fn set_label(&self, handle: u64, label: &str) -> bool {
        let label = self.label(label);
        let known = self.identify(handle).filter(|known| known.alive);
        let found = known.and_then(|known| self.lock_handle(known.kind.handle_type(), handle));
        found.map(|(_, record, _held)| record.label.set(label)).is_some()
    }

    /// Holds those of a new context's devices that are sub-devices. The result is its `detail`.
    pub fn sub_device_list(&self, devices: &[u64], at: Moment) -> u64 {
        let held = devices.iter().filter_map(|&device| self.hold(Kind::SubDevice, device, at));
        self.list(held.map(u64::from).collect())
    }

    /// Enters an object that the driver has just returned.
    #[inline(always)]
    pub fn create(&self, new: &Creation, at: Moment) {
        self.tick(at.now);
        let lane = usize::from(at.lane) % LANES;
        let mut account = Account { device: new.device, context: 0, site: new.site, scope: new.scope };
        let (mut parent, mut parent_serial) = (0, 0);
        if let Some((kind, handle)) = new.parent {
            match self.hold(kind, handle, at) {
                Some(index) => {
                    let record = self.record(index);
                    (account.device, account.context) = (record.device.get(), record.context.get());
                    if kind != Kind::Context {
                        (parent, parent_serial) = (index, record.serial.get() as u32);
                    }
                }
                // A sub-device's parent is usually a root device, which is not counted.
                None if kind == Kind::SubDevice => {}
                None => self.add_caveat(PARENT_UNSEEN),
            }
        }
        let reusable = self.find(new.handle).filter(|&old| self.vacate(old, new.handle, at));

        let held = match new.kind {
            Kind::Context => self.lock_all(),
            _ => self.lock_for_charge(lane, account, new.bytes, at.now),
        };
        let reused = reusable.filter(|&old| self.record(old).handle.get() == new.handle);
        let Some(index) = reused.or_else(|| self.take_record(lane)) else {
            drop(held);
            self.add_caveat(FULL);
            return self.settle(Bequest { parent, emptied_context: 0 }, at);
        };
        let record = self.record(index);
        let own = &self.lanes[lane];
        record.kind.set(new.kind as u8);
        let serial = self.next_serial(own, new.kind);
        record.serial.set(serial);
        record.bytes.set(new.bytes);
        record.detail.set(new.detail);
        record.born.set(at.now);
        record.refs.set(u32::from(new.holder == Holder::Program));
        record.kept.set(u32::from(new.holder == Holder::Manager));
        record.holds.set(0);
        record.parent.set(parent);
        record.parent_serial.set(parent_serial);
        record.device.set(account.device);
        record.context.set(account.context);
        record.context_serial.set(self.context_record(account.context).serial.get() as u32);
        record.site.set(new.site);
        record.release_site.set(0);
        record.scope.set(new.scope);
        record.label.set(0);
        record.build.set(0);
        record.binary_bytes.set(0);
        record.watch.set(new.watch);
        record.marks.set(new.marks.0);
        self.admit(index, new.kind, new.bytes, account, lane, &held);
        if reused.is_none() {
            self.link(index, new.handle);
        }
        own.kinds[new.kind as usize].created.add(1);
        self.cell(lane, account.site_gauge()).objects.add(1);
        if new.scope != 0 {
            self.each_scope_cell(lane, new.scope, &mut |cell| cell.objects.add(1));
        }
        if new.bytes != 0 {
            own.note_allocation(new, serial, at.now);
        }
        if new.kind == Kind::Context && record.context.get() == 0 {
            self.add_caveat(FULL);
        }
    }

    /// Record 0, which stays blank, for the unknown context.
    #[inline(always)]
    fn context_record(&self, slot: u32) -> &'m Record {
        self.record(self.contexts[slot as usize % CONTEXTS].record.get())
    }

    /// Makes a filled-in record count. `held` is every lane for a context, else `lock_for_charge`.
    #[inline(always)]
    fn admit(&self, index: u32, kind: Kind, bytes: u64, account: Account, lane: usize, held: &Held) {
        let record = self.record(index);
        if kind == Kind::Context {
            record.context.set(self.take_context_slot(held, index));
        } else {
            self.cell(lane, account.context_gauge()).objects.add(1);
        }
        if bytes != 0 {
            self.charge(lane, account, bytes);
        }
        self.lanes[lane].kinds[kind as usize].live.add(1);
        record.alive.set(1);
    }

    /// Clears the way for a handle that the driver has given out again. True if its record can be reused.
    #[inline(always)]
    fn vacate(&self, index: u32, handle: u64, at: Moment) -> bool {
        let record = self.record(index);
        if record.alive.get() == 0 && record.lane.get() == at.lane {
            return true;
        }
        self.evict(index, handle, at);
        false
    }

    #[inline(never)]
    fn evict(&self, index: u32, handle: u64, at: Moment) {
        let record = self.record(index);
        let held = self.lock(record.home());
        if record.handle.get() == handle {
            self.unlink(index);
            // Still alive here means that the driver freed it behind our back.
            record.refs.set(0);
            record.kept.set(0);
            self.bury_if_unheld(index, record, held, at);
        }
    }

    /// Lets a new child keep its parent alive, and returns the parent's record.
    #[inline(always)]
    fn hold(&self, kind: Kind, handle: u64, at: Moment) -> Option<u32> {
        let index = self.find(handle).filter(|&index| self.record(index).has_type(kind))?;
        self.hold_record(index, at).then_some(index)
    }

    #[inline(always)]
    fn hold_record(&self, index: u32, at: Moment) -> bool {
        let record = self.record(index);
        // The caller's own reference keeps a context until the member is counted.
        if record.is(Kind::Context) && record.alive.get() != 0 {
            return true;
        }
        let Some(_held) = self.ensure_alive(index, self.lock(record.home()), at) else { return false };
        if !record.is(Kind::Context) {
            record.holds.set(record.holds.get() + 1);
        }
        true
    }

    #[inline(always)]
    fn ensure_alive(&self, index: u32, held: Held<'m>, at: Moment) -> Option<Held<'m>> {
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
        self.admit(index, Kind::from_code(before.0)?, record.bytes.get(), account, record.home(), &held);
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

    /// Counts a reference that the driver has granted. False for an unknown handle.
    #[inline(always)]
    pub fn retain(&self, kind: Kind, handle: u64, holder: Holder, at: impl FnOnce() -> Moment) -> bool {
        let Some((index, record, mut held)) = self.lock_handle(kind, handle) else { return false };
        if record.alive.get() == 0 {
            drop(held);
            let at = at();
            let Some(revived) = self.ensure_alive(index, self.lock(record.home()), at) else { return false };
            held = revived;
        }
        let references = record.references(holder);
        references.set(references.get().saturating_add(1));
        drop(held);
        true
    }

    /// Gives up a reference. Call it before the driver does: the address can come back at once.
    ///
    /// `now` is asked only if the object dies, and must not use the ledger.
    #[inline(always)]
    pub fn release(&self, kind: Kind, handle: u64, holder: Holder, site: u32, now: impl FnOnce() -> u64) -> Release {
        let Some((index, record, mut held)) = self.lock_handle(kind, handle) else { return Release::Unknown };
        let references = record.references(holder);
        match references.get() {
            0 => return Release::Excess,
            1 => record.release_site.set(site),
            more => {
                references.set(more - 1);
                return Release::Counted;
            }
        }
        let at = Moment { lane: record.lane.get(), now: now() };
        if self.point_is_due(at.now) {
            // The reference is still counted, so the record stays as it is meanwhile.
            drop(held);
            self.tick(at.now);
            held = self.lock(record.home());
        }
        references.set(references.get().saturating_sub(1));
        self.bury_if_unheld(index, record, held, at);
        Release::Counted
    }

    #[inline(always)]
    fn bury_if_unheld(&self, index: u32, record: &Record, held: Held, at: Moment) {
        if !record.is_unheld() || record.alive.get() == 0 {
            return;
        }
        if record.is(Kind::Context) {
            drop(held);
            return self.bury_context_if_empty(index, at);
        }
        let (lane, account) = (record.home(), Account::of(record));
        self.retire(index, record, lane, account, at);
        let members = &self.cell(lane, account.context_gauge()).objects;
        members.sub(1);
        // Read under the lane's lock: either this sees the context's last release, or that release sees this.
        let emptied = self.context_record(account.context).is_unheld() && members.get() == 0;
        let bequest =
            Bequest { parent: record.parent.get(), emptied_context: if emptied { account.context } else { 0 } };
        drop(held);
        if bequest.parent | bequest.emptied_context != 0 {
            self.settle(bequest, at);
        }
    }

    #[inline(always)]
    fn retire(&self, index: u32, record: &Record, lane: usize, account: Account, at: Moment) {
        let bytes = record.bytes.get();
        record.alive.set(0);
        self.lanes[lane].kinds[usize::from(record.kind.get())].live.sub(1);
        if bytes != 0 {
            self.charge(lane, account, bytes.wrapping_neg());
            if at.now.saturating_sub(record.born.get()) < BRIEF_MICROS {
                self.cell(lane, account.site_gauge()).brief.add(1);
            }
            if Marks(record.marks.get()).has(Marks::RESERVED) {
                self.unreserve(record.device.get(), bytes);
            }
        }
        if record.watch.get() != 0 {
            self.watches[record.watch.get() as usize].released(record, at.now);
        }
        self.quarantine(&self.lanes[lane], index);
    }

    #[inline(never)]
    fn settle(&self, bequest: Bequest, at: Moment) {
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
            self.free_context_slot(&all, slot);
        }
        let sub_devices = self.list_items(record.detail.get());
        self.retire(index, record, record.home(), Account::of(record), at);
        drop(all);
        for device in sub_devices {
            self.settle(Bequest { parent: device.get() as u32, emptied_context: 0 }, at);
        }
    }
}
