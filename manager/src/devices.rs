//! Lists and describes the OpenCL devices of this machine.

use crate::Result;
use crate::loader::loader;
use clmem_opencl::{Device, Driver, Subject, TableSource};
use opencl_sys::*;
use std::fmt;

/// What sort of device it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceKind {
    Gpu,
    Cpu,
    Accelerator,
    Other,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::Accelerator => "accelerator",
            Self::Other => "other",
        })
    }
}

/// A description of one device.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    pub platform: String,
    pub name: String,
    pub kind: DeviceKind,
    pub driver_version: String,
    pub memory_bytes: u64,
    /// The largest single allocation.
    pub max_allocation_bytes: u64,
}

/// Every device, in the loader's order. It makes no context.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    // SAFETY: the table holds the functions of the system's loader, which are thread-safe.
    let driver = Driver::new(unsafe { TableSource::of(loader()?) });
    Ok(list(driver).into_iter().map(|(_, info)| info).collect())
}

/// A platform or a device whose queries fail is left out, so that one broken driver does not hide the others.
pub(crate) fn list(driver: Driver) -> Vec<(Device, DeviceInfo)> {
    let platforms = driver.platforms().unwrap_or_default();
    let devices = platforms.into_iter().flat_map(|platform| driver.devices_of_platform(platform).unwrap_or_default());
    devices.filter_map(|device| Some((device, describe(driver, device).ok()?))).collect()
}

pub(crate) fn describe(driver: Driver, device: Device) -> Result<DeviceInfo> {
    let about = Subject::Device(device);
    let kind = match driver.query::<u64>(about, CL_DEVICE_TYPE)? {
        bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        bits if bits & CL_DEVICE_TYPE_ACCELERATOR != 0 => DeviceKind::Accelerator,
        _ => DeviceKind::Other,
    };
    Ok(DeviceInfo {
        platform: driver.query_text(Subject::Platform(driver.query_platform(device)?), CL_PLATFORM_NAME)?,
        name: driver.query_text(about, CL_DEVICE_NAME)?,
        kind,
        driver_version: driver.query_text(about, CL_DRIVER_VERSION)?,
        memory_bytes: driver.query(about, CL_DEVICE_GLOBAL_MEM_SIZE)?,
        max_allocation_bytes: driver.query(about, CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
    })
}
