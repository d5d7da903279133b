//! Passes on the errors that a driver reports about a persistent context.
//!
//! A context's error callback is fixed when the context is created, but the users of a persistent context come and go.
//! So every such context gets the callback in this file, and clmem's layer listens and finds the current user.

use clmem_os::fork;
use once_cell::sync::OnceCell;
use std::ffi::{c_char, c_void};

/// Takes the serial of the persistent context, the driver's message and its details.
type ErrorListener = unsafe fn(usize, *const c_char, Details);

/// An error callback's `private_info` and its size.
pub enum Details {
    Given(*const c_void, usize),
    /// The driver passed `user_data` as `private_info`, and null as `user_data`. Oclgrind does that.
    UserData,
}

static LISTENER: OnceCell<ErrorListener> = OnceCell::new();

/// Sends the errors of every persistent context, old or new, to `listener`. Only the first call has an effect.
pub fn on_context_error(listener: ErrorListener) {
    LISTENER.get_or_init(|| listener);
}

/// The ABI is `C-unwind`, so that a C++ exception from the application's callback passes through, as it would if the
/// driver had called that callback directly.
pub(super) unsafe extern "C-unwind" fn callback(
    message: *const c_char,
    details: *const c_void,
    size: usize,
    serial: *mut c_void,
) {
    let Some(listener) = LISTENER.get() else { return };
    if fork::is_child() {
        return;
    }
    // Serials start at 1, so a zero means that the driver has mixed up the arguments.
    let (serial, details) = match serial as usize {
        0 => (details as usize, Details::UserData),
        serial => (serial, Details::Given(details, size)),
    };
    // SAFETY: the driver keeps the message and the details valid until this callback returns.
    unsafe { listener(serial, message, details) }
}
