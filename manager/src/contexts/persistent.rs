//! One persistent context: how it is created, what it holds, and how the manager learns that it has been destroyed.

use super::errors;
use super::unfinished::Unfinished;
use crate::Result;
use crate::key::BuildTarget;
use crate::observer::{Counted, ObservedSpan, Observer};
use crate::programs::MemoryCache;
use clmem_opencl::{Context, Device, Driver, Event, Mem, Owned, Queue, Subject};
use once_cell::sync::OnceCell;
use opencl_sys::{CL_CONTEXT_REFERENCE_COUNT, cl_context_properties};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How long a purge waits for a driver's own threads to let go of a context.
const DESTRUCTION_TIMEOUT: Duration = Duration::from_millis(200);
/// A process's first context takes longer than this to make, and later ones do not.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// What is known about a context. This holds no reference to it, and is kept until the context is destroyed.
pub(crate) struct ContextInfo {
    pub context: Context,
    pub target: BuildTarget,
    /// Set once the manager has let go of the context. It then keeps no more programs or buffers for it.
    pub retired: AtomicBool,
    pub(super) tracking: Tracking,
    destroyed: Arc<AtomicBool>,
    observer: &'static dyn Observer,
}

/// How the manager learns that a context has been destroyed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tracking {
    /// A destructor callback sets `destroyed`.
    Callback,
    /// The observer stops returning this serial for the context's address.
    Observer(u64),
    /// The manager is never told. It can only read the reference count just before it releases its own reference.
    Untracked,
}

impl ContextInfo {
    /// Whether the context existed when the manager last heard of it.
    pub fn exists(&self) -> bool {
        !self.destroyed.load(Ordering::Acquire)
    }

    /// Brings `exists` up to date and returns it. This may call the observer, so no mutex may be held.
    pub fn check_exists(&self) -> bool {
        if let Tracking::Observer(serial) = self.tracking
            && self.observer.context_serial(self.context.raw() as usize) != Some(serial)
        {
            self.destroyed.store(true, Ordering::Release);
        }
        self.exists()
    }
}

/// A context that the manager holds. A purge cannot free the context while this is alive, so drop it soon.
pub struct Persistent {
    // Fields are dropped in this order, and the context must be released after the objects in it.
    unfinished: Unfinished,
    pub(crate) programs: MemoryCache,
    /// The in-order queue that all callers share.
    pub(crate) queue: OnceCell<Owned<Queue>>,
    /// The pool's own queue, whose commands never wait behind a caller's.
    pub(crate) pool_queue: OnceCell<Owned<Queue>>,
    /// The one-byte buffers that `Policy::anchor` makes.
    pub(crate) anchors: OnceCell<Vec<Owned<Mem>>>,
    pub(crate) info: Arc<ContextInfo>,
    creation_time: Duration,
    serial: usize,
    _counted: Counted,
    context: Owned<Context>,
}

impl Persistent {
    pub(super) fn create(
        driver: Driver,
        observer: &'static dyn Observer,
        most_programs: usize,
        devices: &[Device],
        properties: &[cl_context_properties],
    ) -> Result<Arc<Self>> {
        static SERIALS: AtomicUsize = AtomicUsize::new(1);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let _span = ObservedSpan::begin(observer, "context create", 0);
        let target = BuildTarget::new(driver, devices)?;
        let start = Instant::now();
        let context = driver.create_context(devices, properties, errors::callback, serial)?;
        let creation_time = start.elapsed();
        let (handle, retired, destroyed) = (*context, AtomicBool::new(false), Arc::new(AtomicBool::new(false)));
        let flag = destroyed.clone();
        let set_flag = move || flag.store(true, Ordering::Release);
        let tracking = if target.has_context_destructors && driver.on_destroy(handle, set_flag).is_ok() {
            Tracking::Callback
        } else {
            observer.context_serial(handle.raw() as usize).map_or(Tracking::Untracked, Tracking::Observer)
        };
        observer.add("contexts.created", 1);
        Ok(Arc::new(Self {
            unfinished: Unfinished::default(),
            programs: MemoryCache::new(most_programs, observer),
            queue: OnceCell::new(),
            pool_queue: OnceCell::new(),
            anchors: OnceCell::new(),
            info: Arc::new(ContextInfo { context: handle, target, retired, tracking, destroyed, observer }),
            creation_time,
            serial,
            _counted: Counted::new(observer, "contexts.kept", 1),
            context,
        }))
    }

    pub fn context(&self) -> Context {
        *self.context
    }

    /// A number that, unlike the handle, is never used for another context.
    pub fn serial(&self) -> usize {
        self.serial
    }

    pub fn is_nvidias(&self) -> bool {
        self.info.target.info.platform.contains("NVIDIA")
    }

    pub fn creation_time(&self) -> Duration {
        self.creation_time
    }

    /// Notes that a user has left commands running. The marker is behind them.
    pub fn add_unfinished(&self, marker: Owned<Event>) {
        self.unfinished.add(marker);
    }

    /// Whether all such commands have ended well. It waits for about as long as a new context would take.
    pub fn has_finished_well(&self) -> bool {
        self.unfinished.complete_within(self.creation_time.clamp(LONGEST_WAIT / 10, LONGEST_WAIT))
    }

    /// Releases a retired context, and returns whether something else keeps it alive. `has_loans` says whether callers
    /// still hold buffers from the pool in it.
    pub(crate) fn release(self: Arc<Self>, driver: Driver, has_loans: impl Fn() -> bool) -> bool {
        let info = self.info.clone();
        if info.tracking != Tracking::Untracked {
            drop(self);
            // A driver's own threads can hold a context for a moment after its last command, such as the pool's marker.
            // It would then be reported as pinned. So wait for them, unless a caller is known to hold it anyway.
            let is_held = info.observer.context_serial(info.context.raw() as usize).is_some() || has_loans();
            let start = Instant::now();
            while !is_held && info.check_exists() && start.elapsed() < DESTRUCTION_TIMEOUT {
                std::thread::sleep(Duration::from_micros(200));
            }
        } else if let Some(last) = Arc::into_inner(self) {
            let Self { unfinished, programs, queue, pool_queue, anchors, context, .. } = last;
            drop((unfinished, programs, queue, pool_queue, anchors));
            let is_last_reference =
                driver.number(Subject::Context(*context), CL_CONTEXT_REFERENCE_COUNT) == Some(1_u32);
            // NVIDIA's count leaves out the objects in a context, so the pool's buffers are checked separately.
            info.destroyed.store(is_last_reference && !has_loans(), Ordering::Release);
        }
        info.check_exists()
    }
}
