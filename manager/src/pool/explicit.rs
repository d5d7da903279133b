//! Lends buffers to the callers of the manager's API, and keeps recycled ones for the next request of their size.
//!
//! Commands may still be using a buffer when it is recycled, and lending it again would let them overwrite the next
//! borrower's data. So the pool puts a marker on each queue that may be using it, and lends it only once those have
//! completed. Nothing simpler works on NVIDIA's driver, which counts no reference for a command, and destroys a
//! sub-buffer while a kernel is still running on it.
//!
//! The pool holds no reference to a lent buffer, so a caller who releases it in the usual way frees it.

use super::idle::{Borrower, BufferUsers, Idle, IdleBuffers, Readiness};
use super::released::Released;
use crate::contexts::{ContextInfo, Persistent, PersistentContexts};
use crate::observer::{Counted, ObservedSpan, Observer};
use crate::{DeviceKind, Error, Result, lock};
use clmem_opencl::{Context, Driver, Event, Mem, Owned, Queue, Subject};
use clmem_os::heap::keep_for_good;
use opencl_sys::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_MEM_REFERENCE_COUNT};
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const SMALLEST: usize = 256;

/// One allocation.
struct PoolAllocation {
    /// A number that, unlike the buffer's address, is never used for another buffer.
    serial: u64,
    owner: Arc<ContextInfo>,
    bytes: usize,
}

struct LentBuffer {
    buffer: Mem,
    allocation: PoolAllocation,
    _counted: Counted,
}

/// What may still be using a recycled buffer.
struct RecycledUses {
    driver: Driver,
    buffer: Mem,
    /// The markers that have not yet been seen to complete.
    markers: Vec<Owned<Event>>,
}

impl BufferUsers for RecycledUses {
    fn readiness(&mut self) -> Readiness {
        while let Some(marker) = self.markers.last() {
            match self.driver.query(Subject::Event(**marker), CL_EVENT_COMMAND_EXECUTION_STATUS) {
                Ok(CL_COMPLETE) => drop(self.markers.pop()),
                Ok(1..) => return Readiness::Busy,
                _ => return Readiness::Unknown,
            }
        }
        // The last borrower may still have another reference to the buffer, or a sub-buffer of it.
        match self.driver.query::<u32>(Subject::Memory(self.buffer), CL_MEM_REFERENCE_COUNT) {
            Ok(1) => Readiness::Ready,
            Ok(_) => Readiness::Busy,
            Err(_) => Readiness::Unknown,
        }
    }
}

pub(crate) struct BufferPool {
    own: Driver,
    caller: Driver,
    observer: &'static dyn Observer,
    contexts: &'static PersistentContexts,
    most_idle_bytes: u64,
    store: &'static IdleBuffers,
    /// The key is the buffer's address.
    lent: Mutex<HashMap<u64, LentBuffer>>,
    pub released: Released,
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

impl BufferPool {
    pub fn new(
        own: Driver,
        caller: Driver,
        observer: &'static dyn Observer,
        contexts: &'static PersistentContexts,
        most_idle_bytes: u64,
    ) -> Self {
        let store = keep_for_good(Box::<IdleBuffers>::default());
        let released = Released::new(own, observer, store);
        Self { own, caller, observer, contexts, most_idle_bytes, store, lent: Mutex::default(), released }
    }

    pub fn acquire(&'static self, context: *mut c_void, bytes: usize) -> Result<Owned<Mem>> {
        let _span = ObservedSpan::begin(self.observer, "pool acquire", bytes);
        let (owner, kept) = self.contexts.find(context)?;
        if bytes == 0 {
            return Err(Error::Invalid("a buffer needs at least one byte".into()));
        }
        let bytes = size_class(bytes, owner.target.info.max_allocation_bytes);
        let ready = self.take_ready(&owner, bytes);
        self.observer.add(if ready.is_some() { "pool.hits" } else { "pool.misses" }, 1);
        let (buffer, allocation) = match ready {
            Some(ready) => ready,
            None => {
                let buffer = self.allocate_or_trim(&owner, kept.as_deref(), bytes)?;
                let serial = self.end_loan_when_freed(*buffer)?;
                (buffer, PoolAllocation { serial, owner, bytes })
            }
        };
        let lent = self.caller.retain(*buffer)?;
        let counted = Counted::new(self.observer, "pool.in_use_bytes", bytes);
        self.lend(LentBuffer { buffer: *lent, allocation, _counted: counted });
        Ok(lent)
    }

    fn lend(&self, loan: LentBuffer) {
        // A late destructor callback can leave an old loan at this address. It is dropped after the lock is released.
        let stale = lock(&self.lent).insert(loan.buffer.raw(), loan);
        drop(stale);
    }

