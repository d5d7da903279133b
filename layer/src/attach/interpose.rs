//! Standing in for a loader's symbols, and stepping aside where that loader has the layer too.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::{primary, vendor};
use crate::abi::Value;
use crate::boundary::sheltered;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::linux::{Library, Module, Role};
use crate::routes::{Mode, Route};
use crate::stack::{calling_module, with_room};
use crate::thread::{self, Probe};

/// Every loader, driver and stand-in has this function, and its address tells them apart.
const LANDMARK: &CStr = c"clGetPlatformIDs";

/// The route for exported calls that take a handle. Any loader will do: the handle leads to its driver.
static USUAL: AtomicPtr<Route> = AtomicPtr::new(null_mut());

/// The route for an exported call, if it takes no search to tell.
#[inline(always)]
pub fn usual_route(call: CallId) -> Option<&'static Route> {
    // Each loader has its own list of vendors, so these calls go to the one that their caller was linked with.
    let depends_on_loader = matches!(
        call,
        CallId::clGetPlatformIDs | CallId::clCreateContextFromType | CallId::clGetExtensionFunctionAddress
    );
    // SAFETY: null, or one of the static routes.
    unsafe { USUAL.load(Ordering::Acquire).as_ref() }.filter(|route| !depends_on_loader && route.next(call) != 0)
}

#[cold]
#[inline(never)]
pub fn choose_route(call: CallId, first_argument: Option<Value>) -> &'static Route {
    let choose = || {
        let caller = calling_module();
        if let (CallId::clGetExtensionFunctionAddress, Some(Value::Text(name)), Some(caller)) = (call, first_argument, &caller)
            // SAFETY: null or a C string, and the caller is on this thread's stack.
            && unsafe { vendor::answers(caller, name) }
        {
            return None;
        }
        let route = route_for(caller.as_ref())?;
        let _ = USUAL.compare_exchange(
            null_mut(),
            std::ptr::from_ref(route).cast_mut(),
            Ordering::AcqRel,
            Ordering::Acquire,
        );
        let other_loaders =
            || Module::with_role(Role::Loader).iter().filter_map(route_into).find(|route| route.next(call) != 0);
        if route.next(call) != 0 { Some(route) } else { other_loaders() }
    };
    sheltered(choose).flatten().unwrap_or(Route::dead_end())
}

/// The route to what `caller` would have reached without clmem.
pub(super) fn route_for(caller: Option<&Module>) -> Option<&'static Route> {
    if let Some(primary) = primary() {
        return Route::for_loader(1, Mode::Passing, |call| primary.symbol(call.c_name()).unwrap_or(0));
    }
    let provider = |address: usize| Module::containing(address).filter(|module| module.role != Role::Clmem);
    let loaders = || Module::with_role(Role::Loader);
    let module = (Library::NEXT.symbol(LANDMARK).and_then(provider))
        .or_else(|| Library::symbol_seen_by(caller?, LANDMARK).and_then(provider))
        .or_else(|| loaders().into_iter().next())
        .or_else(|| Library::system_loader()?.symbol(LANDMARK).and_then(provider))?;
    // Libraries that were preloaded after this one come first, whichever functions they have.
    open_route(&module, 2, |call| Library::NEXT.symbol(call.c_name()).filter(|&function| provider(function).is_some()))
}

/// The route straight into one loader.
fn route_into(loader: &Module) -> Option<&'static Route> {
    open_route(loader, 4, |_| None)
}

/// `variant` keeps the two kinds of route into one module apart.
fn open_route(module: &Module, variant: usize, preferred: impl Fn(CallId) -> Option<usize>) -> Option<&'static Route> {
    let library = Library::pin(module)?;
    let next = |call: CallId| preferred(call).or_else(|| library.symbol(call.c_name())).unwrap_or(0);
    if !Route::exists(module.base | variant) {
        // SAFETY: it is pinned, or else this thread's own `dlclose` unloads it after this call.
        unsafe { close_routes_at_unload(module) };
    }
    Route::for_loader(module.base | variant, Mode::Undecided, next)
}

/// A pin comes too late if clmem first meets a loader in a plugin's destructor, and the loader goes with the plugin.
/// The routes into it must not outlive it then.
///
/// # Safety
/// The module stays loaded during this call.
pub(super) unsafe fn close_routes_at_unload(module: &Module) {
    let span = module.span();
    let close = move || {
        USUAL.store(null_mut(), Ordering::Release);
        Route::close_all_into(&span);
    };
    if !module.is_permanent() {
        // SAFETY: the caller keeps the module loaded.
        unsafe { module.before_unmapping(close) };
    }
}

/// What `dlsym` should give `caller` for `name`, if that is a loader's function.
pub fn stand_in_for(name: &CStr, caller: usize, look_up: impl FnOnce() -> Option<usize>) -> Option<usize> {
    let call = CallId::named(name.to_bytes()).filter(|call| call.is_core() && primary().is_none())?;
    with_room(|| stand_in(call, name, caller, look_up))
}

fn stand_in(call: CallId, name: &CStr, caller: usize, look_up: impl FnOnce() -> Option<usize>) -> Option<usize> {
    let caller = Module::containing(caller);
    // A loader that looks into a driver, or an interposer beneath the exports, has to get the real thing.
    let is_beneath = |caller: &Module| Library::NEXT.symbol(name).is_some_and(|function| caller.contains(function));
    if caller.is_some_and(|caller| caller.role != Role::Other || is_beneath(&caller)) {
        return None;
    }
    let function = look_up()?;
    let route = route_into(&Module::containing(function).filter(|module| module.role == Role::Loader)?)?;
    (route.next(call) == function).then(|| route.entry(call))
}

/// Makes one call down the route, and returns the route of clmem's layer if the call reached it.
pub(super) fn layer_beneath(route: &'static Route) -> Option<&'static Route> {
    let probe = &thread::current().probe;
    probe.set(Probe::Asking);
    let mut count = 0_u32;
    // SAFETY: a valid request for the number of platforms.
    unsafe {
        arguments::clGetPlatformIDs { num_entries: 0, platforms: null_mut(), num_platforms: (&raw mut count).cast() }
            .forward(route)
    };
    if let Probe::Answered(layer) = probe.replace(Probe::Idle) { Some(layer) } else { None }
}

/// Settles whether an interposed route counts its calls or leaves them to the layer.
pub fn decide(route: &'static Route) {
    // A driver may call the loader while that is starting up. Such calls are not the program's.
    if matches!(thread::current().probe.get(), Probe::Idle) {
        route.set_mode(if layer_beneath(route).is_some() { Mode::Passing } else { Mode::Interposed });
    }
}

#[inline(never)]
pub fn answer_probe(layer: &'static Route) {
    let probe = &thread::current().probe;
    if matches!(probe.get(), Probe::Asking) {
        probe.set(Probe::Answered(layer));
    }
}
