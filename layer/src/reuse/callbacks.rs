//! The program's callbacks, which a persistent context can outlive, and which must not hear of clmem's own calls.

use clmem_os::heap::keep_for_good;
use clmem_os::modules::{Loading, Module, Purpose};

use crate::cl::{Callback, ErrorMessage, Listener, Replacement};
use crate::muted::is_muted;

/// The loading of the module that holds a callback. If clmem would not hear of its end, the callback is called as a
/// driver would call it.
pub fn loading_of<T>(callback: &Callback<T>) -> Loading {
    let module = callback.function().and_then(Module::containing);
    module.and_then(|module| Loading::of(&module, Purpose::Callbacks)).unwrap_or(Loading::PERMANENT)
}

/// A callback of the program's that is ready to be called.
pub struct Due(Box<dyn FnOnce() + Send>);

impl Due {
    pub fn new(call: impl FnOnce() + Send + 'static) -> Due {
        Due(Box::new(call))
    }

    pub fn call(self) {
        (self.0)();
    }
}

/// Stands between the driver and the error callback of an ordinary context.
struct ErrorRelay(Callback<ErrorMessage>);

impl Listener<ErrorMessage> for ErrorRelay {
    fn notify(&'static self, message: ErrorMessage) {
        if !is_muted() {
            self.0.call(message);
        }
    }
}

/// Puts a relay that `muted` can silence in front of an error callback, if there is one.
pub fn relay_errors(callback: Callback<ErrorMessage>) -> Option<Replacement> {
    // The relay is never freed, because not every driver can say when a context has gone.
    callback.function().map(|_| callback.relayed_to(keep_for_good(Box::new(ErrorRelay(callback)))))
}
