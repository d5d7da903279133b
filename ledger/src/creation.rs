//! Entering a new object, which keeps its parent and its context alive.
//!
//! A child counts in its parent's `holds`. A context's members count in its gauge instead, shard by shard,
//! so that threads which share a context share no counter.

use serde::{Deserialize, Serialize};

use super::Ledger;
use super::changes::Change;
use super::gauges::{Account, Share};
use super::layout::*;
use super::lock::{Held, NeedsAllShards};
use super::objects::{Holder, Moment};
use crate::Kind;

const PARENT_UNSEEN: &str = "partial: some objects belong to a context that clmem did not see being made";
const FULL: &str = "incomplete: the ledger is full, so some objects are not counted";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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

impl Shard {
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
    /// Lists those of a new context's devices that are sub-devices. The result is its `detail`.
    pub fn sub_device_list(&self, devices: &[u64]) -> u64 {
        self.list(devices.iter().copied().filter(|&device| self.lookup(Kind::SubDevice, device).is_some()).collect())
    }

    /// Enters an object that the driver has just returned.
    #[inline(always)]
    pub fn create(&self, new: &Creation, at: Moment) {
        if self.create_directly::<false>(new, at).is_none() {
            // A copy, so that the original can stay in registers.
            self.create_any(&{ *new }, at);
        }
    }

    #[inline(never)]
    fn create_any(&self, new: &Creation, at: Moment) {
        if new.scope == 0 || self.create_directly::<true>(new, at).is_none() {
            self.submit(&Change::Create { new: *new, at, serial: 0 });
        }
    }

    /// `serial` is 0 if the object has none yet.
    pub(super) fn apply_creation(
        &self,
        new: &Creation,
        at: Moment,
        serial: u64,
        held: &Held,
    ) -> Result<(), NeedsAllShards> {
        let mut shard = at.shard();
        if new.kind == Kind::Context || !self.active_shards().contains(&shard) {
            held.require_all()?;
            shard %= self.active_shards().end;
        }
        self.tick(at.now, held)?;
        let vacant = self.vacate(new.handle, shard, at.now, held)?;
        let parent = self.find_parent(new, at.now, held)?;
        let mut account = Account { device: new.device, context: 0, site: new.site, scope: new.scope };
        if parent != 0 {
            (account.device, account.context) = (self.record(parent).device.get(), self.record(parent).context.get());
        }
        let share = self.share(shard, account);
        let is_within_allowances = self.is_within_allowances(share, new.bytes);
        if !is_within_allowances {
            held.require_all()?;
        }
        let index = match vacant {
            Some(index) if self.record(index).alive.get() == 0 => index,
            _ => {
                // The handle's old record may have come back as an ancestor of the parent.
                vacant.map_or(Ok(()), |index| self.unlink(index))?;
                let Some(index) = self.take_record(shard, held)? else {
                    self.turn_away(new, account.device, parent, at.now);
                    return Ok(());
                };
                self.link(index, new.handle).inspect_err(|_| self.free_record(shard, index))?;
                index
            }
        };

        if !is_within_allowances {
            self.raise_allowances(shard, account, new.bytes, at.now);
        }
        let record = self.record(index);
        let context_serial = self.context_record(account.context).serial.get() as u32;
        let mut place = Place { index, record, share, context_serial, parent: 0, parent_serial: 0 };
        if parent != 0 && !self.record(parent).is(Kind::Context) {
            self.record(parent).holds.add(1);
            (place.parent, place.parent_serial) = (parent, self.record(parent).serial.get() as u32);
        }
        let serial = if serial == 0 { self.next_serial(share.shard, new.kind) } else { serial };
        self.enter(new, place, serial, at.now);
        if new.kind == Kind::Context {
            self.hold_sub_devices(record, at.now);
            if record.context.get() == 0 {
                self.add_caveat(FULL);
            }
        }
        Ok(())
    }

    /// Undoes what was done for an object that finds the ledger full. Its release will not be seen, so its bytes must
    /// not stay reserved against `--limit`. The caller holds every shard.
    #[cold]
    fn turn_away(&self, new: &Creation, device: u8, parent: u32, now: u64) {
        self.add_caveat(FULL);
        if new.marks.has(Marks::RESERVED) {
            self.unreserve(device, new.bytes);
        }
        if new.watch != 0 {
            self.watches[new.watch as usize].forget();
        }
        self.bury_if_unheld(parent, now);
    }

    /// Fills in a record, and makes it count. The caller holds what `admit` needs.
    #[inline(always)]
    pub(super) fn enter(&self, new: &Creation, place: Place, serial: u64, now: u64) {
        let Place { record, share, context_serial, parent, parent_serial, .. } = place;
        let (own, account) = (share.shard, share.account);
        record.kind.set(new.kind as u8);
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
        self.admit(place, new.kind, new.bytes);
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

    /// Makes a filled-in record count. The caller holds its shard, or every shard for a context.
    #[inline(always)]
    pub(super) fn admit(&self, place: Place, kind: Kind, bytes: u64) {
        let Place { index, record, share, .. } = place;
        if kind == Kind::Context {
            record.context.set(self.take_context_slot(index));
            self.begin_context_life(record.context.get());
        } else {
            share.context.objects.add(1);
            self.count_code(share.account.context, kind as u8, 1);
        }
        if bytes != 0 {
            self.charge(share, bytes);
        }
        share.shard.kinds[kind as usize].live.add(1);
        share.site_counts.live.add(1);
        self.count_in_scope(share, 1);
        record.alive.set(1);
    }

    /// Clears the way for a handle that the driver has given out again. Returns its old record if that can be reused.
    #[inline(always)]
    fn vacate(&self, handle: u64, shard: usize, now: u64, held: &Held) -> Result<Option<u32>, NeedsAllShards> {
        let Some((index, record)) = self.find_held(handle, held)? else { return Ok(None) };
        if record.alive.get() != 0 {
            // The driver has freed it behind our back.
            held.require_all()?;
            self.unlink(index)?;
            record.refs.set(0);
            record.kept.set(0);
            self.bury_if_unheld(index, now);
        } else if record.home() == shard {
            return Ok(Some(index));
        } else {
            self.unlink(index)?;
        }
        Ok(None)
    }

    /// The record of a new object's parent, brought back if it had died here, or else 0.
    #[inline(always)]
    fn find_parent(&self, new: &Creation, now: u64, held: &Held) -> Result<u32, NeedsAllShards> {
        let Some((kind, handle)) = new.parent else { return Ok(0) };
        let Some(index) = self.find(handle).filter(|&index| self.record(index).has_type(kind)) else {
            // A sub-device's parent is usually a root device, which is not counted.
            if kind != Kind::SubDevice {
                self.add_caveat(PARENT_UNSEEN);
            }
            return Ok(0);
        };
        let parent = self.record(index);
        // A context is born and dies only when every shard is held, so any shard keeps it as it is.
        if kind != Kind::Context {
            held.require(parent.home())?;
        }
        if parent.alive.get() == 0 || !parent.has_type(kind) {
            held.require_all()?;
            self.revive(index, now);
        }
        Ok(index)
    }

    /// Turns a new context's list of handles into one of records, which it keeps alive. The caller holds every shard.
    fn hold_sub_devices(&self, context: &Record, now: u64) {
        let hold = |handle: &Word| {
            let index = self.find(handle.get()).filter(|&index| self.record(index).is(Kind::SubDevice))?;
            self.revive(index, now);
            self.record(index).holds.add(1);
            Some(u64::from(index))
        };
        context.detail.set(self.list(self.list_items(context.detail.get()).iter().filter_map(hold).collect()));
    }
}
