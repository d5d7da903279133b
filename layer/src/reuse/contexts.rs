//! Requests for a context, answered with the persistent one. Each answer is one reference of the program's.

use std::ffi::c_char;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use clmem_ledger::Kind;
use clmem_manager::Purge;
use clmem_manager::raw::{self, Details, Persistent, Policy};
use opencl_sys::*;

use super::callbacks::Function;
use super::sharing::{shareable_properties, works};
use super::{
    Plan, REUSE_CONTEXTS, Reply, count, count_saving, destructors, for_manager, from_manager, lock, programs, served,
};
use crate::abi::*;
use crate::boundary::sheltered;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::routes::Route;
use crate::{managed, process, thread};

/// NVIDIA's status for a kernel that touched memory it should not have.
const NVIDIA_FAULT: Status = -9999;

/// One request's error callback, if it had one.
struct Listener {
    function: Option<Function>,
    /// How many references the program had once the request was answered.
    level: u32,
}

/// A persistent context that the program has been given.
struct Shared {
    context: Context,
    serial: usize,
    /// Buffers that the manager keeps in it.
    anchors: u32,
    /// Only the last is told of errors.
    listeners: Vec<Listener>,
    /// A call has failed in a way that can ruin a context.
    is_doubted: bool,
}

impl Shared {
    /// OpenCL does not say whose reference a release gives up, so an earlier request's `user_data` may be gone
    /// by the time that it is the last again. Only callbacks without any are kept beneath a newcomer.
    fn listen(&mut self, function: Option<Function>, mut level: u32) {
        self.listeners.retain(|earlier| match (&earlier.function, &function) {
            (Some(old), Some(new)) if old.is_same(new) => {
                level = level.min(earlier.level);
                false
            }
            (Some(old), _) => old.user_data == 0,
            (None, _) => false,
        });
        self.listeners.push(Listener { function, level });
    }
}

/// A request by type, and the devices that the driver chose for it.
type Choice = (u64, Vec<isize>, Vec<u64>);

static SHARED: Mutex<Vec<Shared>> = Mutex::new(Vec::new());
static CHOICES: Mutex<Vec<Choice>> = Mutex::new(Vec::new());
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The device is live.
pub(super) unsafe fn is_sub_device(route: &'static Route, device: u64) -> bool {
    // SAFETY: the caller's promise.
    let parent =
        unsafe { Driver::beneath(route) }.number::<u64>(CallId::clGetDeviceInfo, device, CL_DEVICE_PARENT_DEVICE);
    parent.is_some_and(|parent| parent != 0)
}

/// A request that the driver refuses is not counted.
fn made_normally<A: Arguments<Result = Context>>(call: A, reason: &'static str) -> Plan<A> {
    Plan::forward(call).then(move |_, status| {
        if status == CL_SUCCESS {
            count(&format!("reuse.contexts.normal.{reason}"), 1);
        }
        Vec::new()
    })
}

pub(super) unsafe fn create(
    route: &'static Route,
    call: arguments::clCreateContext,
) -> Option<Plan<arguments::clCreateContext>> {
    super::is_on(REUSE_CONTEXTS).then_some(())?;
    // SAFETY: the arguments are as OpenCL requires.
    let shared = unsafe {
        let devices = array(call.devices.0.cast::<u64>(), call.num_devices as usize);
        shareable_properties(call.properties)
            .and_then(|properties| share(route, devices, properties, call.callback, call.user_data))
    };
    Some(shared.map_or_else(|reason| made_normally(call, reason), Plan::made))
}

pub(super) unsafe fn create_from_type(
    route: &'static Route,
    call: arguments::clCreateContextFromType,
) -> Option<Plan<arguments::clCreateContextFromType>> {
    super::is_on(REUSE_CONTEXTS).then_some(())?;
    // SAFETY: the arguments are as OpenCL requires.
    let shared = unsafe {
        shareable_properties(call.properties).and_then(|properties| {
            let devices = devices_chosen(route, call, properties).ok_or("refused")?;
            share(route, &devices, properties, call.callback, call.user_data)
        })
    };
    Some(shared.map_or_else(|reason| made_normally(call, reason), Plan::made))
}

