//! Buffers that wait to be used again.
//!
//! The pool cannot see the caller's queues. So it lends a view (a sub-buffer), which the driver
//! destroys only once every command that uses it has finished. PoCL destroys a view early, but its
//! commands hold the buffer beneath, so the pool also waits until it has the only reference.
//!
//! Only the view keeps a lent buffer alive, so releasing it in the usual way simply frees both.

use crate::contexts::{Identity, Persistent};
use crate::driver::{Handle, Kind, Reference};
use crate::observer::{Held, Span};
use crate::policy::{Policy, check_process};
use crate::{DeviceKind, Error, Result, lock};
use std::collections::{HashMap, VecDeque};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const SMALLEST: usize = 256;
const MOST_BUFFERS: usize = 1024;
/// How many buffers a request asks the driver about before it makes a new one.
const MOST_TRIES: usize = 4;

struct Loan {
    view: Handle,
    view_gone: Arc<AtomicBool>,
    buffer: Handle,
    owner: Arc<Identity>,
    bytes: usize,
    _counted: Held,
}

struct Idle {
    view_gone: Arc<AtomicBool>,
    buffer: Reference,
    owner: Arc<Identity>,
    bytes: usize,
    _counted: Held,
}

#[derive(Default)]
pub(crate) struct Pool {
    /// The oldest first.
    idle: VecDeque<Idle>,
    idle_bytes: u64,
    /// By the address of the view.
    lent: HashMap<usize, Loan>,
}

impl Pool {
    fn take(&mut self, at: usize) -> Option<Idle> {
        self.idle.remove(at).inspect(|idle| self.idle_bytes -= idle.bytes as u64)
    }
}

/// Four classes for each power of two, so that at most a fifth of a buffer is wasted.
fn size_class(bytes: usize, largest: u64) -> usize {
    let bytes = bytes.max(SMALLEST);
    let class = bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 2));
    class.filter(|&class| class as u64 <= largest).unwrap_or(bytes)
}

impl Policy {
    /// A read-write sub-buffer of `bytes`, with unspecified contents. `context` may be any pointer.
    pub fn acquire(&'static self, context: *mut c_void, bytes: usize) -> Result<Reference> {
        check_process()?;
        let _span = Span::begin(self.observer, "pool acquire", bytes);
        let (owner, kept) = self.find(context)?;
        if bytes == 0 {
            return Err(Error::Invalid("a buffer needs at least one byte".into()));
        }
        let class = size_class(bytes, owner.target.info.max_allocation_bytes);
        let ready = self.take_ready(&owner, class);
        self.observer.add(if ready.is_some() { "pool.hits" } else { "pool.misses" }, 1);
        let buffer = match ready {
            Some(buffer) => buffer,
            None => self.allocate_or_trim(&owner, kept.as_deref(), class)?,
        };
        let view = self.caller.create_view(buffer.handle(), bytes)?;
        let loan = Loan {
            view: view.handle(),
            view_gone: self.watch(view.handle())?,
            buffer: buffer.handle(),
            owner,
            bytes: class,
            _counted: Held::new(self.observer, "pool.in_use_bytes", class),
        };
        let stale = lock(&self.pool).lent.insert(view.handle().address(), loan);
        drop(stale);
        Ok(view)
    }

    /// A flag that is set when the view is destroyed. That also ends a loan that is still open.
    fn watch(&'static self, view: Handle) -> Result<Arc<AtomicBool>> {
        let gone = Arc::new(AtomicBool::new(false));
        let (flag, address) = (gone.clone(), view.address());
        self.own.on_destroy(Kind::Buffer, view, move || {
            flag.store(true, Ordering::Release);
            let mut pool = lock(&self.pool);
            // NVIDIA may call from another thread, after the address has gone to a new view.
            let ours = pool.lent.get(&address).is_some_and(|loan| Arc::ptr_eq(&loan.view_gone, &flag));
            let ended = ours.then(|| pool.lent.remove(&address));
            drop(pool);
            drop(ended);
        })?;
        Ok(gone)
    }

    fn take_ready(&self, owner: &Arc<Identity>, bytes: usize) -> Option<Reference> {
        let fits = |idle: &Idle| {
            idle.bytes == bytes && Arc::ptr_eq(&idle.owner, owner) && idle.view_gone.load(Ordering::Acquire)
        };
        let mut busy = Vec::new();
        let ready = loop {
            let mut pool = lock(&self.pool);
            let at = pool.idle.iter().position(fits).filter(|_| busy.len() < MOST_TRIES);
            let Some(idle) = at.and_then(|at| pool.take(at)) else { break None };
            drop(pool);
            match self.own.buffer_references(idle.buffer.handle()) {
                Ok(1) => break Some(idle.buffer),
                _ => busy.push(idle),
            }
        };
        busy.into_iter().for_each(|idle| self.shelve(idle));
        ready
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

    /// Takes over the caller's reference, unless it fails. `view` may be any pointer.
    pub fn recycle(&self, view: *mut c_void) -> Result<()> {
        check_process()?;
        let mut span = Span::begin(self.observer, "pool recycle", 0);
        let loan = lock(&self.pool).lent.remove(&(view as usize));
        let Some(Loan { view, view_gone, buffer, owner, bytes, .. }) = loan else {
            return Err(Error::Foreign(format!(
                "{view:p} is not a buffer from clmem's pool, or was already given back"
            )));
        };
        span.bytes = bytes as u64;
        let fits = span.bytes <= self.config.pool_size;
        let buffer = fits.then(|| self.own.retain(Kind::Buffer, buffer).ok()).flatten();
        self.caller.release(Kind::Buffer, view);
        if let Some(buffer) = buffer {
            let counted = Held::new(self.observer, "pool.pooled_bytes", bytes);
            self.shelve(Idle { view_gone, buffer, owner, bytes, _counted: counted });
        }
        Ok(())
    }

    fn shelve(&self, idle: Idle) {
        // Declared before the guard, so released after it.
        let mut unwanted = Vec::new();
        let mut pool = lock(&self.pool);
        // A purge retires a context before it drains the pool, so this cannot slip in between.
        if idle.owner.retired.load(Ordering::Acquire) {
            return unwanted.push(idle);
        }
        pool.idle_bytes += idle.bytes as u64;
        pool.idle.push_back(idle);
        while pool.idle_bytes > self.config.pool_size || pool.idle.len() > MOST_BUFFERS {
            unwanted.extend(pool.take(0));
        }
    }

    /// Releases the waiting buffers of one context or of all. Returns their number and bytes.
    pub(crate) fn drain_pool(&self, only: Option<Handle>) -> (u64, u64) {
        let mut pool = lock(&self.pool);
        let wanted = |idle: &Idle| only.is_some_and(|only| only != idle.owner.context);
        let (kept, released): (VecDeque<_>, _) = pool.idle.drain(..).partition(wanted);
        let bytes = released.iter().map(|idle| idle.bytes as u64).sum();
        pool.idle = kept;
        pool.idle_bytes -= bytes;
        drop(pool);
        (released.len() as u64, bytes)
    }

    /// The bytes that callers have acquired from one context or from all, and still hold.
    pub(crate) fn lent_bytes(&self, only: Option<Handle>) -> u64 {
        let pool = lock(&self.pool);
        let loans = pool.lent.values().filter(|loan| only.is_none_or(|only| only == loan.owner.context));
        loans.map(|loan| loan.bytes as u64).sum()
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
