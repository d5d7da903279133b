//! The buffer pool, which lends buffers to callers and keeps recycled ones for the next request of their size.
//!
//! Commands may still be using a buffer when it is recycled, and lending it again would let them overwrite the next
//! borrower's data. So the pool puts a marker on each queue that may be using it, and lends it only once those have
//! completed. Nothing simpler works on NVIDIA's driver, which counts no reference for a command, and destroys a
//! sub-buffer while a kernel is still running on it.
//!
//! The pool holds no reference to a lent buffer, so a caller who releases it in the usual way frees it.

use crate::contexts::{ContextInfo, Contexts, Persistent};
use crate::driver::{Driver, Handle, Kind, Reference};
use crate::observer::{Counted, Observer, Span};
use crate::{DeviceKind, Error, Result, lock};
use opencl_sys::CL_COMPLETE;
use std::collections::{HashMap, VecDeque};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const SMALLEST: usize = 256;
const MOST_BUFFERS: usize = 1024;
/// How many buffers a request asks the driver about before it makes a new one.
const MOST_TRIES: usize = 4;

/// One allocation, whether lent or idle.
struct Block {
    /// A number that, unlike the buffer's address, is never used for another buffer.
    serial: u64,
    owner: Arc<ContextInfo>,
    bytes: usize,
}

struct Loan {
    buffer: Handle,
    block: Block,
    _counted: Counted,
}

struct Idle {
    /// The markers that have not yet been seen to complete.
    markers: Vec<Reference>,
    buffer: Reference,
    block: Block,
    _counted: Counted,
}

enum Readiness {
    Ready,
    Busy,
    /// A marker or a query has failed, so the pool cannot know when the buffer is safe to lend, and frees it.
    Unknown,
}

pub(crate) struct Pool {
    own: Driver,
    caller: Driver,
    observer: &'static dyn Observer,
    contexts: &'static Contexts,
    most_idle_bytes: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The oldest comes first.
    idle: VecDeque<Idle>,
    idle_bytes: u64,
    /// The key is the buffer's address.
    lent: HashMap<usize, Loan>,
}

impl State {
    fn take(&mut self, at: usize) -> Option<Idle> {
        self.idle.remove(at).inspect(|idle| self.idle_bytes -= idle.block.bytes as u64)
    }
}

/// Rounds a size up to one of four classes for each power of two, which wastes at most a fifth of a buffer. A size is
/// left as it is if its class would pass `largest`, the limit of the device.
fn size_class(bytes: usize, largest: u64) -> usize {
    let bytes = bytes.max(SMALLEST);
    let class = bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 2));
    class.filter(|&class| class as u64 <= largest).unwrap_or(bytes)
}

/// How long a request waits for a busy buffer, which is about as long as a GPU's driver takes to allocate another.
///
/// A marker takes some microseconds even on an idle queue. Without this wait, a loop would need two large buffers.
fn wait_limit(bytes: usize) -> Duration {
    Duration::from_micros((bytes as u64 >> 20).min(1000))
}

impl Pool {
    pub fn new(
        own: Driver,
        caller: Driver,
        observer: &'static dyn Observer,
        contexts: &'static Contexts,
        most_idle_bytes: u64,
    ) -> Self {
        Self { own, caller, observer, contexts, most_idle_bytes, state: Mutex::default() }
    }

    pub fn acquire(&'static self, context: *mut c_void, bytes: usize) -> Result<Reference> {
        let _span = Span::begin(self.observer, "pool acquire", bytes);
        let (owner, kept) = self.contexts.find(context)?;
        if bytes == 0 {
            return Err(Error::Invalid("a buffer needs at least one byte".into()));
        }
        let bytes = size_class(bytes, owner.target.info.max_allocation_bytes);
        let ready = self.take_ready(&owner, bytes);
        self.observer.add(if ready.is_some() { "pool.hits" } else { "pool.misses" }, 1);
        let (buffer, block) = match ready {
            Some(idle) => (idle.buffer, idle.block),
            None => {
                let buffer = self.allocate_or_trim(&owner, kept.as_deref(), bytes)?;
                let serial = self.end_loan_when_freed(buffer.handle())?;
                (buffer, Block { serial, owner, bytes })
            }
        };
        let lent = self.caller.retain(Kind::Buffer, buffer.handle())?;
        let counted = Counted::new(self.observer, "pool.in_use_bytes", bytes);
        self.lend(Loan { buffer: lent.handle(), block, _counted: counted });
        Ok(lent)
    }

