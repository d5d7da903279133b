//! Extension functions bypass the dispatch table, but the look-up of their address does not.

use clmem_ledger::Kind;
use clmem_os::modules::{Module, Role};

use crate::call::Call;
use crate::cl::{CallId, EntryPoints, Mode, Outcome, Returned, Route};

/// Gives the program an entry point of clmem's in the place of the function that it has looked up.
pub fn follow(call: Call, name: &str, outcome: &mut Outcome, entry_points: EntryPoints) {
    let function @ 1.. = outcome.address() else { return };
    let Some(wanted) = CallId::named(name.as_bytes()) else { return note_unknown(call, name) };
    match Module::containing(function).map(|module| module.role) {
        Some(Role::Clmem) => {}
        // The loader's own function passes through its layers.
        Some(Role::Loader) if call.route.mode() == Mode::Layer && wanted.slot().is_some() => {}
        _ => match Route::for_looked_up(wanted, function) {
            Some(route) => outcome.returned = Returned::Address(entry_points(route, wanted)),
            None => note_unknown(call, name),
        },
    }
}

fn note_unknown(call: Call, name: &str) {
    let makes_objects = ["clCreate", "clImport", "clSVMAlloc"].iter().any(|start| name.starts_with(start));
    if name.starts_with("clEnqueue") {
        call.objects().trust.withdraw(Kind::Event);
    } else if makes_objects && !name.contains("Semaphore") {
        Kind::ALL.iter().for_each(|&kind| call.objects().trust.withdraw(kind));
        call.ledger().add_caveat(&format!("partial: the program looked up {name}, whose objects clmem does not count"));
    }
}
