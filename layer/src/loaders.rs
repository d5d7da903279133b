//! Finds the OpenCL loader to which a call should go, and learns whether clmem is a layer of that loader.

use std::cell::Cell;
use std::ffi::CStr;

use clmem_os::modules::{Library, Module, Role, before_unmapping};
use clmem_runtime::copies::primary;
use clmem_runtime::sync::StaticRef;

use crate::cl::{CallId, Mode, Route};

/// Every loader, driver and interposer has this function, and its address tells them apart.
const LANDMARK: &CStr = c"clGetPlatformIDs";

/// A route's key is its module's address, with one of these in the low bits. The key of a chain of layers is odd.
const THROUGH_INTERPOSERS: usize = 2;
const STRAIGHT: usize = 4;
const KEY_OF_PRIMARY: usize = 1;

/// The route for exported calls that take a handle. Any loader will do for those, because a handle leads to its driver.
pub(crate) static USUAL_ROUTE: StaticRef<Route> = StaticRef::empty();
/// The route to a loader of the global scope. Every caller is bound to that one, whichever it was linked with.
pub(crate) static GLOBAL_ROUTE: StaticRef<Route> = StaticRef::empty();

/// The route to what `caller` would have reached without clmem.
pub(crate) fn route_for(caller: Option<&Module>) -> Option<&'static Route> {
    if let Some(primary) = primary() {
        return Route::for_loader(KEY_OF_PRIMARY, Mode::Passing, |call| primary.symbol(call.c_name()).unwrap_or(0));
    }
    let provider = |address: usize| Module::containing(address).filter(|module| module.role != Role::Clmem);
    let global = Library::NEXT.symbol(LANDMARK).and_then(provider);
    let module = (global.clone())
        .or_else(|| Library::hold(caller?, |library| library.symbol(LANDMARK))?.and_then(provider))
        .or_else(|| Module::with_role(Role::Loader).into_iter().next())
        .or_else(|| Library::system_loader()?.symbol(LANDMARK).and_then(provider))?;
    // Libraries that were preloaded after this one come first, whichever functions they have.
    let interposed =
        |call: CallId| Library::NEXT.symbol(call.c_name()).filter(|&function| provider(function).is_some());
    let route = open_route(&module, THROUGH_INTERPOSERS, interposed)?;
    global.inspect(|_| GLOBAL_ROUTE.set_if_empty(route));
    Some(route)
}

/// The route straight into one loader.
pub(crate) fn route_into(loader: &Module) -> Option<&'static Route> {
    open_route(loader, STRAIGHT, |_| None)
}

fn open_route(module: &Module, way: usize, preferred: impl Fn(CallId) -> Option<usize>) -> Option<&'static Route> {
    let library = Library::pin(module)?;
    let next = |call: CallId| preferred(call).or_else(|| library.symbol(call.c_name())).unwrap_or(0);
    if !Route::exists(module.base | way) {
        close_routes_at_unload(module);
    }
    Route::for_loader(module.base | way, Mode::Undecided, next)
}

/// Pinning a loader comes too late if clmem first meets it in a plugin's destructor. The loader then goes with the
/// plugin, and the routes into it must not outlive it.
pub(crate) fn close_routes_at_unload(module: &Module) {
    let span = module.span();
    if !module.is_permanent() {
        before_unmapping(module, move || {
            USUAL_ROUTE.clear();
            GLOBAL_ROUTE.clear();
            Route::close_all_into(&span);
        });
    }
}

#[derive(Clone, Copy)]
enum Probe {
    Idle,
    /// This thread is asking a loader whether clmem's layer is in its chain.
    Asking,
    Answered(&'static Route),
}

thread_local!(static PROBE: Cell<Probe> = const { Cell::new(Probe::Idle) });

/// Makes one call down the route, and returns the route of clmem's layer if the call reached that.
pub(crate) fn layer_beneath(route: &'static Route) -> Option<&'static Route> {
    PROBE.set(Probe::Asking);
    let _ = route.driver().count_platforms();
    if let Probe::Answered(layer) = PROBE.replace(Probe::Idle) { Some(layer) } else { None }
}

/// True inside `layer_beneath`. That call starts the loader and its drivers, whose own calls are not the program's.
pub(crate) fn is_probing() -> bool {
    !matches!(PROBE.get(), Probe::Idle)
}

/// Notes that the call of `layer_beneath` has come in on this route.
pub(crate) fn answer_probe(route: &'static Route) {
    if route.mode() == Mode::Layer && matches!(PROBE.get(), Probe::Asking) {
        PROBE.set(Probe::Answered(route));
    }
}
