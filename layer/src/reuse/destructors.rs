//! Destructor callbacks of contexts that clmem keeps alive. They are called when the program has released the
//! context and all that is in it, which is when the driver would have destroyed it.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use opencl_sys::CL_SUCCESS;

use super::callbacks::{Callback, Function};
use super::{Plan, lock, shared};
use crate::abi::*;
use crate::boundary::sheltered;
use crate::dispatch::{Arguments, arguments};
use crate::routes::Route;
use crate::{managed, process};

/// For each context on which the driver has `destroyed`, the callbacks that have not been called.
static WAITING: Mutex<BTreeMap<u64, Vec<Callback>>> = Mutex::new(BTreeMap::new());
static WAITING_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The latest comes first (OpenCL 3.0, clSetContextDestructorCallback).
fn take(callbacks: &mut Vec<Callback>) -> impl Iterator<Item = Callback> + use<> {
    WAITING_COUNT.fetch_sub(callbacks.len(), Ordering::Relaxed);
    std::mem::take(callbacks).into_iter().rev()
}

extern "C-unwind" fn destroyed(context: u64, _: Pointer) {
    let due = || {
        managed::existing().ok()?;
        Some(take(&mut lock(&WAITING).remove(&context)?))
    };
    // SAFETY: the program gave these functions as destructor callbacks.
    sheltered(due).flatten().into_iter().flatten().for_each(|callback| unsafe { callback.call() });
}

pub(super) unsafe fn register(
    _: &'static Route,
    call: arguments::clSetContextDestructorCallback,
) -> Option<Plan<arguments::clSetContextDestructorCallback>> {
    (!call.callback.is_null()).then_some(())?;
    // SAFETY: the program vouches for its callback.
    let watched = unsafe { Function::watched(call.callback, call.user_data) };
    let function = watched.unwrap_or(Function::trusted(call.callback, call.user_data));
    let plan = match lock(&WAITING).contains_key(&call.context.0) {
        true => Plan::answer(CL_SUCCESS),
        false => Plan::forward(arguments::clSetContextDestructorCallback {
            callback: destroyed as Pointer,
            user_data: null_mut(),
            ..call
        }),
    };
    Some(plan.then(move |status, _| {
        if status == CL_SUCCESS {
            WAITING_COUNT.fetch_add(1, Ordering::Relaxed);
            let token = shared::with(call.context, |shared| shared.destructors.clone());
            lock(&WAITING).entry(call.context.0).or_default().push(Callback::new(function, call.context.0, token));
        }
        Vec::new()
    }))
}

/// Any release may be the last in its context.
pub(super) unsafe fn release_member<A: Arguments>(_: &'static Route, call: A) -> Option<Plan<A>> {
    (WAITING_COUNT.load(Ordering::Relaxed) > 0).then(|| Plan::forward(call).then(|_, _| due()))
}

pub(super) fn due() -> Vec<Callback> {
    if WAITING_COUNT.load(Ordering::Relaxed) == 0 {
        return Vec::new();
    }
    let mut waiting = lock(&WAITING);
    let ready = waiting.iter_mut().filter(|(context, callbacks)| !callbacks.is_empty() && only_clmem_holds(**context));
    ready.flat_map(|(_, callbacks)| take(callbacks)).collect()
}

fn only_clmem_holds(context: u64) -> bool {
    let Some(process) = process::existing().filter(|process| !process.is_stopped()) else { return false };
    let Some((0, kept)) = shared::references(Handle(context)) else { return false };
    let objects = shared::own_objects(Handle(context), kept > 0);
    kept + objects > 0 && process.ledger.members_of(context) <= objects.into()
}
