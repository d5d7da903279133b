//! What NVIDIA's driver says is really in use. NVML is loaded only once an NVIDIA device has been seen.

use clmem_os::thread::Uncancellable;
use clmem_report::{DeviceInfo, DriverView};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;

use super::state::Process;

impl Process {
    fn measure(&self, info: &DeviceInfo) -> Option<DriverView> {
        if !info.platform.contains("NVIDIA") {
            return None;
        }
        let _uncancellable = Uncancellable::begin();
        // With `get_or_init`, a plugin's constructor could wait here while it holds the lock that dlopen needs.
        if self.analysis.nvml.get().is_none() {
            let _ = self.analysis.nvml.set(Nvml::init().ok());
        }
        let nvml = self.analysis.nvml.get()?.as_ref()?;
        let device = nvml.device_by_uuid(format!("GPU-{}", info.uuid)).ok()?;
        let used = device.memory_info().ok()?.used;
        let mut view = DriverView { used_bytes: Some(used), ..DriverView::default() };

        // In a container NVML lists the host's pids, and then cannot tell this process from others.
        let processes = device.running_compute_processes().unwrap_or_default();
        let held = |is_own: bool| {
            let matching = processes.iter().filter(|process| (process.pid == std::process::id()) == is_own);
            let bytes = |process: &ProcessInfo| match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => bytes,
                UsedGpuMemory::Unavailable => 0,
            };
            matching.map(bytes).sum::<u64>()
        };
        if held(true) > 0 {
            (view.process_bytes, view.other_processes_bytes) = (Some(held(true)), Some(held(false)));
        }
        Some(view)
    }

    /// Asks about one device, and keeps the answer in the ledger.
    pub(crate) fn driver_view(&self, device: u8) -> Option<DriverView> {
        let view = self.measure(&self.ledger.device_info(device)?)?;
        self.ledger.set_driver_view(device, &view);
        Some(view)
    }

    pub(crate) fn refresh_driver_view(&self) {
        for device in self.ledger.device_numbers() {
            self.driver_view(device);
        }
    }

    /// Estimates what a context costs from the views before and after its creation.
    pub(crate) fn note_context_cost(&self, device: u8, before: Option<DriverView>) {
        // Loading NVML would slow a short program. One with a single context pays that only if its report is kept.
        if before.is_none() && !self.sharing.is_supervised && self.settings.report.is_none() {
            return;
        }
        let Some((before, after)) = before.zip(self.driver_view(device)) else { return };
        let own = after.process_bytes.map(|bytes| (bytes, before.process_bytes.unwrap_or(0)));
        let grown =
            own.or(after.used_bytes.zip(before.used_bytes)).and_then(|(after, before)| after.checked_sub(before));
        self.ledger.set_driver_view(device, &DriverView { context_cost_bytes: grown, ..DriverView::default() });
    }
}
