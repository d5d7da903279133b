//! The few questions that clmem asks the driver itself. None is counted, and none changes anything.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use clmem_ledger::report::DeviceInfo;
use opencl_sys::*;

use crate::abi::{Context, Device, Pointer, Status};
use crate::dispatch::CallId;
use crate::routes::Route;

const CL_DEVICE_UUID_KHR: u32 = 0x106A;

type Query = unsafe extern "C-unwind" fn(u64, u32, usize, Pointer, *mut usize) -> Status;

/// Asks about handles that the driver has just accepted or returned.
#[derive(Clone, Copy)]
pub struct Driver(&'static Route);

impl Driver {
    /// # Safety
    /// Only live handles may be passed to the result, with `clGet*Info` calls that take one handle.
    pub unsafe fn beneath(route: &'static Route) -> Driver {
        Driver(route.for_own_calls())
    }

    pub fn route(self) -> &'static Route {
        self.0
    }

    fn ask(self, call: CallId, handle: u64, name: u32, size: usize, value: Pointer) -> Option<usize> {
        let mut needed = 0;
        // SAFETY: `beneath` promises the signature and the handle, and `value` has room for `size` bytes.
        let status = unsafe {
            std::mem::transmute::<usize, Option<Query>>(self.0.next(call))?(handle, name, size, value, &raw mut needed)
        };
        (status == CL_SUCCESS).then_some(needed)
    }

    /// A handle or a number of at most 8 bytes.
    pub fn number<T: Into<u64>>(self, call: CallId, handle: u64, name: u32) -> Option<u64> {
        let mut value = MaybeUninit::<T>::zeroed();
        self.ask(call, handle, name, size_of::<T>(), value.as_mut_ptr().cast())?;
        // SAFETY: `T` is an unsigned integer, for which any bytes are valid.
        Some(unsafe { value.assume_init() }.into())
    }

    fn bytes(self, call: CallId, handle: u64, name: u32) -> Vec<u8> {
        let mut bytes = vec![0; self.ask(call, handle, name, 0, null_mut()).unwrap_or(0)];
        self.ask(call, handle, name, bytes.len(), bytes.as_mut_ptr().cast()).map(|_| bytes).unwrap_or_default()
    }

    pub fn text(self, call: CallId, handle: u64, name: u32) -> String {
        String::from_utf8_lossy(&self.bytes(call, handle, name)).trim_end_matches('\0').trim().to_owned()
    }

    pub fn handles(self, call: CallId, handle: u64, name: u32) -> Vec<u64> {
        self.bytes(call, handle, name).as_chunks().0.iter().map(|&bytes| u64::from_ne_bytes(bytes)).collect()
    }

    pub fn devices_of(self, context: Context) -> Vec<u64> {
        self.handles(CallId::clGetContextInfo, context.0, CL_CONTEXT_DEVICES)
    }

    pub fn platform_text(self, device: Device, name: u32) -> String {
        let platform = self.number::<u64>(CallId::clGetDeviceInfo, device.0, CL_DEVICE_PLATFORM);
        platform.map(|platform| self.text(CallId::clGetPlatformInfo, platform, name)).unwrap_or_default()
    }

    pub fn describe(self, device: Device) -> DeviceInfo {
        let text = |name| self.text(CallId::clGetDeviceInfo, device.0, name);
        let number = |name| self.number::<u64>(CallId::clGetDeviceInfo, device.0, name).unwrap_or(0);
        let has_uuid = text(CL_DEVICE_EXTENSIONS).contains("cl_khr_device_uuid");
        let uuid =
            if has_uuid { self.bytes(CallId::clGetDeviceInfo, device.0, CL_DEVICE_UUID_KHR) } else { Vec::new() };
        let digits =
            |(at, byte): (usize, &u8)| format!("{}{byte:02x}", if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" });
        DeviceInfo {
            name: text(CL_DEVICE_NAME),
            platform: self.platform_text(device, CL_PLATFORM_NAME),
            driver_version: text(CL_DRIVER_VERSION),
            uuid: uuid.iter().enumerate().map(digits).collect(),
            global_bytes: number(CL_DEVICE_GLOBAL_MEM_SIZE),
            max_allocation_bytes: number(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        }
    }
}
