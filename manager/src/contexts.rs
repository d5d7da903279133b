//! Contexts that outlive their users.

use crate::driver::{Handle, Kind, Reference};
use crate::key::Target;
use crate::observer::{Held, Observer, Span, nanoseconds};
use crate::policy::{Policy, check_process};
use crate::programs::Programs;
use crate::{Error, Result, devices, lock, selector};
use once_cell::sync::OnceCell;
use opencl_sys::{CL_CONTEXT_PLATFORM, cl_context_properties};
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Gets a persistent context's serial, and what the driver says.
type ErrorListener = unsafe fn(usize, *const c_char, Details);

/// An error callback's `private_info` and its size.
pub enum Details {
    Given(*const c_void, usize),
    /// Oclgrind passes `user_data` in their place, and null in its own.
    UserData,
}

static ERROR_LISTENER: OnceCell<ErrorListener> = OnceCell::new();

/// Has the errors of every persistent context, old or new, told to `listener`. Only the first call counts.
pub fn on_context_error(listener: ErrorListener) {
    ERROR_LISTENER.get_or_init(|| listener);
}

/// An exception from the application's callback passes through, as it would if the driver had called that itself.
unsafe extern "C-unwind" fn tell_error(
    message: *const c_char,
    details: *const c_void,
    size: usize,
    serial: *mut c_void,
) {
    if let Some(listener) = ERROR_LISTENER.get().filter(|_| check_process().is_ok()) {
        // SAFETY: these are the driver's arguments.
        unsafe {
            match serial as usize {
                0 => listener(details as usize, message, Details::UserData),
                serial => listener(serial, message, Details::Given(details, size)),
            }
        }
    }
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
    watch: Watch,
}

/// How the manager learns of a context's end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    /// The driver sets `destroyed`.
    Callback,
    /// The observer stops giving this serial for it.
    Observer(u64),
    /// The last look at the reference count is all there is to go by.
    None,
}

impl Identity {
    pub fn exists(&self) -> bool {
        !self.destroyed.load(Ordering::Acquire)
    }

    /// Brings `exists` up to date, so no lock may be held.
    fn still_exists(&self, observer: &dyn Observer) -> bool {
        if matches!(self.watch, Watch::Observer(serial) if observer.context_serial(self.context.address()) != Some(serial))
        {
            self.destroyed.store(true, Ordering::Release);
        }
        self.exists()
    }
}

/// A context that the manager holds. Holding this holds the context, so let go of it soon.
pub struct Persistent {
    // Fields drop in this order, and the context must go last.
    pub(crate) programs: Mutex<Programs>,
    pub(crate) queue: OnceCell<Reference>,
    /// A queue that never waits behind the caller's commands.
    pub(crate) side_queue: OnceCell<Reference>,
    anchors: OnceCell<Vec<Reference>>,
    pub(crate) identity: Arc<Identity>,
    creation_time: Duration,
    serial: usize,
    _counted: Held,
    context: Reference,
}

impl Persistent {
    pub fn context(&self) -> Handle {
        self.context.handle()
    }

    /// Unlike its handle, this is never used for another context.
    pub fn serial(&self) -> usize {
        self.serial
    }

    pub fn creation_time(&self) -> Duration {
        self.creation_time
    }
}

