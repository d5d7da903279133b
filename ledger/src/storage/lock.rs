//! The shards' locks. They are spin locks, because they lie in shared memory and guard only a few stores.
//!
//! The lock order is described in `lib.rs`. Locking can fail: see `wait.rs`.

use std::ops::Range;

use super::layout::{SHARDS, Shard};
use super::ledger::Ledger;
use super::wait::WaitBudget;
use crate::data::Moment;

pub const LOCKED: u32 = 1 << 31;

/// A set of shards, one bit each.
pub type ShardSet = u32;

impl Moment {
    #[inline(always)]
    pub(crate) fn shard_index(self) -> usize {
        usize::from(self.shard) % SHARDS
    }
}

impl Shard {
    #[inline(always)]
    fn try_acquire(&self) -> bool {
        // The word holds nothing but the lock, so overwriting a lock that is taken does no harm.
        self.lock.swap(LOCKED) == 0
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<HeldShard<'_>> {
        if self.try_acquire() { Some(HeldShard(self)) } else { None }
    }
}

/// A guard for the lock of one shard.
pub struct HeldShard<'m>(&'m Shard);

impl Drop for HeldShard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.lock.publish(0);
    }
}

/// A guard for the locks of a set of shards.
pub struct HeldShards<'m> {
    shards: &'m [Shard; SHARDS],
    taken: ShardSet,
    is_all: bool,
}

/// A change needs a shard that is not locked. No count has been changed, so it can be tried again with all shards.
#[derive(Debug)]
pub struct NeedsAllShards;

pub type Attempt<T = ()> = Result<T, NeedsAllShards>;

impl HeldShards<'_> {
    #[inline]
    pub fn require(&self, shard: usize) -> Attempt {
        if self.taken & 1 << shard != 0 || self.is_all { Ok(()) } else { Err(NeedsAllShards) }
    }

    #[inline]
    pub fn require_all(&self) -> Attempt {
        if self.is_all { Ok(()) } else { Err(NeedsAllShards) }
    }

    #[inline]
    fn take(&mut self, mut wanted: ShardSet, budget: &mut WaitBudget) -> Option<()> {
        while wanted != 0 {
            let number = wanted.trailing_zeros() as usize % SHARDS;
            let shard = &self.shards[number];
            while shard.lock.get() != 0 || !shard.try_acquire() {
                if !budget.wait() {
                    return None;
                }
            }
            self.taken |= 1 << number;
            wanted &= wanted - 1;
        }
        Some(())
    }
}

impl Drop for HeldShards<'_> {
    #[inline]
    fn drop(&mut self) {
        while self.taken != 0 {
            let last = self.taken.ilog2() as usize % SHARDS;
            self.shards[last].lock.publish(0);
            self.taken &= !(1 << last);
        }
    }
}

impl<'m> Ledger<'m> {
    #[inline]
    pub(crate) fn lock(&self, shards: ShardSet, budget: &mut WaitBudget) -> Option<HeldShards<'m>> {
        let mut held = HeldShards { shards: self.shards, taken: 0, is_all: false };
        held.take(shards, budget)?;
        Some(held)
    }

    /// Locks every shard. This is also when the shards that new threads have been given become active.
    pub(crate) fn lock_all(&self, budget: &mut WaitBudget) -> Option<HeldShards<'m>> {
        // The first shard's lock also guards the number of shards.
        let mut held = self.lock(1, budget)?;
        let count = self.header.threads.get().clamp(1, SHARDS as u64) as u32;
        if count > self.header.active_shards.get() {
            self.header.active_shards.set(count);
        }
        held.take((1 << self.active_shards().end) - 2, budget)?;
        held.is_all = true;
        Some(held)
    }

    #[inline(always)]
    pub(crate) fn active_shards(&self) -> Range<usize> {
        0..SHARDS.min(self.header.active_shards.get() as usize)
    }

    #[inline(always)]
    pub(crate) fn each_shard(&self) -> impl Iterator<Item = &'m Shard> + use<'m> {
        self.shards[self.active_shards()].iter()
    }

    /// Gives a new thread its shard, for use in each `Moment`.
    pub fn join(&self) -> u8 {
        (self.header.threads.add_shared(1) as usize % SHARDS) as u8
    }
}
