//! Joining a loader's chain of layers.

use super::interpose::close_routes_at_unload;
use crate::dispatch::{CallId, SLOTS};
use crate::linux::{self, Library, Module, Role};
use crate::routes::{Mode, Route, TABLE_SLOTS, Table};
use crate::{process, reuse};

/// Takes the table beneath clmem, which may be shorter or longer than ours, and returns clmem's.
pub fn join_chain(target: &[usize]) -> Option<&'static Table> {
    linux::remember_stderr();
    let process = process::get()?;
    let next: Table = std::array::from_fn(|slot| target.get(slot).copied().unwrap_or(0));
    let next_for = |call: CallId| SLOTS.get(call as usize).map_or(0, |&(_, slot)| next[slot]);

    // Two copies of the library are listed, and the other has joined this chain already.
    if Route::is_layer_in(&next) {
        return Some(linux::keep_for_good(Box::new(next)));
    }

    // Clearing the last MEX file would unload the loader, and leave `next` dangling. The first entry is the
    // loader's or another layer's; every loader is pinned, as this one may not show in the table at all.
    let beneath = Module::containing(next[0]).filter(|module| !module.is_permanent() && module.role != Role::Loader);
    for module in Module::with_role(Role::Loader).into_iter().chain(beneath) {
        Library::pin(&module);
        if next.iter().any(|&function| module.contains(function)) {
            // SAFETY: the module is part of the chain that is calling, so it stays loaded meanwhile.
            unsafe { close_routes_at_unload(&module) };
        }
    }

    let chain =
        next[..TABLE_SLOTS].iter().fold(0_usize, |hash, function| (hash ^ function).wrapping_mul(0x0100_0000_01b3));
    let Some(route) = Route::for_loader(chain | 1, Mode::Layer, next_for) else {
        process.ledger.add_caveat("partial: the process has more OpenCL loaders than clmem can follow");
        return None;
    };
    Some(route.table(next, |call| process.inspects || call.is_always_hooked() || reuse::concerns(call)))
}
