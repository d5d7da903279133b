//! Joining a loader's chain of layers.

use clmem_os::heap::keep_for_good;
use clmem_os::modules::{Library, Module, Role};

use super::entry::entry_point;
use super::start::pipeline;
use crate::cl::{Mode, Route, Table};
use crate::loaders::close_routes_at_unload;

/// Takes the dispatch table beneath clmem, which may be shorter or longer than clmem's own, and returns clmem's.
pub fn join_chain(target: &[usize]) -> Option<&'static Table> {
    clmem_os::stderr::remember();
    let process = pipeline(entry_point)?.state.process;
    let next: Table = std::array::from_fn(|slot| target.get(slot).copied().unwrap_or(0));

    // Two copies of the library are listed, and the other has joined this chain already.
    if Route::is_layer_in(&next, entry_point) {
        return Some(keep_for_good(Box::new(next)));
    }

    // Clearing the last MEX file would unload the loader, and leave `next` dangling. The first entry belongs to the loader
    // or to another layer. Every loader is pinned, because the one that is calling may not show in the table at all.
    let beneath = Module::containing(next[0]).filter(|module| !module.is_permanent() && module.role != Role::Loader);
    for module in Module::with_role(Role::Loader).into_iter().chain(beneath) {
        Library::pin(&module);
        if next.iter().any(|&function| module.contains(function)) {
            close_routes_at_unload(&module);
        }
    }

    let key = next.iter().fold(0_usize, |hash, function| (hash ^ function).wrapping_mul(0x0100_0000_01b3)) | 1;
    let Some(route) = Route::for_loader(key, Mode::Layer, |call| call.slot().map_or(0, |slot| next[slot])) else {
        process.ledger.add_caveat("partial: the process has more OpenCL loaders than clmem can follow");
        return None;
    };
    Some(route.table(next, |call| entry_point(route, call)))
}
