//! The manager's state. Its methods are with their subjects: contexts, programs, pool and purge.
//!
//! No two of its locks are ever held together, and none across a driver call, the observer or a
//! hook. Threads that want the same context or build wait on that one object's cell.

use crate::contexts::Contexts;
use crate::disk::Writer;
use crate::driver::{Driver, Table};
use crate::hooks::Hooks;
use crate::key::Environment;
use crate::pool::Pool;
use crate::slow_binaries::Budget;
use crate::{Config, DiskCache, Error, Observer, Result};
use std::sync::Mutex;

/// The manager, over tables of OpenCL functions. It is never dropped.
pub struct Policy {
    pub(crate) own: Driver,
    pub(crate) caller: Driver,
    pub(crate) config: Config,
    pub(crate) observer: &'static dyn Observer,
    pub(crate) environment: Environment,
    pub(crate) store: &'static Writer,
    pub(crate) budget: Budget,
    pub(crate) contexts: Mutex<Contexts>,
    pub(crate) pool: Mutex<Pool>,
    pub(crate) hooks: &'static Hooks,
}

impl Policy {
    /// Makes no OpenCL call.
    ///
    /// `own` serves the references that the manager keeps for itself. `caller` creates or retains
    /// those that it hands out, and releases those that it is handed back.
    ///
    /// # Safety
    /// Both tables hold the functions of one OpenCL implementation, callable from any thread.
    pub unsafe fn new(
        own: &'static Table,
        caller: &'static Table,
        config: Config,
        observer: &'static dyn Observer,
        hooks: &'static Hooks,
    ) -> Result<&'static Self> {
        check_process()?;
        clmem_os::fork::mark_children();
        clmem_os::modules::keep_own_code_loaded();
        let disk = DiskCache::new(&config);
        Ok(Box::leak(Box::new(Self {
            own: Driver(own),
            caller: Driver(caller),
            config,
            observer,
            environment: Environment::new(),
            store: Writer::new(disk, observer),
            budget: Budget::new(),
            contexts: Mutex::default(),
            pool: Mutex::default(),
            hooks,
        })))
    }

    pub fn disk(&self) -> Option<&DiskCache> {
        self.store.disk.as_ref()
    }

    /// Writes the counts to the disk cache, and brings it within its limit.
    pub fn flush(&self) -> Result<()> {
        check_process().map(|()| self.store.flush())
    }
}

/// Comes before any lock, which a thread that did not survive the fork may hold.
pub(crate) fn check_process() -> Result<()> {
    if clmem_os::fork::is_child() { Err(Error::Forked) } else { Ok(()) }
}
