//! The devices that a program is built for: their parts of the key, and the quirks of their driver.

use super::compiler;
use super::digest::{Digest, FieldHasher};
use crate::{DeviceInfo, Error, Result, devices};
use clmem_opencl::{Device, Driver, Subject};
use opencl_sys::*;

pub(crate) struct BuildTarget {
    pub devices: Vec<Device>,
    /// Describes the first device.
    pub info: DeviceInfo,
    /// Context destructor callbacks need OpenCL 3.0. They are avoided on NVIDIA's driver, where one can hang the
    /// release that destroys the context.
    pub has_context_destructors: bool,
    /// True for PoCL, which compiles every kernel when it is asked for a binary.
    pub binaries_are_slow: bool,
    /// Covers the names of the platform and the devices.
    pub hardware: Digest,
    /// Covers their versions and extensions, and a compiler that is versioned apart from them.
    pub software: Digest,
}

impl BuildTarget {
    pub fn new(driver: Driver, devices: &[Device]) -> Result<Self> {
        let &first = devices.first().ok_or_else(|| Error::Invalid("no device was given".into()))?;
        let platform = Subject::Platform(driver.query_platform(first)?);
        let version = driver.query_text(platform, CL_PLATFORM_VERSION)?;
        let info = devices::describe(driver, first)?;
        let (mut hardware, mut software) = (FieldHasher::default(), FieldHasher::default());
        hardware.add(&info.platform);
        software.add(&version);
        for &device in devices {
            for what in [CL_DEVICE_NAME, CL_DEVICE_VENDOR] {
                hardware.add(driver.query_text(Subject::Device(device), what)?);
            }
            for what in [CL_DRIVER_VERSION, CL_DEVICE_VERSION, CL_DEVICE_EXTENSIONS] {
                software.add(driver.query_text(Subject::Device(device), what)?);
            }
        }
        compiler::add_hidden_parts(&info.platform, &mut software);
        let major = version.strip_prefix("OpenCL ").and_then(|rest| rest.split('.').next());
        Ok(Self {
            devices: devices.to_vec(),
            info,
            has_context_destructors: major.and_then(|major| major.parse().ok()) >= Some(3u32)
                && !version.contains(" CUDA "),
            binaries_are_slow: version.to_lowercase().contains("pocl"),
            hardware: hardware.finish(),
            software: software.finish(),
        })
    }
}
