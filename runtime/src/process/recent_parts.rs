//! The parts that a pool can lend again without the index of addresses, whose locks cost more than the ledger does.
//!
//! A part stays in its block's `Lent` after its return, until a newer one overlaps it. The ledger alone says which are
//! alive. So while a part is still there, no other has its place.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clmem_ledger::{Api, Key};
use foldhash::fast::FixedState;

const ENTRIES: usize = 1 << 12;

/// Each entry has a block's handle, and a fingerprint that covers that handle too.
pub struct RecentParts(Vec<[AtomicU64; 2]>);

/// `generation` is that of the index, so a block whose addresses have been given out again is never found.
#[inline]
fn fingerprint(block: Key, part: &Range<u64>, generation: u64) -> u64 {
    FixedState::default().hash_one([block.handle, part.start, part.end, generation << 1 | block.api as u64]) | 1
}

impl RecentParts {
    pub fn new() -> RecentParts {
        RecentParts((0..ENTRIES).map(|_| Default::default()).collect())
    }

    #[inline]
    fn entry(&self, start: u64) -> &[AtomicU64; 2] {
        &self.0[FixedState::default().hash_one(start) as usize % ENTRIES]
    }

    /// The caller holds the block's `Lent`, here and in `forget`.
    pub fn remember(&self, block: Key, part: &Range<u64>, generation: u64) {
        let [handle, print] = self.entry(part.start);
        handle.store(block.handle, Relaxed);
        print.store(fingerprint(block, part, generation), Relaxed);
    }

    pub fn forget(&self, start: u64) {
        self.entry(start)[1].store(0, Relaxed);
    }

    #[inline]
    pub fn block_of(&self, api: Api, part: &Range<u64>, generation: u64) -> Option<Key> {
        let [handle, print] = self.entry(part.start);
        Some(Key::new(api, handle.load(Relaxed)))
            .filter(|&block| print.load(Relaxed) == fingerprint(block, part, generation))
    }
}