struct Slot {
    devices: Vec<Handle>,
    properties: Vec<cl_context_properties>,
    /// It was made for one caller, and `persistent` never finds it.
    is_private: bool,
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
const DRIVER_PATIENCE: Duration = Duration::from_millis(200);

impl Policy {
    /// The persistent context and in-order queue of the device that `selector` names.
    pub fn context(&self, selector: &str) -> Result<Handles> {
        check_process()?;
        let (device, platform) = self.resolve(selector)?;
        let properties = [CL_CONTEXT_PLATFORM as _, platform.address() as _, 0];
        let kept = self.persistent(&[device], &properties)?;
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

    /// The persistent context for exactly these devices and properties, which are none or end with a zero.
    pub fn persistent(&self, devices: &[Handle], properties: &[cl_context_properties]) -> Result<Arc<Persistent>> {
        check_process()?;
        let slot = self.slot(devices, properties);
        let mut created = false;
        let kept = slot.cell.get_or_try_init(|| {
            created = true;
            self.create(devices, properties)
        })?;
        if !created {
            self.observer.add("contexts.reused", 1);
            self.observer.add("contexts.saved_ns", nanoseconds(kept.creation_time));
        }
        Ok(kept.clone())
    }

    /// A new persistent context that no other caller is given. It is held until a purge or `give_up`.
    pub fn private(&self, devices: &[Handle], properties: &[cl_context_properties]) -> Result<Arc<Persistent>> {
        check_process()?;
        let kept = self.create(devices, properties)?;
        let (devices, properties, cell) = (devices.to_vec(), properties.to_vec(), OnceCell::with_value(kept.clone()));
        lock(&self.contexts).slots.push(Arc::new(Slot { devices, properties, is_private: true, cell }));
        Ok(kept)
    }

    /// The persistent context with this serial, unless the manager has let go of it.
    pub fn by_serial(&self, serial: usize) -> Option<Arc<Persistent>> {
        let contexts = lock(&self.contexts);
        contexts.slots.iter().filter_map(|slot| slot.cell.get()).find(|kept| kept.serial == serial).cloned()
    }

    /// Lets go of one context. Unlike a purge, it calls no hook and waits for nothing.
    pub fn give_up(&self, kept: Arc<Persistent>) {
        if self.retire(&kept) {
            let identity = kept.identity.clone();
            self.drain_pool(Some(identity.context));
            drop(kept);
            // This lets the list of retired contexts forget it.
            identity.still_exists(self.observer);
        }
    }

    /// Keeps a byte in use on each NVIDIA device, and returns how many such buffers the context has.
    ///
    /// That driver carves small buffers out of a block which it frees with the last of them. A program that
    /// releases everything after each call would pay for a new block every time.
    pub fn anchor(&self, kept: &Persistent) -> usize {
        let anchor = |&device: &Handle| {
            let (queue, byte) =
                (self.own.create_queue(kept.context(), device)?, self.own.create_buffer(kept.context(), 1)?);
            self.own.touch(queue.handle(), byte.handle()).map(|()| byte)
        };
        let target = &kept.identity.target;
        let devices = target.devices.iter().filter(|_| target.info.platform.contains("NVIDIA"));
        kept.anchors.get_or_init(|| devices.flat_map(anchor).collect()).len()
    }

    /// A new reference for the caller.
    pub fn hand_out_context(&self, kept: &Persistent) -> Result<Reference> {
        self.caller.retain(Kind::Context, kept.context())
    }

    fn slot(&self, devices: &[Handle], properties: &[cl_context_properties]) -> Arc<Slot> {
        let slots = &mut lock(&self.contexts).slots;
        let same = |slot: &&Arc<Slot>| !slot.is_private && slot.devices == devices && slot.properties == properties;
        slots.iter().find(same).cloned().unwrap_or_else(|| {
            // Failed attempts leave empty slots, which nobody else refers to.
            slots.retain(|slot| slot.cell.get().is_some() || Arc::strong_count(slot) > 1);
            let (devices, properties) = (devices.to_vec(), properties.to_vec());
            let slot = Arc::new(Slot { devices, properties, is_private: false, cell: OnceCell::new() });
            slots.push(slot.clone());
            slot
        })
    }

    fn create(&self, devices: &[Handle], properties: &[cl_context_properties]) -> Result<Arc<Persistent>> {
        static SERIALS: AtomicUsize = AtomicUsize::new(1);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        if !properties.is_empty() && (properties.len().is_multiple_of(2) || properties.last() != Some(&0)) {
            return Err(Error::Invalid("context properties must be pairs and a final zero".into()));
        }
        let _span = Span::begin(self.observer, "context create", 0);
        let target = Target::new(self.own, devices)?;
        let start = Instant::now();
        let context = self.own.create_context(devices, properties, tell_error, serial)?;
        let creation_time = start.elapsed();
        let destroyed = Arc::new(AtomicBool::new(false));
        let flag = destroyed.clone();
        let note = move || flag.store(true, Ordering::Release);
        let watch =
            if target.has_context_destructors && self.own.on_destroy(Kind::Context, context.handle(), note).is_ok() {
                Watch::Callback
            } else {
                self.observer.context_serial(context.handle().address()).map_or(Watch::None, Watch::Observer)
            };
        self.observer.add("contexts.created", 1);
        let retired = AtomicBool::new(false);
        Ok(Arc::new(Persistent {
            programs: Mutex::new(Programs::new()),
            queue: OnceCell::new(),
            side_queue: OnceCell::new(),
            anchors: OnceCell::new(),
            identity: Arc::new(Identity { context: context.handle(), target, retired, destroyed, watch }),
            creation_time,
            serial,
            _counted: Held::new(self.observer, "contexts.kept", 1),
            context,
        }))
    }

    /// Looks a context up by its address alone, so that any pointer is safe to pass.
    pub(crate) fn find(&self, context: *mut c_void) -> Result<(Arc<Identity>, Option<Arc<Persistent>>)> {
        check_process()?;
        let contexts = lock(&self.contexts);
        let mut held = contexts.slots.iter().filter_map(|slot| slot.cell.get());
        if let Some(kept) = held.find(|kept| kept.context().raw() == context) {
            return Ok((kept.identity.clone(), Some(kept.clone())));
        }
        let old = contexts.retired.iter().rfind(|old| old.context.raw() == context).cloned();
        drop(contexts);
        match old.filter(|old| old.still_exists(self.observer)) {
            Some(old) => Ok((old, None)),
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
        if identity.watch != Watch::None {
            drop(kept);
            self.wait_for_the_driver(&identity);
        } else if let Some(kept) = Arc::into_inner(kept) {
            let Persistent { programs, queue, side_queue, anchors, context, .. } = kept;
            drop((programs, queue, side_queue, anchors));
            let last = self.own.context_references(context.handle()).is_ok_and(|count| count == 1);
            // NVIDIA's count leaves out the objects in a context.
            identity.destroyed.store(last && self.lent_bytes(Some(identity.context)) == 0, Ordering::Release);
        }
        identity.still_exists(self.observer).then_some(identity)
    }

    /// A driver's own threads can hold a context for a moment after its last command, such as the pool's marker.
    fn wait_for_the_driver(&self, identity: &Identity) {
        let is_held = self.observer.context_serial(identity.context.address()).is_some()
            || self.lent_bytes(Some(identity.context)) > 0;
        let start = Instant::now();
        while !is_held && identity.still_exists(self.observer) && start.elapsed() < DRIVER_PATIENCE {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Retired contexts that are known to exist still.
    pub(crate) fn lingering(&self) -> Vec<Arc<Identity>> {
        let mut retired = lock(&self.contexts).retired.clone();
        retired.retain(|old| old.watch != Watch::None && old.still_exists(self.observer));
        retired
    }
}
