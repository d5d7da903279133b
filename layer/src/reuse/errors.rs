//! The error callbacks of contexts, and the failures that can ruin one.
//!
//! Some of clmem's own calls fail as a matter of course. The program must not hear of those: it has made no such call,
//! and if its callback throws, the exception would meet the panic boundary and abort the process.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use clmem_manager::raw::Details;
use opencl_sys::*;

use super::callbacks::Function;
use super::shared;
use crate::abi::{Pointer, Status};
use crate::boundary::sheltered;
use crate::managed;

/// NVIDIA's status for a kernel that touched memory it should not have.
const NVIDIA_FAULT: Status = -9999;

thread_local!(static IS_MUTED: Cell<bool> = const { Cell::new(false) });
static HAS_DIRECT_CALLBACKS: AtomicBool = AtomicBool::new(false);

/// Runs clmem's own work inside the panic boundary. The errors of its calls reach no callback.
pub fn muted<T>(work: impl FnOnce() -> T) -> Option<T> {
    let outer = IS_MUTED.replace(true);
    let result = sheltered(work);
    IS_MUTED.set(outer);
    result
}

/// The driver has been given the program's own error callback, before reuse was first switched on.
pub fn note_direct_callback() {
    HAS_DIRECT_CALLBACKS.store(true, Ordering::Relaxed);
}

/// Whether some context has an error callback that `muted` cannot hold back.
pub fn has_direct_callbacks() -> bool {
    HAS_DIRECT_CALLBACKS.load(Ordering::Relaxed)
}

/// The callback and the `user_data` to give the driver for an ordinary context, in the place of the program's.
pub fn relayed(callback: Pointer, user_data: Pointer) -> (Pointer, Pointer) {
    if callback.is_null() {
        return (callback, user_data);
    }
    // It is never freed, because not every driver can say when a context has gone.
    let function = crate::linux::keep_for_good(Box::new(Function::trusted(callback, user_data)));
    (relay as Pointer, std::ptr::from_ref(function).cast_mut().cast())
}

unsafe extern "C-unwind" fn relay(message: *const c_char, details: *const c_void, size: usize, data: *const c_void) {
    if IS_MUTED.get() {
        return;
    }
    let (function, details) =
        if data.is_null() { (details, Details::UserData) } else { (data, Details::Given(details, size)) };
    // SAFETY: the driver passes back the function that `relayed` leaked, with the arguments of an error callback.
    unsafe { (*function.cast::<Function>()).tell_error(message, details) }
}

/// The error callback of every persistent context.
///
/// # Safety
/// The arguments are those that the driver gave to the context's callback.
pub unsafe fn tell_user(serial: usize, message: *const c_char, details: Details) {
    if IS_MUTED.get() {
        return;
    }
    let listener = |shared: &mut shared::Shared| {
        shared.is_doubted = true;
        // The `user_data` of a user that has finished may be gone.
        shared.listener.filter(|_| !shared.is_free())
    };
    if let Some(function) = sheltered(|| shared::with_serial(serial, listener)).flatten().flatten() {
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
    if is_grave && shared::has_any() && managed::existing().is_ok() {
        shared::doubt_all();
    }
}
