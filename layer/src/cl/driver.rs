//! Leads the calls that clmem makes itself along a route.

use std::cell::Cell;
use std::ffi::c_void;

use clmem_opencl::{CallError, CallResult, DriverFunction, FunctionSource};
pub use clmem_opencl::{Driver, LinkError, Owned};
use opencl_sys::CL_INVALID_CONTEXT;

use super::operation::Allocation;
use super::route::{CallId, EntryPoints, Route};
use super::types::*;
use super::value::Replacement;

macro_rules! derive_source {
    ($($section:ident { $($name:ident)* })*) => {
        // SAFETY: for each call, a route holds 0 or the function of that name.
        unsafe impl FunctionSource for Route {
            fn address(&self, function: DriverFunction) -> usize {
                self.next(match function { $($(DriverFunction::$name => CallId::$name,)*)* })
            }
        }
    };
}

clmem_opencl::driver_functions!(derive_source);

impl Route {
    /// Its calls go straight beneath this route, so they are neither counted nor traced.
    pub fn driver(&'static self) -> Driver {
        Driver::new(self.for_own_calls())
    }
}

/// Makes calls that enter the pipeline, as if the program had made them. Only one thread at a time may use one.
pub struct CountedCalls(&'static Route);

impl CountedCalls {
    pub fn on(route: &Route, entry_points: EntryPoints) -> CountedCalls {
        CountedCalls(route.above(entry_points))
    }

    pub fn driver(&self) -> Driver {
        Driver::new(self.0)
    }

    /// Gives `driver` an extension function of the platform, or takes it away if there is no platform.
    pub fn load_extension(&self, platform: Option<Platform>, call: CallId) {
        self.0.set_next(call, platform.map_or(0, |platform| self.driver().extension_address(platform, call.c_name())));
    }
}

/// A place for the event of a command for which the program wants none. It must stay where it is until the call returns.
#[derive(Default)]
pub struct OwnEvent(Cell<*mut c_void>);

impl OwnEvent {
    /// `None` if the program has given a place of its own.
    pub fn stand_in_for(&self, programs: Out<Event>) -> Option<Replacement> {
        programs.0.is_null().then(|| Replacement::Event(Out(self.0.as_ptr().cast())))
    }

    pub fn take(&self, driver: Driver) -> Option<Owned<Event>> {
        // SAFETY: it is null, or an event that the driver has written here and nobody has released.
        Some(driver.adopt(unsafe { Event::new(self.0.take()) }.non_null()?))
    }
}

impl Allocation {
    /// Gives an idle buffer of this size what the call asks to be copied. Its context has one device.
    pub fn write_contents_to(&self, driver: Driver, buffer: Mem) -> CallResult {
        let device = driver.devices_of_context(self.context).first().copied();
        let device = device.ok_or(CallError { call: "clGetContextInfo", status: CL_INVALID_CONTEXT })?;
        driver.write(self.context, device, buffer, &List { start: self.contents.0.cast(), length: self.bytes as usize })
    }
}
