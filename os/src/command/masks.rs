//! Sets of signals, and the calling thread's mask of blocked ones.

use libc::{c_int, sigset_t};

pub fn set_of(numbers: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeros are a valid, empty `sigset_t`, and `sigaddset` is given a pointer to that local variable.
    unsafe {
        let mut set = std::mem::zeroed();
        numbers.into_iter().for_each(|number| _ = libc::sigaddset(&raw mut set, number));
        set
    }
}

/// Returns the earlier mask. This is async-signal-safe, so a child may call it between a fork and an exec.
pub fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut earlier = set_of([]);
    // SAFETY: both pointers are to initialised sets that outlive the call.
    unsafe { libc::pthread_sigmask(how, set, &raw mut earlier) };
    earlier
}
