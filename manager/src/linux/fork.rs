//! Keeps a fork from leaving the child with a lock that clmem's threads held.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

static IN_CHILD: OnceLock<fn()> = OnceLock::new();
static FORKING: AtomicUsize = AtomicUsize::new(0);
static INSIDE: AtomicUsize = AtomicUsize::new(0);

/// Has `in_child` called in the child of every fork.
pub fn on_fork(in_child: fn()) {
    IN_CHILD.get_or_init(|| in_child);
    register();
}

fn register() {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    extern "C" fn prepare() {
        FORKING.fetch_add(1, SeqCst);
        wait_briefly_for(|| INSIDE.load(SeqCst) == 0);
    }
    extern "C" fn parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn child() {
        FORKING.store(0, SeqCst);
        INSIDE.store(0, SeqCst);
        IN_CHILD.get().inspect(|in_child| in_child());
    }
    if !REGISTERED.swap(true, SeqCst) {
        // SAFETY: the handlers take no lock, and glibc forgets them if their library is unloaded.
        unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) };
    }
}

/// Bounded, because the other side may in turn be waiting for a lock of the host's.
fn wait_briefly_for(is_ready: impl Fn() -> bool) {
    let _uncancellable = super::Uncancellable::begin();
    for _ in (0..2000).take_while(|_| !is_ready()) {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Holds off forks meanwhile. Older glibc does not reset the lock of `dl_iterate_phdr` in a child.
pub(super) fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    register();
    INSIDE.fetch_add(1, SeqCst);
    if FORKING.load(SeqCst) != 0 {
        INSIDE.fetch_sub(1, SeqCst);
        wait_briefly_for(|| FORKING.load(SeqCst) == 0);
        INSIDE.fetch_add(1, SeqCst);
    }
    let result = work();
    INSIDE.fetch_sub(1, SeqCst);
    result
}
