//! The table of persistent contexts, which outlive the callers that use them.
//!
//! The manager holds a context until it is *retired* by a purge or by `Policy::give_up`. Callers may still have
//! references to a retired context and use it, so the table remembers it until it is destroyed.

mod errors;
mod persistent;
mod unfinished;

pub use errors::{Details, on_context_error};
pub(crate) use persistent::ContextInfo;
pub use persistent::Persistent;

use crate::observer::{Observer, nanoseconds};
use crate::{Error, Result, lock};
use clmem_opencl::{Context, Device, Driver};
use once_cell::sync::OnceCell;
use opencl_sys::cl_context_properties;
use persistent::Tracking;
use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

pub(crate) struct PersistentContexts {
    driver: Driver,
    observer: &'static dyn Observer,
    programs_per_context: usize,
    state: Mutex<ContextTable>,
}

#[derive(Default)]
struct ContextTable {
    slots: Vec<Arc<ContextCell>>,
    retired: Vec<Arc<ContextInfo>>,
}

/// The manager's own callers never share a context with the requests that `--reuse` answers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharers {
    Callers,
    Aliases,
}

struct ContextCell {
    /// Who shares the context, and under which devices and properties.
    key: (Sharers, Vec<Device>, Vec<cl_context_properties>),
    /// This is empty while the context is being created. Other threads that want the context wait on it.
    cell: OnceCell<Arc<Persistent>>,
}

impl ContextTable {
    fn held(&self) -> impl Iterator<Item = &Arc<Persistent>> {
        self.slots.iter().filter_map(|slot| slot.cell.get())
    }

    fn slot(&mut self, sharers: Sharers, devices: &[Device], properties: &[cl_context_properties]) -> Arc<ContextCell> {
        let fits = |ContextCell { key, .. }: &ContextCell| key.0 == sharers && key.1 == devices && key.2 == properties;
        if let Some(slot) = self.slots.iter().find(|slot| fits(slot)) {
            return slot.clone();
        }
        // A failed creation leaves an empty slot behind. Drop those that no thread is using.
        self.slots.retain(|slot| slot.cell.get().is_some() || Arc::strong_count(slot) > 1);
        let slot =
            Arc::new(ContextCell { key: (sharers, devices.to_vec(), properties.to_vec()), cell: OnceCell::new() });
        self.slots.push(slot.clone());
        slot
    }
}

impl PersistentContexts {
    pub fn new(driver: Driver, observer: &'static dyn Observer, programs_per_context: usize) -> Self {
        Self { driver, observer, programs_per_context, state: Mutex::default() }
    }

    pub fn shared(&self, devices: &[Device], properties: &[cl_context_properties]) -> Result<Arc<Persistent>> {
        let (kept, is_new) = self.get(Sharers::Callers, devices, properties)?;
        if !is_new {
            self.observer.add("contexts.reused", 1);
            self.observer.add("contexts.saved_ns", nanoseconds(kept.creation_time()));
        }
        Ok(kept)
    }

    /// The context, and whether this call has made it.
    pub fn get(
        &self,
        sharers: Sharers,
        devices: &[Device],
        properties: &[cl_context_properties],
    ) -> Result<(Arc<Persistent>, bool)> {
        let slot = lock(&self.state).slot(sharers, devices, properties);
        let mut is_new = false;
        let kept = slot.cell.get_or_try_init(|| {
            is_new = true;
            Persistent::create(self.driver, self.observer, self.programs_per_context, devices, properties)
        })?;
        Ok((kept.clone(), is_new))
    }

    pub fn by_serial(&self, serial: usize) -> Option<Arc<Persistent>> {
        lock(&self.state).held().find(|kept| kept.serial() == serial).cloned()
    }

    /// Only the address is compared, so any pointer is safe to pass. A retired context has no `Persistent`.
    pub fn find(&self, context: *mut c_void) -> Result<(Arc<ContextInfo>, Option<Arc<Persistent>>)> {
        let state = lock(&self.state);
        if let Some(kept) = state.held().find(|kept| kept.context().pointer() == context) {
            return Ok((kept.info.clone(), Some(kept.clone())));
        }
        let retired = state.retired.iter().rfind(|info| info.context.pointer() == context).cloned();
        drop(state);
        match retired {
            Some(info) if info.check_exists() => Ok((info, None)),
            _ => Err(Error::Foreign(format!(
                "{context:p} is not a context from clmem, or it has been purged and released"
            ))),
        }
    }

    /// The contexts that the manager holds: all of them, or only the one given.
    pub fn held(&self, only: Option<Context>) -> Vec<Arc<Persistent>> {
        lock(&self.state).held().filter(|kept| only.is_none_or(|only| only == kept.context())).cloned().collect()
    }

    /// Stops handing the context out. Returns false if another thread has retired it already.
    pub fn retire(&self, kept: &Arc<Persistent>) -> bool {
        let mut state = lock(&self.state);
        if kept.info.retired.swap(true, Ordering::AcqRel) {
            return false;
        }
        // The caller still has `kept`, so dropping the slot does not call the driver while the lock is held.
        state.slots.retain(|slot| !slot.cell.get().is_some_and(|other| Arc::ptr_eq(other, kept)));
        state.retired.retain(|info| info.exists() && info.context != kept.context());
        state.retired.push(kept.info.clone());
        true
    }

    /// The retired contexts that are known to exist still.
    pub fn pinned(&self) -> Vec<Arc<ContextInfo>> {
        let mut retired = lock(&self.state).retired.clone();
        retired.retain(|info| info.tracking != Tracking::Untracked && info.check_exists());
        retired
    }
}
