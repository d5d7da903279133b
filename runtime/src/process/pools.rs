//! Follows what another library's pool lends and gets back, which the driver never hears of.
//!
//! A block that is lent whole moves to its taker's site, and later to a site that stands for the pool's cache. A block
//! that is cut into parts stays with the cache, and each part is a child of it in the ledger. Either way the totals stay
//! those of the driver.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use clmem_ledger::{Api, Key, Kind, Use};

use super::located::key_of;
use super::pool_sites::Take;
use super::recent_parts::RecentParts;
use super::state::Process;
use crate::addresses::{Allocated, Lent, LentPiece};

/// A block keeps this many returned pieces, and as many again as it has lent.
const MOST_RETURNED_PIECES: usize = 1024;

/// Even a part without bytes has an address that no other may have.
fn occupied(part: &Range<u64>) -> Range<u64> {
    part.start..part.end.max(part.start.saturating_add(1))
}

impl Process {
    /// Makes a block count for the caller's stack and scope. Returns false if it is no live memory object.
    pub fn take_from_pool(&self, pool: &str, block: u64) -> bool {
        self.find_block(block).inspect(|&(kind, key)| self.lend_whole(pool, kind, key)).is_some()
    }

    /// Counts `bytes` at `address` for the caller's stack and scope. Returns false unless they lie in live memory, and
    /// overlap no other part.
    pub fn take_part_from_pool(&self, pool: &str, address: u64, bytes: u64) -> bool {
        let part = address..address.saturating_add(bytes);
        self.in_span("pool take", bytes, || [Api::Cuda, Api::OpenCl].into_iter().any(|api| self.lend(api, pool, &part)))
    }

    /// Does what `take_part_from_pool` would, with little stack and no lock but the ledger's, or returns false.
    #[inline(always)]
    pub fn try_take_part(&self, pool: &str, address: u64, bytes: u64) -> bool {
        let Some(recent) = self.recent_parts.get().filter(|_| self.tracer.is_none()) else { return false };
        let part = address..address.saturating_add(bytes);
        let block_in = |api| recent.block_of(api, &part, self.addresses(api).generation());
        block_in(Api::Cuda).or_else(|| block_in(Api::OpenCl)).is_some_and(|block| {
            let (site, scope) = (self.site_of_taker(block.api, pool), self.thread().scope.get());
            if !self.ledger.retake_part(block, address, bytes, site, scope, self.now_for(Kind::Buffer)) {
                return false;
            }
            // Either `forget_returned` sees that the part is lent, or this sees that it may have been forgotten.
            fence(SeqCst);
            let is_remembered = block_in(block.api).is_some();
            if !is_remembered {
                self.release(Kind::Buffer, block.part_at(address));
            }
            is_remembered
        })
    }

    /// The same for `return_to_pool`.
    #[inline]
    pub fn try_return_part(&self, address: u64) -> bool {
        let return_to =
            |api| self.ledger.try_return_part(Key::new(api, 0).part_at(address), self.now_for(Kind::Buffer));
        let is_simple = self.has_parts.load(Relaxed) && !self.has_pieces.load(Relaxed) && self.tracer.is_none();
        is_simple && (return_to(Api::Cuda) || return_to(Api::OpenCl))
    }

    /// Makes a part or a block count as cached by the pool. Returns false if it is neither.
    pub fn return_to_pool(&self, pool: &str, block: u64) -> bool {
        if let Some(bytes) = [Api::Cuda, Api::OpenCl].into_iter().find_map(|api| self.return_part(api, block)) {
            self.in_span("pool return", bytes, || ());
            return true;
        }
        self.find_block(block).inspect(|&(kind, key)| self.cache_whole(pool, kind, key)).is_some()
    }

    /// Call it before memory that has addresses is freed. If a pool has cut it into parts, they go back into it.
    #[inline]
    pub fn end_parts(&self, memory: Key) {
        if self.has_parts.load(Relaxed) && !self.is_interrupted() {
            self.end_parts_at(memory);
        }
    }

    #[inline(never)]
    fn end_parts_at(&self, key: Key) {
        self.addresses(key.api).read(|ranges| {
            let (_, memory) = ranges.at(key.handle).filter(|(it, memory)| key_of(key.api, it, memory) == key)?;
            self.end_parts_of(key, memory);
            Some(())
        });
    }

    pub(super) fn end_parts_of(&self, block: Key, memory: &Allocated) {
        memory.lent.with(|lent| {
            for start in lent.take().iter().flat_map(|lent| lent.pieces.starts()) {
                self.recent_parts().forget(start);
                self.is_lent(block, start).then(|| self.release(Kind::Buffer, block.part_at(start)));
            }
        });
    }

    fn recent_parts(&self) -> &RecentParts {
        self.recent_parts.get_or_init(|| Box::new(RecentParts::new()))
    }

    pub(super) fn is_lent(&self, block: Key, start: u64) -> bool {
        self.ledger.lookup(Kind::Buffer, block.part_at(start)).is_some_and(|known| known.refs > 0)
    }

    /// Takes those of these pieces out that have been returned. Returns whether that was all of them.
    fn forget_returned(&self, block: Key, lent: &mut Lent, starts: Vec<u64>) -> bool {
        starts.iter().for_each(|&start| self.recent_parts().forget(start));
        fence(SeqCst);
        let returned = starts.iter().filter(|&&start| !self.is_lent(block, start));
        returned.filter_map(|&start| lent.pieces.remove(start)).count() == starts.len()
    }

