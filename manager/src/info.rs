//! The one way to call a `clGet*Info` function, for the manager and for the layer.
//!
//! Each function here takes a closure that makes the call with its last three arguments: the room for the answer, where
//! to put the answer, and where to put its size.

use opencl_sys::{CL_SUCCESS, cl_int};
use std::ffi::c_void;
use std::ptr::null_mut;
use zerocopy::{FromBytes, IntoBytes};

pub trait Query: Fn(usize, *mut c_void, *mut usize) -> cl_int {}

impl<F: Fn(usize, *mut c_void, *mut usize) -> cl_int> Query for F {}

fn check(status: cl_int) -> Result<(), cl_int> {
    if status == CL_SUCCESS { Ok(()) } else { Err(status) }
}

/// An answer of a fixed size, such as a number or a handle.
pub fn value<T: FromBytes + IntoBytes>(query: impl Query) -> Result<T, cl_int> {
    let mut value = T::new_zeroed();
    check(query(size_of::<T>(), value.as_mut_bytes().as_mut_ptr().cast(), &mut 0))?;
    Ok(value)
}

/// An answer of any length. The driver is asked twice, first for the size.
pub fn list<T: FromBytes + IntoBytes>(query: impl Query) -> Result<Vec<T>, cl_int> {
    let mut bytes = 0;
    check(query(0, null_mut(), &mut bytes))?;
    let mut items: Vec<T> = std::iter::repeat_with(T::new_zeroed).take(bytes.div_ceil(size_of::<T>())).collect();
    if bytes > 0 {
        check(query(bytes, items.as_mut_ptr().cast(), null_mut()))?;
    }
    Ok(items)
}

/// Text, without the final NUL and the spaces with which some drivers pad it.
pub fn text(query: impl Query) -> Result<String, cl_int> {
    Ok(String::from_utf8_lossy(&list::<u8>(query)?).trim_end_matches('\0').trim().to_owned())
}

/// The answer to `CL_PROGRAM_BINARIES`, which the driver writes through a list of pointers. `sizes` must be the same
/// program's `CL_PROGRAM_BINARY_SIZES`.
pub fn binaries(sizes: &[usize], query: impl Query) -> Result<Vec<Vec<u8>>, cl_int> {
    let mut all: Vec<_> = sizes.iter().map(|&size| vec![0_u8; size]).collect();
    let mut starts: Vec<_> = all.iter_mut().map(Vec::as_mut_ptr).collect();
    check(query(size_of_val(&starts[..]), starts.as_mut_ptr().cast(), null_mut()))?;
    Ok(all)
}
