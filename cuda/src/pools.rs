//! The parts that a library's pool, such as RMM's, cuts from its large blocks and lends.
//!
//! A part is a buffer of its own in the ledger, at its taker's site. Its block counts for that many bytes less meanwhile, and
//! stands for the pool's cache. So the totals stay those of the driver.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clmem_ledger::{Creation, Kind, Known, Marks, PART_HANDLE};
use clmem_runtime::process::Process;
use clmem_runtime::sync::Locked;

use crate::api::{Address, Driver, key};

struct Block {
    bytes: u64,
    cached_bytes: u64,
    /// The size of each part, by its address.
    parts: BTreeMap<u64, u64>,
}

#[derive(Default)]
pub struct Pools {
    has_blocks: AtomicBool,
    /// By their first address.
    blocks: Locked<BTreeMap<u64, Block>>,
}

fn block_at(blocks: &mut BTreeMap<u64, Block>, address: u64) -> Option<(u64, &mut Block)> {
    let (&start, block) = blocks.range_mut(..=address).next_back()?;
    (address - start < block.bytes).then_some((start, block))
}

fn live_buffer(process: &Process, address: u64) -> Option<Known> {
    process.ledger.lookup(Kind::Buffer, key(address)).filter(|known| known.alive)
}

impl Pools {
    /// Returns false unless the part lies in a live allocation that clmem has seen, and overlaps no other.
    pub fn take(&self, process: &Process, driver: &Driver, pool: &str, address: u64, bytes: u64) -> bool {
        let known_start = self.blocks.with(|blocks| block_at(blocks, address).map(|(start, _)| start));
        let start = known_start.or_else(|| live_buffer(process, address).map(|_| address));
        let Some(start) = start.or_else(|| Some(driver.start_of(Address(address))?.0)) else { return false };
        let Some(known) = live_buffer(process, start) else { return false };
        if known_start.is_none() && start == address && bytes >= known.bytes {
            return process.take_from_pool(pool, address);
        }
        let (ledger, site, now) = (&process.ledger, process.site_of_taker(pool), process.now_for(Kind::Buffer));
        self.has_blocks.store(true, Relaxed);
        self.blocks.with(|blocks| {
            let block = blocks.entry(start).or_insert_with(|| {
                process.return_to_pool(pool, start);
                Block { bytes: known.bytes, cached_bytes: known.bytes, parts: BTreeMap::new() }
            });
            let end = address.saturating_add(bytes);
            let overlaps = block
                .parts
                .range(..end.max(address + 1))
                .next_back()
                .is_some_and(|(&at, &size)| at == address || at + size > address);
            if end > start + block.bytes || overlaps {
                return false;
            }
            block.parts.insert(address, bytes);
            block.cached_bytes -= bytes;
            ledger.resize_buffer(key(start), block.cached_bytes, now);
            let mut part = Creation {
                bytes,
                device: known.device,
                detail: known.detail,
                site,
                ..Creation::new(Kind::Buffer, key(address) | PART_HANDLE, None)
            };
            for mark in [Marks::HOST, Marks::RESERVED].into_iter().filter(|&mark| known.marks.has(mark)) {
                part.marks = part.marks.with(mark);
            }
            if part.marks.has(Marks::RESERVED) {
                ledger.reserve(part.device, bytes, u64::MAX);
            }
            process.record(process.thread(), part);
            true
        })
    }

    /// Returns the part's bytes, or `None` if there is no such part.
    pub fn give_back(&self, process: &Process, address: u64) -> Option<u64> {
        self.blocks.with(|blocks| {
            let (start, block) = block_at(blocks, address)?;
            let bytes = block.parts.remove(&address)?;
            block.cached_bytes += bytes;
            process.release(Kind::Buffer, key(address) | PART_HANDLE);
            process.ledger.resize_buffer(key(start), block.cached_bytes, process.now_for(Kind::Buffer));
            Some(bytes)
        })
    }

    /// Call it before a buffer is freed. If it is a block, its parts go back into it.
    #[inline]
    pub fn end_block(&self, process: &Process, start: u64) {
        if self.has_blocks.load(Relaxed)
            && let Some(block) = self.blocks.with(|blocks| blocks.remove(&start))
        {
            block.parts.keys().for_each(|&address| _ = process.release(Kind::Buffer, key(address) | PART_HANDLE));
            process.ledger.resize_buffer(key(start), block.bytes, process.now_for(Kind::Buffer));
        }
    }
}
