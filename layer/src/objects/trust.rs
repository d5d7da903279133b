//! What makes a handle that the ledger calls dead more, or less, certain to be so.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{PoisonError, RwLock};

use clmem_ledger::Kind;
use clmem_runtime::trace::Name;

use crate::cl::Route;

/// A program that uses an extension unknown to clmem may get objects that clmem never saw made. Such an object can lie
/// at the address of a released one. This has a bit for each type of handle to which that may happen.
#[derive(Default)]
pub struct Trust(AtomicU32);

impl Trust {
    pub fn withdraw(&self, kind: Kind) {
        self.0.fetch_or(1 << kind as u32, Ordering::Relaxed);
    }

    /// Whether clmem sees the creation of every object of this kind.
    pub fn covers(&self, kind: Kind) -> bool {
        self.0.load(Ordering::Relaxed) & 1 << kind.handle_type() as u32 == 0
    }
}

/// The objects that `clmem_reclaim` has released on the program's behalf.
#[derive(Default)]
pub struct Reclaimed {
    has_any: AtomicBool,
    /// An address stays in here when the driver gives it to a new object, because its old owner may still come back.
    by_handle: RwLock<HashMap<(Kind, u64), Name>>,
}

impl Reclaimed {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::SeqCst)
    }

    pub fn add(&self, handle: u64, name: Name) {
        self.by_handle.write().unwrap_or_else(PoisonError::into_inner).insert((name.0.handle_type(), handle), name);
        self.has_any.store(true, Ordering::SeqCst);
        Route::close_fast_paths();
    }

    pub fn find(&self, kind: Kind, handle: u64) -> Option<Name> {
        self.by_handle.read().unwrap_or_else(PoisonError::into_inner).get(&(kind, handle)).copied()
    }
}
