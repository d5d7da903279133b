//! Buffers that wait to be used again.
//!
//! A recycled buffer waits behind a marker on each queue that may be using it. Nothing else tells on every
//! driver: NVIDIA's counts no reference for a command, and destroys a sub-buffer while a kernel still runs on it.
//!
//! Only the caller holds a lent buffer, so releasing it in the usual way simply frees it.

use crate::contexts::{Identity, Persistent};
use crate::driver::{Handle, Kind, Reference};
use crate::observer::{Held, Span};
use crate::policy::{Policy, check_process};
use crate::{DeviceKind, Error, Result, lock};
use opencl_sys::CL_COMPLETE;
use std::collections::{HashMap, VecDeque};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

const SMALLEST: usize = 256;
const MOST_BUFFERS: usize = 1024;
/// How many buffers a request asks the driver about before it makes a new one.
const MOST_TRIES: usize = 4;

/// One allocation, whether lent or idle.
struct Block {
    /// Unlike the buffer's address, this is never used again.
    serial: u64,
    owner: Arc<Identity>,
    bytes: usize,
}

struct Loan {
    buffer: Handle,
    block: Block,
    _counted: Held,
}

struct Idle {
    /// Those not yet seen to be complete.
    markers: Vec<Reference>,
    buffer: Reference,
    block: Block,
    _counted: Held,
}

enum Readiness {
    Ready,
    Busy,
    /// A command has failed, so nothing says when the others end.
    Unknown,
}

#[derive(Default)]
pub(crate) struct Pool {
    /// The oldest first.
    idle: VecDeque<Idle>,
    idle_bytes: u64,
    /// By the address of the buffer.
    lent: HashMap<usize, Loan>,
}

impl Pool {
    fn take(&mut self, at: usize) -> Option<Idle> {
        self.idle.remove(at).inspect(|idle| self.idle_bytes -= idle.block.bytes as u64)
    }
}

/// Four classes for each power of two, so that at most a fifth of a buffer is wasted.
fn size_class(bytes: usize, largest: u64) -> usize {
    let bytes = bytes.max(SMALLEST);
    let class = bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 2));
    class.filter(|&class| class as u64 <= largest).unwrap_or(bytes)
}

/// How long a request waits for a busy buffer: about what a GPU's driver takes to allocate another.
///
/// A marker takes microseconds even on an idle queue, which should not cost a second large buffer.
fn patience(bytes: usize) -> Duration {
    Duration::from_micros((bytes as u64 >> 20).min(1000))
}

