//! Keeps a registered clmem from setting off a bug in ocl-icd.
//!
//! When a vendor has no platform, ocl-icd shrinks its list of vendors with `realloc`, but keeps pointers past the new
//! end. `clGetExtensionFunctionAddress` then crashes for a driver that was listed after that vendor. A vendor that has
//! been opened can neither leave the list nor choose its place in it, so the loader is given a `realloc` that does not
//! shrink. It gets its own back at its next step, which is to close the vendor folder.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use super::elf::{Import, LoadedModule, Module};
use super::imports::rebind;

/// A loader's base, and where two of its imports led.
#[derive(Clone, Copy)]
struct Original {
    base: usize,
    realloc: Option<usize>,
    closedir: Option<usize>,
}

thread_local! {
    /// A loader starts on one thread, and another loader may be starting on another.
    static ORIGINAL: Cell<Option<Original>> = const { Cell::new(None) };
}

/// Call it from within the loader's start.
pub fn keep_vendor_list_whole(loader: &Module) {
    // An allocator that replaces only some of the functions cannot be asked for a block's size.
    let allocator = Module::containing(libc::realloc as *const () as usize);
    let knows_sizes = allocator.is_some_and(|module| module.contains(libc::malloc_usable_size as *const () as usize));
    if !knows_sizes || ORIGINAL.get().is_some_and(|original| original.base == loader.base) {
        return;
    }
    let (old_realloc, old_closedir) = (Cell::new(None), Cell::new(None));
    let choose = |loader: LoadedModule, import: &Import, target: usize| {
        let (old, usual, ours) = match import.name {
            b"realloc" => (&old_realloc, libc::realloc as *const (), realloc as *const ()),
            b"closedir" => (&old_closedir, libc::closedir as *const (), closedir as *const ()),
            _ => return None,
        };
        // Until its first call, a lazy import points back into its own module. Any other target is another library's.
        if target != usual as usize && !loader.contains(target) {
            return None;
        }
        old.set(Some(target));
        Some(ours as usize)
    };
    // SAFETY: the loader is running, so it is relocated, and both stand-ins keep the contracts of their originals.
    loader.with_image(|image| unsafe { rebind(image, choose) });
    ORIGINAL.set(Some(Original { base: loader.base, realloc: old_realloc.get(), closedir: old_closedir.get() }));
}

/// Leaves a block as it is when asked to shrink it, as any `realloc` may.
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the block is null or came from this allocator, as `realloc` requires.
    unsafe { if size != 0 && size <= libc::malloc_usable_size(block) { block } else { libc::realloc(block, size) } }
}

unsafe extern "C" fn closedir(folder: *mut libc::DIR) -> c_int {
    if let Some(original) = ORIGINAL.take() {
        let choose = |_: LoadedModule, import: &Import, _| match import.name {
            b"realloc" => original.realloc,
            b"closedir" => original.closedir,
            _ => None,
        };
        let restore = |image: LoadedModule| {
            if image.base == original.base {
                // SAFETY: the loader is running, so it is relocated, and each import gets back its own target.
                unsafe { rebind(image, choose) };
            }
        };
        let _ = std::panic::catch_unwind(|| Module::each(restore));
    }
    // SAFETY: the folder is open, as `closedir` requires.
    unsafe { libc::closedir(folder) }
}
