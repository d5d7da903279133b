//! Tells the calls that clmem makes in the course of answering one of the program's.
//!
//! Some of those fail as a matter of course. The program has made no such call, and if its error callback threw an
//! exception, that would meet the panic boundary and abort the process.

use std::cell::Cell;

use clmem_runtime::boundary::guarded_heavy;

thread_local!(static IS_MUTED: Cell<bool> = const { Cell::new(false) });

/// Runs clmem's own work inside the panic boundary. The errors of its calls reach no callback, and their builds are not
/// counted.
pub fn muted<T>(work: impl FnOnce() -> T) -> Option<T> {
    let outer = IS_MUTED.replace(true);
    let result = guarded_heavy(work);
    IS_MUTED.set(outer);
    result
}

pub fn is_muted() -> bool {
    IS_MUTED.get()
}