impl Policy {
    /// A read-write buffer of at least `bytes`, with unspecified contents. `context` may be any pointer.
    pub fn acquire(&'static self, context: *mut c_void, bytes: usize) -> Result<Reference> {
        check_process()?;
        let _span = Span::begin(self.observer, "pool acquire", bytes);
        let (owner, kept) = self.find(context)?;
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
                let serial = self.watch(buffer.handle())?;
                (buffer, Block { serial, owner, bytes })
            }
        };
        let lent = self.caller.retain(Kind::Buffer, buffer.handle())?;
        let counted = Held::new(self.observer, "pool.in_use_bytes", bytes);
        self.lend(Loan { buffer: lent.handle(), block, _counted: counted });
        Ok(lent)
    }

    fn lend(&self, loan: Loan) {
        let stale = lock(&self.pool).lent.insert(loan.buffer.address(), loan);
        drop(stale);
    }

    /// Has a new buffer's loan end if the caller frees it. Returns its serial.
    fn watch(&'static self, buffer: Handle) -> Result<u64> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (serial, address) = (SERIALS.fetch_add(1, Ordering::Relaxed), buffer.address());
        self.own.on_destroy(Kind::Buffer, buffer, move || {
            let mut pool = lock(&self.pool);
            // NVIDIA calls from another thread, perhaps after the address has gone to a new buffer.
            let ours = pool.lent.get(&address).is_some_and(|loan| loan.block.serial == serial);
            let ended = ours.then(|| pool.lent.remove(&address));
            drop(pool);
            drop(ended);
        })?;
        Ok(serial)
    }

    fn take_ready(&self, owner: &Arc<Identity>, bytes: usize) -> Option<Idle> {
        let fits = |idle: &Idle| idle.block.bytes == bytes && Arc::ptr_eq(&idle.block.owner, owner);
        let mut busy = Vec::new();
        let mut ready = None;
        while ready.is_none() && busy.len() < MOST_TRIES {
            let mut pool = lock(&self.pool);
            let Some(mut idle) = pool.idle.iter().position(fits).and_then(|at| pool.take(at)) else { break };
            drop(pool);
            match self.readiness(&mut idle) {
                Readiness::Ready => ready = Some(idle),
                Readiness::Busy => busy.push(idle),
                Readiness::Unknown => {}
            }
        }
        let ready = ready.or_else(|| self.wait_for_one(&mut busy, patience(bytes)));
        busy.into_iter().for_each(|idle| self.shelve(idle));
        ready
    }

    fn wait_for_one(&self, busy: &mut Vec<Idle>, patience: Duration) -> Option<Idle> {
        let start = Instant::now();
        while !busy.is_empty() && start.elapsed() < patience {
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
        // The last user may have kept a reference.
        match self.own.buffer_references(idle.buffer.handle()) {
            Ok(1) => Readiness::Ready,
            Ok(_) => Readiness::Busy,
            Err(_) => Readiness::Unknown,
        }
    }

    fn allocate_or_trim(&self, owner: &Identity, kept: Option<&Persistent>, bytes: usize) -> Result<Reference> {
        match self.allocate(owner, kept, bytes) {
            Err(error) if error.is_out_of_memory() && self.drain_pool(None).0 > 0 => {
                self.observer.add("pool.trims", 1);
                self.allocate(owner, kept, bytes)
            }
            other => other,
        }
    }

    fn allocate(&self, owner: &Identity, kept: Option<&Persistent>, bytes: usize) -> Result<Reference> {
        let buffer = self.own.create_buffer(owner.context, bytes)?;
        // GPU drivers allocate at first use. A failure then would be too late to cure with a trim.
        let could_trim = owner.target.info.kind != DeviceKind::Cpu && lock(&self.pool).idle_bytes > 0;
        if let Some(kept) = kept.filter(|_| could_trim) {
            let create = || self.own.create_queue(owner.context, owner.target.devices[0]);
            self.own.touch(kept.side_queue.get_or_try_init(create)?.handle(), buffer.handle())?;
        }
        Ok(buffer)
    }

    /// Takes over the caller's reference, unless it fails. `buffer` may be any pointer.
    ///
    /// `queues` are those, besides the manager's, on which a command may still use it.
    pub fn recycle(&self, buffer: *mut c_void, queues: &[Handle]) -> Result<()> {
        check_process()?;
        let mut span = Span::begin(self.observer, "pool recycle", 0);
        let loan = lock(&self.pool).lent.remove(&(buffer as usize));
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
        let idle = self.fence(buffer, block, queues);
        self.caller.release(Kind::Buffer, buffer);
        idle.into_iter().for_each(|idle| self.shelve(idle));
        Ok(())
    }

    /// `None` if the buffer is not to be kept. Freeing it is always safe, since the driver waits for its commands.
    fn fence(&self, buffer: Handle, block: Block, queues: &[Handle]) -> Option<Idle> {
        let kept = self.find(block.owner.context.raw()).ok()?.1?;
        if block.bytes as u64 > self.config.pool_size {
            return None;
        }
        let shared = kept.queue.get().map(Reference::handle).filter(|shared| !queues.contains(shared));
        let markers = shared.iter().chain(queues).map(|&queue| self.own.marker(queue).ok()).collect::<Option<_>>()?;
        let buffer = self.own.retain(Kind::Buffer, buffer).ok()?;
        let counted = Held::new(self.observer, "pool.pooled_bytes", block.bytes);
        Some(Idle { markers, buffer, block, _counted: counted })
    }

    fn shelve(&self, idle: Idle) {
        // Declared before the guard, so released after it.
        let mut unwanted = Vec::new();
        let mut pool = lock(&self.pool);
        // A purge retires a context before it drains the pool, so this cannot slip in between.
        if idle.block.owner.retired.load(Ordering::Acquire) {
            return unwanted.push(idle);
        }
        pool.idle_bytes += idle.block.bytes as u64;
        pool.idle.push_back(idle);
        while pool.idle_bytes > self.config.pool_size || pool.idle.len() > MOST_BUFFERS {
            unwanted.extend(pool.take(0));
        }
    }

    /// Releases the waiting buffers of one context or of all. Returns their number and bytes.
    pub(crate) fn drain_pool(&self, only: Option<Handle>) -> (u64, u64) {
        let mut pool = lock(&self.pool);
        let wanted = |idle: &Idle| only.is_some_and(|only| only != idle.block.owner.context);
        let (kept, released): (VecDeque<_>, _) = pool.idle.drain(..).partition(wanted);
        let bytes = released.iter().map(|idle| idle.block.bytes as u64).sum();
        pool.idle = kept;
        pool.idle_bytes -= bytes;
        drop(pool);
        (released.len() as u64, bytes)
    }

    /// The bytes that callers have acquired from one context or from all, and still hold.
    pub(crate) fn lent_bytes(&self, only: Option<Handle>) -> u64 {
        let pool = lock(&self.pool);
        let loans = pool.lent.values().filter(|loan| only.is_none_or(|only| only == loan.block.owner.context));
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
