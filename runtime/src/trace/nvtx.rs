//! `--nvtx`: ranges in the `clmem` domain, through NVIDIA's own header-only NVTX.
//!
//! The `nvtx` 1.3 crate compiles those headers without bindgen, but wraps no call that takes a domain. The
//! headers define a linkable form of each, which starts NVTX if need be and then makes the call.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::OnceLock;

extern crate nvtx as _;

const VERSION: u16 = 3;
const PAYLOAD_UNSIGNED_64: i32 = 1;
const MESSAGE_ASCII: i32 = 1;

/// `nvtxEventAttributes_v2`
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    color_type: i32,
    color: u32,
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: *const c_char,
}

unsafe extern "C" {
    fn nvtxDomainCreateA_impl_init_v3(name: *const c_char) -> *mut c_void;
    fn nvtxDomainRangePushEx_impl_init_v3(domain: *mut c_void, attributes: *const Attributes) -> c_int;
    fn nvtxDomainRangePop_impl_init_v3(domain: *mut c_void) -> c_int;
}

/// `None` on the thread that is starting NVTX: the profiler may call the driver meanwhile.
fn domain() -> Option<*mut c_void> {
    static DOMAIN: OnceLock<usize> = OnceLock::new();
    thread_local!(static IS_STARTING: Cell<bool> = const { Cell::new(false) });
    if DOMAIN.get().is_none() && !IS_STARTING.replace(true) {
        // SAFETY: the name is a C string. Threads that race wait inside NVTX, and get handles to one domain.
        let _ = DOMAIN.set(unsafe { nvtxDomainCreateA_impl_init_v3(c"clmem".as_ptr()) }.expose_provenance());
    }
    DOMAIN.get().map(|&domain| std::ptr::with_exposed_provenance_mut(domain))
}

/// Opens a range. It has no payload if `bytes` is 0.
pub fn push(name: &str, bytes: u64) {
    let Some(domain) = domain() else { return };
    let name = CString::new(name).unwrap_or_default();
    let attributes = Attributes {
        version: VERSION,
        size: size_of::<Attributes>() as u16,
        category: 0,
        color_type: 0,
        color: 0,
        payload_type: if bytes == 0 { 0 } else { PAYLOAD_UNSIGNED_64 },
        reserved: 0,
        payload: bytes,
        message_type: MESSAGE_ASCII,
        message: name.as_ptr(),
    };
    // SAFETY: the handle came from NVTX, and the attributes outlive the call.
    unsafe { nvtxDomainRangePushEx_impl_init_v3(domain, &raw const attributes) };
}

pub fn pop() {
    if let Some(domain) = domain() {
        // SAFETY: the handle came from NVTX.
        unsafe { nvtxDomainRangePop_impl_init_v3(domain) };
    }
}
