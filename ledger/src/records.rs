//! Where records come from: the quarantine of released ones, fresh memory, or another shard's spares.
//!
//! A dead record stays in the index, so that a second release can say where the object was made.

use super::Ledger;
use super::layout::*;
use super::lock::{Held, NeedsAllShards};
use crate::Kind;

/// Until this many records are unused, fresh memory is cheaper than stopping every shard to move some.
const TOLERATED_SPARES: u64 = 1 << 16;
const MOVED_AT_ONCE: usize = 1024;

impl<'m> Ledger<'m> {
    #[inline(always)]
    pub(super) fn record(&self, index: u32) -> &'m Record {
        &self.records[index as usize]
    }

    /// An unlinked record of this shard, which the caller holds. `None` if the ledger is full.
    pub(super) fn take_record(&self, shard: usize, held: &Held) -> Result<Option<u32>, NeedsAllShards> {
        let own = &self.shards[shard];
        let quarantine = u64::from(self.header.quarantine.get());
        if let Some(index) = self.spare_record(own, quarantine)? {
            return Ok(Some(index));
        }
        if self.others_have_too_many_spares(quarantine) {
            held.require_all()?;
            self.move_spares(shard, quarantine)?;
        }
        if own.free_head.get() == 0 {
            self.add_fresh_records(shard);
        }
        // With no memory left, the quarantines have to give way.
        if let Some(index) = self.spare_record(own, 0)? {
            return Ok(Some(index));
        }
        held.require_all()?;
        self.move_spares(shard, 0)?;
        self.spare_record(own, 0)
    }

    /// A free record, or else the oldest dead one if more than `leave` are in quarantine.
    fn spare_record(&self, shard: &Shard, leave: u64) -> Result<Option<u32>, NeedsAllShards> {
        let free = shard.free_head.get();
        if free != 0 {
            shard.free_head.set(self.record(free).next_dead.get());
            return Ok(Some(free));
        }
        while shard.dead_count.get() > leave {
            let index = shard.dead_head.get();
            let record = self.record(index);
            // A record whose handle came back was reused in place.
            let is_dead = record.alive.get() == 0;
            if is_dead {
                self.unlink(index)?;
            }
            shard.dead_head.set(record.next_dead.get());
            shard.dead_count.sub(1);
            record.in_quarantine.set(0);
            if is_dead {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Gives an unlinked record to a shard.
    pub(super) fn free_record(&self, shard: usize, index: u32) {
        let (record, head) = (self.record(index), &self.shards[shard].free_head);
        // Without its serial, no dead child takes it for its parent.
        record.serial.set(0);
        record.shard.set(shard as u8);
        record.next_dead.set(head.get());
        head.set(index);
    }

    fn add_fresh_records(&self, shard: usize) {
        let room = |used: u32| Some(used + RECORD_CHUNK).filter(|&end| end as usize <= self.records.len());
        if let Ok(first) = self.header.records_used.update(room) {
            (first..first + RECORD_CHUNK).rev().for_each(|index| self.free_record(shard, index));
        }
    }

    fn others_have_too_many_spares(&self, quarantine: u64) -> bool {
        let has_spares = |shard: &Shard| shard.dead_count.get() > quarantine + MOVED_AT_ONCE as u64;
        self.shards[self.active_shards()].iter().any(has_spares)
            && u64::from(self.records_used()) > 2 * self.counts(|kind| &kind.live).sum() + TOLERATED_SPARES
    }

    /// The caller holds every shard.
    fn move_spares(&self, to: usize, leave: u64) -> Result<(), NeedsAllShards> {
        let mut moved = 0;
        for from in self.active_shards().filter(|&from| from != to) {
            while moved < MOVED_AT_ONCE
                && let Some(index) = self.spare_record(&self.shards[from], leave)?
            {
                self.free_record(to, index);
                moved += 1;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn quarantine(&self, shard: &Shard, index: u32, record: &Record) {
        if record.in_quarantine.get() != 0 {
            return;
        }
        record.in_quarantine.set(1);
        match shard.dead_count.get() {
            0 => shard.dead_head.set(index),
            _ => self.record(shard.dead_tail.get()).next_dead.set(index),
        }
        shard.dead_tail.set(index);
        shard.dead_count.add(1);
    }

    /// Busy shards take serial numbers in growing batches. One thread alone counts 1, 2, 3.
    #[inline(always)]
    pub(super) fn next_serial(&self, shard: &Shard, kind: Kind) -> u64 {
        let own = &shard.kinds[kind as usize];
        if own.serials_left.get() == 0 {
            let batch = (own.created.get() / 64).clamp(1, 4096);
            own.last_serial.set(self.header.serials[kind as usize].add_shared(batch));
            own.serials_left.set(batch);
        }
        own.serials_left.sub(1);
        let serial = own.last_serial.get() + 1;
        own.last_serial.set(serial);
        serial
    }

    /// Slot 0, the unknown context, when none is left. The caller holds every shard.
    pub(super) fn take_context_slot(&self, record: u32) -> u32 {
        let header = self.header;
        let slot = match header.free_context.get() {
            0 if header.contexts_used.get() as usize == CONTEXTS => return 0,
            0 => header.contexts_used.add_shared(1),
            free => {
                header.free_context.set(self.contexts[free as usize].next_free.get());
                free
            }
        };
        self.contexts[slot as usize].record.set(record);
        self.reset_gauge(CONTEXT_GAUGES + slot as usize);
        slot
    }

    /// The caller holds every shard.
    pub(super) fn free_context_slot(&self, slot: u32) {
        self.contexts[slot as usize].record.set(0);
        self.contexts[slot as usize].next_free.set(self.header.free_context.get());
        self.header.free_context.set(slot);
    }
}
