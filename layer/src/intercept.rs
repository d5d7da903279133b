//! The one path of a call through its hook and on to the driver.

use std::mem::ManuallyDrop;

use crate::abi::{Argument, Outcome};
use crate::boundary::{guarded, sheltered};
use crate::dispatch::{Arguments, CallId};
use crate::hooks::{self, Call, Hook};
use crate::routes::{Mode, Route};
use crate::stack::with_room;
use crate::{reuse, trace};

/// Runs one call through its hook. Every hook is run from here, so none can skip the panic boundary.
///
/// The driver is called outside the boundary: an exception from the host's own callback passes through,
/// as it would without clmem, and the call is forwarded exactly once whatever a hook does.
///
/// # Safety
/// The arguments are as OpenCL requires.
#[inline(always)]
pub(crate) unsafe fn intercept<A: Arguments, H: Hook<A::Result>>(
    call: Call,
    arguments: A,
    hook: impl FnOnce(A) -> H,
) -> A::Result {
    let route = call.route;
    let mut spare = 0_u32;
    let mut arguments = arguments.or_spare(&raw mut spare);
    let mut hook = hook(arguments);
    // Never dropped here, so that a call that is not traced has nothing to check.
    let mut traced = ManuallyDrop::new(None);

    // SAFETY: the caller's promise, which is all that hooks ask. `errcode_ret` is not null any more.
    unsafe {
        let verdict = guarded(|| {
            if call.is_inspected() {
                let (call, arguments) = (call.copy(), arguments);
                with_room(|| {
                    traced = ManuallyDrop::new(trace::enter(&call, arguments.values().as_ref()));
                    hooks::inspect(&call, arguments.values().as_ref(), H::CHECKS_HANDLES)
                })?;
            }
            if H::NEEDS_ROOM { with_room(|| hook.before(&call)) } else { hook.before(&call) }?;
            hook.amend(&call, &mut arguments);
            Ok(())
        });
        let mut result = match verdict {
            Some(Err(status)) => {
                let (call, traced) = (call.copy(), traced.take());
                sheltered(move || trace::leave(&call, traced, arguments.values().as_ref(), None, status));
                return arguments.refuse(status);
            }
            Some(Ok(())) => reuse::forward(route, arguments),
            None => return reuse::forward(route, arguments),
        };
        let status = arguments.status_out().map_or(result.status(), |out| *out);
        guarded(|| {
            if H::NEEDS_ROOM {
                with_room(|| hook.after(&call, &mut result, status));
            } else {
                hook.after(&call, &mut result, status);
            }
            if call.is_inspected() || status != opencl_sys::CL_SUCCESS {
                let (call, traced, result) = (call.copy(), traced.take(), result.value());
                with_room(move || {
                    trace::leave(&call, traced, arguments.values().as_ref(), Some(result), status);
                    hooks::review(&call, arguments.values().as_ref(), status);
                });
            }
        });
        result
    }
}

/// The path of a call whose route is not plain, or not known yet.
///
/// # Safety
/// As for `intercept`.
#[inline(always)]
pub(crate) unsafe fn intercept_any<A: Arguments, H: Hook<A::Result>>(
    route: &'static Route,
    arguments: A,
    hook: fn(A) -> H,
) -> A::Result {
    // SAFETY: the caller's promise.
    unsafe {
        match Call::begin(A::ID, route, H::ALWAYS) {
            Some(call) => intercept(call, arguments, hook),
            None => reuse::forward(route, arguments),
        }
    }
}

/// Whether an exported symbol has nothing to do but jump to the next function.
#[inline(always)]
pub(crate) fn is_bystander(route: &Route, call: CallId) -> bool {
    route.mode() == Mode::Passing || (!call.is_always_hooked() && !reuse::concerns(call) && route.plain().is_some())
}
