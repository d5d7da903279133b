//! The routes through which the manager calls OpenCL, so that the ledger knows what it keeps.

use clmem_os::stack::calling_module;
use clmem_runtime::copies;

use crate::cl::{Mode, Route};
use crate::loaders::{layer_beneath, route_for};

/// The manager's routes, which lead to a loader, or `None` if there is no loader. This starts the loader, so it must not
/// be called from within that start.
pub(super) fn open_routes() -> Option<[&'static Route; 2]> {
    let routes = Route::of_manager();
    // The routes are empty again if their loader has been unloaded.
    if !routes.iter().all(|route| route.is_filled()) {
        let loader = route_for(calling_module().as_ref())?;
        let (beneath, mode) = match layer_beneath(loader) {
            Some(layer) => (layer, Mode::Layer),
            None if copies::is_interposing() => (loader, Mode::Interposed),
            // While clmem is not attached, the caller's releases go unseen, and every handle would look leaked.
            None => (loader, Mode::Passing),
        };
        routes.iter().for_each(|route| route.fill(mode, |call| beneath.next(call)));
    }
    Some(routes)
}

/// Call it when clmem attaches to a process whose manager may be in use already.
pub(crate) fn start_counting() {
    for route in Route::of_manager().iter().filter(|route| route.is_filled() && route.mode() == Mode::Passing) {
        route.set_mode(Mode::Interposed);
    }
}
