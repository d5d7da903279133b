//! The public Rust API, which wraps `Policy` in opencl3's types.

use crate::error::check_not_forked;
use crate::observer::Silent;
use crate::policy::Policy;
use crate::{Config, Error, HookId, Observer, Purge, Purged, Result, loader};
use clmem_opencl::{Owned, Program, Queue};
use clmem_os::heap::keep_for_good;
use once_cell::sync::OnceCell;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, ClMem};
use opencl3::types::{cl_context, cl_program};
use std::ffi::CString;

/// Keeps contexts, programs and buffers for the life of the process.
///
/// ```no_run
/// let manager = clmem_manager::Manager::global()?;
/// let session = manager.context("gpu")?;
/// let source = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }";
/// let kernel = manager.kernel(&session.context, source, "", "twice")?;
/// # Ok::<(), clmem_manager::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Manager(&'static Policy);

/// References to a device's persistent context and queue. The manager keeps its own when these are dropped.
#[derive(Debug)]
#[non_exhaustive]
pub struct Session {
    pub queue: CommandQueue,
    pub context: Context,
    pub device: Device,
}

/// A reference to a built program that other callers share. It must not be built again.
pub struct SharedProgram(Owned<Program>);

impl SharedProgram {
    /// The handle, which is valid until this is dropped.
    pub fn get(&self) -> cl_program {
        self.0.pointer()
    }
}

fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Invalid(format!("there is a zero byte in the {what}")))
}

impl Manager {
    /// The manager that [`Config::from_env`] describes, made at the first call that succeeds.
    pub fn global() -> Result<Self> {
        static GLOBAL: OnceCell<Manager> = OnceCell::new();
        check_not_forked()?;
        GLOBAL.get_or_try_init(|| Self::new(Config::from_env()?)).copied()
    }

    /// A manager with contexts of its own. It is never dropped; [`Manager::shutdown`] empties it.
    pub fn new(config: Config) -> Result<Self> {
        Self::with_observer(config, &Silent)
    }

    /// Like [`Manager::new`], but sends statistics to `observer`.
    pub fn with_observer(config: Config, observer: &'static dyn Observer) -> Result<Self> {
        let table = loader::loader()?;
        // SAFETY: both tables hold the functions of the system's loader, which are thread-safe.
        unsafe { Policy::new(table, table, config, observer, keep_for_good(Box::default())) }.map(Self)
    }

    /// The context and in-order queue of a device: `""`, `"gpu"`, `"cpu"`, `"gpu:1"` or part of a name.
    pub fn context(&self, selector: &str) -> Result<Session> {
        let handles = self.0.context(selector)?;
        let device = Device::new(handles.device.pointer());
        let dimensions = device.max_work_item_dimensions();
        let dimensions = dimensions.map_err(|error| Error::OpenCl { call: "clGetDeviceInfo", status: error.0 })?;
        Ok(Session {
            queue: CommandQueue::new(handles.queue.hand_over().pointer(), dimensions),
            context: Context::new(handles.context.hand_over().pointer(), &[device.id()]),
            device,
        })
    }

    /// A kernel object of the caller's own, from a program that is built at most once.
    pub fn kernel(&self, context: &Context, source: &str, options: &str, name: &str) -> Result<Kernel> {
        let (options, name) = (c_string("options", options)?, c_string("kernel's name", name)?);
        Ok(Kernel::new(self.0.kernel(context.get(), source.as_bytes(), &options, &name)?.hand_over().pointer()))
    }

    /// The shared program that [`Manager::kernel`] takes its kernels from.
    pub fn program(&self, context: &Context, source: &str, options: &str) -> Result<SharedProgram> {
        self.0.program(context.get(), source.as_bytes(), &c_string("options", options)?).map(SharedProgram)
    }

    /// A read-write buffer of at least `count` items, with unspecified contents.
    /// [`Manager::recycle`] returns it to the pool; dropping it frees it.
    pub fn acquire<T>(&self, context: &Context, count: usize) -> Result<Buffer<T>> {
        let bytes = count.checked_mul(size_of::<T>());
        let bytes = bytes.ok_or_else(|| Error::Invalid(format!("{count} items do not fit in memory")))?;
        Ok(Buffer::new(self.0.acquire(context.get(), bytes)?.hand_over().pointer()))
    }

    /// Returns a buffer to the pool. It is lent again once the commands now in the session's queue and in
    /// `queues` have finished. Name every other queue on which a command may still use it.
    pub fn recycle<T>(&self, buffer: Buffer<T>, queues: &[&CommandQueue]) -> Result<()> {
        // SAFETY: each handle is a queue that stays borrowed, and so alive, until this function returns.
        let queues: Vec<_> = queues.iter().map(|queue| unsafe { Queue::new(queue.get()) }).collect();
        self.0.recycle(buffer.get(), &queues)?;
        std::mem::forget(buffer);
        Ok(())
    }

    /// Lets go of what the manager keeps. Whatever callers hold stays valid.
    pub fn purge(&self, what: Purge) -> Result<Purged> {
        self.0.purge(what, None)
    }

    /// Like [`Manager::purge`], for one context. On disk, that means its device's entries.
    pub fn purge_context(&self, context: &Context, what: Purge) -> Result<Purged> {
        self.0.purge(what, Some(context.get()))
    }

    /// Has `hook` called at each purge of kernels or contexts, with the context if only one is purged.
    pub fn add_purge_hook(&self, hook: impl Fn(Option<cl_context>) + Send + Sync + 'static) -> Result<HookId> {
        Ok(self.0.hooks.add(move |context| {
            hook(if context.is_null() { None } else { Some(context) });
            true
        })?)
    }

    /// Returns whether there was such a hook.
    pub fn remove_purge_hook(&self, id: HookId) -> Result<bool> {
        Ok(self.0.hooks.remove(id)?)
    }

    /// Writes the counts of hits and misses to the disk cache, and brings it within its limit. A normal exit does
    /// this too. Programs are written by the call that builds them.
    pub fn flush(&self) -> Result<()> {
        self.0.flush()
    }

    /// Flushes, then releases everything. It is optional, and the manager can be used afterwards.
    pub fn shutdown(&self) -> Result<Purged> {
        self.0.shutdown()
    }
}
