//! The shards' locks. They are spin locks because they live in shared memory and guard a few stores.
//!
//! A signal, a debugger or the scheduler can pause a holder for any length of time, so every wait is bounded, and the
//! caller has another way to go on. Shards are taken in rising order. None is held outside this crate.

use std::ops::Range;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use super::Ledger;
use super::layout::{SHARDS, Shard};

pub const LOCKED: u32 = 1 << 31;

/// The longest that one call waits, for all of its locks together.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

/// What is left of one call's time to wait.
#[derive(Default)]
pub struct Patience {
    attempts: u32,
    deadline: Option<Instant>,
    is_spent: bool,
}

impl Patience {
    pub fn give_up(&mut self) {
        self.is_spent = true;
    }

    /// Waits for a moment. False if the time is up.
    #[cold]
    pub fn wait(&mut self) -> bool {
        self.attempts += 1;
        // A schedule under test must not depend on the clock.
        #[cfg(test)]
        if super::tests::is_scheduled() {
            self.is_spent |= self.attempts > 3;
        }
        if self.is_spent {
            return false;
        }
        if self.attempts < 100 {
            std::hint::spin_loop();
            return true;
        }
        let now = Instant::now();
        if now >= *self.deadline.get_or_insert(now + LONGEST_WAIT) {
            self.is_spent = true;
        } else if self.attempts < 200 {
            std::thread::yield_now();
        } else {
            pause();
        }
        true
    }
}

/// Unlike `thread::sleep`, it does not act on a pending `pthread_cancel`, which would abort the host.
pub fn pause() {
    if let Ok(nothing) = Mutex::new(()).lock() {
        drop(Condvar::new().wait_timeout(nothing, Duration::from_micros(100)));
    }
}

/// A set of shards, one bit each.
pub type Shards = u32;

impl Shard {
    #[inline(always)]
    fn try_acquire(&self) -> bool {
        // The word is nothing but the lock, so writing over a taken one changes nothing.
        self.lock.swap(LOCKED) == 0
    }

    #[inline(always)]
    pub(super) fn try_lock(&self) -> Option<HeldShard<'_>> {
        if self.try_acquire() { Some(HeldShard(self)) } else { None }
    }
}

/// Holds one shard.
pub struct HeldShard<'m>(&'m Shard);

impl Drop for HeldShard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.lock.publish(0);
    }
}

/// Holds some shards.
pub struct Held<'m> {
    shards: &'m [Shard; SHARDS],
    taken: Shards,
    is_all: bool,
}

/// A change needs more than the shards that are held. Nothing that counts has been changed.
#[derive(Debug)]
pub struct NeedsAllShards;

impl Held<'_> {
    #[inline]
    pub fn require(&self, shard: usize) -> Result<(), NeedsAllShards> {
        if self.taken & 1 << shard != 0 { Ok(()) } else { Err(NeedsAllShards) }
    }

    #[inline]
    pub fn require_all(&self) -> Result<(), NeedsAllShards> {
        if self.is_all { Ok(()) } else { Err(NeedsAllShards) }
    }

    #[inline]
    fn take(&mut self, mut wanted: Shards, patience: &mut Patience) -> Option<()> {
        while wanted != 0 {
            let number = wanted.trailing_zeros() as usize % SHARDS;
            let shard = &self.shards[number];
            while shard.lock.get() != 0 || !shard.try_acquire() {
                if !patience.wait() {
                    return None;
                }
            }
            self.taken |= 1 << number;
            wanted &= wanted - 1;
        }
        Some(())
    }
}

impl Drop for Held<'_> {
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
    pub(super) fn lock(&self, shards: Shards, patience: &mut Patience) -> Option<Held<'m>> {
        let mut held = Held { shards: self.shards, taken: 0, is_all: false };
        held.take(shards, patience)?;
        Some(held)
    }

    /// Stops every shard, and opens those that new threads have been given.
    pub(super) fn lock_all(&self, patience: &mut Patience) -> Option<Held<'m>> {
        // The first shard's lock also guards the number of shards.
        let mut held = self.lock(1, patience)?;
        let count = self.header.threads.get().clamp(1, SHARDS as u64) as u32;
        if count > self.header.active_shards.get() {
            self.header.active_shards.set(count);
        }
        held.take((1 << self.active_shards().end) - 2, patience)?;
        held.is_all = true;
        Some(held)
    }

    #[inline(always)]
    pub(super) fn active_shards(&self) -> Range<usize> {
        0..SHARDS.min(self.header.active_shards.get() as usize)
    }

    /// Gives a new thread its shard, which opens when the thread first makes an object.
    pub fn join(&self) -> u8 {
        (self.header.threads.add_shared(1) as usize % SHARDS) as u8
    }
}
