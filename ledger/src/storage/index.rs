//! The hash table from a key to its record. It has chained buckets, which are read without a lock.
//!
//! A record can be recycled while a reader stands on it, which would lead the reader into another bucket's chain and
//! make it miss its handle. So each chain ends in its bucket's number, and a reader that arrives at the wrong end
//! starts again. New records go to the front of a chain, so a reader passes over none.
//!
//! A writer locks the bucket, and only while it holds a shard. Whoever holds every shard finds every bucket unlocked.

use super::fields::Half;
use super::layout::BUCKETS;
use super::ledger::Ledger;
use super::lock::{Attempt, HeldShards, LOCKED, NeedsAllShards};
use super::record::Record;
use crate::data::{Key, Kind};

/// Handles are addresses, and few objects are smaller than this.
const HANDLE_SPACING: u64 = 32;
/// A link with this bit ends a chain, and its other bits are the number of the bucket.
const END: u32 = 1 << 31;

/// Neighbouring addresses get neighbouring buckets, so that a program touches few of the table's pages.
/// Each range of addresses that is as wide as the table is shifted by a hash, so that aligned heaps do not collide.
#[inline(always)]
pub fn bucket_number(key: Key) -> usize {
    let position = key.handle / HANDLE_SPACING;
    let start = (position / BUCKETS as u64).wrapping_mul(0x9e37_79b9) >> (32 - BUCKETS.ilog2());
    // A part can begin at its block's address, and must not hide the block from the fast path.
    let start = start + u64::from(key.namespace()) * (BUCKETS as u64 / 4 + 1);
    position.wrapping_add(start) as usize % BUCKETS
}

/// Returns the bucket's first record. If the bucket is locked it fails at once, and the change is retried.
fn lock_bucket(bucket: &Half) -> Attempt<u32> {
    let head = bucket.get() & !LOCKED;
    bucket.compare_exchange(head, head | LOCKED).or(Err(NeedsAllShards))
}

impl<'m> Ledger<'m> {
    #[inline(always)]
    fn bucket(&self, key: Key) -> &Half {
        &self.buckets[bucket_number(key)]
    }

    /// The first record in the handle's bucket. It is usually the handle's, but may be another's or the blank record 0.
    #[inline(always)]
    pub(crate) fn guess(&self, key: Key) -> Option<(u32, &'m Record)> {
        // The head of a locked bucket has its top bit set, so it is out of range and gives `None`.
        let head = self.bucket(key).acquire();
        Some((head, self.records.get(head as usize)?))
    }

    /// The index of the handle's record. Until its shard is locked, the record can be given to another handle.
    #[inline(always)]
    pub(crate) fn find(&self, key: Key) -> Option<u32> {
        let head = self.bucket(key).acquire() & !LOCKED;
        if head == 0 {
            return None;
        }
        if self.records.get(head as usize)?.has_key_unlocked(key) { Some(head) } else { self.find_in_chain(key) }
    }

    #[inline(never)]
    fn find_in_chain(&self, key: Key) -> Option<u32> {
        let own_end = END | bucket_number(key) as u32;
        let first = || self.bucket(key).acquire() & !LOCKED;
        let mut link = first();
        // The bound is for a damaged ledger, in which a chain may be a circle.
        for _ in 0..self.longest_search {
            if link == 0 || link == own_end {
                break;
            }
            match self.records.get(link as usize) {
                Some(record) if record.has_key_unlocked(key) => return Some(link),
                Some(record) => link = record.next_in_bucket.acquire(),
                None => link = first(),
            }
        }
        None
    }

    /// A handle's record, dead or alive. It stays the handle's for as long as the shards are held.
    #[inline(always)]
    pub(crate) fn find_held(&self, key: Key, held: &HeldShards) -> Attempt<Option<(u32, &'m Record)>> {
        let Some(index) = self.find(key) else { return Ok(None) };
        let record = self.record(index);
        // If the record's shard is held, nobody can have recycled or moved it since it was found.
        held.require(record.shard_index())?;
        Ok(Some((index, record)))
    }

    #[inline(always)]
    pub(crate) fn find_typed(&self, kind: Kind, key: Key, held: &HeldShards) -> Attempt<Option<(u32, &'m Record)>> {
        Ok(self.find_held(key, held)?.filter(|(_, record)| record.has_type(kind)))
    }

    /// The caller holds the record's shard.
    pub(crate) fn link(&self, index: u32, key: Key) -> Attempt {
        let (record, bucket) = (self.record(index), self.bucket(key));
        let head = lock_bucket(bucket)?;
        record.next_in_bucket.publish(if head == 0 { END | bucket_number(key) as u32 } else { head });
        record.set_key(key);
        bucket.publish(index);
        Ok(())
    }

    /// The caller holds the record's shard.
    pub(crate) fn unlink(&self, index: u32) -> Attempt {
        let record = self.record(index);
        if !record.is_in_index() {
            return Ok(());
        }
        let bucket = self.bucket(record.key());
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
        record.clear_handle();
        bucket.publish(head);
        Ok(())
    }

    /// The handle's record without a lock, or the blank record 0. The caller's own call must keep the object alive.
    #[inline(always)]
    pub(crate) fn peek(&self, key: Key) -> &'m Record {
        self.record(self.find(key).unwrap_or(0))
    }
}
