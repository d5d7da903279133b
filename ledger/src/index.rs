//! From a handle to its record: chained buckets that are read without a lock.
//!
//! A record that is recycled in mid-walk leads the reader into another chain. So each chain ends in its bucket's number,
//! and a reader that arrives at the wrong end starts again. New records go to the front, so none is passed over.
//!
//! A writer locks the bucket, and holds a shard meanwhile. Whoever holds every shard therefore finds every bucket free.

use super::Ledger;
use super::layout::{BUCKETS, Half, Record};
use super::lock::{LOCKED, NeedsAllShards};

/// Handles are addresses, and few objects are smaller than this.
const HANDLE_SPACING: u64 = 32;
/// In a record's link, it says that the rest is the number of a bucket.
const END: u32 = 1 << 31;

/// Neighbouring addresses get neighbouring buckets, so that a program touches few of the table's pages.
/// Each stretch of addresses that spans the table starts at a bucket of its own.
#[inline(always)]
pub(super) fn bucket_number(handle: u64) -> usize {
    let position = handle / HANDLE_SPACING;
    let start = (position / BUCKETS as u64).wrapping_mul(0x9e37_79b9) >> (32 - BUCKETS.ilog2());
    position.wrapping_add(start) as usize % BUCKETS
}

/// Returns the bucket's first record. It does not wait: the caller will wait for the other writer's shard instead.
fn lock_bucket(bucket: &Half) -> Result<u32, NeedsAllShards> {
    let head = bucket.get() & !LOCKED;
    bucket.compare_exchange(head, head | LOCKED).or(Err(NeedsAllShards))
}

impl<'m> Ledger<'m> {
    #[inline(always)]
    fn bucket(&self, handle: u64) -> &Half {
        &self.buckets[bucket_number(handle)]
    }

    /// The record that is most likely the handle's. It may be another's, or the blank record 0.
    #[inline(always)]
    pub(super) fn guess(&self, handle: u64) -> Option<(u32, &'m Record)> {
        // A locked bucket is out of range.
        let head = self.bucket(handle).acquire();
        Some((head, self.records.get(head as usize)?))
    }

    /// The record's index. It can be reassigned at any time, so check the handle again under its lock.
    #[inline(always)]
    pub(super) fn find(&self, handle: u64) -> Option<u32> {
        let head = self.bucket(handle).acquire() & !LOCKED;
        if head == 0 || handle == 0 {
            return None;
        }
        if self.records.get(head as usize)?.handle.acquire() == handle {
            Some(head)
        } else {
            self.find_in_chain(handle)
        }
    }

    #[inline(never)]
    fn find_in_chain(&self, handle: u64) -> Option<u32> {
        let own_end = END | bucket_number(handle) as u32;
        let first = || self.bucket(handle).acquire() & !LOCKED;
        let mut link = first();
        // The bound is for a damaged ledger, in which a chain may be a circle.
        for _ in 0..self.longest_search {
            if link == 0 || link == own_end {
                break;
            }
            match self.records.get(link as usize) {
                Some(record) if record.handle.acquire() == handle => return Some(link),
                Some(record) => link = record.next_in_bucket.acquire(),
                None => link = first(),
            }
        }
        None
    }

    /// The caller holds the record's shard.
    pub(super) fn link(&self, index: u32, handle: u64) -> Result<(), NeedsAllShards> {
        let (record, bucket) = (self.record(index), self.bucket(handle));
        let head = lock_bucket(bucket)?;
        record.next_in_bucket.publish(if head == 0 { END | bucket_number(handle) as u32 } else { head });
        record.handle.publish(handle);
        bucket.publish(index);
        Ok(())
    }

    /// The caller holds the record's shard.
    pub(super) fn unlink(&self, index: u32) -> Result<(), NeedsAllShards> {
        let record = self.record(index);
        if record.handle.get() == 0 {
            return Ok(());
        }
        let bucket = self.bucket(record.handle.get());
        let mut head = lock_bucket(bucket)?;
        let after = record.next_in_bucket.get();
        if head == index {
            head = if after & END == 0 { after } else { 0 };
        } else {
            let mut before = self.record(head);
            while before.next_in_bucket.get() != index {
                before = self.record(before.next_in_bucket.get());
            }
            before.next_in_bucket.publish(after);
        }
        record.handle.set(0);
        bucket.publish(head);
        Ok(())
    }
}
