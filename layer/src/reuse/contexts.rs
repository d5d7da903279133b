//! Requests for a context, answered with a persistent one that has no other user.

use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use clmem_ledger::Kind;
use clmem_manager::raw::{self, Persistent, Policy};
use opencl_sys::*;

use super::callbacks::{Callback, Function};
use super::shared::{self, Found, Wanted, own_objects, references};
use super::sharing::{shareable_properties, works};
use super::{Plan, REUSE_CONTEXTS, Reply, count, count_saving, destructors, errors, for_manager, from_manager, lock};
use crate::abi::*;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::routes::Route;
use crate::{managed, thread};

/// A request by type, and the devices that the driver chose for it.
type Choice = (u64, Vec<isize>, Vec<u64>);

static CHOICES: Mutex<Vec<Choice>> = Mutex::new(Vec::new());

/// # Safety
/// The device is live.
pub(super) unsafe fn is_sub_device(route: &'static Route, device: u64) -> bool {
    // SAFETY: the caller's promise.
    let parent =
        unsafe { Driver::beneath(route) }.number::<u64>(CallId::clGetDeviceInfo, device, CL_DEVICE_PARENT_DEVICE);
    parent.is_some_and(|parent| parent != 0)
}

fn count_not_shared(reason: &str) {
    count(&format!("reuse.contexts.normal.{reason}"), 1);
}

/// A request that the driver refuses is not counted.
fn made_normally<A: Arguments<Result = Context>>(call: A, reason: &'static str) -> Plan<A> {
    Plan::forward(call).then(move |_, status| {
        if status == CL_SUCCESS {
            count_not_shared(reason);
        }
        Vec::new()
    })
}

pub(super) unsafe fn create(
    route: &'static Route,
    call: arguments::clCreateContext,
) -> Option<Plan<arguments::clCreateContext>> {
    fn ordinary(call: arguments::clCreateContext) -> arguments::clCreateContext {
        let (callback, user_data) = errors::relayed(call.callback, call.user_data);
        arguments::clCreateContext { callback, user_data, ..call }
    }
    if !super::is_on(REUSE_CONTEXTS) {
        return Some(Plan::forward(ordinary(call)));
    }
    // SAFETY: OpenCL requires a list of that many live devices, and properties that end with a zero.
    let shared = unsafe {
        let devices = array(call.devices.0.cast::<u64>(), call.num_devices as usize);
        shareable_properties(call.properties)
            .and_then(|properties| share(route, Wanted { devices, properties }, call.callback, call.user_data))
    };
    Some(shared.map_or_else(|reason| made_normally(ordinary(call), reason), Plan::made))
}

pub(super) unsafe fn create_from_type(
    route: &'static Route,
    call: arguments::clCreateContextFromType,
) -> Option<Plan<arguments::clCreateContextFromType>> {
    fn ordinary(call: arguments::clCreateContextFromType) -> arguments::clCreateContextFromType {
        let (callback, user_data) = errors::relayed(call.callback, call.user_data);
        arguments::clCreateContextFromType { callback, user_data, ..call }
    }
    if !super::is_on(REUSE_CONTEXTS) {
        return Some(Plan::forward(ordinary(call)));
    }
    // SAFETY: OpenCL requires properties that end with a zero, and the devices are the driver's own choice.
    let shared = unsafe {
        shareable_properties(call.properties).and_then(|properties| {
            let devices = devices_chosen(route, call, properties).ok_or("refused")?;
            share(route, Wanted { devices: &devices, properties }, call.callback, call.user_data)
        })
    };
    Some(shared.map_or_else(|reason| made_normally(ordinary(call), reason), Plan::made))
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

/// A new reference to a persistent context, or the reason against one.
///
/// # Safety
/// The devices are live or null, and the callback is null or can be called.
unsafe fn share(
    route: &'static Route,
    wanted: Wanted,
    callback: Pointer,
    user_data: Pointer,
) -> Result<Context, &'static str> {
    if wanted.devices.is_empty() || wanted.devices.contains(&0) || callback.is_null() && !user_data.is_null() {
        return Err("refused");
    }
    // SAFETY: no device is null, so all are live. `kept` holds the context while it is retained.
    unsafe {
        // A program that splits a device on each call would leave a persistent context behind each time.
        if wanted.devices.iter().any(|&device| is_sub_device(route, device)) {
            return Err("sub-device");
        }
        let listener = match callback.is_null() {
            true => None,
            false => Some(Function::watched(callback, user_data).ok_or("unwatchable-callback")?),
        };
        let manager = managed::get().map_err(|_| "no-manager")?;
        raw::on_context_error(errors::tell_user);
        let kept = free_or_new(route, manager, wanted, listener)?;
        let context = from_manager(kept.context());
        if (arguments::clRetainContext { context }).forward(route) != CL_SUCCESS {
            manager.give_up(kept);
            return Err("refused");
        }
        thread::current().shared_context.set(context.0);
        Ok(context)
    }
}

