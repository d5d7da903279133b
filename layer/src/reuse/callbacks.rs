//! The program's callbacks, which a persistent context can outlive, and which must not hear of clmem's own calls.

use std::sync::Arc;

use clmem_os::heap::keep_for_good;
use clmem_os::modules::{Loading, Module, Purpose};

use crate::cl::{Callback, ErrorMessage, Listener, Replacement};
use crate::muted::is_muted;

/// The loading of the module that holds a callback. `None` if clmem would not hear of its end, because the callback is
/// generated code or its module has no exit hook.
pub fn loading_of<T>(callback: &Callback<T>) -> Option<Loading> {
    Loading::of(&Module::containing(callback.function()?)?, Purpose::Callbacks)
}

/// A callback of the program's that is ready to be called.
pub struct Due {
    call: Box<dyn FnOnce() + Send>,
    /// The owner of this token counts its clones, to learn whether the callback has returned.
    _token: Option<Arc<()>>,
}

impl Due {
    pub fn new(call: impl FnOnce() + Send + 'static, token: Option<Arc<()>>) -> Due {
        Due { call: Box::new(call), _token: token }
    }

    pub fn call(self) {
        (self.call)();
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
