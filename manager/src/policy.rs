//! `Policy`, the manager over raw handles. It owns the contexts, the program cache and the pool, and its methods are
//! the way in for the Rust API, the C ABI and the layer. `purge.rs` and `backing.rs` add further methods.

use crate::contexts::{Persistent, PersistentContexts, Sharers};
use crate::error::check_not_forked;
use crate::key::ProgramCode;
use crate::pool::{BufferPool, Released};
use crate::programs::{Built, ProgramCache, ProgramRequest};
use crate::selector::Selectors;
use crate::{Config, DiskCache, Error, Observer, Result};
use clmem_opencl::{
    CallError, Context, Device, DispatchTable, Driver, Kernel, Mem, Owned, Program, Queue, TableSource,
};
use clmem_os::heap::keep_for_good;
use clmem_os::{fork, modules};
use clmem_runtime::purge_hooks::Hooks;
use opencl_sys::{CL_CONTEXT_PLATFORM, CL_INVALID_KERNEL_NAME, cl_context_properties};
use std::ffi::{CStr, c_void};
use std::sync::Arc;

/// The manager, over tables of OpenCL functions. It is never dropped.
pub struct Policy {
    pub(crate) own: Driver,
    caller: Driver,
    pub(crate) observer: &'static dyn Observer,
    pub(crate) hooks: &'static Hooks,
    selectors: Selectors,
    pub(crate) contexts: &'static PersistentContexts,
    pub(crate) programs: ProgramCache,
    pub(crate) pool: BufferPool,
}

/// New references to a persistent context and its queue, which the caller owns, and their device.
pub struct Handles {
    pub context: Owned<Context>,
    pub queue: Owned<Queue>,
    pub device: Device,
}

