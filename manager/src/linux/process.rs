//! Fork, exit, cancellation and the environment.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

type ExitHandler = unsafe extern "C" fn(c_int, *mut c_void);

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    static mut environ: *const *const c_char;
    fn on_exit(handler: ExitHandler, data: *mut c_void) -> c_int;
}

static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this is a forked copy of a process in which a manager had been made.
pub fn forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Starts watching for forks, and keeps this code loaded for the callbacks.
pub fn settle_in() {
    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
    }
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
    super::keep_loaded(in_child as *const c_void);
}

/// Has `hook` called with the status and `data` during `exit`.
pub fn at_exit<T: Sync>(hook: extern "C" fn(c_int, &'static T), data: &'static T) {
    // SAFETY: a reference is passed like a pointer. `data` lives for good, and `settle_in` has pinned this module.
    unsafe {
        let hook = std::mem::transmute::<extern "C" fn(c_int, &'static T), ExitHandler>(hook);
        on_exit(hook, ptr::from_ref(data).cast_mut().cast());
    }
}

/// A number that no other running thread has. Unlike Rust's own, it needs no thread-local with a destructor.
pub fn thread_id() -> usize {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// Holds `pthread_cancel` off while it lives. Opening a file or sleeping would act on it, and the process aborts
/// when that unwinding meets the panic boundary.
pub struct Uncancellable(c_int);

impl Uncancellable {
    pub fn begin() -> Uncancellable {
        const PTHREAD_CANCEL_DISABLE: c_int = 1;
        let mut before = 0;
        // SAFETY: `before` is writable.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut before) };
        Uncancellable(before)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: it is the state that this thread had.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// Visits each `NAME=value` whose first byte is wanted, without copying the environment.
pub fn each_variable(wanted: impl Fn(u8) -> bool, mut visit: impl FnMut(&[u8])) {
    // SAFETY: `environ` is null or a null-terminated list of C strings. As with `getenv`, whoever
    // changes the environment must see to it that no other thread is reading.
    unsafe {
        let mut next = environ;
        while !next.is_null() && !(*next).is_null() {
            if wanted(*(*next).cast::<u8>()) {
                visit(CStr::from_ptr(*next).to_bytes());
            }
            next = next.add(1);
        }
    }
}
