//! Points the imports of modules that are already loaded at other functions, as `LD_PRELOAD` would have.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{PF_W, PT_GNU_RELRO, PT_LOAD};
use rustix::mm::{MprotectFlags, mprotect};

use super::elf::{Import, LoadedModule, Module};
use super::library::Library;
use super::list::loads_so_far;
use crate::arch::PAGE_BYTES;

/// Offers `choose` each import of the modules loaded since `loads_so_far` was `since`, with its current
/// target, and stores what it returns. The result is the `since` for next time.
///
/// # Safety
/// What `choose` returns can stand in for the import. It must not call `dlopen`, `dlsym` or `dlclose`.
pub unsafe fn rebind_imports(since: u64, choose: impl Fn(LoadedModule, &Import, usize) -> Option<usize>) -> u64 {
    loop {
        let loads = loads_so_far();
        if loads == since {
            return loads;
        }
        let mut count: u64 = 0;
        Module::each(|_| count += 1);
        // dlsym takes the loading lock, so each module counted above has been relocated once it returns.
        Library::GLOBAL.symbol(c"dlsym");
        // New modules are at the end of the list. An unload only makes this look at more of them.
        let mut old = count.saturating_sub(loads - since);
        let mut seen = 0;
        let mut is_settled = true;
        Module::each(|module| {
            seen += 1;
            // A module that was loaded after the count may be half relocated, so then the walk starts again.
            is_settled &= seen > 1 || loads_so_far() == loads;
            if old > 0 {
                old -= 1;
            } else if is_settled {
                // SAFETY: the list is locked during the visit, and no module has been loaded since all were relocated.
                unsafe { rebind(module, &choose) };
            }
        });
        if is_settled && seen == count {
            return loads;
        }
    }
}

/// Offers `choose` each import of one module, with its current target, and stores what it returns.
///
/// # Safety
/// The module is fully relocated, and the list of modules is locked, which keeps other threads from changing the
/// module's protection. What `choose` returns can stand in for the import.
pub(super) unsafe fn rebind(image: LoadedModule, choose: impl Fn(LoadedModule, &Import, usize) -> Option<usize>) {
    let is_writable = |slot: usize| {
        slot.is_multiple_of(8)
            && image.segments(PT_LOAD).any(|(flags, range)| flags & PF_W != 0 && range.contains(&slot))
    };
    for import in image.imports().filter(|import| is_writable(import.slot)) {
        // SAFETY: the slot is an aligned word of a loaded module.
        let slot = unsafe { AtomicUsize::from_ptr(import.slot as *mut usize) };
        let target = slot.load(Ordering::Relaxed);
        let Some(function) = choose(image, &import, target) else { continue };
        let page = import.slot & !(PAGE_BYTES - 1);
        // glibc protects only the whole pages of the range.
        let is_protected = image
            .segments(PT_GNU_RELRO)
            .any(|(_, range)| (range.start & !(PAGE_BYTES - 1)..range.end & !(PAGE_BYTES - 1)).contains(&page));
        // SAFETY: the page is this module's, and is left as it was found.
        let protect = |flags| !is_protected || unsafe { mprotect(page as *mut c_void, PAGE_BYTES, flags) }.is_ok();
        if protect(MprotectFlags::READ | MprotectFlags::WRITE) {
            // The program may have set a variable meanwhile. The first call of a lazy import sets that too, but to no effect.
            let _ = slot.fetch_update(Ordering::Release, Ordering::Relaxed, |now| {
                (now == target || import.is_lazy).then_some(function)
            });
            protect(MprotectFlags::READ);
        }
    }
}
