//! Builds that are served from the cache.
//!
//! The program keeps its own handle, which the driver never builds. A hidden *twin* supplies its kernels and
//! binaries, and a recording answers the queries. Anything else first builds the handle for real.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use clmem_manager::raw::{Built, Input, Origin, Request};
use opencl_sys::*;

use super::callbacks::{Callback, Function};
use super::recording::{Question, Recorder, Recording, build_info, is_nonzero, program_info};
use super::{Plan, REUSE_PROGRAMS, Reply, contexts, count, count_saving, destructors, for_manager, from_manager, lock};
use crate::abi::*;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::hooks::{Call, Hook};
use crate::routes::Route;
use crate::{managed, thread};

/// Parts of the names of extension functions that take a built program, and would get the unbuilt handle.
const NEED_THE_HANDLE: [&str; 4] = ["GlobalVariable", "DeviceFunctionPointer", "HostPipe", "ProfileData"];

static SERVED: Mutex<BTreeMap<u64, Arc<Served>>> = Mutex::new(BTreeMap::new());
/// Every twin that may still exist, by its address, with its context.
static TWINS: Mutex<BTreeMap<u64, (Context, Weak<Built>)>> = Mutex::new(BTreeMap::new());
static SPECIALIZES: AtomicBool = AtomicBool::new(false);
static USES_EXTENSION: AtomicBool = AtomicBool::new(false);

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
        // SAFETY: this is the reference that `serve` took.
        unsafe { arguments::clReleaseProgram { program: self.program }.forward(self.route) };
    }
}

impl Served {
    pub fn find(program: Program) -> Option<Arc<Served>> {
        lock(&SERVED).get(&program.0).cloned()
    }

