//! `--check`: refuses a command on a `CL_MEM_USE_HOST_PTR` object whose host memory has been given back to the system.

use clmem_ledger::{Api, FailureCause, Key, Kind, Marks};
use clmem_os::heap::is_mapped;
use opencl_sys::{CL_INVALID_KERNEL_ARGS, CL_INVALID_MEM_OBJECT};

use super::handles::each_handle;
use crate::call::Call;
use crate::cl::{Command, Operation, Request, Status};

pub fn refuse(call: Call, operation: &Operation, request: &dyn Request) -> Result<(), Status> {
    match *operation {
        Operation::Enqueue(_, _, Command::Launch(kernel, _)) => {
            let arguments = call.objects().kernels.object_arguments(call.ledger(), kernel);
            arguments.iter().try_for_each(|(handle, known)| check(call, known.kind, *handle, CL_INVALID_KERNEL_ARGS))
        }
        Operation::Enqueue(..) => each_handle(request, |kind, handle| check(call, kind, handle, CL_INVALID_MEM_OBJECT)),
        _ => Ok(()),
    }
}

fn check(call: Call, kind: Kind, handle: u64, status: Status) -> Result<(), Status> {
    let Some(owner) = call.ledger().owner_of_bytes(Key::opencl(handle)).filter(|_| kind.handle_type() == Kind::Buffer)
    else {
        return Ok(());
    };
    let start = owner.detail.host_pointer().unwrap_or(0) as usize;
    if !owner.marks.contains(Marks::HOST) || start == 0 || is_mapped(start..start.saturating_add(owner.bytes as usize))
    {
        return Ok(());
    }
    call.ledger().set_cause(
        Api::OpenCl,
        call.site(),
        status,
        &FailureCause::HostMemoryGone { kind: owner.kind, site: owner.site },
    );
    Err(status)
}