    fn lend(&self, loan: Loan) {
        // A late destructor callback can leave an old loan at this address. It is dropped after the lock is released.
        let stale = lock(&self.state).lent.insert(loan.buffer.address(), loan);
        drop(stale);
    }

    /// Makes a new buffer's loan end if the caller frees the buffer instead of recycling it. Returns its serial.
    fn end_loan_when_freed(&'static self, buffer: Handle) -> Result<u64> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (serial, address) = (SERIALS.fetch_add(1, Ordering::Relaxed), buffer.address());
        self.own.on_destroy(Kind::Buffer, buffer, move || {
            let mut state = lock(&self.state);
            // NVIDIA's driver calls this from another thread, perhaps after a new buffer has taken the same address.
            // The serial keeps this from ending that buffer's loan.
            let ours = state.lent.get(&address).is_some_and(|loan| loan.block.serial == serial);
            let ended = if ours { state.lent.remove(&address) } else { None };
            drop(state);
            drop(ended);
        })?;
        Ok(serial)
    }

    /// A buffer is taken out of the pool while the driver is asked about it, and put back if it is busy.
    fn take_ready(&self, owner: &Arc<ContextInfo>, bytes: usize) -> Option<Idle> {
        let fits = |idle: &Idle| idle.block.bytes == bytes && Arc::ptr_eq(&idle.block.owner, owner);
        let mut busy = Vec::new();
        let mut ready = None;
        while ready.is_none() && busy.len() < MOST_TRIES {
            let mut state = lock(&self.state);
            let Some(mut idle) = state.idle.iter().position(fits).and_then(|at| state.take(at)) else { break };
            drop(state);
            match self.readiness(&mut idle) {
                Readiness::Ready => ready = Some(idle),
                Readiness::Busy => busy.push(idle),
                Readiness::Unknown => {}
            }
        }
        let ready = ready.or_else(|| self.wait_for_one(&mut busy, wait_limit(bytes)));
        busy.into_iter().for_each(|idle| self.add_idle(idle));
        ready
    }

    fn wait_for_one(&self, busy: &mut Vec<Idle>, limit: Duration) -> Option<Idle> {
        let start = Instant::now();
        while !busy.is_empty() && start.elapsed() < limit {
            if let Some(at) = busy.iter_mut().position(|idle| matches!(self.readiness(idle), Readiness::Ready)) {
                return Some(busy.remove(at));
            }
            std::thread::yield_now();
        }
        None
    }

    fn readiness(&self, idle: &mut Idle) -> Readiness {
        while let Some(marker) = idle.markers.last() {
            match self.own.event_status(marker.handle()) {
                Ok(CL_COMPLETE) => drop(idle.markers.pop()),
                Ok(1..) => return Readiness::Busy,
                _ => return Readiness::Unknown,
            }
        }
        // The last borrower may still have another reference to the buffer, or a sub-buffer of it.
        match self.own.buffer_references(idle.buffer.handle()) {
            Ok(1) => Readiness::Ready,
            Ok(_) => Readiness::Busy,
            Err(_) => Readiness::Unknown,
        }
    }

    fn allocate_or_trim(&self, owner: &ContextInfo, kept: Option<&Persistent>, bytes: usize) -> Result<Reference> {
        match self.allocate(owner, kept, bytes) {
            Err(error) if error.is_out_of_memory() && self.drain(None).0 > 0 => {
                self.observer.add("pool.trims", 1);
                self.allocate(owner, kept, bytes)
            }
            other => other,
        }
    }

    fn allocate(&self, owner: &ContextInfo, kept: Option<&Persistent>, bytes: usize) -> Result<Reference> {
        let buffer = self.own.create_buffer(owner.context, bytes)?;
        // A GPU's driver allocates memory only at first use, when it is too late to empty the pool and try again. So if
        // the pool has anything to give up, use the buffer now.
        let could_trim = owner.target.info.kind != DeviceKind::Cpu && lock(&self.state).idle_bytes > 0;
        if could_trim && let Some(kept) = kept {
            let create = || self.own.create_queue(owner.context, owner.target.devices[0]);
            self.own.touch(kept.pool_queue.get_or_try_init(create)?.handle(), buffer.handle())?;
        }
        Ok(buffer)
    }

