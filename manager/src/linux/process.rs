//! Fork, exit, threads and the environment.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{io, panic, ptr, thread};

type Destructor = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    static mut environ: *const *const c_char;
    fn __cxa_thread_atexit_impl(run: Destructor, data: *mut c_void, module: *mut c_void) -> c_int;
    pub(super) fn __cxa_atexit(run: Destructor, data: *mut c_void, module: *mut c_void) -> c_int;
}

static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this is a forked copy of a process in which a manager had been made.
pub fn forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Starts watching for forks, and keeps this code loaded for the callbacks and the thread.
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

unsafe extern "C" fn run_hook(hook: *mut c_void) {
    if !forked() {
        // SAFETY: both registrations below pass a `fn()`.
        let hook = unsafe { std::mem::transmute::<*mut c_void, fn()>(hook) };
        let _ = panic::catch_unwind(hook);
    }
}

/// Runs `hook` during `exit`, before every handler and static destructor registered so far.
pub fn at_exit(hook: fn()) {
    // SAFETY: `run_hook` expects a `fn()`, and `settle_in` has pinned this module.
    unsafe { __cxa_atexit(run_hook, hook as *mut c_void, ptr::null_mut()) };
}

/// Runs `work`, which may register static destructors, while keeping `hook` ahead of them.
///
/// Exit handlers run newest first, so a second thread keeps registering the hook again. That leaves
/// a gap of one tick after each new static object. A compiler makes those in its first runs, so the
/// ticks, which cost 32 bytes each, stop after about two seconds of work in all.
pub fn ahead_of_destructors<T>(hook: fn(), work: impl FnOnce() -> T) -> T {
    const TICK: Duration = Duration::from_micros(100);
    const MOST_TICKS: u32 = 15_000;
    static TICKS: AtomicU32 = AtomicU32::new(0);
    let (working, done) = mpsc::channel::<()>();
    let tick = move || {
        while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout)
            && TICKS.fetch_add(1, Ordering::Relaxed) < MOST_TICKS
        {
            at_exit(hook);
        }
    };
    at_exit(hook);
    let _ = spawn_quiet("clmem-exit", tick);
    let result = work();
    at_exit(hook);
    drop(working);
    result
}

/// Has this thread finish the pending stores when it ends or calls `exit`.
///
/// glibc runs a thread's destructors before any exit handler. That is the last moment at which a
/// compiler is known to be whole: it registers static destructors lazily, so some may be younger
/// than any exit handler of ours. No thread-local value is destroyed here.
pub fn finish_stores_when_thread_ends() {
    thread_local!(static ARMED: Cell<bool> = const { Cell::new(false) });
    if !ARMED.replace(true) {
        let hook: fn() = crate::writer::finish_all;
        let module = ptr::from_ref(&FORKED).cast_mut().cast();
        // SAFETY: `run_hook` expects a `fn()`; glibc keeps the module at `module` loaded for it.
        unsafe { __cxa_thread_atexit_impl(run_hook, hook as *mut c_void, module) };
    }
}

/// The first thread is the one that usually calls `exit`, even if others do all the building.
#[used]
#[unsafe(link_section = ".init_array")]
static ARM_FIRST_THREAD: extern "C" fn() = {
    extern "C" fn arm() {
        // SAFETY: neither call has preconditions.
        if unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) } {
            finish_stores_when_thread_ends();
        }
    }
    arm
};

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

/// Starts a thread that takes none of the host's signals and has stack enough for a compiler.
pub fn spawn_quiet(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = thread::Builder::new().name(name.into()).stack_size(16 << 20);
    // SAFETY: the sets are plain data, initialised before use, and the old mask is restored.
    unsafe {
        let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let spawned = builder.spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        spawned.map(drop)
    }
}

/// Whether other threads are kept out of the dynamic linker, as they are while this one runs a library's
/// constructor or destructor. It takes a second to say yes.
pub fn linker_is_held() -> bool {
    let is_through = Arc::new(AtomicBool::new(false));
    let flag = is_through.clone();
    let ask = move || {
        // SAFETY: `dladdr` only fills in the struct, under the linker's lock.
        unsafe { libc::dladdr(ptr::from_ref(&FORKED).cast(), &mut std::mem::zeroed()) };
        flag.store(true, Ordering::Release);
    };
    let is_stuck = |_| {
        thread::sleep(Duration::from_millis(10));
        !is_through.load(Ordering::Acquire)
    };
    spawn_quiet("clmem-probe", ask).is_ok() && (0..100).all(is_stuck)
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
