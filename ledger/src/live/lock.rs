//! The lanes' locks. They are spin locks because they live in shared memory and guard a few stores.
//!
//! Order: lanes by rising index, then one bucket of the index. None is held outside this crate.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::Ledger;
use super::layout::{LANES, Lane};

pub const LOCKED: u32 = 1 << 31;

/// Sets the top bit of `word`, and returns the rest.
#[inline(always)]
pub fn acquire(word: &AtomicU32) -> u32 {
    try_acquire(word).unwrap_or_else(|| wait_for(word))
}

#[inline(always)]
fn try_acquire(word: &AtomicU32) -> Option<u32> {
    let free = word.load(Ordering::Relaxed) & !LOCKED;
    word.compare_exchange(free, free | LOCKED, Ordering::Acquire, Ordering::Relaxed).ok()
}

#[cold]
fn wait_for(word: &AtomicU32) -> u32 {
    // Counted in sleeps, not by the clock, so that a stopped process does not give up.
    for attempt in 0..50_000 {
        match attempt {
            0..100 => std::hint::spin_loop(),
            100..200 => std::thread::yield_now(),
            _ => pause(),
        }
        if word.load(Ordering::Relaxed) & LOCKED == 0
            && let Some(value) = try_acquire(word)
        {
            return value;
        }
    }
    // A signal handler that calls OpenCL or exit() can interrupt the holder. The panic boundary
    // turns this into an incomplete report, which is better than a hung host.
    panic!("a ledger lock was never released");
}

/// Unlike `thread::sleep`, it does not act on a pending `pthread_cancel`, which would abort the host.
fn pause() {
    if let Ok(nothing) = Mutex::new(()).lock() {
        drop(Condvar::new().wait_timeout(nothing, Duration::from_micros(100)));
    }
}

/// Holds some lanes.
pub struct Held<'m> {
    first: &'m Lane,
    others: &'m [Lane],
}

impl Held<'_> {
    /// The lanes in use, when this came from `lock_all`.
    pub fn lanes(&self) -> Range<usize> {
        0..self.others.len() + 1
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release_each(lanes: &[Lane]) {
            lanes.iter().for_each(|lane| lane.lock.store(0, Ordering::Release));
        }
        if !self.others.is_empty() {
            release_each(self.others);
        }
        self.first.lock.store(0, Ordering::Release);
    }
}

impl<'m> Ledger<'m> {
    #[inline(always)]
    pub(super) fn lock(&self, lane: usize) -> Held<'m> {
        let lane = &self.lanes[lane % LANES];
        acquire(&lane.lock);
        Held { first: lane, others: &[] }
    }

    #[inline(always)]
    pub(super) fn try_lock(&self, lane: &'m Lane) -> Option<Held<'m>> {
        // A lane's word is nothing but the lock, so writing over a taken one changes nothing.
        (lane.lock.swap(LOCKED, Ordering::Acquire) == 0).then(|| Held { first: lane, others: &[] })
    }

    /// Stops every lane: for a new peak, a context's birth or death, a timeline point or a snapshot.
    pub(super) fn lock_all(&self) -> Held<'m> {
        // The first lane's lock also guards the number of lanes.
        let mut held = self.lock(0);
        for lane in self.active_lanes().skip(1) {
            acquire(&self.lanes[lane].lock);
            held.others = &self.lanes[1..=lane];
        }
        held
    }

    #[inline(always)]
    pub(super) fn active_lanes(&self) -> Range<usize> {
        0..LANES.min(self.header.active_lanes.get() as usize)
    }

    /// Gives a new thread its lane.
    pub fn join(&self) -> u8 {
        let lane = self.header.threads.add_shared(1) as usize % LANES;
        let _first = self.lock(0);
        self.header.active_lanes.set(self.header.active_lanes.get().max(lane as u32 + 1));
        lane as u8
    }
}
