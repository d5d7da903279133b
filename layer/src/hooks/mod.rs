//! What clmem does before and after each call. The table in `calls` says which hook a call has.

mod builds;
mod call;
mod check;
mod commands;
mod contexts;
mod failures;
mod kernels;
mod look_up;
mod memory;
mod objects;
mod programs;
mod reclaimed;
mod watches;

pub(crate) use builds::*;
pub(crate) use call::Call;
pub(crate) use check::*;
pub(crate) use commands::*;
pub(crate) use contexts::*;
pub(crate) use kernels::*;
pub(crate) use look_up::*;
pub(crate) use memory::*;
pub(crate) use objects::*;
pub(crate) use programs::*;
pub(crate) use reclaimed::Reclaimed;
pub(crate) use watches::Watchable;

use crate::abi::{Status, Value};

pub(crate) type Values<'a> = &'a [(&'static str, Value)];

/// A hook is made from a call's arguments, and both of its methods may trust them as the driver would.
pub(crate) trait Hook<R> {
    /// False if the call can go straight to the driver while calls are not inspected.
    const ALWAYS: bool = true;
    /// True if the hook deals with released handles itself.
    const CHECKS_HANDLES: bool = false;

    /// False if the hook does little more than tell the ledger, and so fits on the smallest stack.
    const NEEDS_ROOM: bool = true;

    /// An error refuses the call: the driver never sees it.
    ///
    /// # Safety
    /// The arguments are as OpenCL requires.
    #[inline]
    unsafe fn before(&mut self, _call: &Call) -> Result<(), Status> {
        Ok(())
    }

    /// Changes what the driver is given: the call's struct in `dispatch::arguments`.
    #[inline(always)]
    fn amend(&self, _call: &Call, _arguments: &mut dyn std::any::Any) {}

    /// # Safety
    /// As for `before`, and `result` is the driver's answer.
    #[inline]
    unsafe fn after(&mut self, _call: &Call, _result: &mut R, _status: Status) {}
}

/// For a call that changes nothing that clmem counts.
pub(crate) struct Pass;

impl<R> Hook<R> for Pass {
    const ALWAYS: bool = false;
    const NEEDS_ROOM: bool = false;
}

/// For a call that is followed only because it can run out of memory.
pub(crate) struct MayFail;

impl<R> Hook<R> for MayFail {
    const NEEDS_ROOM: bool = false;
}

/// `clGetPlatformIDs`, with which an interposed route finds out whether the layer lies beneath it.
pub(crate) struct FirstContact;

impl Hook<Status> for FirstContact {}

/// The slow path before a hook, for the options that look at every call.
///
/// # Safety
/// The arguments are as OpenCL requires.
#[inline(never)]
pub(crate) unsafe fn inspect(call: &Call, arguments: Values, hook_checks_handles: bool) -> Result<(), Status> {
    assert!(call.process.injected_fault != Some(call.id), "injected fault");
    if call.process.reclaimed.has_any() {
        // SAFETY: OpenCL requires each list to be as long as its count says.
        unsafe { reclaimed::refuse(call, arguments) }?;
    }
    if call.is_checked() && !hook_checks_handles {
        // SAFETY: the caller's promise.
        unsafe { check::handles(call, arguments) }?;
    }
    Ok(())
}

/// The slow path after a hook: for a call that failed, or for every call while they are inspected.
///
/// # Safety
/// As for `inspect`, and `status` is the driver's answer.
#[inline(never)]
pub(crate) unsafe fn review(call: &Call, arguments: Values, status: Status) {
    if status != opencl_sys::CL_SUCCESS {
        crate::reuse::note_failure(status);
        failures::review(call, arguments, status);
    } else if call.is_checked() {
        // SAFETY: the caller's promise.
        unsafe { check::note_query_result(call, arguments) };
    }
}
