//! The buffers that wait in the pool, and the search for one that is safe to lend.

use crate::contexts::ContextInfo;
use crate::lock;
use crate::observer::Counted;
use clmem_opencl::{Context, Mem, Owned};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

const MOST_BUFFERS: usize = 1024;
/// How many busy buffers a request asks about before it makes a new one.
const MOST_TRIES: usize = 4;

pub enum Readiness {
    Ready,
    Busy,
    /// The pool cannot know when the buffer is safe to lend, and frees it.
    Unknown,
}

/// What may still be using an idle buffer.
pub trait BufferUsers: Send {
    /// It is called with no lock held. If the answer is `Ready`, the buffer is lent.
    fn readiness(&mut self) -> Readiness;

    /// False if only a later call of the program's can show that the buffer is ready.
    fn is_worth_waiting_for(&self) -> bool {
        true
    }
}

/// What a buffer was asked for with.
#[derive(Clone, Copy, PartialEq)]
pub struct BufferShape {
    pub context: Context,
    pub flags: u64,
    pub bytes: usize,
    /// For an image: its format, type and extent.
    pub image: Option<[usize; 6]>,
}

/// Who may have a buffer.
pub(super) enum Borrower {
    /// A caller of `acquire`. Unlike the buffer's address, the serial is never used for another buffer.
    Caller { serial: u64, owner: Arc<ContextInfo> },
    /// A program that asks for this shape. It released the buffer at that time, after that many requests.
    Program { shape: BufferShape, since: Instant, requests: u64 },
}

pub(super) struct Idle {
    pub pending: Option<Box<dyn BufferUsers>>,
    pub buffer: Owned<Mem>,
    pub context: Context,
    pub bytes: usize,
    pub borrower: Borrower,
    pub _counted: Counted,
}

#[derive(Default)]
pub(super) struct IdleBuffers {
    /// The oldest comes first.
    idle: Mutex<VecDeque<Idle>>,
    /// This changes only under the lock.
    bytes: AtomicU64,
}

/// Buffers that have left the store. It is declared before the lock's guard, so that they are released after the lock is.
type Unwanted = Vec<Idle>;

impl IdleBuffers {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn count(&self, is_counted: impl Fn(&Idle) -> bool) -> usize {
        lock(&self.idle).iter().filter(|idle| is_counted(idle)).count()
    }

    fn remove(&self, all: &mut MutexGuard<VecDeque<Idle>>, at: usize) -> Option<Idle> {
        all.remove(at).inspect(|idle| self.bytes.store(self.bytes() - idle.bytes as u64, Ordering::Relaxed))
    }

    /// Frees the oldest buffers if the store then has more than `most_bytes`.
    pub fn add(&self, idle: Idle, most_bytes: u64) {
        let mut unwanted = Unwanted::new();
        let mut all = lock(&self.idle);
        // An idle buffer would keep a purged context alive. A purge retires the context before it takes this lock to
        // drain the pool, so the buffer is either refused here or drained there.
        if matches!(&idle.borrower, Borrower::Caller { owner, .. } if owner.retired.load(Ordering::Acquire)) {
            unwanted.push(idle);
            return;
        }
        self.bytes.store(self.bytes() + idle.bytes as u64, Ordering::Relaxed);
        all.push_back(idle);
        while self.bytes() > most_bytes || all.len() > MOST_BUFFERS {
            unwanted.extend(self.remove(&mut all, 0));
        }
    }

    /// Frees the buffers that `is_unwanted` picks, oldest first, and returns their number and bytes.
    pub fn drain(&self, mut is_unwanted: impl FnMut(&Idle) -> bool) -> (u64, u64) {
        let mut unwanted = Unwanted::new();
        let (mut all, mut at) = (lock(&self.idle), 0);
        while let Some(idle) = all.get(at) {
            match is_unwanted(idle) {
                true => unwanted.extend(self.remove(&mut all, at)),
                false => at += 1,
            }
        }
        drop(all);
        (unwanted.len() as u64, unwanted.iter().map(|idle| idle.bytes as u64).sum())
    }

    /// Takes a buffer that fits and is ready, waiting for a busy one up to `patience`. The error says whether any was busy.
    ///
    /// A buffer is taken out while the driver is asked about it, and put back if it is busy.
    pub fn take(&self, fits: impl Fn(&Idle) -> bool, patience: Duration) -> Result<Idle, bool> {
        let (mut busy, mut ready) = (Vec::new(), None);
        while ready.is_none() && busy.len() < MOST_TRIES {
            let mut all = lock(&self.idle);
            // Of those that are known to be free, the newest is the likeliest to be in a cache, and the others can age.
            let at = all.iter().rposition(|idle| idle.pending.is_none() && fits(idle));
            let at = at.or_else(|| all.iter().position(&fits));
            let Some(mut idle) = at.and_then(|at| self.remove(&mut all, at)) else { break };
            drop(all);
            match idle.readiness() {
                Readiness::Ready => ready = Some(idle),
                Readiness::Busy => busy.push(idle),
                Readiness::Unknown => {}
            }
        }
        let ready = ready.or_else(|| wait_for_one(&mut busy, patience)).ok_or(!busy.is_empty());
        busy.into_iter().for_each(|idle| self.add(idle, u64::MAX));
        ready
    }
}

impl Idle {
    fn readiness(&mut self) -> Readiness {
        self.pending.as_mut().map_or(Readiness::Ready, |pending| pending.readiness())
    }
}

fn wait_for_one(busy: &mut Vec<Idle>, patience: Duration) -> Option<Idle> {
    let start = busy.iter().flat_map(|idle| &idle.pending).any(|it| it.is_worth_waiting_for()).then(Instant::now)?;
    while start.elapsed() < patience {
        if let Some(at) = busy.iter_mut().position(|idle| matches!(idle.readiness(), Readiness::Ready)) {
            return Some(busy.remove(at));
        }
        std::thread::yield_now();
    }
    None
}
