//! The ranges of addresses that one API's driver has given out.
//!
//! A range stays here after it has been freed, until a newer one overlaps it. The ledger alone says what is alive, so a
//! free has nothing to do here, and one that fails has nothing to undo. A loop gets the same ranges again and again, and
//! adding one of those takes no lock.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use clmem_ledger::WaitBudget;

use super::ranges::RangeMap;
use crate::inbox::Inbox;
use crate::sync::{Locked, SharedLock};

const RECENT_BITS: u32 = 10;

/// The memory at one range of addresses.
pub struct Allocated {
    /// The handle of the memory that is mapped there. Without one, the range's start is the handle.
    pub mapped: Option<u64>,
    /// This is `None` unless a pool has begun to cut the memory into parts.
    pub lent: Locked<Option<Lent>>,
}

/// The parts of one block. Some may have been returned.
#[derive(Default)]
pub struct Lent {
    pub pieces: RangeMap<LentPiece>,
    /// How many there were when the returned ones were last taken out.
    pub swept_to: usize,
}

/// A part that a pool has lent, or the piece of it that lies in one of several mappings.
#[derive(Clone)]
pub struct LentPiece {
    pub whole: Range<u64>,
}

pub struct AddressIndex {
    ranges: SharedLock<RangeMap<Allocated>>,
    /// No range has ever reached below the first of these, or up to the second.
    bounds: [AtomicU64; 2],
    /// This changes with each new range.
    generation: AtomicU64,
    /// The fingerprints of some of the ranges that are here.
    recent: [AtomicU64; 1 << RECENT_BITS],
    /// A thread that finds the lock taken sends its range here, because the holder may be paused.
    later: Inbox<(Range<u64>, Option<u64>)>,
    waiting: AtomicUsize,
    is_stuck: AtomicBool,
}

impl Default for AddressIndex {
    fn default() -> AddressIndex {
        AddressIndex {
            ranges: SharedLock::new(RangeMap::default()),
            bounds: [u64::MAX, 0].map(AtomicU64::new),
            generation: AtomicU64::new(0),
            recent: [const { AtomicU64::new(0) }; _],
            later: Inbox::default(),
            is_stuck: AtomicBool::new(false),
            waiting: AtomicUsize::new(0),
        }
    }
}

const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

fn fingerprint(range: &Range<u64>) -> u64 {
    range.start ^ range.end.wrapping_mul(MIXER)
}

impl AddressIndex {
    fn recent(&self, start: u64) -> &AtomicU64 {
        &self.recent[(start.wrapping_mul(MIXER) >> (64 - RECENT_BITS)) as usize]
    }

    /// Notes an allocation whose handle is its first address. This never waits.
    #[inline]
    pub fn add(&self, start: u64, bytes: u64) {
        let range = start..start.saturating_add(bytes);
        // A range that is waiting may be about to push this one out.
        if self.waiting.load(Acquire) != 0 || self.recent(start).load(Relaxed) != fingerprint(&range) {
            self.add_new(range, None);
        }
    }

    #[inline(never)]
    fn add_new(&self, range: Range<u64>, mapped: Option<u64>) {
        let add_now = |ranges: &mut RangeMap<Allocated>| {
            self.catch_up(ranges);
            self.insert(ranges, range.clone(), mapped);
        };
        if self.ranges.try_write(add_now).is_none() {
            self.waiting.fetch_add(1, SeqCst);
            self.later.add((range.clone(), mapped));
            self.announce(&range);
        }
    }

    fn catch_up(&self, ranges: &mut RangeMap<Allocated>) {
        if self.waiting.load(Acquire) != 0 {
            for (range, mapped) in self.later.take() {
                self.insert(ranges, range, mapped);
                self.waiting.fetch_sub(1, SeqCst);
            }
        }
    }

    fn insert(&self, ranges: &mut RangeMap<Allocated>, range: Range<u64>, mapped: Option<u64>) {
        if range.is_empty() {
            return;
        }
        loop {
            let Some((old, _)) = ranges.overlapping(range.clone()).next() else { break };
            self.recent(old.start).store(0, Relaxed);
            ranges.remove(old.start);
        }
        if mapped.is_none() {
            self.recent(range.start).store(fingerprint(&range), Relaxed);
        }
        self.announce(&range);
        ranges.insert(range, Allocated { mapped, lent: Locked::default() });
    }

