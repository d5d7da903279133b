//! `dlopen` handles, looked into with the real `dlsym` and not with clmem's own.

use std::ffi::{CStr, c_int, c_void};

use super::Module;

/// Never closed, because a route keeps pointers into its library.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    pub const GLOBAL: Library = Library(0);
    /// What comes after this library in the search order.
    pub const NEXT: Library = Library(usize::MAX);

    fn open_with(name: &CStr, flags: c_int) -> Option<Library> {
        // SAFETY: a C string. Only loaders, and modules that are already loaded, are opened.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        found(handle).map(Library)
    }

    pub fn system_loader() -> Option<Library> {
        [c"libOpenCL.so.1", c"libOpenCL.so"].into_iter().find_map(|name| Library::open_with(name, 0))
    }

    /// Keeps a module loaded for good, unless this is called from a destructor and the same `dlclose` has already
    /// chosen to unload the module. Nothing can keep it then, and `RTLD_NODELETE` would make glibc abort.
    pub fn pin(module: &Module) -> Option<Library> {
        Library::open_with(&module.name, libc::RTLD_NOLOAD)
    }

    /// Lets modules that are loaded from now on bind to this one's symbols.
    pub fn make_global(module: &Module) {
        Library::open_with(&module.name, libc::RTLD_NOLOAD | libc::RTLD_GLOBAL);
    }

    /// What `name` means among a module's own dependencies. The module is not kept.
    pub fn symbol_seen_by(module: &Module, name: &CStr) -> Option<usize> {
        let library = Library::open_with(&module.name, libc::RTLD_NOLOAD)?;
        let symbol = library.symbol(name);
        // SAFETY: it balances the dlopen above.
        unsafe { libc::dlclose(library.0 as *mut c_void) };
        symbol
    }

    #[inline(never)]
    pub fn symbol(self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open, or one of dlsym's special ones.
        found(unsafe { super::real_dlsym()?(self.0 as *mut c_void, name.as_ptr()) })
    }
}

/// A miss of ours must not show up in the host's next `dlerror`.
fn found(pointer: *mut c_void) -> Option<usize> {
    if pointer.is_null() {
        // SAFETY: it only clears this thread's message.
        unsafe { libc::dlerror() };
    }
    Some(pointer.expose_provenance()).filter(|&address| address != 0)
}