    /// Makes a new buffer's loan end if the caller frees the buffer instead of recycling it. Returns its serial.
    fn end_loan_when_freed(&'static self, buffer: Mem) -> Result<u64> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (serial, address) = (SERIALS.fetch_add(1, Ordering::Relaxed), buffer.raw());
        self.own.on_destroy(buffer, move || {
            let mut lent = lock(&self.lent);
            // NVIDIA's driver calls this from another thread, perhaps after a new buffer has taken the same address.
            // The serial keeps this from ending that buffer's loan.
            let ours = lent.get(&address).is_some_and(|loan| loan.allocation.serial == serial);
            let ended = if ours { lent.remove(&address) } else { None };
            drop(lent);
            drop(ended);
        })?;
        Ok(serial)
    }

    fn take_ready(&self, context: &Arc<ContextInfo>, bytes: usize) -> Option<(Owned<Mem>, PoolAllocation)> {
        let fits = |idle: &Idle| {
            idle.bytes == bytes
                && matches!(&idle.borrower, Borrower::Caller { owner, .. } if Arc::ptr_eq(owner, context))
        };
        match self.store.take(fits, wait_limit(bytes)) {
            Ok(Idle { buffer, borrower: Borrower::Caller { serial, owner }, .. }) => {
                Some((buffer, PoolAllocation { serial, owner, bytes }))
            }
            _ => None,
        }
    }

    fn allocate_or_trim(&self, owner: &ContextInfo, kept: Option<&Persistent>, bytes: usize) -> Result<Owned<Mem>> {
        match self.allocate(owner, kept, bytes) {
            Err(error) if error.is_out_of_memory() && self.released.give_way() => self.allocate(owner, kept, bytes),
            other => other,
        }
    }

    fn allocate(&self, owner: &ContextInfo, kept: Option<&Persistent>, bytes: usize) -> Result<Owned<Mem>> {
        let buffer = self.own.create_buffer(owner.context, bytes)?;
        // A GPU's driver allocates memory only at first use, when it is too late to empty the pool and try again. So if
        // the pool has anything to give up, use the buffer now.
        let could_trim = owner.target.info.kind != DeviceKind::Cpu && self.store.bytes() > 0;
        if could_trim && let Some(kept) = kept {
            let create = || self.own.create_queue(owner.context, owner.target.devices[0]);
            self.own.touch(**kept.pool_queue.get_or_try_init(create)?, *buffer)?;
        }
        Ok(buffer)
    }

    pub fn recycle(&self, buffer: *mut c_void, queues: &[Queue]) -> Result<()> {
        let mut span = ObservedSpan::begin(self.observer, "pool recycle", 0);
        let loan = lock(&self.lent).remove(&(buffer as u64));
        let loan = loan.ok_or_else(|| {
            Error::Foreign(format!("{buffer:p} is not a buffer from clmem's pool, or was already given back"))
        })?;
        let context = loan.allocation.owner.context;
        if let Some(queue) = queues.iter().find(|&&queue| self.own.context_of_queue(queue) != Some(context)) {
            self.lend(loan);
            return Err(Error::Foreign(format!("{:p} is not a queue in the buffer's context", queue.pointer())));
        }
        let LentBuffer { buffer, allocation, _counted: in_use } = loan;
        drop(in_use);
        span.bytes = allocation.bytes as u64;
        let idle = self.make_idle(buffer, allocation, queues);
        drop(self.caller.adopt(buffer));
        if let Some(idle) = idle {
            self.store.add(idle, self.most_idle_bytes);
        }
        Ok(())
    }

    /// Enqueues the markers and takes the pool's own reference, or returns `None` if the buffer cannot be kept. Freeing
    /// it instead is always safe, because the driver waits for its commands.
    fn make_idle(&self, buffer: Mem, allocation: PoolAllocation, queues: &[Queue]) -> Option<Idle> {
        let Ok((_, Some(kept))) = self.contexts.find(allocation.owner.context.pointer()) else { return None };
        if allocation.bytes as u64 > self.most_idle_bytes {
            return None;
        }
        let shared = kept.queue.get().map(|queue| **queue).filter(|shared| !queues.contains(shared));
        let markers =
            shared.iter().chain(queues).map(|&queue| self.own.flushed_marker(queue).ok()).collect::<Option<_>>()?;
        let buffer = self.own.retain(buffer).ok()?;
        let counted = Counted::new(self.observer, "pool.pooled_bytes", allocation.bytes);
        let pending = Box::new(RecycledUses { driver: self.own, buffer: *buffer, markers });
        let PoolAllocation { serial, owner, bytes } = allocation;
        let (context, borrower) = (owner.context, Borrower::Caller { serial, owner });
        Some(Idle { pending: Some(pending), buffer, context, bytes, borrower, _counted: counted })
    }

    /// Releases the idle buffers of one context or of all, and returns their number and bytes.
    pub fn drain(&self, only: Option<Context>) -> (u64, u64) {
        self.store.drain(|idle| only.is_none_or(|only| only == idle.context))
    }

    /// The bytes that callers have acquired from one context or from all, and still hold.
    pub fn lent_bytes(&self, only: Option<Context>) -> u64 {
        let lent = lock(&self.lent);
        let loans = lent.values().filter(|loan| only.is_none_or(|only| only == loan.allocation.owner.context));
        loans.map(|loan| loan.allocation.bytes as u64).sum()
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
