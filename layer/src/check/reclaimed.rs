//! Keeps reclaimed handles from the driver.
//!
//! After `clmem_reclaim`, the program still believes that it owns what was released for it. Its destructors will finish
//! and release those handles once more, at the latest at exit.

use clmem_ledger::{Certainty, Key, Kind, Known, Marks};
use clmem_runtime::trace::Name;
use opencl_sys::CL_SUCCESS;

use super::handles::each_handle;
use crate::call::Call;
use crate::cl::{CallId, Operation, Request, Status, invalid};

/// Refuses a call on a reclaimed handle. What a destructor does is answered with success, since it has been done.
pub fn refuse(call: Call, operation: &Operation, request: &dyn Request) -> Result<(), Status> {
    // A free names its context too, but releases only the memory.
    let released_kind = match operation {
        Operation::Release(object) => Some(object.kind),
        Operation::EnqueueFree { .. } => Some(Kind::Svm),
        _ => None,
    };
    let is_clean_up =
        released_kind.is_some() || matches!(call.id, CallId::clFinish | CallId::clFlush | CallId::clWaitForEvents);
    let is_gone = |kind: Kind, handle: u64, reclaimed: Name| {
        let Some(object) = call.ledger().lookup(kind, Key::opencl(handle)) else { return true };
        let may_be_freed = (object.kind, object.serial) == reclaimed && may_be_freed(&object);
        if released_kind == Some(kind) {
            may_be_freed || object.refs + object.kept == 0
        } else {
            (may_be_freed || !object.alive) && !object.marks.contains(Marks::MAY_RETURN)
        }
    };
    each_handle(request, |kind, handle| match call.objects().reclaimed.find(kind, handle) {
        Some(reclaimed) if call.objects().trust.covers(kind) && is_gone(kind, handle, reclaimed) => {
            Err(if is_clean_up { CL_SUCCESS } else { invalid(kind) })
        }
        _ => Ok(()),
    })
}

/// While its release waits in the journal, the ledger calls a reclaimed object alive, but the driver may have freed it.
fn may_be_freed(object: &Known) -> bool {
    match object.certainty {
        Certainty::Exact => false,
        Certainty::Predicted => object.refs + object.kept == 0,
        Certainty::Doubtful => true,
    }
}
