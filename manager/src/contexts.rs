//! Contexts that outlive their users.

use crate::driver::{Handle, Kind, Reference};
use crate::key::Target;
use crate::observer::{Held, Span, nanoseconds};
use crate::policy::{Policy, check_process};
use crate::programs::Programs;
use crate::{Error, Result, devices, lock, selector};
use once_cell::sync::OnceCell;
use opencl_sys::{CL_CONTEXT_PLATFORM, cl_context_properties};
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A context's error callback. The function must stay callable for the life of the process.
#[derive(Clone, Copy)]
pub struct ErrorCallback {
    pub function: unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void),
    pub user_data: usize,
}

/// New references for the caller, and the device.
pub struct Handles {
    pub context: Reference,
    pub queue: Reference,
    pub device: Handle,
}

/// What is known about a context for as long as it exists, even after a purge has let go of it.
pub(crate) struct Identity {
    pub context: Handle,
    pub target: Target,
    /// The manager no longer holds it, and keeps nothing more for it.
    pub retired: AtomicBool,
    destroyed: Arc<AtomicBool>,
    /// Whether the driver will set `destroyed`.
    watched: bool,
}

impl Identity {
    pub fn exists(&self) -> bool {
        !self.destroyed.load(Ordering::Acquire)
    }
}

/// A context that the manager holds. Holding this holds the context, so let go of it soon.
pub struct Persistent {
    // Fields drop in this order, and the context must go last.
    pub(crate) programs: Mutex<Programs>,
    pub(crate) queue: OnceCell<Reference>,
    /// A queue that never waits behind the caller's commands.
    pub(crate) side_queue: OnceCell<Reference>,
    pub(crate) identity: Arc<Identity>,
    creation_time: Duration,
    user_data: usize,
    _counted: Held,
    context: Reference,
}

impl Persistent {
    pub fn context(&self) -> Handle {
        self.context.handle()
    }

    pub fn target(&self) -> &Target {
        &self.identity.target
    }

    /// The `user_data` of the error callback that it was created with.
    pub fn user_data(&self) -> usize {
        self.user_data
    }
}

struct Slot {
    devices: Vec<Handle>,
    properties: Vec<cl_context_properties>,
    callback: Option<usize>,
    cell: OnceCell<Arc<Persistent>>,
}

#[derive(Default)]
pub(crate) struct Contexts {
    slots: Vec<Arc<Slot>>,
    /// Selectors as they were typed, with their device and platform.
    selectors: Vec<(String, Handle, Handle)>,
    retired: Vec<Arc<Identity>>,
}

const MOST_SELECTORS: usize = 64;

impl Policy {
    /// The persistent context and in-order queue of the device that `selector` names.
    pub fn context(&self, selector: &str) -> Result<Handles> {
        check_process()?;
        let (device, platform) = self.resolve(selector)?;
        let properties = [CL_CONTEXT_PLATFORM as _, platform.address() as _, 0];
        let kept = self.persistent(&[device], &properties, None)?;
        let queue = kept.queue.get_or_try_init(|| self.own.create_queue(kept.context(), device))?;
        Ok(Handles {
            context: self.hand_out_context(&kept)?,
            queue: self.caller.retain(Kind::Queue, queue.handle())?,
            device,
        })
    }

    fn resolve(&self, selector: &str) -> Result<(Handle, Handle)> {
        let selector = match selector.trim() {
            "" => self.config.device.as_deref().unwrap_or(""),
            given => given,
        };
        let contexts = lock(&self.contexts);
        if let Some(&(_, device, platform)) = contexts.selectors.iter().find(|known| known.0 == selector) {
            return Ok((device, platform));
        }
        drop(contexts);
        // Some loaders and drivers show no devices to a second thread while the first starts them.
        static STARTED: OnceCell<()> = OnceCell::new();
        STARTED.get_or_init(|| drop(devices::list(self.own)));
        let (handles, infos): (Vec<_>, Vec<_>) = devices::list(self.own).into_iter().unzip();
        let device = handles[selector::select(selector, &infos)?];
        let platform = self.own.platform_of(device)?;
        let mut contexts = lock(&self.contexts);
        contexts.selectors.truncate(MOST_SELECTORS - 1);
        contexts.selectors.push((selector.into(), device, platform));
        Ok((device, platform))
    }

    /// The persistent context for exactly these devices, properties and callback function.
    ///
    /// `properties` is empty or ends with a zero. The callback's `user_data` is used only if the
    /// context has to be created.
    pub fn persistent(
        &self,
        devices: &[Handle],
        properties: &[cl_context_properties],
        callback: Option<ErrorCallback>,
    ) -> Result<Arc<Persistent>> {
        check_process()?;
        if !properties.is_empty() && (properties.len().is_multiple_of(2) || properties.last() != Some(&0)) {
            return Err(Error::Invalid("context properties must be pairs and a final zero".into()));
        }
        let slot = self.slot(devices, properties, callback.map(|callback| callback.function as usize));
        let mut created = false;
        let kept = slot.cell.get_or_try_init(|| {
            created = true;
            self.create(devices, properties, callback)
        })?;
        if !created {
            self.observer.add("contexts.reused", 1);
            self.observer.add("contexts.saved_ns", nanoseconds(kept.creation_time));
        }
        Ok(kept.clone())
    }

