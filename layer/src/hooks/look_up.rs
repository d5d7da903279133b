//! Extension functions bypass the dispatch table, but the look-up of their address does not.

use clmem_ledger::Kind;

use super::{Call, Hook};
use crate::abi::{Pointer, Status, Text};
use crate::dispatch::CallId;
use crate::linux::{Module, Role};
use crate::routes::{self, Mode};

pub struct LookUp(pub Text);

impl Hook<Pointer> for LookUp {
    unsafe fn after(&mut self, call: &Call, function: &mut Pointer, _: Status) {
        if function.is_null() {
            return;
        }
        // SAFETY: null or a C string.
        let name = unsafe { self.0.read() };
        let Some(wanted) = CallId::named(name.as_bytes()) else { return note_unknown(call, &name) };
        match Module::containing(function.addr()).map(|module| module.role) {
            Some(Role::Clmem) => {}
            // The loader's own function passes through its layers.
            Some(Role::Loader) if call.route.mode() == Mode::Layer && wanted.is_core() => {}
            _ => match routes::wrap(wanted, function.addr()) {
                Some(entry) => *function = entry as Pointer,
                None => note_unknown(call, &name),
            },
        }
    }
}

fn note_unknown(call: &Call, name: &str) {
    crate::reuse::note_look_up(name);
    if name.starts_with("clEnqueue") {
        call.process.checker.distrust(Kind::Event);
    } else if ["clCreate", "clImport", "clSVMAlloc"].iter().any(|start| name.starts_with(start))
        && !name.contains("Semaphore")
    {
        Kind::ALL.iter().for_each(|&kind| call.process.checker.distrust(kind));
        call.ledger().add_caveat(&format!("partial: the program looked up {name}, whose objects clmem does not count"));
    }
}
