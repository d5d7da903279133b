//! Decides which failed calls were short of memory.

use clmem_ledger::Kind;
use opencl_sys::*;

use super::post_mortems::{PostMortems, Shortage};
use crate::call::Call;
use crate::cl::{Allocation, Operation, Request, Status, Value};

fn name_if_shortage(status: Status) -> Option<&'static str> {
    match status {
        CL_MEM_OBJECT_ALLOCATION_FAILURE => Some("CL_MEM_OBJECT_ALLOCATION_FAILURE"),
        CL_OUT_OF_RESOURCES => Some("CL_OUT_OF_RESOURCES"),
        CL_OUT_OF_HOST_MEMORY => Some("CL_OUT_OF_HOST_MEMORY"),
        _ => None,
    }
}

pub fn call_failed(call: Call, request: &dyn Request, status: Status, post_mortems: &PostMortems) {
    let allocation = match request.operation() {
        Operation::Allocate(allocation) => Some(allocation),
        Operation::CreateImage(image) if image.parent().is_none() => Some(image.allocation()),
        _ => None,
    };
    if allocation.is_some_and(|allocation| allocation_failed(call, allocation, status, post_mortems)) {
        return;
    }
    let Some(error) = name_if_shortage(status) else { return };
    let mut objects = Vec::new();
    request.each_argument(&mut |_, value| {
        if let Value::Handle(handle) = value {
            objects.extend(call.ledger().lookup(handle.kind, handle.raw));
        }
    });
    // NVIDIA allocates a buffer at its first use, so what was asked for is the buffer that this command touches.
    let bytes = objects.iter().map(|object| object.bytes).filter(|&bytes| bytes > 0).max();
    post_mortems.add(call, Shortage { error, device: objects.first().map(|object| object.device), bytes, limit: None });
}

/// True if that was for lack of memory on a known device.
#[cold]
pub fn allocation_failed(call: Call, allocation: Allocation, status: Status, post_mortems: &PostMortems) -> bool {
    clmem_os::stack::with_room(|| {
        let Some(context) = call.ledger().lookup(Kind::Context, allocation.context.raw()) else { return false };
        let most = call.ledger().device_info(context.device).map_or(u64::MAX, |info| info.max_allocation_bytes);
        let error = match status {
            CL_INVALID_BUFFER_SIZE if allocation.bytes > most => Some("CL_INVALID_BUFFER_SIZE"),
            // `clSVMAlloc` gives no reason. If a small request fails, a bad flag is the likelier cause.
            CL_SUCCESS if allocation.bytes > most / 16 => Some("a null pointer"),
            _ => name_if_shortage(status),
        };
        let (device, bytes) = (Some(context.device), Some(allocation.bytes));
        error.map(|error| post_mortems.add(call, Shortage { error, device, bytes, limit: None })).is_some()
    })
}