    /// A new reference for the caller.
    pub fn hand_out_context(&self, kept: &Persistent) -> Result<Reference> {
        self.caller.retain(Kind::Context, kept.context())
    }

    fn slot(&self, devices: &[Handle], properties: &[cl_context_properties], callback: Option<usize>) -> Arc<Slot> {
        let slots = &mut lock(&self.contexts).slots;
        let same =
            |slot: &&Arc<Slot>| slot.devices == devices && slot.properties == properties && slot.callback == callback;
        slots.iter().find(same).cloned().unwrap_or_else(|| {
            // Failed attempts leave empty slots, which nobody else refers to.
            slots.retain(|slot| slot.cell.get().is_some() || Arc::strong_count(slot) > 1);
            let (devices, properties) = (devices.to_vec(), properties.to_vec());
            let slot = Arc::new(Slot { devices, properties, callback, cell: OnceCell::new() });
            slots.push(slot.clone());
            slot
        })
    }

    fn create(
        &self,
        devices: &[Handle],
        properties: &[cl_context_properties],
        callback: Option<ErrorCallback>,
    ) -> Result<Arc<Persistent>> {
        let _span = Span::begin(self.observer, "context create", 0);
        let target = Target::new(self.own, devices)?;
        let start = Instant::now();
        let context = self.own.create_context(devices, properties, callback)?;
        let creation_time = start.elapsed();
        let destroyed = Arc::new(AtomicBool::new(false));
        let flag = destroyed.clone();
        let note = move || flag.store(true, Ordering::Release);
        let watched =
            target.has_context_destructors && self.own.on_destroy(Kind::Context, context.handle(), note).is_ok();
        self.observer.add("contexts.created", 1);
        let retired = AtomicBool::new(false);
        Ok(Arc::new(Persistent {
            programs: Mutex::new(Programs::new()),
            queue: OnceCell::new(),
            side_queue: OnceCell::new(),
            identity: Arc::new(Identity { context: context.handle(), target, retired, destroyed, watched }),
            creation_time,
            user_data: callback.map_or(0, |callback| callback.user_data),
            _counted: Held::new(self.observer, "contexts.kept", 1),
            context,
        }))
    }

    /// The persistent context with this handle, if the manager holds one.
    pub fn find_persistent(&self, context: *mut c_void) -> Option<Arc<Persistent>> {
        self.find(context).ok()?.1
    }

    /// Looks a context up by its address alone, so that any pointer is safe to pass.
    pub(crate) fn find(&self, context: *mut c_void) -> Result<(Arc<Identity>, Option<Arc<Persistent>>)> {
        check_process()?;
        let contexts = lock(&self.contexts);
        let mut held = contexts.slots.iter().filter_map(|slot| slot.cell.get());
        if let Some(kept) = held.find(|kept| kept.context().raw() == context) {
            return Ok((kept.identity.clone(), Some(kept.clone())));
        }
        match contexts.retired.iter().rfind(|old| old.context.raw() == context && old.exists()) {
            Some(old) => Ok((old.clone(), None)),
            None => Err(Error::Foreign(format!(
                "{context:p} is not a context from clmem, or it has been purged and released"
            ))),
        }
    }

    /// The contexts that the manager holds: all, or just one.
    pub(crate) fn held(&self, only: Option<Handle>) -> Vec<Arc<Persistent>> {
        let contexts = lock(&self.contexts);
        let held = contexts.slots.iter().filter_map(|slot| slot.cell.get());
        held.filter(|kept| only.is_none_or(|only| only == kept.context())).cloned().collect()
    }

    /// Stops handing `kept` out. Returns false if another thread was first.
    pub(crate) fn retire(&self, kept: &Arc<Persistent>) -> bool {
        let mut contexts = lock(&self.contexts);
        if kept.identity.retired.swap(true, Ordering::AcqRel) {
            return false;
        }
        // The caller's `kept` outlives the slot, so nothing is released under the lock.
        contexts.slots.retain(|slot| !slot.cell.get().is_some_and(|other| Arc::ptr_eq(other, kept)));
        contexts.retired.retain(|old| old.exists() && old.context != kept.context());
        contexts.retired.push(kept.identity.clone());
        true
    }

    /// Releases a retired context, and returns its identity if something else keeps it alive.
    pub(crate) fn let_go(&self, kept: Arc<Persistent>) -> Option<Arc<Identity>> {
        let identity = kept.identity.clone();
        if identity.watched {
            drop(kept);
        } else if let Some(kept) = Arc::into_inner(kept) {
            // Before OpenCL 3.0, the last look at the reference count is all there is to go by.
            let Persistent { programs, queue, side_queue, context, .. } = kept;
            drop((programs, queue, side_queue));
            let last = self.own.context_references(context.handle()).is_ok_and(|count| count == 1);
            identity.destroyed.store(last, Ordering::Release);
        }
        identity.exists().then_some(identity)
    }

    /// Retired contexts that the driver has not yet reported destroyed.
    pub(crate) fn lingering(&self) -> Vec<Arc<Identity>> {
        lock(&self.contexts).retired.iter().filter(|old| old.watched && old.exists()).cloned().collect()
    }
}