    fn announce(&self, range: &Range<u64>) {
        self.bounds[0].fetch_min(range.start, Relaxed);
        self.bounds[1].fetch_max(range.end, Relaxed);
        self.generation.fetch_add(1, SeqCst);
    }

    fn write<T>(&self, work: impl FnOnce(&mut RangeMap<Allocated>) -> T) -> T {
        self.ranges.write(|ranges| {
            self.catch_up(ranges);
            work(ranges)
        })
    }

    /// Notes that the memory with this handle has been mapped at a range. This never waits.
    pub fn map(&self, range: Range<u64>, memory: u64) {
        self.add_new(range, Some(memory));
    }

    /// Takes out the mappings that begin in a range.
    pub fn unmap(&self, range: Range<u64>) -> Vec<(Range<u64>, Allocated)> {
        self.write(|ranges| {
            let is_ended = |(it, memory): &(Range<u64>, &Allocated)| memory.mapped.is_some() && it.start >= range.start;
            let ended: Vec<_> = ranges.overlapping(range.clone()).filter(is_ended).map(|(it, _)| it).collect();
            ended.into_iter().rev().filter_map(|it| Some((it.clone(), ranges.remove(it.start)?))).collect()
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bounds[1].load(Relaxed) == 0
    }

    /// No range lies outside of this. It rules out most of the words that are no addresses.
    #[inline(always)]
    pub fn bounds(&self) -> Range<u64> {
        self.bounds[0].load(Relaxed)..self.bounds[1].load(Relaxed)
    }

    /// An address that is in no range stays so until this changes. Read it before the ranges.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Like `read`, but it gives `None` if the lock does not come within a millisecond. After that it does not wait at
    /// all until it has had the lock again, because one launch can ask about dozens of words.
    pub fn read_briefly<T>(&self, work: impl FnOnce(&RangeMap<Allocated>, &mut WaitBudget) -> Option<T>) -> Option<T> {
        let (mut budget, was_stuck) = (WaitBudget::default(), self.is_stuck.load(Relaxed));
        if was_stuck {
            budget.give_up();
        }
        let is_current = self.waiting.load(Acquire) == 0
            || self.ranges.write_within(&mut budget, |ranges| self.catch_up(ranges)).is_some();
        let answer = is_current.then(|| self.ranges.read_within(&mut budget, work)).flatten().flatten();
        if answer.is_none() != was_stuck {
            self.is_stuck.store(!was_stuck, Relaxed);
        }
        answer
    }

    /// Runs `work` under a lock that other readers share. It is `None` at once if the index is empty.
    #[inline]
    pub fn read<T>(&self, work: impl FnOnce(&RangeMap<Allocated>) -> Option<T>) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        if self.waiting.load(Acquire) != 0 {
            self.write(|_| ());
        }
        self.ranges.read(work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range_at(index: &AddressIndex, address: u64) -> Option<Range<u64>> {
        index.read(|ranges| Some(ranges.at(address)?.0))
    }

    #[test]
    fn a_range_that_was_pushed_out_can_come_back() {
        let index = AddressIndex::default();
        for _ in 0..2 {
            index.add(100, 50);
            assert_eq!([100, 149, 90].map(|it| range_at(&index, it)), [Some(100..150), Some(100..150), None]);
            index.add(90, 20);
            assert_eq!([100, 149].map(|it| range_at(&index, it)), [Some(90..110), None]);
        }
    }

    #[test]
    fn ranges_that_come_while_the_lock_is_held_keep_their_order() {
        let index = AddressIndex::default();
        index.add(100, 50);
        index.read(|_| {
            index.add(90, 20);
            index.add(100, 50);
            index.add(200, 8);
            Some(())
        });
        assert_eq!([90, 120, 207].map(|it| range_at(&index, it)), [None, Some(100..150), Some(200..208)]);
    }

    #[test]
    fn an_unmap_ends_only_mappings() {
        let index = AddressIndex::default();
        index.map(0..10, 7);
        index.map(10..20, 8);
        index.add(20, 10);
        let ended: Vec<_> = index.unmap(0..30).into_iter().map(|(range, it)| (range, it.mapped)).collect();
        assert_eq!(ended, [(0..10, Some(7)), (10..20, Some(8))]);
        assert_eq!([5, 25].map(|it| range_at(&index, it)), [None, Some(20..30)]);
    }
}
