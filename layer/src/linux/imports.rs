//! Points the imports of modules that are already loaded at other functions, as `LD_PRELOAD` would have.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{PF_W, PT_GNU_RELRO, PT_LOAD};
use rustix::mm::{MprotectFlags, mprotect};

use super::modules::{Module, loads_so_far, string_at};

const DT_PLTRELSZ: u64 = 2;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const R_X86_64_GLOB_DAT: u32 = 6;
const R_X86_64_JUMP_SLOT: u32 = 7;
const SYMBOL_BYTES: usize = 24;
const PAGE: usize = 4096;

/// A symbol that a module takes from another, and the slot of its global offset table that holds it.
pub struct Import<'m> {
    pub name: &'m [u8],
    slot: usize,
}

impl Module {
    /// # Safety
    /// The module stays loaded.
    pub(super) unsafe fn imports(&self) -> impl Iterator<Item = Import<'_>> {
        // SAFETY: the caller's promise.
        let (strings, symbols) = unsafe { (self.strings(), self.dynamic_table(DT_SYMTAB).unwrap_or_default()) };
        // SAFETY: the caller's promise.
        let table = |(start, size)| unsafe { self.dynamic_table(start)?.get(..self.dynamic(size).next()?) };
        let relocations = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(table);
        relocations.flat_map(|table| table.as_chunks::<8>().0.as_chunks::<3>().0).filter_map(move |relocation| {
            let [offset, info, _addend] = relocation.map(u64::from_ne_bytes);
            matches!(info as u32, R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT).then_some(())?;
            let symbol = symbols.as_chunks::<SYMBOL_BYTES>().0.get((info >> 32) as usize)?;
            let is_undefined = symbol[6..8] == [0, 0];
            let name =
                string_at(strings, u32::from_ne_bytes(symbol.as_chunks().0[0]) as usize).filter(|_| is_undefined)?;
            Some(Import { name, slot: self.base.wrapping_add(offset as usize) })
        })
    }

    /// # Safety
    /// The module is fully relocated and stays loaded, and no other thread changes its protection.
    unsafe fn store(&self, slot: &AtomicUsize, function: usize) {
        let page = slot.as_ptr().addr() & !(PAGE - 1);
        // glibc protects only the whole pages of the range.
        let is_protected = self
            .segments(PT_GNU_RELRO)
            .any(|(_, range)| (range.start & !(PAGE - 1)..range.end & !(PAGE - 1)).contains(&page));
        // SAFETY: the page is this module's, and is left as it was found.
        let protect = |flags| !is_protected || unsafe { mprotect(page as *mut c_void, PAGE, flags) }.is_ok();
        if protect(MprotectFlags::READ | MprotectFlags::WRITE) {
            slot.store(function, Ordering::Release);
            protect(MprotectFlags::READ);
        }
    }
}

/// Offers `choose` each import of the modules loaded since `loads_so_far` was `since`, with its current
/// target, and stores what it returns. The result is the `since` for next time.
///
/// # Safety
/// What `choose` returns can stand in for the import. It must not call `dl*`.
pub unsafe fn rebind_imports(since: u64, choose: impl Fn(&Module, &Import, usize) -> Option<usize>) -> u64 {
    loop {
        let loads = loads_so_far();
        if loads == since {
            return loads;
        }
        let mut count: u64 = 0;
        Module::each(|_| count += 1);
        // dlsym takes the loading lock, so each module counted above has been relocated once it returns.
        super::Library::GLOBAL.symbol(c"dlsym");
        // New modules are at the end of the list. An unload only makes this look at more of them.
        let mut old = count.saturating_sub(loads - since);
        let mut seen = 0;
        let mut is_settled = true;
        Module::each(|module| {
            seen += 1;
            // Checked while the list is locked: a load since would bring a module that is half relocated.
            is_settled &= seen > 1 || loads_so_far() == loads;
            if old > 0 {
                old -= 1;
            } else if is_settled {
                // SAFETY: the visit keeps the module loaded and other rebinders out; the rest is the caller's promise.
                unsafe { rebind(&module, &choose) };
            }
        });
        if is_settled && seen == count {
            return loads;
        }
    }
}

unsafe fn rebind(module: &Module, choose: impl Fn(&Module, &Import, usize) -> Option<usize>) {
    let is_writable = |slot: usize| {
        slot.is_multiple_of(8)
            && module.segments(PT_LOAD).any(|(flags, range)| flags & PF_W != 0 && range.contains(&slot))
    };
    // SAFETY: the caller's promise. The slot is an aligned word of the module's.
    unsafe {
        for import in module.imports().filter(|import| is_writable(import.slot)) {
            let slot = AtomicUsize::from_ptr(import.slot as *mut usize);
            if let Some(function) = choose(module, &import, slot.load(Ordering::Relaxed)) {
                module.store(slot, function);
            }
        }
    }
}

/// Offers `choose` each import of the module at `base`, with its current target, and stores what it returns.
///
/// # Safety
/// The module is fully relocated. What `choose` returns can stand in for the import, and it must not call `dl*`.
pub(super) unsafe fn rebind_module(base: usize, choose: impl Fn(&Module, &Import, usize) -> Option<usize>) {
    Module::each(|module| {
        if module.base == base {
            // SAFETY: the visit keeps the module loaded and other rebinders out, and the caller vouches for `choose`.
            unsafe { rebind(&module, &choose) };
        }
    });
}
