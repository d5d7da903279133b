//! The functions that loaders and programs call. Each wraps its arguments as a request, and hands that to the pipeline.

use super::{interpose, start};
use crate::account::Account;
use crate::call::Call;
use crate::cl::*;

macro_rules! derive_entry_points {
    ($($section:ident {$(
        $name:ident($($argument:ident: $type:ty $([$length:expr])?),*) -> $result:ty => $hooking:ident: $operation:expr;
    )*})*) => {
        $($(
            /// # Safety
            /// The arguments are as OpenCL requires.
            #[allow(non_snake_case, reason = "OpenCL's own name")]
            #[inline]
            pub unsafe extern "C-unwind" fn $name<const ROUTE: usize>($($argument: $type),*) -> $result {
                /// The entry points of all routes share this. The route comes last, so that most of them can jump here.
                #[inline(never)]
                unsafe extern "C-unwind" fn on_route($($argument: $type,)* route: &'static Route) -> $result {
                    // SAFETY: these are the program's arguments, and the request ends with its call.
                    enter(unsafe { arguments::$name::new($($argument),*) }, route)
                }
                let route = if ROUTE == EXPORTED { interpose::usual_route(CallId::$name) } else { Some(Route::numbered(ROUTE)) };
                // SAFETY: these are the program's arguments, and the request ends with its call.
                unsafe {
                    match route {
                        Some(route) if ROUTE == EXPORTED && route.mode() == Mode::Passing => {
                            arguments::$name::new($($argument),*).pass(route)
                        }
                        Some(route) if is_idle(CallId::$name, route) => forward(arguments::$name::new($($argument),*), route),
                        Some(route) => on_route($($argument,)* route),
                        None => enter_unrouted(arguments::$name::new($($argument),*)),
                    }
                }
            }
        )*)*

        /// The address of a call's entry point for the route that has this number.
        pub(super) fn address<const ROUTE: usize>(call: CallId) -> usize {
            match call { $($(CallId::$name => $name::<ROUTE> as *const () as usize,)*)* }
        }
    };
}

crate::opencl_calls!(derive_entry_points);

/// The address of a route's entry point for a call.
pub(super) fn entry_point(route: &Route, call: CallId) -> usize {
    macro_rules! by_number {
        ($($number:literal)*) => {
            match route.number() {
                $($number => address::<$number>(call),)*
                _ => 0,
            }
        };
    }
    by_number!(0 1 2 3 4 5 6 7 8 9 10 11 12 13)
}

/// Whether no stage has anything to do for this call on this route, unless it fails.
#[inline(always)]
fn is_idle(call: CallId, route: &Route) -> bool {
    let has_reused =
        || start::existing().is_none_or(|pipeline| pipeline.state.process.switches.reuse_setting().is_some());
    match call.hooking() {
        Hooking::Always => false,
        Hooking::ForReuse => route.is_fast() && !has_reused() && !alias::may_exist(),
        Hooking::IfInspected => route.is_fast(),
    }
}

/// Forwards a call that is idle, and counts it if it fails. This is inlined, because a driver answers some in 10 ns.
#[inline(always)]
fn forward<A: Arguments>(arguments: A, route: &'static Route) -> A::Result {
    let outcome = arguments.forward(route);
    Account::after_idle(&arguments.operation(), outcome);
    if outcome.is_success() { A::Result::of(outcome) } else { count_failure(&arguments, route, outcome.status) }
}

/// Takes the fast path if the route's is open and the call needs only counting.
#[inline(always)]
fn enter<A: Arguments>(arguments: A, route: &'static Route) -> A::Result {
    let operation = arguments.operation();
    if operation.is_frequent()
        && route.is_fast()
        && !alias::may_exist()
        && let Some(pipeline) = start::existing()
        && let call = (Call { id: A::ID, route, state: pipeline.state, is_fast: true })
        && pipeline.needs_only_counting(call, &operation)
    {
        return arguments.as_request(|request| pipeline.count::<true>(call, request));
    }
    enter_slowly(arguments, route)
}

#[cold]
#[inline(never)]
fn count_failure<A: Arguments>(arguments: &A, route: &'static Route, status: Status) -> A::Result {
    if let Some(pipeline) = start::existing() {
        let call = Call { id: A::ID, route, state: pipeline.state, is_fast: true };
        pipeline.failed(call, arguments, status.outcome());
    }
    A::Result::of(status.outcome())
}

#[inline(never)]
fn enter_slowly<A: Arguments>(mut arguments: A, route: &'static Route) -> A::Result {
    if route.mode() == Mode::Passing {
        return arguments.pass(route);
    }
    match start::for_call(A::ID, route, entry_point) {
        Some(pipeline) => {
            let call = Call { id: A::ID, route, state: pipeline.state, is_fast: false };
            arguments.as_request(|request| pipeline.run(call, request))
        }
        None => {
            // On a route that only passes calls on, an alias is left to the one that counts them.
            route.is_counted().then(|| arguments.use_real_context());
            arguments.pass(route)
        }
    }
}

/// For an exported call whose route takes a search to find.
#[cold]
#[inline(never)]
fn enter_unrouted<A: Arguments>(arguments: A) -> A::Result {
    enter_slowly(arguments, interpose::choose_route(A::ID, &arguments))
}