    pub fn twin(&self) -> Program {
        from_manager(self.twin.program())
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

    fn kernels(&self) -> u64 {
        let released = self.kernels_released.load(SeqCst);
        self.kernels_made.load(SeqCst) - released
    }

    /// The program's own references to its handle.
    fn references(&self) -> u32 {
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
    pub fn forget_if_unused(self: Arc<Self>) {
        let made = self.kernels_made.load(SeqCst);
        if self.kernels() == 0 && self.references() == 0 && self.kernels_made.load(SeqCst) == made {
            self.forget();
        }
    }

    /// Does the build that was skipped, after which the driver knows all that the program thinks it does.
    fn build_for_real(self: Arc<Self>) {
        let build = arguments::clBuildProgram {
            program: self.program,
            num_devices: 0,
            devices: List(null()),
            options: Text(self.options.as_deref().map_or(null(), CStr::as_ptr)),
            callback: null_mut(),
            user_data: null_mut(),
        };
        // SAFETY: `self` holds the program.
        unsafe { build.forward(self.route) };
        self.forget();
        count("reuse.programs.built_later", 1);
    }
}

/// How many programs of clmem's own a context has.
pub(super) fn twins_in(context: Context) -> u32 {
    lock(&TWINS).values().filter(|(home, twin)| *home == context && twin.strong_count() > 0).count() as u32
}

fn note_twin(context: Context, twin: &Arc<Built>) {
    let mut twins = lock(&TWINS);
    let is_new = twins.insert(twin.program().raw() as u64, (context, Arc::downgrade(twin))).is_none();
    if is_new && twins.len().is_multiple_of(64) {
        twins.retain(|_, (_, twin)| twin.strong_count() > 0);
    }
}

/// True while this thread is getting a twin. The builds and the errors of that are not the program's.
pub(crate) fn is_building_twin() -> bool {
    thread::current().is_building_twin.get()
}

pub(super) unsafe fn build(
    route: &'static Route,
    call: arguments::clBuildProgram,
) -> Option<Plan<arguments::clBuildProgram>> {
    if let Some(served) = Served::find(call.program) {
        count("reuse.programs.normal.rebuild", 1);
        return before_another_build(served);
    }
    let is_valid = call.program.0 != 0
        && (call.num_devices == 0) == call.devices.0.is_null()
        && (call.user_data.is_null() || !call.callback.is_null());
    (is_valid && super::is_on(REUSE_PROGRAMS)).then_some(())?;
    let flag = &thread::current().is_building_twin;
    let outer = flag.replace(true);
    // SAFETY: the arguments are as OpenCL requires.
    let outcome = unsafe { serve(route, call) };
    flag.set(outer);
    if let Err(reason) = outcome {
        count(&format!("reuse.programs.normal.{reason}"), 1);
        return None;
    }
    let plan = Plan::answer(CL_SUCCESS);
    let callback = Callback(Function::trusted(call.callback, call.user_data), call.program.0);
    Some(if call.callback.is_null() { plan } else { plan.then(|_, _| vec![callback]) })
}

/// A program with kernels attached cannot be built or compiled (OpenCL 3.0, clBuildProgram).
fn before_another_build<A: Arguments<Result = Status>>(served: Arc<Served>) -> Option<Plan<A>> {
    if served.kernels() > 0 {
        return Some(Plan::answer(CL_INVALID_OPERATION));
    }
    served.build_for_real();
    None
}

/// The program's source or IL, and whether it is IL.
unsafe fn code_of(route: &'static Route, program: Program) -> Result<(Vec<u8>, bool), &'static str> {
    // SAFETY: the program vouches for its handle.
    let ask = |query| unsafe { program_info(route, program, query) }.unwrap_or_default();
    let mut source = ask(CL_PROGRAM_SOURCE);
    source.pop_if(|end| *end == 0);
    if !source.is_empty() {
        return Ok((source, false));
    }
    match ask(CL_PROGRAM_IL) {
        il if il.len() <= 1 => Err("no-source"),
        _ if SPECIALIZES.load(SeqCst) => Err("specialization-constant"),
        il => Ok((il, true)),
    }
}

/// The program's devices, if this is its first build and covers them all.
unsafe fn devices_for(route: &'static Route, call: arguments::clBuildProgram) -> Result<Vec<u64>, &'static str> {
    // SAFETY: the program vouches for its arguments, and the devices are the program's own.
    unsafe {
        let devices = Driver::beneath(route).handles(CallId::clGetProgramInfo, call.program.0, CL_PROGRAM_DEVICES);
        let asked = array(call.devices.0.cast::<u64>(), call.num_devices as usize);
        if devices.is_empty() || !asked.is_empty() && asked != devices {
            return Err("some-devices");
        }
        for &device in &devices {
            let info = |query| build_info(route, call.program, device, query);
            if info(CL_PROGRAM_BUILD_STATUS).as_deref() != Ok(&CL_BUILD_NONE.to_ne_bytes()) {
                return Err("rebuild");
            } else if is_nonzero(&info(CL_PROGRAM_BINARY_TYPE)) {
                return Err("no-source");
            } else if contexts::is_sub_device(route, device) {
                return Err("sub-device");
            }
        }
        Ok(devices)
    }
}

/// Gives the program a twin, or returns the reason for a normal build.
unsafe fn serve(route: &'static Route, call: arguments::clBuildProgram) -> Result<(), &'static str> {
    if USES_EXTENSION.load(SeqCst) {
        return Err("extension");
    }
    let program = call.program;
    // SAFETY: the program vouches for its arguments, and its handle keeps the context and the devices.
    unsafe {
        let (code, is_il) = code_of(route, program)?;
        let devices = devices_for(route, call)?;
        let context = Driver::beneath(route).number::<u64>(CallId::clGetProgramInfo, program.0, CL_PROGRAM_CONTEXT);
        let context = context.ok_or("no-source")?;
        let given = call.options.0.as_ref().map(|start| CStr::from_ptr(start));
        let options = given.unwrap_or_default();
        let request = Request {
            context: for_manager(context),
            input: if is_il { Input::Il(&code) } else { Input::Source(&code) },
            options: given,
            witness: Some(&Recorder { route, devices: &devices, options, is_il }),
        };
        let handles: Vec<_> = devices.iter().map(|&device| for_manager(device)).collect();
        let manager = managed::get().map_err(|_| "no-manager")?;
        let (twin, origin) = manager.twin(&request, &handles, |twin| note_twin(Handle(context), twin))?;
        if (arguments::clRetainProgram { program }).forward(route) != CL_SUCCESS {
            return Err("no-source");
        }
        let (counter, saved) = match origin {
            Origin::Memory(saved) => ("reuse.programs.memory", saved),
            Origin::Disk(saved) => ("reuse.programs.disk", saved),
            Origin::Compiler => ("reuse.programs.compiled", Default::default()),
        };
        count(counter, 1);
        count_saving(saved);
        let (kernels_made, kernels_released) = Default::default();
        let options = given.map(CStr::to_owned);
        let served = Served { program, route, twin, devices, options, kernels_made, kernels_released };
        let rival = lock(&SERVED).insert(program.0, Arc::new(served));
        drop(rival);
        Ok(())
    }
}

pub(super) unsafe fn compile(
    _: &'static Route,
    call: arguments::clCompileProgram,
) -> Option<Plan<arguments::clCompileProgram>> {
    if super::is_on(REUSE_PROGRAMS) {
        count("reuse.programs.normal.compile-and-link", 1);
    }
    before_another_build(Served::find(call.program)?)
}

pub(super) unsafe fn link(_: &'static Route, call: arguments::clLinkProgram) -> Option<Plan<arguments::clLinkProgram>> {
    // SAFETY: the list has that many entries.
    let inputs = unsafe { array(call.programs.0, call.num_programs as usize) };
    let served = inputs.iter().filter_map(|&input| Served::find(input));
    served.filter(|served| served.kernels() == 0).for_each(Served::build_for_real);
    None
}

pub(super) unsafe fn release(
    route: &'static Route,
    call: arguments::clReleaseProgram,
) -> Option<Plan<arguments::clReleaseProgram>> {
    let Some(served) = Served::find(call.program) else {
        // SAFETY: the arguments are as OpenCL requires.
        return unsafe { destructors::release_member(route, call) };
    };
    // A release too many must not take the reference that the kernels rely on.
    let plan = if served.references() == 0 { Plan::answer(CL_SUCCESS) } else { Plan::forward(call) };
    Some(plan.then(|_, _| {
        served.forget_if_unused();
        destructors::due()
    }))
}

pub(super) unsafe fn query(
    _: &'static Route,
    call: arguments::clGetProgramInfo,
) -> Option<Plan<arguments::clGetProgramInfo>> {
    let served = Served::find(call.program)?;
    let reply = Reply(call.param_value_size, call.param_value, call.param_value_size_ret);
    // SAFETY: the pointers are the program's.
    let status = unsafe {
        match call.param_name {
            CL_PROGRAM_CONTEXT | CL_PROGRAM_NUM_DEVICES | CL_PROGRAM_DEVICES | CL_PROGRAM_SOURCE | CL_PROGRAM_IL => {
                return None;
            }
            CL_PROGRAM_REFERENCE_COUNT => {
                let kernels = served.kernels() as u32 * served.recording().references_per_kernel();
                Some(reply.give(&(served.references() + kernels).to_ne_bytes()))
            }
            CL_PROGRAM_BINARY_SIZES | CL_PROGRAM_BINARIES => {
                managed::get().ok()?.finish_store(served.twin.program());
                None
            }
            query => served.recording().replay(Question(query, 0, ""), reply),
        }
    };
    Some(status.map_or(Plan::forward(arguments::clGetProgramInfo { program: served.twin(), ..call }), Plan::answer))
}

pub(super) unsafe fn query_build(
    _: &'static Route,
    call: arguments::clGetProgramBuildInfo,
) -> Option<Plan<arguments::clGetProgramBuildInfo>> {
    let served = Served::find(call.program)?;
    let reply = Reply(call.param_value_size, call.param_value, call.param_value_size_ret);
    let question = served.place_of(call.device).map(|place| Question(call.param_name, place, ""));
    // SAFETY: the pointers are the program's.
    let status = question.and_then(|question| unsafe { served.recording().replay(question, reply) });
    let of_twin = arguments::clGetProgramBuildInfo { program: served.twin(), ..call };
    Some(status.map_or(Plan::forward(of_twin), Plan::answer))
}

/// `clSetProgramSpecializationConstant`. No query reveals a constant, so it is noted even while reuse is off.
pub(crate) struct Specialize;

impl Hook<Status> for Specialize {
    unsafe fn before(&mut self, _: &Call) -> Result<(), Status> {
        SPECIALIZES.store(true, SeqCst);
        Ok(())
    }
}

/// The program has been given the address of a function that clmem does not follow.
pub(crate) fn note_look_up(name: &str) {
    if NEED_THE_HANDLE.iter().any(|part| name.contains(part))
        && !USES_EXTENSION.swap(true, SeqCst)
        && managed::existing().is_ok()
    {
        let all: Vec<_> = lock(&SERVED).values().cloned().collect();
        all.into_iter().for_each(Served::build_for_real);
    }
}
