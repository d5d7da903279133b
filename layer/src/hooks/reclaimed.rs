//! Keeps reclaimed handles from the driver.
//!
//! After `clmem_reclaim`, the program still believes that it owns what was released for it, and its destructors will
//! finish and release those handles once more, at the latest at exit. The driver would crash on them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock};

use clmem_ledger::Kind;
use clmem_ledger::{Certainty, Known, Marks};
use opencl_sys::CL_SUCCESS;

use super::{Call, Values, check};
use crate::abi::Status;
use crate::dispatch::CallId;
use crate::routes::Route;

/// The kind and serial of the object that was reclaimed.
type Name = (Kind, u64);

#[derive(Default)]
pub struct Reclaimed {
    has_any: AtomicBool,
    /// By handle type. An address stays in here when the driver gives it to a new object, because its old owner may
    /// still come back.
    handles: RwLock<HashMap<(Kind, u64), Name>>,
}

impl Reclaimed {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::SeqCst)
    }

    pub fn add(&self, kind: Kind, handle: u64, serial: u64) {
        self.handles
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert((kind.handle_type(), handle), (kind, serial));
        self.has_any.store(true, Ordering::SeqCst);
        Route::end_plain_calls();
    }

    fn find(&self, kind: Kind, handle: u64) -> Option<Name> {
        self.handles.read().unwrap_or_else(PoisonError::into_inner).get(&(kind, handle)).copied()
    }
}

/// While its release waits in the backlog, the ledger still calls a reclaimed object alive, but the driver may have freed it.
fn may_be_freed(object: &Known) -> bool {
    match object.certainty {
        Certainty::Exact => false,
        Certainty::Foreseen => object.refs + object.kept == 0,
        Certainty::Doubtful => true,
    }
}

/// Refuses a call on a reclaimed handle. What a destructor does is answered with success, since it has been done.
///
/// # Safety
/// Each list among the arguments is as long as the argument before it says.
pub(super) unsafe fn refuse(call: &Call, arguments: Values) -> Result<(), Status> {
    let name = call.id.name();
    let is_release = name.starts_with("clRelease") || name.contains("Free");
    let is_clean_up = is_release || matches!(call.id, CallId::clFinish | CallId::clFlush | CallId::clWaitForEvents);
    let is_gone = |kind: Kind, handle: u64, reclaimed: Name| {
        let Some(object) = call.ledger().lookup(kind, handle) else { return true };
        let may_be_freed = (object.kind, object.serial) == reclaimed && may_be_freed(&object);
        // A free names its context too, on which the program needs no reference.
        if is_release && (kind == Kind::Svm || !name.contains("Free")) {
            may_be_freed || object.refs + object.kept == 0
        } else {
            (may_be_freed || !object.alive) && !object.marks.has(Marks::MAY_RETURN)
        }
    };
    let process = call.process;
    let check = |kind: Kind, handle: u64| {
        if let Some(reclaimed) = process.reclaimed.find(kind, handle)
            && process.checker.trusts(kind)
            && is_gone(kind, handle, reclaimed)
        {
            return Err(if is_clean_up { CL_SUCCESS } else { check::invalid(kind) });
        }
        Ok(())
    };
    // SAFETY: the lists are as long as this function requires.
    unsafe { check::each_handle(arguments, check) }
}
