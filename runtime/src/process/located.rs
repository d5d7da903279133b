//! Joins the index of addresses to the ledger: which live allocation holds an address.

use std::ops::Range;

use clmem_ledger::{Api, Key, Known};

use super::state::Process;
use crate::addresses::{AddressIndex, Allocated};
use crate::sync::holds_a_lock;
use crate::trace::Name;

/// An address inside a live allocation.
#[derive(Clone, Copy)]
pub struct Located {
    pub key: Key,
    pub known: Known,
    pub offset: u64,
}

impl Located {
    pub fn name_and_offset(self) -> (Name, u64) {
        ((self.known.kind, self.known.serial), self.offset)
    }
}

pub(super) fn key_of(api: Api, range: &Range<u64>, memory: &Allocated) -> Key {
    Key::new(api, memory.mapped.unwrap_or(range.start))
}

impl Process {
    #[inline]
    pub fn addresses(&self, api: Api) -> &AddressIndex {
        &self.addresses[api as usize]
    }

    /// Whether a signal handler has interrupted this thread inside a lock, so that waiting for the index could hang it.
    /// The caller then leaves its call out, and the report says so.
    pub(super) fn is_interrupted(&self) -> bool {
        let is_interrupted = holds_a_lock();
        if is_interrupted {
            self.ledger.add_caveat("incomplete: memory was freed by a signal handler that had interrupted clmem");
        }
        is_interrupted
    }

    pub fn locate(&self, address: Key) -> Option<Located> {
        let Key { api, handle: address, .. } = address;
        let (key, offset) = self.addresses(api).read(|ranges| {
            ranges.at(address).map(|(range, memory)| (key_of(api, &range, memory), address - range.start))
        })?;
        Some(Located { key, known: self.ledger.lookup(api.memory_kind(), key).filter(|known| known.alive)?, offset })
    }

    /// Ends the mappings that begin in a range, and their parts. Returns the range and the memory of each.
    pub fn unmap(&self, api: Api, range: Range<u64>) -> Vec<(Range<u64>, Key)> {
        if self.is_interrupted() {
            return Vec::new();
        }
        let end = |(range, memory)| {
            let key = key_of(api, &range, &memory);
            self.end_parts_of(key, &memory);
            (range, key)
        };
        self.addresses(api).unmap(range).into_iter().map(end).collect()
    }
}
