//! Devices: their rows in the ledger, and the sizes that they claim under `--device-size`.

use std::collections::BTreeSet;

use clmem_ledger::{DeviceFacts, Key, Kind};
use clmem_report::sums::SaturatingSum;
use opencl_sys::*;

use super::destruction::SafeCallbacks;
use super::programs::short_hash;
use crate::call::Call;
use crate::cl::{Device, Outcome, Reply};

/// The ledger's number for a device. A sub-device counts towards its root.
pub fn number(call: Call, device: Device, callbacks: &SafeCallbacks) -> u8 {
    let ledger = call.ledger();
    let root = || ledger.lookup(Kind::SubDevice, device.key()).map(|known| known.device);
    ledger.find_device(device.key()).or_else(root).unwrap_or_else(|| {
        let mut info = crate::cl::describe(call.driver(), device);
        info.global_bytes = info.global_bytes.min(claimed(call, CL_DEVICE_GLOBAL_MEM_SIZE));
        info.max_allocation_bytes = info.max_allocation_bytes.min(claimed(call, CL_DEVICE_MAX_MEM_ALLOC_SIZE));
        add(call, device.raw(), &info, device, callbacks)
    })
}

/// The number to which a context's memory is charged. The driver moves a buffer between a context's devices as it sees
/// fit, and does not say where it is. So several devices share a row of their own.
pub fn number_of_set(call: Call, devices: &[Device], callbacks: &SafeCallbacks) -> u8 {
    let numbers: BTreeSet<u8> = devices.iter().map(|&device| number(call, device, callbacks)).collect();
    if numbers.len() < 2 {
        return numbers.first().copied().unwrap_or(0);
    }
    let infos: Vec<_> = numbers.iter().map(|&number| call.ledger().device_info(number).unwrap_or_default()).collect();
    let names: Vec<_> = infos.iter().map(|info| info.name.as_str()).collect();
    let info = DeviceFacts {
        name: format!("unknown, one of: {}", names.join("; ")),
        uuid: String::new(),
        pci_address: String::new(),
        global_bytes: infos.iter().map(|info| info.global_bytes).saturating_sum(),
        max_allocation_bytes: infos.iter().map(|info| info.max_allocation_bytes).max().unwrap_or(0),
        one_of: numbers.iter().map(|&number| number.into()).collect(),
        ..infos[0].clone()
    };
    // No handle is odd, so this key is no device's.
    add(call, short_hash([Vec::from_iter(numbers)]) | 1, &info, devices[0], callbacks)
}

fn add(call: Call, key: u64, info: &DeviceFacts, device: Device, callbacks: &SafeCallbacks) -> u8 {
    let number = call.ledger().add_device(Key::opencl(key), info);
    callbacks.learn(number, &call.driver().platform_text(device, CL_PLATFORM_VERSION));
    number
}

/// The most that a device may give as its answer to a query. As on most cards, one buffer may take a quarter of it.
fn claimed(call: Call, name: u32) -> u64 {
    match (name, call.process().settings.device_size) {
        (CL_DEVICE_GLOBAL_MEM_SIZE, Some(size)) => size,
        (CL_DEVICE_MAX_MEM_ALLOC_SIZE | CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, Some(size)) => size / 4,
        _ => u64::MAX,
    }
}

pub fn queried(call: Call, name: u32, reply: Reply, outcome: Outcome) {
    let most = claimed(call, name);
    if most != u64::MAX {
        reply.lower_to(outcome, most);
    }
}
