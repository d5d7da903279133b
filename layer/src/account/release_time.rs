//! Times the driver's freeing of large buffers and of contexts, which shows what keeping them would save.
//!
//! Only the releases of buffers that miss the ledger's quickest way come here. Those include the first few from each site, and all of
//! the largest buffers, so the report works from their average.

use std::cell::Cell;
use std::time::Instant;

use clmem_ledger::{Holder, Kind, Known};
use clmem_report::POOLABLE_BYTES;

use crate::call::Call;

thread_local! {
    /// The site of the object that is being freed, and when that began.
    static BEGUN: Cell<Option<(u32, Instant)>> = const { Cell::new(None) };
}

/// Returns whether the release is timed.
pub fn begin(call: Call, freed: &Known) -> bool {
    let is_costly = freed.kind == Kind::Context || freed.kind == Kind::Buffer && freed.bytes >= POOLABLE_BYTES;
    let is_timed = is_costly && call.holder() == Holder::Program;
    if is_timed {
        BEGUN.set(Some((freed.site, Instant::now())));
    }
    is_timed
}

#[cold]
pub fn end(call: Call) {
    BEGUN.take().inspect(|(site, start)| call.ledger().add_release_time(*site, start.elapsed().as_nanos() as u64));
}
