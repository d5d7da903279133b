//! The tables through which the manager calls OpenCL, so that the ledger knows what it keeps.

use std::sync::OnceLock;

use opencl_sys::cl_icd::_cl_icd_dispatch;

use super::interpose::{layer_beneath, route_for};
use super::is_interposing;
use crate::routes::{MANAGER_CALLER, MANAGER_OWN, Mode, Route, TABLE_SLOTS};
use crate::stack::calling_module;

#[derive(Clone, Copy)]
pub struct ManagerTables {
    /// References made through this table are "kept".
    pub own: &'static _cl_icd_dispatch,
    /// References made through this table are the program's.
    pub caller: &'static _cl_icd_dispatch,
}

// SAFETY: the tables hold only addresses of functions, and never change.
unsafe impl Send for ManagerTables {}
// SAFETY: as above.
unsafe impl Sync for ManagerTables {}

static TABLES: OnceLock<ManagerTables> = OnceLock::new();

/// `None` if there is no OpenCL loader. It starts the loader, so it must not be called from within that start.
pub fn manager_tables() -> Option<ManagerTables> {
    // The routes are empty again if their loader has been unloaded.
    if let Some(tables) = TABLES.get().filter(|_| Route::numbered(MANAGER_CALLER).is_filled()) {
        return Some(*tables);
    }
    let loader = route_for(calling_module().as_ref())?;
    // Unattached, the caller's releases would go unseen, and every handle would look leaked.
    let (beneath, mode) = match layer_beneath(loader) {
        Some(layer) => (layer, Mode::Layer),
        None => (loader, if is_interposing() { Mode::Interposed } else { Mode::Passing }),
    };
    for number in [MANAGER_OWN, MANAGER_CALLER] {
        Route::numbered(number).fill(mode, |call| beneath.next(call));
    }
    let table = |number: usize| {
        let route = Route::numbered(number);
        // SAFETY: a dispatch table is an array of nullable function pointers, and each slot has its own call.
        unsafe { &*std::ptr::from_ref(route.table([0; TABLE_SLOTS], |_| true)).cast() }
    };
    Some(*TABLES.get_or_init(|| ManagerTables { own: table(MANAGER_OWN), caller: table(MANAGER_CALLER) }))
}

pub(super) fn start_counting() {
    for route in [MANAGER_OWN, MANAGER_CALLER].map(Route::numbered) {
        if TABLES.get().is_some() && route.mode() == Mode::Passing {
            route.set_mode(Mode::Interposed);
        }
    }
}
