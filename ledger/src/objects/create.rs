//! The general path for a new object.
//!
//! An object keeps its parent and its context alive. A child counts in its parent's `Record::holds`. A context's
//! members count in its gauge instead, shard by shard, so that threads which share a context do not share a counter.

use super::counting::Placement;
use crate::data::{Creation, Detail, Key, Kind, LEDGER_FULL, Marks, Moment, PARENT_UNSEEN};
use crate::storage::{Attempt, HeldShards, Ledger, Record, Word};
use crate::tables::GaugeIds;

impl Ledger<'_> {
    /// `serial` is 0 unless the object was given one when it went into the journal.
    pub(crate) fn apply_creation(&self, new: &Creation, at: Moment, serial: u64, held: &HeldShards) -> Attempt {
        let mut shard = at.shard_index();
        if new.kind == Kind::Context || !self.active_shards().contains(&shard) {
            held.require_all()?;
            shard %= self.active_shards().end;
        }
        self.add_point_if_due(at.now, held)?;
        let reusable = self.clear_old_record(new.key, shard, at.now, held)?;
        let parent = self.find_parent(new, at.now, held)?;
        let mut ids = GaugeIds { device: new.device, context: 0, site: new.site, scope: new.scope };
        if parent != 0 {
            (ids.device, ids.context) = (self.record(parent).device.get(), self.record(parent).context.get());
        }
        let cells = self.cells(shard, ids);
        let is_within_allowances = self.is_within_allowances(cells, new.bytes);
        if !is_within_allowances {
            held.require_all()?;
        }
        let Some(index) = self.record_for(new.key, reusable, shard, held)? else {
            self.drop_for_lack_of_room(new, ids.device, parent, at.now);
            return Ok(());
        };

        if !is_within_allowances {
            self.raise_allowances(shard, ids, new.bytes, at.now);
        }
        let record = self.record(index);
        let context_serial = self.context_record(ids.context).serial.get() as u32;
        let mut place = Placement { index, record, cells, context_serial, parent: 0, parent_serial: 0, block: None };
        if parent != 0 && !self.record(parent).is(Kind::Context) {
            self.record(parent).holds.add(1);
            (place.parent, place.parent_serial) = (parent, self.record(parent).serial.get() as u32);
        }
        let serial = if serial == 0 { self.next_serial(cells.shard, new.kind) } else { serial };
        self.init_record(new, place, serial, at.now);
        if new.kind == Kind::Context {
            self.hold_sub_devices(record, at.now);
            if record.context.get() == 0 {
                self.add_caveat(LEDGER_FULL);
            }
        }
        Ok(())
    }

    /// A dead record that the index has under `key`, or `None` if the ledger is full. `old` is from `clear_old_record`.
    #[inline(always)]
    pub(super) fn record_for(
        &self,
        key: Key,
        old: Option<u32>,
        shard: usize,
        held: &HeldShards,
    ) -> Attempt<Option<u32>> {
        if let Some(index) = old {
            if !self.record(index).is_alive() {
                return Ok(old);
            }
            // `find_parent` has resurrected it, as an ancestor of the parent.
            self.unlink(index)?;
        }
        let Some(index) = self.take_record(shard, held)? else { return Ok(None) };
        self.link(index, key).inspect_err(|_| self.free_record(shard, index))?;
        Ok(Some(index))
    }

    /// Drops an object for which there is no record. Its release will not be counted, so its bytes would stay reserved
    /// against `--limit` for ever, and are given back now. The caller holds every shard.
    #[cold]
    fn drop_for_lack_of_room(&self, new: &Creation, device: u8, parent: u32, now: u64) {
        self.add_caveat(LEDGER_FULL);
        if new.marks.contains(Marks::RESERVED) {
            self.unreserve(device, new.bytes);
        }
        if new.destructor != 0 {
            self.forget_destructor(new.destructor);
        }
        self.destroy_if_unreferenced(parent, now);
    }

    /// Clears the way for a handle that the driver has given out again. Returns its old record if that can be reused.
    #[inline(always)]
    pub(super) fn clear_old_record(&self, key: Key, shard: usize, now: u64, held: &HeldShards) -> Attempt<Option<u32>> {
        let Some((index, record)) = self.find_held(key, held)? else { return Ok(None) };
        if record.is_alive() {
            // The driver has destroyed the old object, although the ledger did not see its last release.
            held.require_all()?;
            self.unlink(index)?;
            record.refs.set(0);
            record.kept.set(0);
            self.end_parts(index, now);
            self.destroy_if_unreferenced(index, now);
        } else if record.shard_index() == shard {
            return Ok(Some(index));
        } else {
            self.unlink(index)?;
        }
        Ok(None)
    }

    /// The record of a new object's parent, or 0. The driver accepted the parent, so a dead one is resurrected.
    #[inline(always)]
    fn find_parent(&self, new: &Creation, now: u64, held: &HeldShards) -> Attempt<u32> {
        let Some((kind, key)) = new.parent_key() else { return Ok(0) };
        let Some(index) = self.find(key).filter(|&index| self.record(index).has_type(kind)) else {
            // A sub-device's parent is usually a root device, which is not counted.
            if kind != Kind::SubDevice {
                self.add_caveat(PARENT_UNSEEN);
            }
            return Ok(0);
        };
        let parent = self.record(index);
        // A context is created and destroyed only while every shard is held, so holding any shard keeps it as it is.
        if kind != Kind::Context {
            held.require(parent.shard_index())?;
        }
        if !parent.is_alive() || !parent.has_type(kind) {
            held.require_all()?;
            self.resurrect(index, now);
        }
        Ok(index)
    }

    /// Makes a new context keep its sub-devices alive, and replaces their handles by their records in its `detail`.
    /// The caller holds every shard.
    fn hold_sub_devices(&self, context: &Record, now: u64) {
        let hold = |handle: &Word| {
            let index = self
                .find(Key::new(context.key().api, handle.get()))
                .filter(|&index| self.record(index).is(Kind::SubDevice))?;
            self.resurrect(index, now);
            self.record(index).holds.add(1);
            Some(u64::from(index))
        };
        if let Some(list) = context.detail().sub_devices() {
            context.set_detail(Detail::SubDevices(self.list(self.list_items(list).iter().filter_map(hold).collect())));
        }
    }
}
