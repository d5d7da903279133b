//! Kernels of served programs. Each is a new kernel of the twin, so its arguments are its own.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use opencl_sys::*;

use super::recording::{KERNEL_AT, NO_SUCH_ARGUMENT, Question};
use super::served::Served;
use super::{Plan, Reply, destructors, lock};
use crate::abi::*;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::hooks::handles_made;
use crate::routes::Route;

/// The program of each kernel, and how many references to the kernel are held. The driver's own count
/// includes queued commands.
static KERNELS: Mutex<BTreeMap<u64, (Arc<Served>, u32)>> = Mutex::new(BTreeMap::new());

fn served_by(kernel: Kernel) -> Option<Arc<Served>> {
    lock(&KERNELS).get(&kernel.0).map(|(served, _)| served.clone())
}

/// The handle that the program knows, where the driver would name the twin.
pub(crate) fn program_of(kernel: Kernel) -> Option<u64> {
    crate::managed::existing().ok()??;
    served_by(kernel).map(|served| served.program.0)
}

fn attach(served: &Arc<Served>, kernel: Kernel) {
    served.kernels_made.fetch_add(1, SeqCst);
    let stale = lock(&KERNELS).insert(kernel.0, (served.clone(), 1));
    drop(stale);
}

fn attaching<A: Arguments<Result = Kernel>>(served: Arc<Served>, call: A) -> Plan<A> {
    Plan::forward(call).then(move |kernel, _| {
        if kernel.0 != 0 {
            attach(&served, kernel);
        }
        Vec::new()
    })
}

/// # Safety
/// The kernel is live.
unsafe fn name_of(route: &'static Route, kernel: Kernel) -> String {
    // SAFETY: the caller's promise.
    unsafe { Driver::beneath(route) }.text(CallId::clGetKernelInfo, kernel.0, CL_KERNEL_FUNCTION_NAME)
}

pub(super) unsafe fn create(_: &Route, call: arguments::clCreateKernel) -> Option<Plan<arguments::clCreateKernel>> {
    let served = Served::find(call.program)?;
    let of_twin = arguments::clCreateKernel { program: served.twin(), ..call };
    Some(attaching(served, of_twin))
}

pub(super) unsafe fn clone(_: &Route, call: arguments::clCloneKernel) -> Option<Plan<arguments::clCloneKernel>> {
    Some(attaching(served_by(call.kernel)?, call))
}

pub(super) unsafe fn create_all(
    route: &'static Route,
    call: arguments::clCreateKernelsInProgram,
) -> Option<Plan<arguments::clCreateKernelsInProgram>> {
    let served = Served::find(call.program)?;
    let plan = Plan::forward(arguments::clCreateKernelsInProgram { program: served.twin(), ..call });
    Some(plan.then(move |status, _| {
        if status != CL_SUCCESS || call.kernels.0.is_null() {
            return Vec::new();
        }
        // A binary may list its kernels in another order than its source did.
        let names = (0..).map_while(|place| served.recording().find(Question(KERNEL_AT, place, "")));
        let places: BTreeMap<&[u8], usize> = names.map(|(_, name)| name).zip(0..).collect();
        // SAFETY: the call succeeded, so these kernels are live and the list has room for them.
        unsafe {
            let mut kernels = handles_made(call.num_kernels, call.kernels, call.num_kernels_ret).to_vec();
            kernels.sort_by_cached_key(|&kernel| places.get(name_of(route, kernel).as_bytes()).copied());
            call.kernels.0.copy_from_nonoverlapping(kernels.as_ptr(), kernels.len());
            kernels.into_iter().for_each(|kernel| attach(&served, kernel));
        }
        Vec::new()
    }))
}

pub(super) unsafe fn retain(_: &Route, call: arguments::clRetainKernel) -> Option<Plan<arguments::clRetainKernel>> {
    lock(&KERNELS).get_mut(&call.kernel.0)?.1 += 1;
    None
}

/// The kernel is forgotten first: once the driver frees it, another thread can be given its address.
pub(super) unsafe fn release(
    route: &'static Route,
    call: arguments::clReleaseKernel,
) -> Option<Plan<arguments::clReleaseKernel>> {
    let last_reference = || {
        let mut kernels = lock(&KERNELS);
        let (_, references) = kernels.get_mut(&call.kernel.0)?;
        *references -= 1;
        (*references == 0).then(|| kernels.remove(&call.kernel.0))?
    };
    let Some((served, _)) = last_reference() else {
        // SAFETY: the arguments are as OpenCL requires.
        return unsafe { destructors::release_member(route, call) };
    };
    Some(Plan::forward(call).then(move |_, _| {
        served.kernels_released.fetch_add(1, SeqCst);
        served.forget_if_unused();
        destructors::due()
    }))
}

pub(super) unsafe fn query(
    route: &'static Route,
    call: arguments::clGetKernelInfo,
) -> Option<Plan<arguments::clGetKernelInfo>> {
    let served =
        matches!(call.param_name, CL_KERNEL_PROGRAM | CL_KERNEL_ATTRIBUTES).then(|| served_by(call.kernel))??;
    let reply = Reply(call.param_value_size, call.param_value, call.param_value_size_ret);
    // SAFETY: the kernel is live, and the pointers are the program's.
    let status = unsafe {
        match call.param_name {
            CL_KERNEL_PROGRAM => reply.give(&served.program.0.to_ne_bytes()),
            query => served.recording().replay(Question(query, 0, &name_of(route, call.kernel)), reply)?,
        }
    };
    Some(Plan::answer(status))
}

pub(super) unsafe fn query_argument(
    route: &'static Route,
    call: arguments::clGetKernelArgInfo,
) -> Option<Plan<arguments::clGetKernelArgInfo>> {
    let served = served_by(call.kernel)?;
    let reply = Reply(call.param_value_size, call.param_value, call.param_value_size_ret);
    // SAFETY: the kernel is live, and the pointers are the program's.
    unsafe {
        let name = name_of(route, call.kernel);
        let replay = |place| served.recording().replay(Question(call.param_name, place, &name), reply);
        replay(call.arg_index).or_else(|| replay(NO_SUCH_ARGUMENT)).map(Plan::answer)
    }
}

pub(super) unsafe fn query_work_group(
    route: &'static Route,
    call: arguments::clGetKernelWorkGroupInfo,
) -> Option<Plan<arguments::clGetKernelWorkGroupInfo>> {
    let served = served_by(call.kernel)?;
    let place = if call.device.0 == 0 && served.has_one_device() { 0 } else { served.place_of(call.device)? };
    let reply = Reply(call.param_value_size, call.param_value, call.param_value_size_ret);
    // SAFETY: the kernel is live, and the pointers are the program's.
    unsafe {
        let name = name_of(route, call.kernel);
        served.recording().replay(Question(call.param_name, place, &name), reply).map(Plan::answer)
    }
}
