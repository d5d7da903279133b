//! What the library's exports call, where they need the pipeline or its entry points.

use clmem_manager::raw::Policy;

use super::entry::entry_point;
use super::start;
use crate::managed;

/// The manager, made now if need be. That starts the loader.
pub fn manager() -> clmem_manager::Result<&'static Policy> {
    managed::existing()?;
    // The manager's counters need the ledger, even when clmem is not attached.
    start::pipeline(entry_point);
    managed::get(entry_point)
}

/// Releases what a scope still holds. See `managed::reclaim`.
///
/// # Safety
/// Nobody uses or releases those objects, now or later.
pub unsafe fn reclaim(scope: &str) -> Result<u64, String> {
    // SAFETY: the caller gives the objects up, which is all that the function asks.
    unsafe { managed::reclaim(scope, start::existing().map(|pipeline| pipeline.state), entry_point) }
}
