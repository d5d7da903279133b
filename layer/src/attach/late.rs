//! Attaching inside a process that is already running: by `clmem_start`, or by being linked into a plugin.
//!
//! The imports of OpenCL's users are pointed at clmem. So is `dlsym`: a host calls it on each plugin that it
//! loads, which is the moment to do the same for the newcomer.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use clmem_ledger::Attachment;

use super::{manager, primary, primary_export};
use crate::dispatch::CallId;
use crate::linux::{self, Import, Library, Module, Role};
use crate::process;
use crate::routes::EXPORTED;
use crate::stack::with_room;

static PRELOADED: AtomicBool = AtomicBool::new(false);
static STARTED: AtomicBool = AtomicBool::new(false);
static LOADS_REBOUND: AtomicU64 = AtomicU64::new(0);

/// True if the program's OpenCL calls come to clmem's exports.
pub fn is_interposing() -> bool {
    STARTED.load(Ordering::Relaxed) || PRELOADED.load(Ordering::Relaxed)
}

fn is_clmem(function: usize) -> bool {
    Module::containing(function).is_some_and(|module| module.role == Role::Clmem)
}

pub(super) fn on_load() {
    // Only a library that was there from the start comes before the C library.
    if Library::GLOBAL.symbol(c"dlsym").is_some_and(is_clmem)
        && Library::GLOBAL.symbol(c"clFinish").is_some_and(is_clmem)
    {
        linux::remember_stderr();
        return PRELOADED.store(true, Ordering::Relaxed);
    }
    let mut is_linked = false;
    // SAFETY: a module stays loaded while it is being visited.
    Module::each(|module| is_linked |= unsafe { module.needs(Role::Clmem) });
    if is_linked && primary().is_none() {
        take_over();
    } else if let Some(start) = primary_export("clmem_start\0").filter(|_| is_linked) {
        // SAFETY: the other copy's export has this signature.
        unsafe { std::mem::transmute::<usize, extern "C" fn() -> i32>(start)() };
    }
}

/// `clmem_start`. It can be called any number of times.
pub fn start() {
    if take_over() {
        // So that a new plugin's static constructors are seen too; they run before the host's dlsym.
        Module::own().inspect(Library::make_global);
    }
}

/// False if there was nothing to do.
fn take_over() -> bool {
    linux::remember_stderr();
    let is_layer = process::existing().is_some_and(|process| process.ledger.attachment() == Attachment::Layer);
    if is_layer || PRELOADED.load(Ordering::Relaxed) {
        return false;
    }
    if !STARTED.load(Ordering::Relaxed) {
        let mut has_driver = false;
        // SAFETY: a module stays loaded while it is being visited.
        Module::each(|module| has_driver |= unsafe { module.is_driver() });
        if let Some(process) = has_driver.then(process::get).flatten() {
            process
                .ledger
                .add_caveat("partial: OpenCL was in use before clmem attached, so earlier objects are not counted");
        }
    }
    STARTED.store(true, Ordering::Relaxed);
    manager::start_counting();
    rebind_new_modules();
    true
}

pub fn rebind_new_modules() {
    if STARTED.load(Ordering::Relaxed) && linux::loads_so_far() != LOADS_REBOUND.load(Ordering::Relaxed) {
        with_room(rebind);
    }
}

fn rebind() {
    let real_dlsym = linux::real_dlsym().map(|real| real as usize);
    let dlsym_is_plain = Library::GLOBAL.symbol(c"dlsym") == real_dlsym;
    let choose = |module: &Module, import: &Import, target: usize| {
        // Until its first call, a lazy import points back into its own module.
        let is_unbound = || module.contains(target);
        if module.role != Role::Other {
            return None;
        }
        if import.name == b"dlsym" {
            return (Some(target) == real_dlsym || dlsym_is_plain && is_unbound())
                .then_some(linux::dlsym_hook as *const () as usize);
        }
        let call = CallId::named(import.name).filter(|call| call.is_core())?;
        // An import that leads to some other library's stand-in stays as it is.
        let is_loaders = if is_unbound() {
            // SAFETY: a module stays loaded while it is being visited.
            unsafe { module.needs(Role::Loader) }
        } else {
            Module::containing(target)?.role == Role::Loader
        };
        is_loaders.then(|| call.entry::<EXPORTED>())
    };
    // SAFETY: each import is replaced by clmem's function of the same name.
    let done = unsafe { linux::rebind_imports(LOADS_REBOUND.load(Ordering::Relaxed), choose) };
    LOADS_REBOUND.fetch_max(done, Ordering::Relaxed);
}