impl Policy {
    /// Makes no OpenCL call.
    ///
    /// The manager's own references go through `own`. Those that it hands out or is handed back go through `caller`.
    /// With two different tables, the layer can tell what the manager keeps from what the application has leaked.
    ///
    /// # Safety
    /// Both tables must hold the functions of one OpenCL implementation, callable from any thread.
    pub unsafe fn new(
        own: &'static DispatchTable,
        caller: &'static DispatchTable,
        config: Config,
        observer: &'static dyn Observer,
        hooks: &'static Hooks,
    ) -> Result<&'static Self> {
        check_not_forked()?;
        fork::mark_children();
        // The driver's callbacks and the exit handler point into this library, so it must never be unloaded.
        modules::keep_own_code_loaded();
        // SAFETY: this function requires that of both tables.
        let [own, caller] = [own, caller].map(|table| Driver::new(unsafe { TableSource::of(table) }));
        let contexts = keep_for_good(Box::new(PersistentContexts::new(own, observer, config.programs_per_context)));
        let programs = ProgramCache::new(own, observer, DiskCache::new(&config));
        let pool = BufferPool::new(own, caller, observer, contexts, config.pool_size);
        let selectors = Selectors::new(config.device);
        Ok(keep_for_good(Box::new(Self { own, caller, observer, hooks, selectors, contexts, programs, pool })))
    }

    /// The persistent context and in-order queue of the device that `selector` names.
    pub fn context(&self, selector: &str) -> Result<Handles> {
        check_not_forked()?;
        let (device, platform) = self.selectors.resolve(self.own, selector)?;
        let kept = self.contexts.shared(&[device], &[CL_CONTEXT_PLATFORM as _, platform.raw() as _, 0])?;
        let queue = kept.queue.get_or_try_init(|| self.own.create_queue(kept.context(), device))?;
        let context = self.hand_out_context(&kept)?;
        Ok(Handles { context, queue: self.caller.retain(**queue)?, device })
    }

    /// The persistent context for exactly these devices and properties. The properties are empty or end with a zero.
    pub fn persistent(&self, devices: &[Device], properties: &[cl_context_properties]) -> Result<Arc<Persistent>> {
        check_not_forked()?;
        self.contexts.shared(devices, properties)
    }

    /// The same for the requests that `--reuse` answers, which have contexts of their own. It says whether it is new.
    pub fn for_aliases(
        &self,
        devices: &[Device],
        properties: &[cl_context_properties],
    ) -> Result<(Arc<Persistent>, bool)> {
        check_not_forked()?;
        self.contexts.get(Sharers::Aliases, devices, properties)
    }

    /// The persistent context with this serial, unless the manager has let go of it.
    pub fn by_serial(&self, serial: usize) -> Option<Arc<Persistent>> {
        self.contexts.by_serial(serial)
    }

    /// A new reference to the context, which the caller owns.
    pub fn hand_out_context(&self, kept: &Persistent) -> Result<Owned<Context>> {
        Ok(self.caller.retain(kept.context())?)
    }

    /// Keeps a one-byte buffer on each NVIDIA device of the context.
    ///
    /// That driver cuts small buffers from a large block, which it frees with the last of them. Without this buffer, a
    /// program that releases everything after each call would wait for a new block every time.
    pub fn anchor(&self, kept: &Persistent) {
        let create = |&device: &Device| {
            let queue = self.own.create_queue(kept.context(), device)?;
            let buffer = self.own.create_buffer(kept.context(), 1)?;
            self.own.touch(*queue, *buffer).map(|()| buffer)
        };
        let devices = if kept.is_nvidias() { &kept.info.target.devices[..] } else { &[] };
        kept.anchors.get_or_init(|| devices.iter().flat_map(create).collect());
    }

    /// A new kernel object, which the caller owns. `context` may be any pointer.
    pub fn kernel(&self, context: *mut c_void, source: &[u8], options: &CStr, name: &CStr) -> Result<Owned<Kernel>> {
        let built = self.built(context, source, options)?;
        self.caller.kernel(built.program(), name).map_err(|error| match error {
            CallError { status: CL_INVALID_KERNEL_NAME, .. } => Error::NoKernel {
                name: name.to_string_lossy().into(),
                available: self.own.kernel_names(built.program()).join(", "),
            },
            other => other.into(),
        })
    }

    /// A new reference to the shared program. `context` may be any pointer.
    pub fn program(&self, context: *mut c_void, source: &[u8], options: &CStr) -> Result<Owned<Program>> {
        let built = self.built(context, source, options)?;
        self.programs.forbid_rebuilds(&built);
        Ok(self.caller.retain(built.program())?)
    }

    fn built(&self, context: *mut c_void, source: &[u8], options: &CStr) -> Result<Arc<Built>> {
        check_not_forked()?;
        let (info, kept) = self.contexts.find(context)?;
        let input = ProgramCode::Source(source);
        let request = ProgramRequest { context: info.context, input, options: Some(options), recorder: None };
        self.programs.get(kept.as_ref().map(|kept| &kept.programs), &request, &info.target)
    }

    /// A read-write buffer of at least `bytes`, with unspecified contents. `context` may be any pointer.
    pub fn acquire(&'static self, context: *mut c_void, bytes: usize) -> Result<Owned<Mem>> {
        check_not_forked()?;
        self.pool.acquire(context, bytes)
    }

    /// Returns a buffer to the pool, and takes over the caller's reference unless it fails. `buffer` may be any
    /// pointer. `queues` are the queues, besides the manager's, on which a command may still use the buffer.
    pub fn recycle(&self, buffer: *mut c_void, queues: &[Queue]) -> Result<()> {
        check_not_forked()?;
        self.pool.recycle(buffer, queues)
    }

    /// The part of the pool that serves an unmodified program.
    pub fn released(&self) -> &Released {
        &self.pool.released
    }

    pub fn disk(&self) -> Option<&DiskCache> {
        self.programs.writer.disk.as_ref()
    }

    /// Writes the counts to the disk cache, and brings it within its limit.
    pub fn flush(&self) -> Result<()> {
        check_not_forked().map(|()| self.programs.writer.flush())
    }
}