    pub fn recycle(&self, buffer: *mut c_void, queues: &[Handle]) -> Result<()> {
        let mut span = Span::begin(self.observer, "pool recycle", 0);
        let loan = lock(&self.state).lent.remove(&(buffer as usize));
        let loan = loan.ok_or_else(|| {
            Error::Foreign(format!("{buffer:p} is not a buffer from clmem's pool, or was already given back"))
        })?;
        let context = loan.block.owner.context;
        if let Some(queue) = queues.iter().find(|&&queue| !self.own.is_queue_of(context, queue)) {
            self.lend(loan);
            return Err(Error::Foreign(format!("{:p} is not a queue in the buffer's context", queue.raw())));
        }
        let Loan { buffer, block, _counted: in_use } = loan;
        drop(in_use);
        span.bytes = block.bytes as u64;
        let idle = self.make_idle(buffer, block, queues);
        self.caller.release(Kind::Buffer, buffer);
        if let Some(idle) = idle {
            self.add_idle(idle);
        }
        Ok(())
    }

    /// Enqueues the markers and takes the pool's own reference, or returns `None` if the buffer cannot be kept. Freeing
    /// it instead is always safe, because the driver waits for its commands.
    fn make_idle(&self, buffer: Handle, block: Block, queues: &[Handle]) -> Option<Idle> {
        let Ok((_, Some(kept))) = self.contexts.find(block.owner.context.raw()) else { return None };
        if block.bytes as u64 > self.most_idle_bytes {
            return None;
        }
        let shared = kept.queue.get().map(Reference::handle).filter(|shared| !queues.contains(shared));
        let markers = shared.iter().chain(queues).map(|&queue| self.own.marker(queue).ok()).collect::<Option<_>>()?;
        let buffer = self.own.retain(Kind::Buffer, buffer).ok()?;
        let counted = Counted::new(self.observer, "pool.pooled_bytes", block.bytes);
        Some(Idle { markers, buffer, block, _counted: counted })
    }

    fn add_idle(&self, idle: Idle) {
        // This is declared before the guard, so that its buffers are released after the lock is.
        let mut unwanted = Vec::new();
        let mut state = lock(&self.state);
        // An idle buffer would keep a purged context alive. A purge retires the context before it takes this lock to
        // drain the pool, so the buffer is either refused here or drained there.
        if idle.block.owner.retired.load(Ordering::Acquire) {
            unwanted.push(idle);
            return;
        }
        state.idle_bytes += idle.block.bytes as u64;
        state.idle.push_back(idle);
        while state.idle_bytes > self.most_idle_bytes || state.idle.len() > MOST_BUFFERS {
            unwanted.extend(state.take(0));
        }
    }

    /// Releases the idle buffers of one context or of all, and returns their number and bytes.
    pub fn drain(&self, only: Option<Handle>) -> (u64, u64) {
        let mut state = lock(&self.state);
        let wanted = |idle: &Idle| only.is_some_and(|only| only != idle.block.owner.context);
        let (kept, released): (VecDeque<_>, _) = state.idle.drain(..).partition(wanted);
        let bytes = released.iter().map(|idle| idle.block.bytes as u64).sum();
        state.idle = kept;
        state.idle_bytes -= bytes;
        drop(state);
        (released.len() as u64, bytes)
    }

    /// The bytes that callers have acquired from one context or from all, and still hold.
    pub fn lent_bytes(&self, only: Option<Handle>) -> u64 {
        let state = lock(&self.state);
        let loans = state.lent.values().filter(|loan| only.is_none_or(|only| only == loan.block.owner.context));
        loans.map(|loan| loan.block.bytes as u64).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn classes_waste_little_and_respect_the_device() {
        assert_eq!(size_class(1, u64::MAX), 256);
        assert_eq!(size_class(1 << 20, u64::MAX), 1 << 20);
        assert_eq!(size_class((1 << 20) + 1, u64::MAX), 5 << 18);
        assert_eq!(size_class(1001, 1010), 1001);
        assert_eq!(size_class(usize::MAX, u64::MAX), usize::MAX);
    }
}
