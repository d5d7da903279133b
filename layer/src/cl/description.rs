//! A device as reports name it, with whatever tells it from an identical card.

use clmem_ledger::DeviceFacts;
use clmem_os::process::gpu::{self, PciAddress};
use opencl_sys::*;

use super::driver::Driver;
use super::query::Subject;
use super::types::Device;

const AMD_QUERIES: &str = "cl_amd_device_attribute_query";

struct Described {
    driver: Driver,
    device: Device,
    extensions: String,
}

impl Described {
    /// The answer to a query of an extension, if the device has that extension.
    fn ask(&self, extension: &str, name: u32) -> Option<Vec<u8>> {
        self.extensions.contains(extension).then(|| self.driver.bytes(Subject::Device(self.device), name).ok())?
    }

    fn uuid(&self) -> String {
        let uuid = self.ask("cl_khr_device_uuid", CL_DEVICE_UUID_KHR).and_then(|bytes| bytes.try_into().ok());
        uuid.map(DeviceFacts::uuid_text).unwrap_or_default()
    }

    fn pci_address(&self) -> Option<PciAddress> {
        if let Some(answer) = self.ask("cl_khr_pci_bus_info", CL_DEVICE_PCI_BUS_INFO_KHR) {
            let [domain, bus, device, function] = answer.as_chunks().0.first_chunk()?.map(u32::from_ne_bytes);
            return Some(PciAddress { domain: Some(domain), bus, device, function });
        }
        // `cl_device_topology_amd` has 24 bytes. It starts with its type, and ends with the address, which has no domain.
        let topology = self.ask(AMD_QUERIES, CL_DEVICE_TOPOLOGY_AMD)?;
        let [1, 0, 0, 0, .., bus, device, function] = topology.first_chunk::<24>()?.map(u32::from) else { return None };
        gpu::complete_amd_address(PciAddress { domain: None, bus, device, function })
    }

    /// AMD names a device after its instruction set, such as `gfx90a`, which different cards share.
    fn with_board(&self, name: String) -> String {
        let board = self.ask(AMD_QUERIES, CL_DEVICE_BOARD_NAME_AMD).unwrap_or_default();
        match String::from_utf8_lossy(&board).trim_end_matches('\0').trim() {
            "" => name,
            board => format!("{board} [{name}]"),
        }
    }
}

pub fn describe(driver: Driver, device: Device) -> DeviceFacts {
    let text = |name| driver.text(Subject::Device(device), name).unwrap_or_default();
    let number = |name| driver.number(Subject::Device(device), name).unwrap_or(0);
    let described = Described { driver, device, extensions: text(CL_DEVICE_EXTENSIONS) };
    DeviceFacts {
        name: described.with_board(text(CL_DEVICE_NAME)),
        platform: driver.platform_text(device, CL_PLATFORM_NAME),
        driver_version: text(CL_DRIVER_VERSION),
        uuid: described.uuid(),
        pci_address: described.pci_address().map(|address| address.to_string()).unwrap_or_default(),
        global_bytes: number(CL_DEVICE_GLOBAL_MEM_SIZE),
        max_allocation_bytes: number(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        one_of: Vec::new(),
    }
}
