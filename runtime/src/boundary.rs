//! The one panic boundary. After a fault clmem forwards every call without counting it, and reports say so.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use clmem_os::stack::with_room;
use clmem_os::stderr;
use clmem_os::thread::Uncancellable;

use crate::process;

static FAULT: OnceLock<String> = OnceLock::new();

/// Runs clmem's own work. `None` means that it panicked.
#[inline(always)]
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(stop_accounting).ok()
}

/// Like `guarded`, for work that may open files, wait, or need much stack.
pub fn guarded_heavy<T>(work: impl FnOnce() -> T) -> Option<T> {
    guarded_on_host_stack(|| with_room(work))
}

/// Like `guarded_heavy`, for work that calls the host's code, which has to run on the host's stack.
pub fn guarded_on_host_stack<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _uncancellable = Uncancellable::begin();
    guarded(work)
}

/// Replaces Rust's panic message, which reads files and can raise SIGPIPE. A host that is written in Rust has a runtime
/// of its own, and is not affected.
pub fn install() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|at| format!(" at {}:{}", at.file(), at.line())).unwrap_or_default();
        let _ = FAULT.set(format!("{}{place}", panic.payload_as_str().unwrap_or("panic")));
    }));
}

#[cold]
fn stop_accounting(payload: Box<dyn std::any::Any + Send>) {
    static HAS_TOLD: AtomicBool = AtomicBool::new(false);
    // Dropping the payload could panic again.
    std::mem::forget(payload);
    let _ = catch_unwind(|| {
        let cause = FAULT.get().map_or("panic", String::as_str);
        if let Some(process) = process::existing() {
            process.stop();
            process.ledger.add_caveat(&format!("incomplete: clmem stopped counting after an internal fault ({cause})"));
            process.ledger.mark_unreliable();
            process.tracer.inspect(|tracer| tracer.cut_short());
        }
        if !HAS_TOLD.swap(true, Ordering::Relaxed) {
            stderr::write(&format!(
                "clmem: internal fault ({cause}); the program goes on, but is no longer accounted\n"
            ));
        }
    });
}
