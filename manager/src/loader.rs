//! Opens the system's OpenCL loader at run time, so that clmem does not have to be linked against it.

use crate::{Error, Result};
use clmem_opencl::DispatchTable;
use clmem_os::modules::LOADER_NAMES;
use libloading::os::unix::{Library, RTLD_NOW};
use once_cell::sync::OnceCell;
use std::mem::ManuallyDrop;

/// The table of the system's loader, as `open_loader` fills it. After a failure, the next call tries again.
pub fn loader() -> Result<&'static DispatchTable> {
    static TABLE: OnceCell<DispatchTable> = OnceCell::new();
    let [versioned, bare] = LOADER_NAMES.map(|name| name.to_str().unwrap_or_default());
    // SAFETY: a library of either name is an OpenCL loader.
    TABLE.get_or_try_init(|| unsafe { open_loader(versioned).or_else(|error| open_loader(bare).map_err(|_| error)) })
}

/// Opens a loader, which is never unloaded. The table holds only the core functions that `Driver` calls and the two that
/// set up and launch a kernel. All others are `None`, as are those that the loader lacks.
///
/// # Safety
/// `name` must be the name or the path of an OpenCL loader.
pub unsafe fn open_loader(name: &str) -> Result<DispatchTable> {
    // SAFETY: the library is an OpenCL loader, and a loader's initialisers are safe to run at any time.
    let library = unsafe { Library::open(Some(name), RTLD_NOW) };
    let library = ManuallyDrop::new(library.map_err(|error| Error::NoLoader(error.to_string()))?);
    macro_rules! table {
        (core { $($name:ident)* } extensions $extensions:tt) => {
            // SAFETY: every field is an optional function or a raw pointer, so zeros are valid. A loader's exports have
            // the standard's types, and they stay valid because the library is never closed.
            unsafe {
                let mut table: DispatchTable = std::mem::zeroed();
                $(table.$name = find(&library, stringify!($name));)*
                table.clSetKernelArg = find(&library, "clSetKernelArg");
                table.clEnqueueNDRangeKernel = find(&library, "clEnqueueNDRangeKernel");
                table
            }
        };
    }
    Ok(clmem_opencl::driver_functions!(table))
}

/// # Safety
/// `F` is the type of the function, and the library is never closed.
unsafe fn find<F: Copy>(library: &Library, name: &str) -> Option<F> {
    // SAFETY: the symbol has that type, and stays valid.
    unsafe { library.get(name.as_bytes()) }.ok().map(|symbol| *symbol)
}