/// A persistent context that is leased to this request.
///
/// # Safety
/// The devices are live.
unsafe fn free_or_new(
    route: &'static Route,
    manager: &Policy,
    wanted: Wanted,
    listener: Option<Function>,
) -> Result<Arc<Persistent>, &'static str> {
    let reason = match shared::claim(wanted, listener) {
        Found::Full => return Err("too-many"),
        Found::Room(reason) => reason,
        Found::Free { serial, is_doubted } => {
            // A purge may have taken the context since it was claimed.
            if let Some(kept) = manager.by_serial(serial) {
                // SAFETY: `kept` holds the context, and these are its devices.
                let is_sound = |&device: &u64| unsafe { works(route, from_manager(kept.context()), Handle(device)) };
                if !is_doubted || wanted.devices.iter().all(is_sound) {
                    count("reuse.contexts.reused", 1);
                    count_saving(kept.creation_time());
                    return Ok(kept);
                }
                // A program recovers from a faulty kernel by making a new context, so it must not get this again.
                manager.give_up(kept);
                count("reuse.contexts.replaced", 1);
            }
            None
        }
    };
    // SAFETY: the program keeps its devices alive during its call.
    let devices: Vec<_> = wanted.devices.iter().map(|&device| unsafe { for_manager(device) }).collect();
    let kept = manager.private(&devices, wanted.properties).map_err(|_| "refused")?;
    shared::add(&kept, wanted, listener, manager.anchor(&kept) as u32);
    count("reuse.contexts.created", 1);
    reason.into_iter().for_each(count_not_shared);
    Ok(kept)
}

/// True if the context that this thread has just been given is a persistent one, and not a new one.
pub(crate) fn is_shared(context: Context) -> bool {
    thread::current().shared_context.take() == context.0
}

pub(super) unsafe fn retain(_: &Route, call: arguments::clRetainContext) -> Option<Plan<arguments::clRetainContext>> {
    shared::with(call.context, |shared| shared.lease.retain());
    None
}

pub(super) unsafe fn release(
    _: &'static Route,
    call: arguments::clReleaseContext,
) -> Option<Plan<arguments::clReleaseContext>> {
    shared::with(call.context, |shared| shared.lease.release());
    Some(Plan::forward(call).then(|_, _| after_release()))
}

/// A user that has released its context first usually ends with its queue.
pub(super) unsafe fn release_queue(
    _: &'static Route,
    call: arguments::clReleaseCommandQueue,
) -> Option<Plan<arguments::clReleaseCommandQueue>> {
    Some(Plan::forward(call).then(|_, _| after_release()))
}

fn after_release() -> Vec<Callback> {
    if let Ok(Some(manager)) = managed::existing() {
        shared::give_up_spares(manager);
    }
    destructors::due()
}

/// For each of the calls that make a queue.
pub(super) unsafe fn create_queue<A: Arguments>(_: &Route, call: A) -> Option<Plan<A>> {
    if let Some(&(_, Value::Handle(Kind::Context, context))) = call.values().as_ref().first() {
        shared::with(Handle(context), |shared| shared.lease.make_queue());
    }
    None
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
