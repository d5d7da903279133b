//! The one panic boundary. After a fault clmem forwards every call untouched, and reports say so.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub use crate::stack::with_room;
use crate::{linux, process};

static FAULT: OnceLock<String> = OnceLock::new();

/// Runs clmem's own work. `None` means that it panicked.
#[inline(always)]
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(stop_accounting).ok()
}

/// `guarded`, for work off the hot path, which may open files, wait, or need much stack.
pub fn sheltered<T>(work: impl FnOnce() -> T) -> Option<T> {
    sheltered_in_place(|| with_room(work))
}

/// `sheltered`, for work that calls the host's code, which has to run on the host's stack.
pub fn sheltered_in_place<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _uncancellable = linux::Uncancellable::begin();
    guarded(work)
}

/// Replaces Rust's panic message, which reads files and can raise SIGPIPE. The host has its own runtime,
/// so this touches only clmem's.
pub(crate) fn install() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|at| format!(" at {}:{}", at.file(), at.line())).unwrap_or_default();
        let _ = FAULT.set(format!("{}{place}", panic.payload_as_str().unwrap_or("panic")));
    }));
}

#[cold]
fn stop_accounting(payload: Box<dyn std::any::Any + Send>) {
    static TOLD: AtomicBool = AtomicBool::new(false);
    // Dropping it could panic again.
    std::mem::forget(payload);
    let _ = catch_unwind(|| {
        let cause = FAULT.get().map_or("panic", String::as_str);
        if let Some(process) = process::existing() {
            process.stop();
            process.ledger.add_caveat(&format!("incomplete: clmem stopped counting after an internal fault ({cause})"));
            process.ledger.mark_unreliable();
            process.tracer.iter().for_each(|tracer| tracer.cut_after_fault());
        }
        if !TOLD.swap(true, Ordering::Relaxed) {
            linux::write_stderr(&format!(
                "clmem: internal fault ({cause}); the program goes on, but is no longer accounted\n"
            ));
        }
    });
}
