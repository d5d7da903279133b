//! Finds the device that a selector, such as `gpu:1` or `h100`, names.

use crate::{DeviceInfo, DeviceKind, Error, Result, devices, lock};
use clmem_opencl::{Device, Driver, Platform};
use once_cell::sync::OnceCell;
use std::sync::Mutex;

const MOST_REMEMBERED: usize = 64;

/// Remembers what each selector named, because listing the devices is slow.
pub(crate) struct Selectors {
    default: String,
    known: Mutex<Vec<(String, Device, Platform)>>,
}

impl Selectors {
    pub fn new(default: Option<String>) -> Self {
        Self { default: default.unwrap_or_default(), known: Mutex::default() }
    }

    /// Returns the device and its platform.
    pub fn resolve(&self, driver: Driver, selector: &str) -> Result<(Device, Platform)> {
        let selector = if selector.trim().is_empty() { &self.default } else { selector.trim() };
        if let Some(&(_, device, platform)) = lock(&self.known).iter().find(|known| known.0 == selector) {
            return Ok((device, platform));
        }
        // Some loaders and drivers show a second thread no devices while the first is still starting them. So one
        // thread starts them, and the others wait.
        static STARTED: OnceCell<()> = OnceCell::new();
        STARTED.get_or_init(|| drop(devices::list(driver)));
        let (handles, infos): (Vec<_>, Vec<_>) = devices::list(driver).into_iter().unzip();
        let device = handles[select(selector, &infos)?];
        let platform = driver.query_platform(device)?;
        let mut known = lock(&self.known);
        known.truncate(MOST_REMEMBERED - 1);
        known.push((selector.into(), device, platform));
        Ok((device, platform))
    }
}

/// The position in `devices` of the one that `selector` names.
fn select(selector: &str, devices: &[DeviceInfo]) -> Result<usize> {
    find(&selector.trim().to_lowercase(), devices).ok_or_else(|| no_match(selector, devices))
}

fn find(selector: &str, devices: &[DeviceInfo]) -> Option<usize> {
    if selector.is_empty() {
        let gpu = devices.iter().position(|device| device.kind == DeviceKind::Gpu);
        return if devices.is_empty() { None } else { gpu.or(Some(0)) };
    }
    // A device's name may itself end like an index, as "gfx90a:1" does, so the whole text is tried first.
    nth(selector, 0, devices).or_else(|| {
        let (what, index) = selector.rsplit_once(':')?;
        nth(what.trim(), index.trim().parse().ok()?, devices)
    })
}

/// `what` is a kind of device, else part of a device's name, else part of a platform's name.
fn nth(what: &str, index: usize, devices: &[DeviceInfo]) -> Option<usize> {
    let matching = |test: &dyn Fn(&DeviceInfo) -> bool| -> Vec<usize> {
        (0..devices.len()).filter(|&at| test(&devices[at])).collect()
    };
    let mut found = match what {
        "gpu" | "cpu" | "accelerator" => {
            return matching(&|device| device.kind.to_string() == what).get(index).copied();
        }
        _ => matching(&|device| device.name.to_lowercase().contains(what)),
    };
    if found.is_empty() {
        found = matching(&|device| {
            let platform = device.platform.to_lowercase();
            platform.contains(what) || what == "pocl" && platform == "portable computing language"
        });
    }
    found.get(index).copied()
}

fn no_match(selector: &str, devices: &[DeviceInfo]) -> Error {
    if devices.is_empty() {
        return Error::NoDevice("there is no OpenCL device; `clmem doctor` says why".into());
    }
    let mut message = format!("no OpenCL device matches \"{selector}\"; the devices are:");
    for (at, DeviceInfo { kind, name, platform, .. }) in devices.iter().enumerate() {
        let index = devices[..at].iter().filter(|earlier| earlier.kind == *kind).count();
        message += &format!("\n  {kind}:{index}  {name} ({platform})");
    }
    Error::NoDevice(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Vec<DeviceInfo> {
        let device = |platform: &str, name: &str, kind| DeviceInfo {
            platform: platform.into(),
            name: name.into(),
            kind,
            driver_version: String::new(),
            memory_bytes: 0,
            max_allocation_bytes: 0,
        };
        vec![
            device("Portable Computing Language", "Xeon with gpu in its name", DeviceKind::Cpu),
            device("NVIDIA CUDA", "NVIDIA H100", DeviceKind::Gpu),
            device("NVIDIA CUDA", "NVIDIA H100", DeviceKind::Gpu),
            device("AMD", "gfx90a:7", DeviceKind::Gpu),
        ]
    }

    #[test]
    fn selectors_read_as_people_type_them() {
        let cases = [("", 1), (" ", 1), ("GPU", 1), ("Cpu", 0), ("gpu:1", 2), (" gpu : 2 ", 3)];
        let names = [("h100", 1), ("H100:1", 2), ("cuda", 1), ("PoCL", 0), ("gfx90a:7", 3)];
        for (selector, expected) in cases.into_iter().chain(names) {
            assert_eq!(select(selector, &machine()).unwrap(), expected, "{selector}");
        }
        assert_eq!(select("", &machine()[..1]).unwrap(), 0);
    }

    #[test]
    fn no_match_lists_the_devices() {
        for selector in ["gpu:3", "gpu:-1", "gpu:x", "accelerator", "radeon"] {
            let message = select(selector, &machine()).unwrap_err().to_string();
            assert!(message.contains("gpu:1  NVIDIA H100 (NVIDIA CUDA)"), "{message}");
        }
        assert!(select("", &[]).unwrap_err().to_string().contains("no OpenCL device"));
    }
}