    /// The block that has this handle, or that is mapped at this address.
    fn find_block(&self, handle: u64) -> Option<(Kind, Key)> {
        let (opencl, cuda) = (Key::opencl(handle), Key::cuda(handle));
        let is_live = |&(kind, key): &(Kind, Key)| self.ledger.lookup(kind, key).is_some_and(|known| known.alive);
        let mapped = || self.locate(cuda).filter(|found| found.offset == 0).map(|found| (Kind::Buffer, found.key));
        [(Kind::Buffer, opencl), (Kind::Svm, opencl), (Kind::Buffer, cuda)].into_iter().find(is_live).or_else(mapped)
    }

    /// The site for what the caller's stack takes from a pool. A stack is found quickest from clmem's outermost frame.
    #[inline(always)]
    pub fn site_of_taker(&self, api: Api, pool: &str) -> u32 {
        self.pool_sites.of_taker(&self.ledger, pool, self.site(self.thread(), Take(api)))
    }

    fn lend_whole(&self, pool: &str, kind: Kind, key: Key) {
        let site = self.site_of_taker(key.api, pool);
        self.ledger.reassign(kind, key, site, self.thread().scope.get(), self.now_for(kind));
    }

    fn cache_whole(&self, pool: &str, kind: Kind, key: Key) {
        self.ledger.reassign(kind, key, self.pool_sites.of_cache(&self.ledger, key.api, pool), 0, self.now_for(kind));
    }

    /// A part can reach over several mappings that lie side by side. It then has a piece in each.
    fn lend(&self, api: Api, pool: &str, part: &Range<u64>) -> bool {
        let Some(index) = Some(self.addresses(api)).filter(|index| !index.is_empty()) else { return false };
        // Finding a new site can take the dynamic linker's lock, so it comes before the others.
        let site = self.site_of_taker(api, pool);
        let mut next = part.start;
        let is_lent = index.read(|ranges| {
            loop {
                let (range, memory) = ranges.at(next)?;
                let piece = next..if memory.mapped.is_some() { part.end.min(range.end) } else { part.end };
                let block = Block { key: key_of(api, &range, memory), range, is_mapped: memory.mapped.is_some() };
                memory.lent.with(|lent| self.lend_piece(pool, site, &block, lent, &piece, part))?;
                next = piece.end;
                if next == part.end {
                    return Some(());
                }
            }
        });
        if is_lent.is_none() && next != part.start {
            self.return_part(api, part.start);
        }
        is_lent.is_some()
    }

    fn lend_piece(
        &self,
        pool: &str,
        site: u32,
        block: &Block,
        lent: &mut Option<Lent>,
        piece: &Range<u64>,
        whole: &Range<u64>,
    ) -> Option<()> {
        let (kind, at, scope) =
            (block.key.api.memory_kind(), self.frequent_moment(Kind::Buffer), self.thread().scope.get());
        let lent = match lent {
            Some(lent) => lent,
            None => {
                self.ledger.lookup(kind, block.key).filter(|known| known.alive)?;
                if !block.is_mapped && piece.start == block.range.start && piece.end >= block.range.end {
                    self.ledger.reassign(kind, block.key, site, scope, at.now);
                    return Some(());
                }
                self.has_parts.store(true, Relaxed);
                self.cache_whole(pool, kind, block.key);
                lent.insert(Lent::default())
            }
        };
        if lent.pieces.count() > 2 * lent.swept_to + MOST_RETURNED_PIECES {
            self.forget_returned(block.key, lent, lent.pieces.starts().collect());
            lent.swept_to = lent.pieces.count();
        }
        let in_the_way = lent.pieces.overlapping(occupied(piece)).map(|(range, _)| range.start).collect();
        let is_free = piece.end <= block.range.end && self.forget_returned(block.key, lent, in_the_way);
        if !is_free || !self.ledger.take_part(block.key, piece.start, piece.end - piece.start, site, scope, at) {
            return None;
        }
        lent.pieces.insert(occupied(piece), LentPiece { whole: whole.clone() });
        match piece == whole {
            true => self.recent_parts().remember(block.key, piece, self.addresses(block.key.api).generation()),
            false => {
                self.has_pieces.store(true, Relaxed);
                // This keeps it out of the cache of pointers, which would note a use of one piece alone.
                self.ledger.note_use(block.key.part_at(piece.start), Use::Expose);
            }
        }
        Some(())
    }

    /// Returns the part's bytes, or `None` if no part begins at this address.
    fn return_part(&self, api: Api, address: u64) -> Option<u64> {
        self.addresses(api).read(|ranges| {
            let return_piece = |range: &Range<u64>, memory: &Allocated| {
                let start = address.max(range.start);
                memory.lent.with(|lent| {
                    let (_, piece) = lent.as_ref()?.pieces.at(start).filter(|(_, it)| it.whole.start == address)?;
                    let block = Some(key_of(api, range, memory)).filter(|&block| self.is_lent(block, start))?;
                    self.release(Kind::Buffer, block.part_at(start));
                    Some(piece.clone())
                })
            };
            let (first, memory) = ranges.at(address)?;
            let whole = return_piece(&first, memory)?.whole;
            if whole.end > first.end {
                ranges.overlapping(first.end..whole.end).for_each(|(range, memory)| _ = return_piece(&range, memory));
            }
            Some(whole.end - whole.start)
        })
    }
}

/// An allocation or a mapping from which a pool lends.
struct Block {
    key: Key,
    range: Range<u64>,
    is_mapped: bool,
}
