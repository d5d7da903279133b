//! Walking the modules of this process.

use libc::{Elf64_Phdr, PF_R, PF_W, PT_LOAD, dl_phdr_info};
use std::ffi::{CStr, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub use super::unloading::{Cause, on_unload, watch};

/// A module that cannot be unloaded just now.
pub struct Visited<'a> {
    pub base: usize,
    /// Empty for the program itself.
    pub name: &'a CStr,
    pub headers: &'a [Elf64_Phdr],
    /// Grows by one with each module that the process loads.
    pub loads_so_far: u64,
}

/// Visits each module, oldest first. `visit` must not call `dl*`.
pub fn visit<T>(mut visit: impl FnMut(&Visited) -> ControlFlow<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Visited) -> bool;
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: glibc describes a loaded module, and `visit` is what is given to it below.
        unsafe {
            let info = &*info;
            let module = Visited {
                base: info.dlpi_addr as usize,
                name: if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) },
                headers: if info.dlpi_phdr.is_null() {
                    &[]
                } else {
                    std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())
                },
                loads_so_far: info.dlpi_adds,
            };
            c_int::from((*visit.cast::<Visit>())(&module))
        }
    }
    let mut outcome = Ok(ControlFlow::Continue(()));
    // A panic has to wait until glibc has let go of its lock.
    let mut stops: Visit = &mut |module| {
        outcome = catch_unwind(AssertUnwindSafe(|| visit(module)));
        !matches!(outcome, Ok(ControlFlow::Continue(())))
    };
    // SAFETY: `stops` outlives the call.
    super::fork::without_forks(|| unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut stops).cast()) });
    outcome.unwrap_or_else(|panic| resume_unwind(panic)).break_value()
}

/// Visits the module that holds `address`.
pub fn visit_containing<T>(address: usize, read: impl Fn(&Visited) -> T) -> Option<T> {
    visit(|module| {
        let holds = |header: &Elf64_Phdr| header.p_type == PT_LOAD && extent(module.base, header).contains(&address);
        if module.headers.iter().any(holds) { ControlFlow::Break(read(module)) } else { ControlFlow::Continue(()) }
    })
}

/// Where a segment lies.
pub fn extent(base: usize, header: &Elf64_Phdr) -> Range<usize> {
    let start = base.wrapping_add(header.p_vaddr as usize);
    start..start + header.p_memsz as usize
}

/// A module's initialised, writable data.
pub fn data_of(base: usize, headers: &[Elf64_Phdr]) -> Vec<Range<usize>> {
    let is_data = |header: &&Elf64_Phdr| header.p_type == PT_LOAD && header.p_flags & (PF_R | PF_W) == PF_R | PF_W;
    let initialised = |header: &Elf64_Phdr| {
        let start = extent(base, header).start;
        start..start + header.p_filesz as usize
    };
    headers.iter().filter(is_data).map(initialised).collect()
}