/// Which platform and devices a type stands for is the loader's and the driver's choice, so they are asked once.
unsafe fn devices_chosen(
    route: &'static Route,
    call: arguments::clCreateContextFromType,
    properties: &[isize],
) -> Option<Vec<u64>> {
    if let Some(known) = lock(&CHOICES).iter().find(|known| known.0 == call.device_type && known.1 == properties) {
        return Some(known.2.clone());
    }
    // SAFETY: the program's own request without its callback; the context is released after its last use.
    let devices = unsafe {
        let context = arguments::clCreateContextFromType { callback: null_mut(), user_data: null_mut(), ..call };
        let context = Some(context.forward(route)).filter(|context| context.0 != 0)?;
        let devices = Driver::beneath(route).devices_of(context);
        arguments::clReleaseContext { context }.forward(route);
        devices
    };
    lock(&CHOICES).push((call.device_type, properties.to_vec(), devices.clone()));
    Some(devices)
}

/// A new reference to the persistent context, or the reason against one.
unsafe fn share(
    route: &'static Route,
    devices: &[u64],
    properties: &[isize],
    callback: Pointer,
    user_data: Pointer,
) -> Result<Context, &'static str> {
    if devices.is_empty() || devices.contains(&0) || callback.is_null() && !user_data.is_null() {
        return Err("refused");
    }
    // SAFETY: the program vouches for its devices and its callback, and the manager holds the context.
    unsafe {
        // A program that splits a device on each call would leave a persistent context behind each time.
        if devices.iter().any(|&device| is_sub_device(route, device)) {
            return Err("sub-device");
        }
        let function = match callback.is_null() {
            true => None,
            false => Some(Function::watched(callback, user_data).ok_or("unwatchable-callback")?),
        };
        let manager = managed::get().map_err(|_| "no-manager")?;
        raw::on_context_error(tell_error);
        let kept = sound_context(route, manager, devices, properties).ok_or("refused")?;
        let context = from_manager(kept.context());
        if (arguments::clRetainContext { context }).forward(route) != CL_SUCCESS {
            return Err("refused");
        }
        note_request(&kept, function, manager.anchor(&kept) as u32);
        Ok(context)
    }
}

/// A program recovers from a faulty kernel by making a new context, so it must not get the ruined one again.
unsafe fn sound_context(
    route: &'static Route,
    manager: &Policy,
    devices: &[u64],
    properties: &[isize],
) -> Option<Arc<Persistent>> {
    // SAFETY: the program vouches for its devices.
    let handles: Vec<_> = devices.iter().map(|&device| unsafe { for_manager(device) }).collect();
    let kept = manager.persistent(&handles, properties).ok()?;
    let take_doubt = |shared: &mut Shared| std::mem::take(&mut shared.is_doubted);
    let is_doubted = lock(&SHARED).iter_mut().find(|shared| shared.serial == kept.serial()).is_some_and(take_doubt);
    // SAFETY: the manager holds the context, and these are its devices.
    let is_sound = |&device: &u64| unsafe { works(route, from_manager(kept.context()), Handle(device)) };
    if !is_doubted || devices.iter().all(is_sound) {
        return Some(kept);
    }
    let ruined = kept.context().raw();
    drop(kept);
    count("reuse.contexts.replaced", i64::from(manager.purge(Purge::CONTEXTS, Some(ruined)).is_ok()));
    manager.persistent(&handles, properties).ok()
}

/// The program's references to a context and the manager's, if it is alive.
pub(super) fn references(context: Context) -> Option<(u32, u32)> {
    let known = process::existing()?.ledger.lookup(Kind::Context, context.0).filter(|known| known.alive)?;
    Some((known.refs, known.kept))
}

/// How many objects of clmem's own a context has. The manager lets go of the anchors with the context.
pub(super) fn own_objects(context: Context, is_kept: bool) -> u32 {
    let anchors = lock(&SHARED).iter().find(|shared| shared.context == context).map_or(0, |shared| shared.anchors);
    served::twins_in(context) + if is_kept { anchors } else { 0 }
}

/// True if the context that this thread has just been given is the persistent one, and not a new one.
pub(crate) fn is_shared(context: Context) -> bool {
    thread::current().shared_context.take() == context.0
}

