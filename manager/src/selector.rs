//! From what a person typed to a device.

use crate::{DeviceInfo, DeviceKind, Error, Result};

/// The position in `devices` of the one that `selector` means.
pub(crate) fn select(selector: &str, devices: &[DeviceInfo]) -> Result<usize> {
    find(&selector.trim().to_lowercase(), devices).ok_or_else(|| no_match(selector, devices))
}

fn find(selector: &str, devices: &[DeviceInfo]) -> Option<usize> {
    if selector.is_empty() {
        let gpu = devices.iter().position(|device| device.kind == DeviceKind::Gpu);
        return gpu.or((!devices.is_empty()).then_some(0));
    }
    // A name may itself end like an index, as in "gfx90a:1", so the whole text goes first.
    nth(selector, 0, devices).or_else(|| {
        let (what, index) = selector.rsplit_once(':')?;
        nth(what.trim(), index.trim().parse().ok()?, devices)
    })
}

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
