//! The few questions that clmem asks the driver itself. None is counted, and none changes anything.

use std::ptr::null_mut;

use clmem_report::DeviceInfo;
use opencl_sys::*;
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::{Context, Device, Pointer, Status};
use crate::dispatch::CallId;
use crate::routes::Route;

const CL_DEVICE_UUID_KHR: u32 = 0x106A;

type Query = unsafe extern "C-unwind" fn(u64, u32, usize, Pointer, *mut usize) -> Status;

/// Whether `call` has the signature of `Query`, and writes only into the value that it is given.
fn is_plain_query(call: CallId, name: u32) -> bool {
    use CallId::*;
    match call {
        // For the binaries, the value is a list of pointers that the driver writes through.
        clGetProgramInfo => name != CL_PROGRAM_BINARIES,
        clGetPlatformInfo
        | clGetDeviceInfo
        | clGetContextInfo
        | clGetCommandQueueInfo
        | clGetMemObjectInfo
        | clGetImageInfo
        | clGetPipeInfo
        | clGetSamplerInfo
        | clGetKernelInfo
        | clGetEventInfo
        | clGetEventProfilingInfo => true,
        _ => false,
    }
}

/// Asks about handles that the driver has just accepted or returned.
#[derive(Clone, Copy)]
pub struct Driver(&'static Route);

impl Driver {
    /// # Safety
    /// Only live handles may be passed to the result.
    pub unsafe fn beneath(route: &'static Route) -> Driver {
        Driver(route.for_own_calls())
    }

    pub fn route(self) -> &'static Route {
        self.0
    }

    /// Returns the size of the whole answer. With an empty `value`, only that is asked for.
    fn ask(self, call: CallId, handle: u64, name: u32, value: &mut [u8]) -> Option<usize> {
        if !is_plain_query(call, name) {
            return None;
        }
        let (size, mut needed) = (value.len(), 0);
        let value = if value.is_empty() { null_mut() } else { value.as_mut_ptr().cast() };
        // SAFETY: a plain query has this signature and writes at most `size` bytes. `beneath` promises the handle.
        let status = unsafe {
            std::mem::transmute::<usize, Option<Query>>(self.0.next(call))?(handle, name, size, value, &raw mut needed)
        };
        (status == CL_SUCCESS).then_some(needed)
    }

    /// A handle or a number of at most 8 bytes.
    pub fn number<T: FromBytes + IntoBytes + Into<u64>>(self, call: CallId, handle: u64, name: u32) -> Option<u64> {
        let mut value = T::new_zeroed();
        self.ask(call, handle, name, value.as_mut_bytes())?;
        Some(value.into())
    }

    fn bytes(self, call: CallId, handle: u64, name: u32) -> Vec<u8> {
        let mut bytes = vec![0; self.ask(call, handle, name, &mut []).unwrap_or(0)];
        self.ask(call, handle, name, &mut bytes).map(|_| bytes).unwrap_or_default()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routes::Mode;

    unsafe extern "C-unwind" fn all_ones(_: u64, _: u32, size: usize, value: Pointer, _: *mut usize) -> Status {
        // SAFETY: a query is given a value with room for `size` bytes.
        unsafe { value.cast::<u8>().write_bytes(0xff, size) };
        CL_SUCCESS
    }

    #[test]
    fn only_plain_queries_reach_the_driver() {
        let route = Route::for_loader(1, Mode::Passing, |_| all_ones as *const () as usize).unwrap();
        // SAFETY: this driver uses no handle.
        let driver = unsafe { Driver::beneath(route) };
        assert_eq!(driver.number::<u32>(CallId::clGetProgramInfo, 1, CL_PROGRAM_NUM_DEVICES), Some(u32::MAX.into()));
        assert_eq!(driver.number::<u64>(CallId::clGetProgramInfo, 1, CL_PROGRAM_BINARIES), None);
        assert_eq!(driver.number::<u64>(CallId::clGetProgramBuildInfo, 1, CL_PROGRAM_BUILD_STATUS), None);
        assert_eq!(driver.number::<u64>(CallId::clReleaseContext, 1, 0), None);
    }
}