fn note_request(kept: &Persistent, function: Option<Function>, anchors: u32) {
    IS_IN_USE.store(true, Ordering::Relaxed);
    let (context, serial): (Context, _) = (from_manager(kept.context()), kept.serial());
    thread::current().shared_context.set(context.0);
    // The hook counts this request's reference afterwards.
    let level = references(context).map_or(0, |(held, _)| held) + 1;
    let mut all = lock(&SHARED);
    if let Some(shared) = all.iter_mut().find(|shared| shared.serial == serial) {
        shared.listen(function, level);
        count("reuse.contexts.reused", 1);
        count_saving(kept.creation_time());
    } else {
        all.retain(|old| old.context != context && references(old.context).is_some());
        all.push(Shared { context, serial, anchors, listeners: vec![Listener { function, level }], is_doubted: false });
        count("reuse.contexts.created", 1);
    }
}

/// The error callback of every persistent context.
unsafe fn tell_error(serial: usize, message: *const c_char, details: Details) {
    let listener = || {
        (!programs::is_building_twin()).then_some(())?;
        let mut all = lock(&SHARED);
        let shared = all.iter_mut().find(|shared| shared.serial == serial)?;
        shared.is_doubted = true;
        shared.listeners.last()?.function
    };
    if let Some(function) = sheltered(listener).flatten() {
        // SAFETY: the program gave this function as an error callback, and the arguments are the driver's.
        unsafe { function.tell_error(message, details) };
    }
}

/// After such a status, each shared context is tried out before it is given out again.
pub(crate) fn note_failure(status: Status) {
    let is_grave = matches!(
        status,
        CL_OUT_OF_RESOURCES
            | CL_DEVICE_NOT_AVAILABLE
            | CL_INVALID_COMMAND_QUEUE
            | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
            | NVIDIA_FAULT
    );
    if is_grave && IS_IN_USE.load(Ordering::Relaxed) && managed::existing().is_ok() {
        lock(&SHARED).iter_mut().for_each(|shared| shared.is_doubted = true);
    }
}

pub(super) unsafe fn release(
    route: &'static Route,
    call: arguments::clReleaseContext,
) -> Option<Plan<arguments::clReleaseContext>> {
    // The hook has counted this release already.
    let held = references(call.context).map_or(0, |(held, _)| held);
    if let Some(shared) = lock(&SHARED).iter_mut().find(|shared| shared.context == call.context) {
        shared.listeners.retain(|listener| listener.level <= held);
    }
    // SAFETY: the arguments are as OpenCL requires.
    unsafe { destructors::release_member(route, call) }
}

/// The reference count leaves out what clmem holds.
pub(super) unsafe fn query(
    route: &'static Route,
    call: arguments::clGetContextInfo,
) -> Option<Plan<arguments::clGetContextInfo>> {
    (call.param_name == CL_CONTEXT_REFERENCE_COUNT).then_some(())?;
    let context = call.context;
    let kept = references(context)?.1;
    let objects = own_objects(context, kept > 0);
    (kept + objects > 0).then_some(())?;
    // SAFETY: the context is live, and the pointers are the program's.
    unsafe {
        let driver = Driver::beneath(route);
        let ask = || driver.number::<u32>(CallId::clGetContextInfo, context.0, CL_CONTEXT_REFERENCE_COUNT);
        let all = ask()? as u32;
        // Only some drivers count a context's objects among its references.
        let mut source = c" ".as_ptr();
        let (strings, errcode_ret) = ((&raw mut source).cast(), StatusOut(null_mut()));
        let trial = arguments::clCreateProgramWithSource { context, count: 1, strings, lengths: null(), errcode_ret };
        let program = Some(trial.forward(route)).filter(|program| program.0 != 0)?;
        let objects_count = ask() > Some(all.into());
        arguments::clReleaseProgram { program }.forward(route);
        let seen = all.saturating_sub(kept + if objects_count { objects } else { 0 });
        let reply = Reply(call.param_value_size, call.param_value, call.param_value_size_ret);
        Some(Plan::answer(reply.give(&seen.to_ne_bytes())))
    }
}
