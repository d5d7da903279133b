//! The ways in: the loader's layer chain, interposed symbols, a late start, and the vendor registration.

mod interpose;
mod late;
mod layer;
mod manager;
mod vendor;

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

pub(crate) use interpose::{answer_probe, choose_route, decide, stand_in_for, usual_route};
pub use late::start;
pub(crate) use late::{is_interposing, rebind_new_modules};
pub use layer::join_chain;
pub use manager::{ManagerTables, manager_tables};

use crate::boundary::{self, sheltered};
use crate::linux::{self, Library, Module, Role};
use crate::reporting;

/// The copy of this library that was loaded first, if that is another. It does all the work, so that there
/// is one ledger.
fn primary() -> Option<Library> {
    static PRIMARY: OnceLock<Option<Library>> = OnceLock::new();
    let find = || {
        let first = Module::with_role(Role::Clmem).into_iter().next()?;
        (first.base != Module::own()?.base).then(|| Library::pin(&first))?
    };
    // Not `get_or_init`, which would hold a lock across dlopen.
    PRIMARY.get().copied().unwrap_or_else(|| {
        let found = find();
        *PRIMARY.get_or_init(|| found)
    })
}

/// Where an export has to be forwarded, if anywhere. `name` ends with a NUL.
pub fn primary_export(name: &str) -> Option<usize> {
    primary()?.symbol(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)
}

/// The library's constructor. A loader that opens it as a vendor runs this too, so it does next to nothing.
pub extern "C" fn on_load() {
    boundary::install();
    sheltered(late::on_load);
}

/// The library's destructor, which runs only at exit.
pub extern "C" fn on_exit() {
    extern "C" fn last(status: c_int, _: *mut c_void) {
        if let Some(Some(status)) = sheltered(|| reporting::at_exit(status & 0xff)) {
            linux::replace_exit_status(status);
        }
    }
    linux::after_destructors(last);
}
