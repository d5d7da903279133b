//! Decides which failed calls deserve a post-mortem.

use clmem_ledger::Holder;
use clmem_ledger::Kind;
use clmem_report::Failure;
use opencl_sys::*;

use super::{Call, Values};
use crate::abi::{Context, Status, Value};
use crate::stack::with_room;

fn shortage(status: Status) -> Option<&'static str> {
    match status {
        CL_MEM_OBJECT_ALLOCATION_FAILURE => Some("CL_MEM_OBJECT_ALLOCATION_FAILURE"),
        CL_OUT_OF_RESOURCES => Some("CL_OUT_OF_RESOURCES"),
        CL_OUT_OF_HOST_MEMORY => Some("CL_OUT_OF_HOST_MEMORY"),
        _ => None,
    }
}

pub fn review(call: &Call, arguments: Values, status: Status) {
    let Some(error) = shortage(status) else { return };
    let objects = || {
        arguments.iter().filter_map(|(_, value)| {
            if let Value::Handle(kind, handle) = *value { call.ledger().lookup(kind, handle) } else { None }
        })
    };
    // NVIDIA allocates at first use, so the request is the buffer that this command touches.
    let request = objects().map(|object| object.bytes).filter(|&bytes| bytes > 0).max();
    tell(call, error, objects().next().map(|object| object.device), request, None);
}

pub fn review_allocation(call: &Call, context: Context, bytes: u64, status: Status) {
    let Some(device) = call.ledger().lookup(Kind::Context, context.0).map(|context| context.device) else { return };
    let most = call.ledger().device_info(device).map_or(u64::MAX, |info| info.max_allocation_bytes);
    let error = match status {
        CL_INVALID_BUFFER_SIZE if bytes > most => Some("CL_INVALID_BUFFER_SIZE"),
        // clSVMAlloc gives no reason. A small request that fails is more likely a bad flag.
        CL_SUCCESS if bytes > most / 16 => Some("a null pointer"),
        _ => shortage(status),
    };
    if let Some(error) = error {
        tell(call, error, Some(device), Some(bytes), None);
    }
}

pub fn tell(call: &Call, error: &'static str, device: Option<u8>, requested_bytes: Option<u64>, limit: Option<u64>) {
    // The manager frees what it can and tries again, and has its own error for when that fails.
    if call.holder() == Holder::Program {
        let failure =
            Failure { error, site: call.site(), device, requested_bytes, limit, seconds: call.process.seconds() };
        with_room(|| call.process.tell_out_of_memory(&failure));
    }
}
