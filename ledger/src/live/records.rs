//! Where records come from: fresh memory, or the quarantine of released ones.
//!
//! A dead record stays in the index, so that a second release can say where the object was made.

use std::sync::atomic::Ordering::Relaxed;

use super::Ledger;
use super::layout::*;
use super::lock::Held;
use crate::Kind;

impl<'m> Ledger<'m> {
    #[inline(always)]
    pub(super) fn record(&self, index: u32) -> &'m Record {
        &self.records[index as usize]
    }

    /// An unlinked record of this lane, which the caller holds.
    pub(super) fn take_record(&self, lane: usize) -> Option<u32> {
        let quarantine = u64::from(self.header.quarantine.get());
        self.recycle(lane, quarantine).or_else(|| self.fresh_record(lane)).or_else(|| self.recycle(lane, 0))
    }

    fn recycle(&self, lane: usize, leave: u64) -> Option<u32> {
        let lane = &self.lanes[lane];
        while lane.dead_count.get() > leave {
            let index = lane.dead_head.get();
            let record = self.record(index);
            lane.dead_head.set(record.next_dead.get());
            lane.dead_count.sub(1);
            record.in_quarantine.set(0);
            // A record whose handle came back was reused in place.
            if record.alive.get() == 0 {
                self.unlink(index);
                return Some(index);
            }
        }
        None
    }

    fn fresh_record(&self, lane: usize) -> Option<u32> {
        let next = &self.lanes[lane].next_fresh;
        if next.get().is_multiple_of(RECORD_CHUNK) {
            let room = |used: u32| Some(used + RECORD_CHUNK).filter(|&end| end as usize <= self.records.len());
            next.set(self.header.records_used.fetch_update(Relaxed, Relaxed, room).ok()?);
        }
        let index = next.get();
        next.set(index + 1);
        self.record(index).lane.set(lane as u8);
        Some(index)
    }

    #[inline(always)]
    pub(super) fn quarantine(&self, lane: &Lane, index: u32, record: &Record) {
        if record.in_quarantine.get() != 0 {
            return;
        }
        record.in_quarantine.set(1);
        match lane.dead_count.get() {
            0 => lane.dead_head.set(index),
            _ => self.record(lane.dead_tail.get()).next_dead.set(index),
        }
        lane.dead_tail.set(index);
        lane.dead_count.add(1);
    }

    /// Busy lanes take serial numbers in growing batches. One thread alone counts 1, 2, 3.
    #[inline(always)]
    pub(super) fn next_serial(&self, lane: &Lane, kind: Kind) -> u64 {
        let own = &lane.kinds[kind as usize];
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

    /// Slot 0, the unknown context, when none is left.
    pub(super) fn take_context_slot(&self, all: &Held, record: u32) -> u32 {
        let header = self.header;
        let slot = match header.free_context.get() {
            0 if header.contexts_used.get() as usize == CONTEXTS => return 0,
            0 => header.contexts_used.0.fetch_add(1, Relaxed),
            free => {
                header.free_context.set(self.contexts[free as usize].next_free.get());
                free
            }
        };
        self.contexts[slot as usize].record.set(record);
        self.reset_gauge(all, CONTEXT_GAUGES + slot as usize);
        slot
    }

    pub(super) fn free_context_slot(&self, _all: &Held, slot: u32) {
        self.contexts[slot as usize].record.set(0);
        self.contexts[slot as usize].next_free.set(self.header.free_context.get());
        self.header.free_context.set(slot);
    }
}
