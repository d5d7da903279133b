//! The programs that have a twin, for as long as the program holds them or their kernels.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use clmem_manager::raw::Built;
use opencl_sys::*;

use super::recording::Recording;
use super::{count, from_manager, lock};
use crate::abi::*;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::routes::Route;

static SERVED: Mutex<BTreeMap<u64, Arc<Served>>> = Mutex::new(BTreeMap::new());
/// Every twin that may still exist, by its address, with its context.
static TWINS: Mutex<BTreeMap<u64, (Context, Weak<Built>)>> = Mutex::new(BTreeMap::new());

/// A program that has a twin. It holds one reference to the program, on behalf of the twin's kernels.
pub struct Served {
    pub program: Program,
    route: &'static Route,
    twin: Arc<Built>,
    devices: Vec<u64>,
    options: Option<CString>,
    pub kernels_made: AtomicU64,
    pub kernels_released: AtomicU64,
}

impl Drop for Served {
    fn drop(&mut self) {
        // SAFETY: this is the reference that `enter` was given.
        unsafe { arguments::clReleaseProgram { program: self.program }.forward(self.route) };
    }
}

impl Served {
    /// # Safety
    /// The caller has taken a reference to the program, and gives it up.
    pub unsafe fn enter(
        route: &'static Route,
        program: Program,
        twin: Arc<Built>,
        devices: Vec<u64>,
        options: Option<CString>,
    ) {
        let (kernels_made, kernels_released) = Default::default();
        let served = Served { program, route, twin, devices, options, kernels_made, kernels_released };
        let rival = lock(&SERVED).insert(program.0, Arc::new(served));
        drop(rival);
    }

    pub fn all() -> Vec<Arc<Served>> {
        lock(&SERVED).values().cloned().collect()
    }

    pub fn find(program: Program) -> Option<Arc<Served>> {
        lock(&SERVED).get(&program.0).cloned()
    }

    pub fn twin(&self) -> Program {
        from_manager(self.twin.program())
    }

    pub fn built(&self) -> &Built {
        &self.twin
    }

    pub fn recording(&self) -> Recording<'_> {
        Recording(self.twin.metadata())
    }

    /// Where a device stands among the program's.
    pub fn place_of(&self, device: Device) -> Option<u32> {
        self.devices.iter().position(|&own| own == device.0).map(|place| place as u32)
    }

    pub fn has_one_device(&self) -> bool {
        self.devices.len() == 1
    }

    pub fn kernels(&self) -> u64 {
        let released = self.kernels_released.load(SeqCst);
        self.kernels_made.load(SeqCst) - released
    }

    /// The program's own references to its handle.
    pub fn references(&self) -> u32 {
        // SAFETY: `self` holds the program.
        let driver = unsafe { Driver::beneath(self.route) };
        let all = driver.number::<u32>(CallId::clGetProgramInfo, self.program.0, CL_PROGRAM_REFERENCE_COUNT);
        all.map_or(1, |all| (all as u32).saturating_sub(1))
    }

    /// The caller's `Arc` outlives the map's, so nothing is released under the lock.
    fn forget(self: &Arc<Self>) {
        lock(&SERVED).remove(&self.program.0);
    }

    /// Another thread may trade a reference for a kernel meanwhile, which `kernels_made` gives away.
    pub fn forget_if_unused(self: &Arc<Self>) {
        let made = self.kernels_made.load(SeqCst);
        if self.kernels() == 0 && self.references() == 0 && self.kernels_made.load(SeqCst) == made {
            self.forget();
        }
    }

    /// Whether the driver builds a program that has kernels, against the specification. Oclgrind does.
    pub fn can_be_rebuilt_under_kernels(&self) -> bool {
        static ANSWERS: Mutex<BTreeMap<u64, bool>> = Mutex::new(BTreeMap::new());
        let known = lock(&ANSWERS).get(&self.devices[0]).copied();
        known.unwrap_or_else(|| {
            let answer = self.try_rebuild_under_a_kernel();
            lock(&ANSWERS).insert(self.devices[0], answer);
            answer
        })
    }

    /// With another program, because only the twin has this one's kernels.
    fn try_rebuild_under_a_kernel(&self) -> bool {
        let (route, errcode_ret) = (self.route, StatusOut(null_mut()));
        let mut source = c"kernel void trial(global int *x) {}".as_ptr();
        // SAFETY: `self` holds the program and so its context. The requests are valid, and what they make is released.
        unsafe {
            let context =
                Driver::beneath(route).number::<u64>(CallId::clGetProgramInfo, self.program.0, CL_PROGRAM_CONTEXT);
            let (context, strings) = (Handle(context.unwrap_or(0)), (&raw mut source).cast());
            let create =
                arguments::clCreateProgramWithSource { context, count: 1, strings, lengths: null(), errcode_ret };
            let Some(program) = Some(create.forward(route)).filter(|program| program.0 != 0) else { return false };
            build(route, program, None);
            let kernel =
                arguments::clCreateKernel { program, kernel_name: Text(c"trial".as_ptr()), errcode_ret }.forward(route);
            let is_allowed = kernel.0 != 0 && build(route, program, None) == CL_SUCCESS;
            if kernel.0 != 0 {
                arguments::clReleaseKernel { kernel }.forward(route);
            }
            arguments::clReleaseProgram { program }.forward(route);
            is_allowed
        }
    }

    /// Does the build that was skipped, after which the driver knows all that the program thinks it does.
    pub fn build_for_real(self: Arc<Self>) {
        // SAFETY: `self` holds the program.
        unsafe { build(self.route, self.program, self.options.as_deref()) };
        self.forget();
        count("reuse.programs.built_later", 1);
    }
}

/// # Safety
/// The program is live.
unsafe fn build(route: &Route, program: Program, options: Option<&CStr>) -> Status {
    let (options, callback, user_data) = (Text(options.map_or(null(), CStr::as_ptr)), null_mut(), null_mut());
    let call =
        arguments::clBuildProgram { program, num_devices: 0, devices: List(null()), options, callback, user_data };
    // SAFETY: the caller's promise.
    unsafe { call.forward(route) }
}

/// How many programs of clmem's own a context has.
pub(super) fn twins_in(context: Context) -> u32 {
    lock(&TWINS).values().filter(|(home, twin)| *home == context && twin.strong_count() > 0).count() as u32
}

pub(super) fn note_twin(context: Context, twin: &Arc<Built>) {
    let mut twins = lock(&TWINS);
    let is_new = twins.insert(twin.program().raw() as u64, (context, Arc::downgrade(twin))).is_none();
    if is_new && twins.len().is_multiple_of(64) {
        twins.retain(|_, (_, twin)| twin.strong_count() > 0);
    }
}
