//! From a handle to its record: chained buckets that are read without a lock.

use std::sync::atomic::{AtomicU32, Ordering};

use super::Ledger;
use super::layout::{BUCKETS, Record};
use super::lock::{LOCKED, acquire};

/// Handles are addresses, and few objects are smaller than this.
const HANDLE_SPACING: u64 = 32;

impl<'m> Ledger<'m> {
    /// Neighbouring addresses get neighbouring buckets, so that a program touches few of the table's pages.
    /// Each stretch of addresses that spans the table starts at a bucket of its own.
    #[inline(always)]
    fn bucket(&self, handle: u64) -> &AtomicU32 {
        let position = handle / HANDLE_SPACING;
        let start = (position / BUCKETS as u64).wrapping_mul(0x9e37_79b9) >> (32 - BUCKETS.ilog2());
        &self.buckets[position.wrapping_add(start) as usize % BUCKETS]
    }

    /// The record that is most likely the handle's. It may be another's, or the blank record 0.
    #[inline(always)]
    pub(super) fn guess(&self, handle: u64) -> Option<(u32, &'m Record)> {
        // A locked bucket is out of range.
        let head = self.bucket(handle).load(Ordering::Acquire);
        Some((head, self.records.get(head as usize)?))
    }

    /// The record's index. It can be reassigned at any time, so check the handle again under its lock.
    #[inline(always)]
    pub(super) fn find(&self, handle: u64) -> Option<u32> {
        let bucket = self.bucket(handle);
        let head = bucket.load(Ordering::Acquire) & !LOCKED;
        if head == 0 || handle == 0 {
            return None;
        }
        if self.record(head).handle.0.load(Ordering::Acquire) == handle {
            Some(head)
        } else {
            self.find_in_chain(bucket, head, handle)
        }
    }

    #[inline(never)]
    fn find_in_chain(&self, bucket: &AtomicU32, head: u32, handle: u64) -> Option<u32> {
        self.walk(head, handle, 16).or_else(|| self.find_locked(bucket, handle))
    }

    /// A record that is recycled in mid-walk leads into another chain, so only a locked miss is certain.
    #[inline(never)]
    fn find_locked(&self, bucket: &AtomicU32, handle: u64) -> Option<u32> {
        let head = acquire(bucket);
        let found = self.walk(head, handle, usize::MAX);
        bucket.store(head, Ordering::Release);
        found
    }

    #[inline(always)]
    fn walk(&self, mut index: u32, handle: u64, most: usize) -> Option<u32> {
        for _ in 0..most {
            let record = self.records.get(index as usize).filter(|_| index != 0)?;
            if record.handle.0.load(Ordering::Acquire) == handle {
                return Some(index);
            }
            index = record.next_in_bucket.get();
        }
        None
    }

    /// The caller holds the record's lane.
    pub(super) fn link(&self, index: u32, handle: u64) {
        let (record, bucket) = (self.record(index), self.bucket(handle));
        record.next_in_bucket.set(acquire(bucket));
        record.handle.0.store(handle, Ordering::Release);
        bucket.store(index, Ordering::Release);
    }

    /// The caller holds the record's lane.
    pub(super) fn unlink(&self, index: u32) {
        let record = self.record(index);
        if record.handle.get() == 0 {
            return;
        }
        let bucket = self.bucket(record.handle.get());
        let mut head = acquire(bucket);
        let after = record.next_in_bucket.get();
        if head == index {
            head = after;
        } else {
            let mut before = head;
            while before != 0 && self.record(before).next_in_bucket.get() != index {
                before = self.record(before).next_in_bucket.get();
            }
            self.record(before).next_in_bucket.set(after);
        }
        record.handle.set(0);
        bucket.store(head, Ordering::Release);
    }
}
