//! Kernels, which keep their program alive.

use clmem_ledger::Creation;
use clmem_ledger::Kind;
use opencl_sys::*;

use super::{Call, Hook, handles_made};
use crate::abi::*;
use crate::dispatch::CallId;
use crate::reuse;

#[inline(always)]
fn record_kernel(call: &Call, kernel: Kernel, program: Program, name: &str) {
    let detail = u64::from(call.ledger().label(name));
    call.record(Creation { detail, ..Creation::new(Kind::Kernel, kernel.0, Some(program.typed())) });
}

/// # Safety
/// The kernel is live.
unsafe fn kernel_name(call: &Call, kernel: Kernel) -> String {
    // SAFETY: the caller's promise.
    unsafe { call.driver() }.text(CallId::clGetKernelInfo, kernel.0, CL_KERNEL_FUNCTION_NAME)
}

pub struct CreateKernel(pub Program, pub Text);

impl Hook<Kernel> for CreateKernel {
    unsafe fn after(&mut self, call: &Call, kernel: &mut Kernel, _: Status) {
        if kernel.0 != 0 {
            // SAFETY: the driver accepted the name.
            record_kernel(call, *kernel, self.0, &unsafe { self.1.read() });
        }
    }
}

pub struct CreateKernels(pub Program, pub u32, pub Out<Kernel>, pub CountOut);

impl Hook<Status> for CreateKernels {
    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        let CreateKernels(program, room, out, count) = *self;
        if status == CL_SUCCESS {
            // SAFETY: the call succeeded, so these kernels are live.
            unsafe {
                handles_made(room, out, count)
                    .iter()
                    .for_each(|&kernel| record_kernel(call, kernel, program, &kernel_name(call, kernel)))
            }
        }
    }
}

pub struct CloneKernel(pub Kernel);

impl Hook<Kernel> for CloneKernel {
    unsafe fn after(&mut self, call: &Call, clone: &mut Kernel, _: Status) {
        if clone.0 == 0 {
            return;
        }
        // SAFETY: the clone is live.
        let (program, name) = unsafe {
            (
                reuse::program_of(*clone)
                    .or_else(|| call.driver().number::<u64>(CallId::clGetKernelInfo, clone.0, CL_KERNEL_PROGRAM)),
                kernel_name(call, *clone),
            )
        };
        record_kernel(call, *clone, Handle(program.unwrap_or(0)), &name);
        if call.is_checked() {
            call.process.checker.copy_arguments(call, self.0, *clone);
        }
    }
}
