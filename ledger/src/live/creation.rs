//! Entering a new object, which keeps its parent and its context alive.
//!
//! A child counts in its parent's `holds`. A context's members count in its gauge instead, lane by lane,
//! so that threads which share a context share no counter.

use super::Ledger;
use super::burial::Bequest;
use super::gauges::{Account, Share};
use super::layout::*;
use super::lock::Held;
use super::objects::{Holder, Moment};
use crate::Kind;

const PARENT_UNSEEN: &str = "partial: some objects belong to a context that clmem did not see being made";
const FULL: &str = "incomplete: the ledger is full, so some objects are not counted";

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
        self.sample_site(share, new.kind);
        self.admit(place, new.kind, new.bytes, held);
        own.kinds[new.kind as usize].created.add(1);
        share.site.objects.add(1);
        self.each_scope_cell(share, |cell| cell.objects.add(1));
        if new.bytes != 0 {
            share.site_counts.allocated_bytes.add(new.bytes);
            own.note_allocation(new, serial, now);
        }
        if new.kind == Kind::Kernel {
            self.note_variety(new.site, u64::from(self.record(parent).build.get()) << 16 ^ new.detail);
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
            self.begin_context_life(record.context.get());
        } else {
            share.context.objects.add(1);
            self.count_code(share.account.context, kind as u8, 1);
        }
        if bytes != 0 {
            self.charge(share, bytes);
        }
        share.lane.kinds[kind as usize].live.add(1);
        share.site_counts.live.add(1);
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
}
