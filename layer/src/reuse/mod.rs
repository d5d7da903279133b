//! `--reuse`: serves a program's own context creations and builds from the manager.
//!
//! It sits where a call would be forwarded, so hooks, the ledger and traces see what the program asked
//! and was told. Switching it off ends new service; what has been served goes on working.

mod callbacks;
mod contexts;
mod destructors;
mod errors;
mod kernels;
mod lease;
mod programs;
mod recording;
mod served;
mod shared;
mod sharing;

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clmem_ledger::{Holder, Ledger};
pub use clmem_report::settings::{REUSE_CONTEXTS, REUSE_PROGRAMS};

pub(crate) use contexts::is_shared;
pub(crate) use errors::note_failure;
pub(crate) use kernels::program_of;
pub(crate) use programs::{Specialize, is_building_twin, note_look_up};
pub(crate) use recording::build_info;
pub(crate) use sharing::shareable_properties;

use self::callbacks::Callback;
use self::errors::muted;
use crate::abi::{Pointer, Status};
use crate::dispatch::{Arguments, CallId, arguments};
use crate::routes::{Mode, Route};
use crate::{managed, process};

static WANTED: AtomicU32 = AtomicU32::new(0);
static HAS_BEEN_ON: AtomicBool = AtomicBool::new(false);

/// `what` is a sum of `REUSE_CONTEXTS` and `REUSE_PROGRAMS`.
pub fn switch(ledger: &Ledger, what: u32) {
    HAS_BEEN_ON.fetch_or(what != 0, Ordering::SeqCst);
    let before = WANTED.swap(what, Ordering::SeqCst);
    if before != what {
        ledger.add_to_counter("reuse.on", i64::from(what) - i64::from(before));
    }
}

/// For a new ledger. The child of a fork inherits its parent's switch.
pub(crate) fn start(ledger: &Ledger, setting: u32, is_forked: bool) {
    let inherited = WANTED.swap(0, Ordering::SeqCst);
    switch(ledger, if is_forked && HAS_BEEN_ON.load(Ordering::SeqCst) { inherited } else { setting });
}

/// After an internal fault nothing new is served.
pub(crate) fn is_on(what: u32) -> bool {
    WANTED.load(Ordering::Relaxed) & what != 0 && process::existing().is_some_and(|process| !process.is_stopped())
}

type Afterwards<R> = Box<dyn Fn(R, Status) -> Vec<Callback>>;

/// What becomes of one call. Handlers only plan, so that the program's call and its callbacks run outside
/// the panic boundary.
struct Plan<A: Arguments> {
    step: Step<A>,
    /// Gets the result and the status, and returns the program's callbacks that are due. What it holds is dropped
    /// only after they have run, so that no release of clmem's makes the driver call one inside the boundary.
    afterwards: Option<Afterwards<A::Result>>,
}

enum Step<A: Arguments> {
    Forward(A),
    /// The result, and the status for `errcode_ret`.
    Answer(A::Result, Status),
}

impl<A: Arguments> Plan<A> {
    fn forward(arguments: A) -> Self {
        Plan { step: Step::Forward(arguments), afterwards: None }
    }

    fn made(result: A::Result) -> Self {
        Plan { step: Step::Answer(result, opencl_sys::CL_SUCCESS), afterwards: None }
    }

    fn then(self, afterwards: impl Fn(A::Result, Status) -> Vec<Callback> + 'static) -> Self {
        Plan { afterwards: Some(Box::new(afterwards)), ..self }
    }
}

impl<A: Arguments<Result = Status>> Plan<A> {
    fn answer(status: Status) -> Self {
        Plan { step: Step::Answer(status, status), afterwards: None }
    }
}

/// A handler returns `None` to have the call forwarded as it is.
macro_rules! handlers {
    ($($call:ident => $handler:path,)*) => {
        /// These calls are hooked even while reuse is off, so that it can be switched on later.
        pub(crate) const fn concerns(call: CallId) -> bool {
            matches!(call, $(CallId::$call)|*)
        }

        /// # Safety
        /// The arguments are as OpenCL requires.
        unsafe fn plan<A: Arguments>(route: &'static Route, given: A) -> Option<Plan<A>> {
            let mut plan: Option<Plan<A>> = None;
            let (given, out) = (&given as &dyn Any, &mut plan as &mut dyn Any);
            $(if const { A::ID as usize == CallId::$call as usize } {
                // SAFETY: the caller's promise.
                *out.downcast_mut()? = unsafe { $handler(route, *given.downcast_ref::<arguments::$call>()?) };
            })*
            plan
        }
    };
}

