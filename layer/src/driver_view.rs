//! What NVIDIA's driver says is really in use. NVML is loaded only once an NVIDIA device has been seen.

use clmem_report::{DeviceInfo, DriverView};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

use crate::linux::Uncancellable;
use crate::process::Process;

impl Process {
    fn measure(&self, info: &DeviceInfo) -> Option<DriverView> {
        info.platform.contains("NVIDIA").then_some(())?;
        let _uncancellable = Uncancellable::begin();
        // Not inside `get_or_init`: a plugin's constructor would wait for it while holding the lock of dlopen.
        if self.nvml.get().is_none() {
            let _ = self.nvml.set(Nvml::init().ok());
        }
        let nvml = self.nvml.get()?.as_ref()?;
        let device = nvml.device_by_uuid(format!("GPU-{}", info.uuid)).ok()?;
        let used = device.memory_info().ok()?.used;
        let mut view = DriverView { used_bytes: Some(used), ..DriverView::default() };

        // In a container NVML lists the host's pids, and then cannot tell this process from others.
        let processes = device.running_compute_processes().unwrap_or_default();
        let held = |is_own: bool| {
            let matching = processes.iter().filter(|process| (process.pid == std::process::id()) == is_own);
            matching
                .filter_map(
                    |process| if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory { Some(bytes) } else { None },
                )
                .sum::<u64>()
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
        // Loading NVML would show in a short program. One with a single context pays only if its report is to be kept.
        if before.is_none() && !self.is_supervised && self.settings.report.is_none() {
            return;
        }
        let Some((before, after)) = before.zip(self.driver_view(device)) else { return };
        let own = after.process_bytes.map(|bytes| (bytes, before.process_bytes.unwrap_or(0)));
        let grown =
            own.or(after.used_bytes.zip(before.used_bytes)).and_then(|(after, before)| after.checked_sub(before));
        self.ledger.set_driver_view(device, &DriverView { context_cost_bytes: grown, ..DriverView::default() });
    }
}
