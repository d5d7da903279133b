//! Buffers, images, pipes and shared virtual memory.

use clmem_ledger::{Api, Creation, Detail, Kind, Marks};
use opencl_sys::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_MEM_SIZE};

use super::creation::{record, record_inlined};
use super::destruction::SafeCallbacks;
use super::failures::explain_shortage;
use crate::call::Call;
use crate::cl::{Allocation, AnyHandle, ImageRequest, Mem, Outcome, Status, Subject};

/// From this size on, the driver is always asked to say when it frees a buffer. That costs 2.6 us each on NVIDIA, so a
/// smaller one is watched only if commands may be queued when it is released.
const WATCHED_BYTES: u64 = 16 << 20;

/// Reserves the bytes against `--limit`, and returns the device on which it did. An error refuses the allocation.
#[cold]
pub fn reserve(call: Call, allocation: Allocation) -> Result<Option<u8>, Status> {
    // If the context is unknown, the driver has the better answer.
    let context = call.ledger().lookup(Kind::Context, allocation.context.key());
    let Some((device, limit)) = context.map(|context| context.device).zip(call.limit()) else { return Ok(None) };
    if call.ledger().reserve(device, allocation.bytes, limit) {
        return Ok(Some(device));
    }
    explain_shortage(call, "CL_MEM_OBJECT_ALLOCATION_FAILURE", Some(device), Some(allocation.bytes), Some(limit));
    Err(CL_MEM_OBJECT_ALLOCATION_FAILURE)
}

#[inline(always)]
pub fn allocated(
    call: Call,
    allocation: &Allocation,
    reserved_on: Option<u8>,
    outcome: Outcome,
    callbacks: &SafeCallbacks,
) {
    let Allocation { kind, context, bytes, is_on_host, .. } = *allocation;
    let Some(made) = outcome.object() else {
        reserved_on.inspect(|&device| call.ledger().unreserve(device, bytes));
        return;
    };
    let marks = if is_on_host { Marks::HOST } else { Marks::empty() };
    let marks = if reserved_on.is_some() { marks | Marks::RESERVED } else { marks };
    let detail = match kind {
        Kind::Svm => Detail::SvmFlags(allocation.flags),
        _ if call.is_checked() => Detail::HostPointer(allocation.host_address() as u64),
        _ => Detail::None,
    };
    let object =
        move || Creation { bytes, marks, detail, ..Creation::new(kind, made.key(), Some(context.any().pair())) };
    if kind == Kind::Svm {
        call.process().addresses(Api::OpenCl).add(made.raw, bytes);
    }
    if call.is_fast && bytes < WATCHED_BYTES {
        record_inlined(call, object());
        return;
    }
    call.out_of_line(move |call| {
        let large = made.typed().filter(|&large| bytes >= WATCHED_BYTES && !call.objects().loans.has(large));
        record(
            call,
            Creation {
                destructor: large.map_or(0, |large| callbacks.register_for_memory(call, large, context)),
                ..object()
            },
        );
    });
}

/// A view is a sub-buffer, or an image that is made from a buffer. It has no bytes of its own.
pub fn view_created(call: Call, kind: Kind, parent: Mem, size: usize, outcome: Outcome) {
    if let Some(made) = outcome.object() {
        let site = record(
            call,
            Creation {
                detail: Detail::ViewBytes(size as u64),
                ..Creation::new(kind, made.key(), Some(parent.any().pair()))
            },
        );
        call.ledger().note_view(parent.key(), site);
    }
}

/// A view that shows a whole image in another format, or as a buffer.
#[cold]
pub fn whole_view_created(call: Call, kind: Kind, parent: AnyHandle, outcome: Outcome) {
    if let Some((parent, made)) = parent.typed().zip(outcome.made()) {
        let size = call.driver().number(Subject::Memory(made), CL_MEM_SIZE).unwrap_or(0);
        view_created(call, kind, parent, size, outcome);
    }
}

pub fn image_created(
    call: Call,
    image: &ImageRequest,
    reserved_on: Option<u8>,
    outcome: Outcome,
    callbacks: &SafeCallbacks,
) {
    if let Some(parent) = image.parent() {
        return view_created(call, Kind::Image, parent, image.shape().bytes(), outcome);
    }
    let mut allocation = image.allocation();
    // Only the driver knows the size of an image in a vendor's own format. That is too late for a limit to refuse it.
    if let Some(made) = outcome.made().filter(|_| allocation.bytes == 0) {
        allocation.bytes = call.driver().number(Subject::Memory(made), CL_MEM_SIZE).unwrap_or(0);
        reserved_on.map(|device| call.ledger().reserve(device, allocation.bytes, u64::MAX));
    }
    allocated(call, &allocation, reserved_on, outcome, callbacks);
}
