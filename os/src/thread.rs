//! The calling thread: its identity, its cancellation, its signals, and text that belongs to it.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// A number that no other running thread has. Rust's own thread id would need a thread-local with a destructor.
pub fn id() -> usize {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// glibc has `gettid` only from 2.30 on.
pub(crate) fn system_id() -> u64 {
    // SAFETY: gettid takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u64 }
}

/// The thread's id and name, as the system's tools show them.
pub fn system_id_and_name() -> (u64, String) {
    let _uncancellable = Uncancellable::begin();
    let name = std::fs::read("/proc/thread-self/comm").unwrap_or_default();
    (system_id(), String::from_utf8_lossy(&name).trim_end().to_owned())
}

/// Holds `pthread_cancel` off while it lives. Opening a file or sleeping would act on a pending cancellation, and the
/// process aborts when the unwinding that follows meets `catch_unwind`.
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
        // SAFETY: this restores the state that the thread had.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// Runs `work` so that a broken pipe or a file size limit gives an error. Their signals would kill the host.
pub fn without_io_signals<T>(work: impl FnOnce() -> T) -> T {
    struct Restore {
        mask: libc::sigset_t,
        ours: libc::sigset_t,
    }
    impl Drop for Restore {
        fn drop(&mut self) {
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: both sets are initialised.
            unsafe {
                while libc::sigtimedwait(&raw const self.ours, null_mut(), &raw const at_once) > 0 {}
                libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.mask, null_mut());
            }
        }
    }
    let _uncancellable = Uncancellable::begin();
    // SAFETY: a zeroed `sigset_t` is an empty set.
    let _restore = unsafe {
        let (mut mask, mut ours) = (std::mem::zeroed(), std::mem::zeroed());
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &raw mut mask);
        for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
            // A signal that the host already blocks is left for the host to collect.
            if libc::sigismember(&raw const mask, signal) == 0 {
                libc::sigaddset(&raw mut ours, signal);
            }
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const ours, null_mut());
        Restore { mask, ours }
    };
    work()
}

const NO_KEY: libc::pthread_key_t = libc::pthread_key_t::MAX;

/// One C string for each thread. Unlike a Rust thread-local, it can be used from exit handlers.
pub struct ThreadText(AtomicU32);

impl ThreadText {
    pub const fn empty() -> ThreadText {
        ThreadText(AtomicU32::new(NO_KEY))
    }

    fn key(&self) -> Option<libc::pthread_key_t> {
        let mut key = self.0.load(Ordering::Acquire);
        // SAFETY: the values come from malloc, so `free` can destroy them. A key that lost the race has no values yet.
        unsafe {
            if key == NO_KEY
                && libc::pthread_key_create(&raw mut key, Some(libc::free)) == 0
                && let Err(winner) = self.0.compare_exchange(NO_KEY, key, Ordering::AcqRel, Ordering::Acquire)
            {
                libc::pthread_key_delete(std::mem::replace(&mut key, winner));
            }
        }
        Some(key).filter(|&key| key != NO_KEY)
    }

    /// The result is never null.
    pub fn get(&self) -> *const c_char {
        // SAFETY: the key exists.
        let text = self.key().map(|key| unsafe { libc::pthread_getspecific(key) }).filter(|text| !text.is_null());
        text.map_or(c"".as_ptr(), |text| text.cast_const().cast())
    }

    /// Frees this thread's text, and returns a copy of the new one.
    pub fn replace(&self, text: &str) -> *const c_char {
        if let Some(key) = self.key() {
            // SAFETY: the key exists, strndup reads at most the length, and the old text came from strndup.
            unsafe {
                let old = libc::pthread_getspecific(key);
                libc::pthread_setspecific(key, libc::strndup(text.as_ptr().cast(), text.len()).cast());
                libc::free(old);
            }
        }
        self.get()
    }
}