handlers! {
    clCreateContext => contexts::create,
    clCreateContextFromType => contexts::create_from_type,
    clRetainContext => contexts::retain,
    clReleaseContext => contexts::release,
    clGetContextInfo => contexts::query,
    clSetContextDestructorCallback => destructors::register,
    clCreateCommandQueue => contexts::create_queue,
    clCreateCommandQueueWithProperties => contexts::create_queue,
    clCreateCommandQueueWithPropertiesKHR => contexts::create_queue,
    clReleaseCommandQueue => contexts::release_queue,
    clReleaseMemObject => destructors::release_member,
    clReleaseSampler => destructors::release_member,
    clReleaseEvent => destructors::release_member,
    clBuildProgram => programs::build,
    clCompileProgram => programs::compile,
    clLinkProgram => programs::link,
    clReleaseProgram => programs::release,
    clGetProgramInfo => programs::query,
    clGetProgramBuildInfo => programs::query_build,
    clCreateKernel => kernels::create,
    clCreateKernelsInProgram => kernels::create_all,
    clCloneKernel => kernels::clone,
    clRetainKernel => kernels::retain,
    clReleaseKernel => kernels::release,
    clGetKernelInfo => kernels::query,
    clGetKernelArgInfo => kernels::query_argument,
    clGetKernelWorkGroupInfo => kernels::query_work_group,
}

/// Makes the call on what lies beneath `route`, unless reuse has a part in it.
///
/// # Safety
/// The arguments are as OpenCL requires.
#[inline(always)]
pub(crate) unsafe fn forward<A: Arguments>(route: &'static Route, arguments: A) -> A::Result {
    // SAFETY: the caller's promise.
    unsafe {
        if const { concerns(A::ID) } && HAS_BEEN_ON.load(Ordering::Relaxed) {
            return divert(route, arguments);
        }
        if const { matches!(A::ID, CallId::clCreateContext | CallId::clCreateContextFromType) }
            && is_programs(route)
            && has_callback(&arguments)
        {
            errors::note_direct_callback();
        }
        arguments.forward(route)
    }
}

/// Whether the calls on this route are the program's own, and are not seen again further down.
fn is_programs(route: &Route) -> bool {
    matches!(route.mode(), Mode::Layer | Mode::Interposed) && route.holder() == Holder::Program
}

fn has_callback(request: &dyn Any) -> bool {
    let for_devices = request.downcast_ref().map(|call: &arguments::clCreateContext| call.callback);
    let for_type = request.downcast_ref().map(|call: &arguments::clCreateContextFromType| call.callback);
    for_devices.or(for_type).is_some_and(|callback| !callback.is_null())
}

#[cold]
#[inline(never)]
unsafe fn divert<A: Arguments>(route: &'static Route, arguments: A) -> A::Result {
    // In the child of a fork, a lock may be held by a thread that is gone.
    let takes_part = is_programs(route) && managed::existing().is_ok();
    let mut spare = 0_u32;
    // SAFETY: the caller's promise. `errcode_ret` is not null, and `spare` outlives every use of it.
    unsafe {
        let own = arguments.or_spare(&raw mut spare);
        let Some(Plan { step, afterwards }) = takes_part.then(|| muted(|| plan(route, own))).flatten().flatten() else {
            return arguments.forward(route);
        };
        let result = match step {
            Step::Forward(changed) => changed.forward(route),
            Step::Answer(result, status) => {
                own.status_out().inspect(|out| out.write(status));
                result
            }
        };
        if let Some(afterwards) = afterwards {
            let status = own.status_out().map_or(crate::abi::Outcome::status(result), |out| *out);
            muted(|| afterwards(result, status)).into_iter().flatten().for_each(|callback| callback.call());
            muted(|| drop(afterwards));
        }
        result
    }
}

/// The last three arguments of a `clGet*Info` call.
#[derive(Clone, Copy)]
struct Reply(usize, Pointer, Pointer);

impl Reply {
    /// # Safety
    /// The pointers are null or as OpenCL requires.
    unsafe fn give(self, bytes: &[u8]) -> Status {
        let Reply(room, value, size) = self;
        if !value.is_null() && room < bytes.len() {
            return opencl_sys::CL_INVALID_VALUE;
        }
        // SAFETY: the caller's promise, and the room has been checked.
        unsafe {
            if !value.is_null() {
                value.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
            if !size.is_null() {
                size.cast::<usize>().write_unaligned(bytes.len());
            }
        }
        opencl_sys::CL_SUCCESS
    }
}

fn count(counter: &str, amount: i64) {
    process::existing().inspect(|process| process.ledger.add_to_counter(counter, amount));
}

fn count_saving(saved: Duration) {
    count("reuse.saved_ns", saved.as_nanos() as i64);
}

/// No lock of this module is held across a driver call or a callback, so nothing may be released under one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// As for the manager's `Handle::new`.
unsafe fn for_manager(handle: u64) -> clmem_manager::raw::Handle {
    // SAFETY: the caller's promise.
    unsafe { clmem_manager::raw::Handle::new(handle as Pointer) }
}

fn from_manager<const KIND: usize>(handle: clmem_manager::raw::Handle) -> crate::abi::Handle<KIND> {
    crate::abi::Handle(handle.raw() as u64)
}
