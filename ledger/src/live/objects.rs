//! The life of an object: its creation and its references.
//!
//! A child counts in its parent's `holds`. A context's members count in its gauge instead, lane by lane,
//! so that threads which share a context share no counter.

use super::Ledger;
use super::burial::Bequest;
use super::gauges::{Account, Share};
use super::layout::*;
use super::lock::Held;
use crate::Kind;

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

/// Where an object goes: its record, its gauges, and what it keeps alive other than its context.
#[derive(Clone, Copy)]
pub(super) struct Place<'m> {
    pub index: u32,
    pub record: &'m Record,
    pub share: Share<'m>,
    pub context_serial: u32,
    pub parent: u32,
    pub parent_serial: u32,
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

impl Record {
    #[inline(always)]
    pub(super) fn references(&self, holder: Holder) -> &Half {
        match holder {
            Holder::Program => &self.refs,
            Holder::Manager => &self.kept,
        }
    }

    #[inline(always)]
    pub(super) fn is_unheld(&self) -> bool {
        self.refs.get() == 0 && self.kept.get() == 0 && self.holds.get() == 0
    }

    #[inline(always)]
    pub(super) fn is(&self, kind: Kind) -> bool {
        self.kind.get() == kind as u8
    }

    #[inline(always)]
    fn has_type(&self, kind: Kind) -> bool {
        self.is(kind) || Kind::from_code(self.kind.get()).is_some_and(|own| own.handle_type() == kind)
    }

    #[inline(always)]
    pub(super) fn home(&self) -> usize {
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
        if self.create_directly(new, at).is_none() {
            // A copy, so that the original can stay in registers.
            self.create_any(&{ *new }, at);
        }
    }

    #[inline(never)]
    fn create_any(&self, new: &Creation, at: Moment) {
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
        let (record, share) = (self.record(index), self.share(lane, account));
        let context_serial = self.context_record(account.context).serial.get() as u32;
        let place = Place { index, record, share, context_serial, parent, parent_serial };
        self.enter(new, place, &held, at.now);
        if reused.is_none() {
            self.link(index, new.handle);
        }
        if new.kind == Kind::Context && record.context.get() == 0 {
            self.add_caveat(FULL);
        }
    }

    /// Fills in a record, and makes it count. `held` is as for `admit`.
    #[inline(always)]
    pub(super) fn enter(&self, new: &Creation, place: Place, held: &Held, now: u64) {
        let Place { record, share, context_serial, parent, parent_serial, .. } = place;
        let (own, account) = (share.lane, share.account);
        record.kind.set(new.kind as u8);
        let serial = self.next_serial(own, new.kind);
        record.serial.set(serial);
        record.bytes.set(new.bytes);
        record.detail.set(new.detail);
        record.born.set(now);
        record.refs.set(u32::from(new.holder == Holder::Program));
        record.kept.set(u32::from(new.holder == Holder::Manager));
        record.holds.set(0);
        record.parent.set(parent);
        record.parent_serial.set(parent_serial);
        record.device.set(account.device);
        record.context.set(account.context);
        record.context_serial.set(context_serial);
        record.site.set(new.site);
        record.release_site.set(0);
        record.scope.set(account.scope);
        record.label.set(0);
        record.build.set(0);
        record.binary_bytes.set(0);
        record.watch.set(new.watch);
        record.marks.set(new.marks.0);
        self.admit(place, new.kind, new.bytes, held);
        own.kinds[new.kind as usize].created.add(1);
        share.site.objects.add(1);
        self.each_scope_cell(share, |cell| cell.objects.add(1));
        if new.bytes != 0 {
            own.note_allocation(new, serial, now);
        }
    }

    /// Record 0, which stays blank, for the unknown context.
    #[inline(always)]
    pub(super) fn context_record(&self, slot: u32) -> &'m Record {
        self.record(self.contexts[slot as usize % CONTEXTS].record.get())
    }

    /// Makes a filled-in record count. `held` is every lane for a context, else `lock_for_charge`.
    #[inline(always)]
    pub(super) fn admit(&self, place: Place, kind: Kind, bytes: u64, held: &Held) {
        let Place { index, record, share, .. } = place;
        if kind == Kind::Context {
            record.context.set(self.take_context_slot(held, index));
        } else {
            share.context.objects.add(1);
        }
        if bytes != 0 {
            self.charge(share, bytes);
        }
        share.lane.kinds[kind as usize].live.add(1);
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
    pub(super) fn hold_record(&self, index: u32, at: Moment) -> bool {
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

    /// Counts a reference that the driver has granted. False for an unknown handle.
    #[inline(always)]
    pub fn retain(&self, kind: Kind, handle: u64, holder: Holder, at: impl FnOnce() -> Moment) -> bool {
        self.retain_directly(kind, handle, holder).is_some() || self.retain_any(kind, handle, holder, at)
    }

    #[inline(never)]
    fn retain_any(&self, kind: Kind, handle: u64, holder: Holder, at: impl FnOnce() -> Moment) -> bool {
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
    pub fn release(&self, kind: Kind, handle: u64, holder: Holder, site: u32, now: impl Fn() -> u64 + Copy) -> Release {
        match self.release_directly(kind, handle, holder, site, now) {
            Some(()) => Release::Counted,
            None => self.release_any(kind, handle, holder, site, now),
        }
    }

    #[inline(never)]
    fn release_any(&self, kind: Kind, handle: u64, holder: Holder, site: u32, now: impl Fn() -> u64) -> Release {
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
}
