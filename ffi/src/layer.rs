//! What an ICD loader looks for in a layer (cl_loader_layers), and the OpenCL symbols for interposition.

use std::ffi::c_void;

use clmem_layer::attach::{entry, join_chain};
use clmem_layer::cl::*;
use opencl_sys::cl_layer::{CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME};
use opencl_sys::{CL_INVALID_VALUE, CL_OUT_OF_RESOURCES};

use crate::errors::Error;

/// # Safety
/// Each pointer is null or valid, and `target` has `count` slots.
unsafe fn init(
    count: u32,
    target: *const usize,
    count_out: *mut u32,
    table_out: *mut *const usize,
) -> Result<(), Error> {
    if target.is_null() || count_out.is_null() || table_out.is_null() {
        return Err(Error::new(CL_INVALID_VALUE, "the loader passed a null pointer"));
    }
    // An older loader's table is shorter than clmem's, so no more than `count` slots may be read.
    let count = TABLE_SLOTS.min(count as usize);
    // SAFETY: the loader's table has at least `count` slots, and the outputs are writable.
    unsafe {
        let table = join_chain(std::slice::from_raw_parts(target, count))
            .ok_or_else(|| Error::new(CL_OUT_OF_RESOURCES, "cannot join this loader"))?;
        (*count_out, *table_out) = (count as u32, table.as_ptr());
    }
    Ok(())
}

exports! {
    fn clGetLayerInfo(name: u32, size: usize, value: *mut c_void, size_out: *mut usize) -> i32 {
        let version = CL_LAYER_API_VERSION_100.to_ne_bytes();
        let answer: &[u8] = match name {
            CL_LAYER_API_VERSION => &version,
            CL_LAYER_NAME => c"clmem".to_bytes_with_nul(),
            _ => return Err(Error::new(CL_INVALID_VALUE, "unknown layer query")),
        };
        if !value.is_null() && size < answer.len() {
            return Err(Error::new(CL_INVALID_VALUE, "no room for the answer"));
        }
        // SAFETY: each pointer is null or writable, `value` for `size` bytes.
        unsafe {
            if !value.is_null() {
                value.cast::<u8>().copy_from(answer.as_ptr(), answer.len());
            }
            size_out.as_mut().into_iter().for_each(|size_out| *size_out = answer.len());
        }
        Ok(())
    }

    fn clInitLayer(count: u32, target: *const usize, count_out: *mut u32, table_out: *mut *const usize) -> i32 {
        // SAFETY: cl_loader_layers has a loader pass its table with its length, and two writable pointers.
        unsafe { init(count, target, count_out, table_out) }
    }

    /// No property is defined yet.
    fn clInitLayerWithProperties(count: u32, target: *const usize, count_out: *mut u32, table_out: *mut *const usize, _properties: *const u64) -> i32 {
        // SAFETY: these arguments are the same as those of `clInitLayer`.
        unsafe { init(count, target, count_out, table_out) }
    }

    /// The loader is pinned, so this comes only at exit. The report follows later, after every destructor.
    fn clDeinitLayer() -> i32 {
        Ok(())
    }
}

macro_rules! interposed_symbols {
    (core { $($name:ident($($argument:ident: $type:ty $([$length:expr])?),*) -> $result:ty => $hooking:ident: $operation:expr;)* } extensions $extensions:tt) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the host calls this as the OpenCL function of the same name, and so with arguments that are valid for it.
            unsafe { entry::$name::<EXPORTED>($($argument),*) }
        }
    )*};
}

clmem_layer::opencl_calls!(interposed_symbols);
