//! Clocks, the stack's bounds, exit, and output that cannot harm the host.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use super::Uncancellable;

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
}

pub struct Clock {
    start: u64,
}

impl Clock {
    pub fn start() -> Clock {
        Clock { start: micros(libc::CLOCK_MONOTONIC_COARSE) }
    }

    #[inline]
    pub fn micros(&self) -> u64 {
        micros(libc::CLOCK_MONOTONIC).saturating_sub(self.start)
    }

    /// Several times cheaper, and up to one scheduler tick behind.
    #[inline]
    pub fn coarse_micros(&self) -> u64 {
        micros(libc::CLOCK_MONOTONIC_COARSE).saturating_sub(self.start)
    }
}

#[inline]
fn micros(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * 1_000_000 + u64::from(time.tv_nsec as u32 / 1000)
}

/// This thread's stack; an empty range if it cannot be told.
#[cold]
pub fn stack_bounds() -> (usize, usize) {
    let _uncancellable = Uncancellable::begin();
    let mut attributes = MaybeUninit::uninit();
    let (mut start, mut size) = (null_mut(), 0);
    // SAFETY: the attributes are used and destroyed only once they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return (1, 1);
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut start, &raw mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    (start.addr(), start.addr() + size)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn command_line() -> String {
    let arguments = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    String::from_utf8_lossy(&arguments).trim_end_matches('\0').replace('\0', " ").chars().take(1024).collect()
}

/// Call it from a destructor: `last` then runs after all other destructors, which run as one exit handler.
/// It is given the exit status.
pub fn after_destructors(last: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: the library is never unloaded, so `last` stays valid.
    if unsafe { on_exit(last, null_mut()) } != 0 {
        last(0, null_mut());
    }
}

/// Runs `handler` at exit, ahead of the static destructors of what has been loaded so far.
pub fn before_earlier_exit_handlers(handler: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: the library is never unloaded, so `handler` stays valid.
    unsafe { on_exit(handler, null_mut()) };
}

/// For an exit handler. `fflush` and `_exit` would skip other handlers, and wait for a thread that reads `stdin`.
pub fn replace_exit_status(status: u8) -> ! {
    // SAFETY: glibc lets a handler call `exit`: it runs the remaining handlers, flushes the streams and uses the
    // last status.
    unsafe { libc::exit(status.into()) }
}

/// Runs `work` so that a broken pipe or a file size limit gives an error, and does not kill the host.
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
        // A signal that the host blocks is the host's to collect.
        for signal in
            [libc::SIGPIPE, libc::SIGXFSZ].into_iter().filter(|&signal| libc::sigismember(&raw const mask, signal) == 0)
        {
            libc::sigaddset(&raw mut ours, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const ours, null_mut());
        Restore { mask, ours }
    };
    work()
}

/// True in a setuid program, which must not load what its environment names.
pub fn is_privileged() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
