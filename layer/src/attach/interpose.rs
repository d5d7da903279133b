//! Standing in for a loader's symbols: choosing the route of an exported call.

use clmem_os::modules::{Module, Role};
use clmem_os::stack::calling_module;
use clmem_runtime::boundary::guarded_heavy;

use super::vendor;
use crate::cl::{CallId, Operation, Request, Route};
use crate::loaders::{GLOBAL_ROUTE, USUAL_ROUTE, route_for, route_into};

/// The route for an exported call, if it takes no search to tell.
#[inline(always)]
pub fn usual_route(call: CallId) -> Option<&'static Route> {
    let route = match call {
        // Each loader has its own list of vendors, so these calls go to the one that their caller is bound to.
        CallId::clGetPlatformIDs | CallId::clCreateContextFromType => GLOBAL_ROUTE.get(),
        // Its caller may be a loader that takes clmem for a driver.
        CallId::clGetExtensionFunctionAddress => None,
        _ => USUAL_ROUTE.get(),
    };
    route.filter(|route| route.next(call) != 0)
}

#[cold]
#[inline(never)]
pub fn choose_route(call: CallId, request: &dyn Request) -> &'static Route {
    let choose = || {
        let caller = calling_module();
        if let (CallId::clGetExtensionFunctionAddress, Operation::LookUp(name)) = (call, request.operation())
            && caller.as_ref().is_some_and(|caller| vendor::is_asked_as_driver(caller, &name.lossy()))
        {
            return None;
        }
        let route = route_for(caller.as_ref())?;
        USUAL_ROUTE.set_if_empty(route);
        let has_function = |route: &&Route| route.next(call) != 0;
        let other_loader = || Module::with_role(Role::Loader).iter().filter_map(route_into).find(has_function);
        Some(route).filter(has_function).or_else(other_loader)
    };
    guarded_heavy(choose).flatten().unwrap_or(Route::dead_end())
}
