//! What the Linux kernel says of a GPU's memory, and of this process's share of it.

mod address;
mod fdinfo;
mod files;
mod kfd;

pub use address::PciAddress;
pub use kfd::complete_amd_address;

/// Each figure is `None` where the kernel does not give it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct GpuMemory {
    pub used_bytes: Option<u64>,
    pub process_bytes: Option<u64>,
    pub other_processes_bytes: Option<u64>,
}

/// `address` is a `PciAddress` as text.
pub fn memory(address: &str) -> GpuMemory {
    // Only amdgpu has this file.
    let used_bytes = files::number_in(format!("/sys/bus/pci/devices/{address}/mem_info_vram_used"));
    match kfd::shares(address) {
        Some((own, others)) => GpuMemory { used_bytes, process_bytes: Some(own), other_processes_bytes: Some(others) },
        None => GpuMemory { used_bytes, process_bytes: fdinfo::own_bytes(address), other_processes_bytes: None },
    }
}
