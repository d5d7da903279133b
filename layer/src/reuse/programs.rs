//! Builds that are served from the cache.
//!
//! The program keeps its own handle, which the driver never builds. A hidden *twin* supplies its kernels and
//! binaries, and a recording answers the queries. Anything else first builds the handle for real.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use clmem_ledger::Kind;
use clmem_ledger::Marks;
use clmem_manager::raw::{Input, Origin, Request};
use opencl_sys::*;

use super::callbacks::{Callback, Function};
use super::recording::{Question, Recorder, Recording, allows_variables, build_info, is_nonzero, program_info};
use super::served::{Served, note_twin};
use super::{Plan, REUSE_PROGRAMS, Reply, contexts, count, count_saving, destructors, errors, for_manager, shared};
use crate::abi::*;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::hooks::{Call, Hook};
use crate::routes::Route;
use crate::{managed, process, thread};

/// Parts of the names of extension functions that take a built program, and would get the unbuilt handle.
const NEED_THE_HANDLE: [&str; 4] = ["GlobalVariable", "DeviceFunctionPointer", "HostPipe", "ProfileData"];

static SPECIALIZES: AtomicBool = AtomicBool::new(false);
static USES_EXTENSION: AtomicBool = AtomicBool::new(false);

/// True while this thread is getting a twin. The builds and the errors of that are not the program's.
pub(crate) fn is_building_twin() -> bool {
    thread::current().is_building_twin.get()
}

pub(super) unsafe fn build(
    route: &'static Route,
    call: arguments::clBuildProgram,
) -> Option<Plan<arguments::clBuildProgram>> {
    // SAFETY: OpenCL requires a live program, and options that are null or a C string.
    unsafe { note_language(route, call.program, call.options) };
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
    let callback = move || Callback::new(Function::trusted(call.callback, call.user_data), call.program.0, None);
    Some(if call.callback.is_null() { plan } else { plan.then(move |_, _| vec![callback()]) })
}

/// Tells the program's context if this build can leave variables behind for its next user.
///
/// # Safety
/// The program is live, and the options are null or a C string.
unsafe fn note_language(route: &'static Route, program: Program, options: Text) {
    // SAFETY: the string is read only if there is one, and the driver is asked only about the live program.
    unsafe {
        if shared::has_any() && !options.0.is_null() && allows_variables(CStr::from_ptr(options.0)) {
            let context = Driver::beneath(route).number::<u64>(CallId::clGetProgramInfo, program.0, CL_PROGRAM_CONTEXT);
            note_variables(Handle(context.unwrap_or(0)));
        }
    }
}

fn note_variables(context: Context) {
    shared::with(context, |shared| shared.lease.build_with_variables());
}

/// A program with kernels attached cannot be built or compiled (OpenCL 3.0, clBuildProgram).
fn before_another_build<A: Arguments<Result = Status>>(served: Arc<Served>) -> Option<Plan<A>> {
    if served.kernels() > 0 && !served.can_be_rebuilt_under_kernels() {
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
        // The ledger's word comes first: before a build, Oclgrind's binary type is uninitialised memory.
        let known = process::existing().and_then(|process| process.ledger.lookup(Kind::Program, call.program.0));
        let is_from_binary = known.filter(|known| known.alive).map(|known| known.marks.has(Marks::FROM_BINARY));
        for &device in &devices {
            let info = |query| build_info(route, call.program, device, query);
            if info(CL_PROGRAM_BUILD_STATUS).as_deref() != Ok(&CL_BUILD_NONE.to_ne_bytes()) {
                return Err("rebuild");
            } else if is_from_binary.unwrap_or_else(|| is_nonzero(&info(CL_PROGRAM_BINARY_TYPE))) {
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
        if errors::has_direct_callbacks() && shared::with(Handle(context), |_| ()).is_none() {
            return Err("error-callback");
        }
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
        if Recording(twin.metadata()).may_have_variables() {
            note_variables(Handle(context));
        }
        count(counter, 1);
        count_saving(saved);
        Served::enter(route, program, twin, devices, given.map(CStr::to_owned));
        Ok(())
    }
}

pub(super) unsafe fn compile(
    route: &'static Route,
    call: arguments::clCompileProgram,
) -> Option<Plan<arguments::clCompileProgram>> {
    // SAFETY: OpenCL requires a live program, and options that are null or a C string.
    unsafe { note_language(route, call.program, call.options) };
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
    Some(plan.then(move |_, _| {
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
                managed::get().ok()?.prepare_binaries(served.built());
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
        Served::all().into_iter().for_each(Served::build_for_real);
    }
}
