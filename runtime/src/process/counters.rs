//! Finds the ledger's named counters quickly, because the pool changes several at each call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clmem_ledger::Ledger;

const ENTRY_BITS: u32 = 8;
const NUMBER_BITS: u32 = 16;

/// An entry has the place of a name in this library's memory, and then the number of its counter.
pub struct CounterCache([AtomicU64; 1 << ENTRY_BITS]);

impl CounterCache {
    pub fn new() -> CounterCache {
        CounterCache([const { AtomicU64::new(0) }; 1 << ENTRY_BITS])
    }

    pub fn add(&self, ledger: &Ledger, name: &'static str, change: i64) {
        // Within one library, the low half of an address is enough.
        let place = u64::from(name.as_ptr().addr() as u32) << 16 | u64::from(name.len() as u16);
        let entry = &self.0[(place.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ENTRY_BITS)) as usize];
        let mut found = entry.load(Relaxed);
        if found >> NUMBER_BITS != place {
            found = place << NUMBER_BITS | u64::from(ledger.counter(name));
            entry.store(found, Relaxed);
        }
        ledger.add_to_numbered_counter(found as u16, change);
    }
}
