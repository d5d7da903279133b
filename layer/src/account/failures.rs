//! Counts each call that fails, and decides which of them were short of memory.

use clmem_ledger::{Api, Holder, Kind};
use clmem_os::stack::with_room;
use clmem_report::error_name;
use clmem_runtime::process::Shortage;
use opencl_sys::*;

use super::{causes, user_events};
use crate::call::Call;
use crate::cl::{Allocation, NO_SUCH_FUNCTION, Operation, Origin, Outcome, Request, Status, Value};

fn name_if_shortage(status: Status) -> Option<&'static str> {
    matches!(status, CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY)
        .then(|| error_name(Api::OpenCl, status))
}

/// `limit` is set if it was `--limit` that refused the call.
pub fn explain_shortage(call: Call, error: &'static str, device: Option<u8>, bytes: Option<u64>, limit: Option<u64>) {
    // The manager frees what it can and tries again, and has its own error for when that fails.
    if call.holder() == Holder::Program {
        call.process().add_post_mortem(Shortage { api: Api::OpenCl, site: call.site(), error, device, bytes, limit });
    }
}

#[cold]
pub fn call_failed(call: Call, request: &dyn Request, outcome: Outcome) {
    // The manager tries again where that helps, and has errors of its own.
    if call.holder() == Holder::Manager {
        return;
    }
    with_room(|| {
        let (ledger, site, status) = (call.ledger(), call.site(), outcome.status);
        let is_refused = outcome.origin == Origin::Refusal && status != NO_SUCH_FUNCTION;
        if outcome.origin != Origin::Refusal {
            user_events::not_awaited(call, request);
        }
        // Only the first is explained, so that a program that retries in a loop is not slowed down.
        if ledger.count_failed_call(Api::OpenCl, site, status) && !is_refused {
            causes::explain(call, request, outcome).inspect(|cause| ledger.set_cause(Api::OpenCl, site, status, cause));
        }
        let is_told =
            !ledger.has_cause(Api::OpenCl, site, status) && (is_refused || is_shortage(call, request, status));
        // The manager turns the failure of a call that it makes for the program into an error of its own.
        if is_told || call.is_hand_over() {
            ledger.mark_reported(Api::OpenCl, site, status);
        }
    });
}

/// Gives a post-mortem if it is.
fn is_shortage(call: Call, request: &dyn Request, status: Status) -> bool {
    let allocation = match request.operation() {
        Operation::Allocate(allocation) => Some(allocation),
        Operation::CreateImage(image) if image.parent().is_none() => Some(image.allocation()),
        _ => None,
    };
    if allocation.is_some_and(|allocation| allocation_failed(call, allocation, status)) {
        return true;
    }
    let Some(error) = name_if_shortage(status) else { return false };
    let mut objects = Vec::new();
    request.each_argument(&mut |_, value| {
        if let Value::Handle(handle) = value {
            objects.extend(call.ledger().lookup(handle.kind, handle.key()));
        }
    });
    // NVIDIA allocates a buffer at its first use, so what was asked for is the buffer that this command touches.
    let bytes = objects.iter().map(|object| object.bytes).filter(|&bytes| bytes > 0).max();
    explain_shortage(call, error, objects.first().map(|object| object.device), bytes, None);
    true
}

/// True if that was for lack of memory on a known device.
fn allocation_failed(call: Call, allocation: Allocation, status: Status) -> bool {
    let Some(context) = call.ledger().lookup(Kind::Context, allocation.context.key()) else { return false };
    let most = call.ledger().device_info(context.device).map_or(u64::MAX, |info| info.max_allocation_bytes);
    let error = match status {
        CL_INVALID_BUFFER_SIZE if allocation.bytes > most => Some(error_name(Api::OpenCl, status)),
        // `clSVMAlloc` gives no reason. If a small request fails, a bad flag is the likelier cause.
        CL_SUCCESS if allocation.bytes > most / 16 => Some(error_name(Api::OpenCl, status)),
        _ => name_if_shortage(status),
    };
    let (device, bytes) = (Some(context.device), Some(allocation.bytes));
    error.map(|error| explain_shortage(call, error, device, bytes, None)).is_some()
}
