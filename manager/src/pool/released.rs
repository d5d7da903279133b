//! The buffers that an unmodified program has released. The layer knows what uses them, and how many to keep.

use super::idle::{Borrower, BufferShape, BufferUsers, Idle, IdleBuffers};
use crate::observer::{Counted, Observer};
use clmem_opencl::{Context, Driver, Mem};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A buffer is freed when this many requests, or this much time, have passed it over.
const MOST_REQUESTS: u64 = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// The pool looks for such buffers at every so many requests and waits of the program's.
const SWEEP_PERIOD: u64 = 32;

pub enum Taken {
    /// The caller owns the buffer's one reference.
    Buffer(Mem),
    /// Commands may still use all that have the shape.
    Busy,
    Nothing,
}

pub struct Released {
    own: Driver,
    observer: &'static dyn Observer,
    store: &'static IdleBuffers,
    requests: AtomicU64,
    ticks: AtomicU64,
}

fn is_released(idle: &Idle) -> bool {
    matches!(idle.borrower, Borrower::Program { .. })
}

/// How long a request waits for a busy buffer. That is less than a driver takes to allocate another.
fn patience(bytes: usize) -> Duration {
    Duration::from_micros((32 * (bytes as u64 >> 20)).min(500))
}

impl Released {
    pub(super) fn new(own: Driver, observer: &'static dyn Observer, store: &'static IdleBuffers) -> Self {
        Self { own, observer, store, requests: AtomicU64::new(0), ticks: AtomicU64::new(0) }
    }

    /// Takes over the last reference to a buffer. The whole pool then holds at most `most_bytes`.
    pub fn keep(&self, buffer: Mem, shape: BufferShape, pending: Option<Box<dyn BufferUsers>>, most_bytes: u64) {
        let BufferShape { context, bytes, .. } = shape;
        let borrower = Borrower::Program { shape, since: Instant::now(), requests: self.requests.load(Relaxed) };
        let (buffer, counted) = (self.own.adopt(buffer), Counted::new(self.observer, "pool.pooled_bytes", bytes));
        self.store.add(Idle { pending, buffer, context, bytes, borrower, _counted: counted }, most_bytes);
    }

    pub fn take(&self, shape: BufferShape) -> Taken {
        self.requests.fetch_add(1, Relaxed);
        let fits = |idle: &Idle| matches!(&idle.borrower, Borrower::Program { shape: own, .. } if *own == shape);
        let taken = self.store.take(fits, patience(shape.bytes));
        self.tick();
        match taken {
            Ok(idle) => Taken::Buffer(idle.buffer.hand_over()),
            Err(true) => Taken::Busy,
            Err(false) => Taken::Nothing,
        }
    }

    /// Call it now and then. It frees the buffers that nobody has asked for again.
    pub fn tick(&self) {
        if self.ticks.fetch_add(1, Relaxed).is_multiple_of(SWEEP_PERIOD) && self.store.bytes() > 0 {
            let (now, requests_now) = (Instant::now(), self.requests.load(Relaxed));
            // A step that makes many buffers takes as many requests to come back to each.
            let most_requests = MOST_REQUESTS + 4 * self.store.count(is_released) as u64;
            self.store.drain(|idle| match idle.borrower {
                Borrower::Program { since, requests, .. } => {
                    requests_now.saturating_sub(requests) > most_requests || now.duration_since(since) > LONGEST_WAIT
                }
                Borrower::Caller { .. } => false,
            });
        }
    }

    /// The bytes of all idle buffers, whoever gave them back.
    pub fn idle_bytes(&self) -> u64 {
        self.store.bytes()
    }

    pub fn count_in(&self, context: Context) -> usize {
        self.store.count(|idle| is_released(idle) && idle.context == context)
    }

    /// Frees the oldest released buffers until the pool has at most `most_bytes`.
    pub fn shrink_to(&self, most_bytes: u64) {
        if self.store.bytes() > most_bytes {
            self.store.drain(|idle| is_released(idle) && self.store.bytes() > most_bytes);
        }
    }

    pub fn free_in(&self, context: Context) {
        self.store.drain(|idle| is_released(idle) && idle.context == context);
    }

    /// Frees every idle buffer, because memory has run out. Returns whether there was any.
    pub fn give_way(&self) -> bool {
        let has_freed = self.store.drain(|_| true).0 > 0;
        if has_freed {
            self.observer.add("pool.trims", 1);
        }
        has_freed
    }
}
