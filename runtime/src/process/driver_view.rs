//! What a device's driver says is really in use. NVIDIA's is asked through NVML, which is loaded only once such a device
//! has been seen. Any other is asked through the kernel's files.

use clmem_ledger::Kind;
use clmem_os::heap::keep_for_good;
use clmem_os::modules::{Module, Role, is_another_thread_loading};
use clmem_os::process::gpu;
use clmem_os::thread::Uncancellable;
use clmem_report::{DeviceFacts, DriverView};
use nvml_wrapper::Nvml;

use super::state::Process;

/// On most drivers, making a context is quicker than reading the kernel's files. So past this many contexts, they are
/// read only when the number has doubled.
const CONTEXTS_MEASURED: u64 = 16;

pub(super) fn is_nvidias(info: &DeviceFacts) -> bool {
    info.platform.contains("NVIDIA")
}

fn ask_kernel(info: &DeviceFacts) -> Option<DriverView> {
    if info.pci_address.is_empty() {
        return None;
    }
    let gpu::GpuMemory { used_bytes, process_bytes, other_processes_bytes } =
        gpu::memory(&info.pci_address, info.global_bytes);
    used_bytes.or(process_bytes)?;
    Some(DriverView { used_bytes, process_bytes, other_processes_bytes, ..DriverView::default() })
}

/// The pid and the bytes of each process that NVML lists.
fn listed_on(device: &nvml_wrapper::Device) -> Option<Vec<(u32, u64)>> {
    const INSUFFICIENT_SIZE: u32 = 7;
    const MOST_WORDS: usize = 4;
    // The wrapper's own function asks twice, and each time takes 35 µs.
    let library = device.nvml().lib();
    let list = library.nvmlDeviceGetComputeRunningProcesses_v3.as_ref().ok()?;
    // The first drivers of series 535 have a fourth word in each row. Only they have the one function and lack the other.
    let is_wide =
        library.nvmlDeviceGetConfComputeMemSizeInfo.is_ok() && library.nvmlDeviceGetRunningProcessDetailList.is_err();
    let (mut words, mut count) = (Vec::<u64>::new(), 16);
    loop {
        words.resize(MOST_WORDS * count as usize, 0);
        // SAFETY: the handle is NVML's own, and there is room for `count` rows of either size.
        match unsafe { list(device.handle(), &raw mut count, words.as_mut_ptr().cast()) } {
            0 => break,
            INSUFFICIENT_SIZE if MOST_WORDS * count as usize > words.len() => {}
            _ => return None,
        }
    }
    let rows = words.chunks_exact(if is_wide { MOST_WORDS } else { 3 }).take(count as usize);
    Some(rows.map(|row| (row[0] as u32, if row[1] == u64::MAX { 0 } else { row[1] })).collect())
}

/// The bytes of this process, and the pid and the bytes of each other one. In a container NVML lists the host's pids, and
/// then cannot tell this process from others.
fn processes_on(device: &nvml_wrapper::Device) -> Option<(u64, Vec<(u32, u64)>)> {
    let (own, others): (Vec<_>, _) = listed_on(device)?.into_iter().partition(|&(pid, _)| pid == std::process::id());
    Some((own.iter().map(|it| it.1).sum(), others)).filter(|&(own, _)| own > 0)
}

/// How many processes NVML lists besides one, which is taken for this one.
pub(super) fn neighbours_of_unlisted(card: &nvml_wrapper::Device) -> u64 {
    listed_on(card).map_or(0, |all| all.len().saturating_sub(1) as u64)
}

pub(super) fn used_on(card: &nvml_wrapper::Device) -> Option<u64> {
    card.memory_info().ok().map(|it| it.used)
}

/// Those of NVIDIA's cards on which NVML did not list this process.
pub struct UsedCards {
    /// The UUID of each, and the bytes that were in use on it.
    used: Vec<(String, u64)>,
    are_all: bool,
}

impl UsedCards {
    pub(super) fn includes(&self, info: &DeviceFacts) -> bool {
        self.are_all || self.of(info).is_some()
    }

    pub(super) fn of(&self, info: &DeviceFacts) -> Option<u64> {
        self.used.iter().find(|(uuid, _)| uuid.strip_prefix("GPU-") == Some(&info.uuid)).map(|(_, used)| *used)
    }
}

impl Process {
    fn nvml(&self) -> Option<&'static Nvml> {
        // With `get_or_init`, a plugin's constructor could wait here while it holds the lock that dlopen needs.
        if self.analysis.nvml.get().is_none() && !is_another_thread_loading() {
            let _ = self.analysis.nvml.set(Nvml::init().ok().map(|nvml| keep_for_good(Box::new(nvml))));
        }
        *self.analysis.nvml.get()?
    }

    /// `None` unless NVIDIA's driver is loaded.
    pub fn cards_without_this_process(&self) -> Option<UsedCards> {
        let nvml = (!Module::with_role(Role::Cuda).is_empty()).then(|| self.nvml())??;
        let mut cards = UsedCards { used: Vec::new(), are_all: true };
        for index in 0..nvml.device_count().ok()? {
            match nvml.device_by_index(index).ok().filter(|it| processes_on(it).is_none()) {
                Some(card) => cards.used.extend(card.uuid().ok().zip(used_on(&card))),
                None => cards.are_all = false,
            }
        }
        Some(cards)
    }

    /// This process's figure on a device. `card` keeps NVML's handle from one time to the next.
    pub(super) fn own_figure(
        &self,
        info: &DeviceFacts,
        card: &mut Option<nvml_wrapper::Device<'static>>,
    ) -> Option<u64> {
        if !is_nvidias(info) {
            return ask_kernel(info)?.process_bytes;
        }
        *card = card.take().or_else(|| self.nvml_device(info));
        processes_on(card.as_ref()?).map(|(own, _)| own)
    }

    fn nvml_device(&self, info: &DeviceFacts) -> Option<nvml_wrapper::Device<'static>> {
        let nvml = self.nvml()?;
        // The UUID does not say whether the device is a whole card or a MIG instance.
        ["GPU", "MIG"].iter().find_map(|prefix| nvml.device_by_uuid(format!("{prefix}-{}", info.uuid)).ok())
    }

    fn ask_nvml(&self, info: &DeviceFacts) -> Option<DriverView> {
        let device = self.nvml_device(info)?;
        let mut view = DriverView { used_bytes: Some(used_on(&device)?), ..DriverView::default() };
        if let Some((own, others)) = processes_on(&device) {
            (view.process_bytes, view.other_processes_bytes) = (Some(own), Some(others.iter().map(|it| it.1).sum()));
        }
        Some(view)
    }

    /// The pid and the bytes of each other process on a device. Only NVML tells.
    pub(crate) fn neighbours_on(&self, device: u8) -> Vec<(u32, u64)> {
        let device = self.ledger.device_info(device).filter(is_nvidias).and_then(|info| self.nvml_device(&info));
        device.and_then(|device| processes_on(&device)).unwrap_or_default().1
    }

    /// Asks about one device, and keeps the answer in the ledger.
    pub(crate) fn driver_view(&self, device: u8) -> Option<DriverView> {
        let (info, _uncancellable) = (self.ledger.device_info(device)?, Uncancellable::begin());
        let view = if is_nvidias(&info) { self.ask_nvml(&info) } else { ask_kernel(&info) }?;
        self.ledger.set_driver_view(device, &view);
        Some(view)
    }

    pub(crate) fn refresh_driver_view(&self) {
        for device in self.ledger.device_numbers() {
            self.driver_view(device);
        }
        self.read_figures();
    }

    /// The view, if the next context is one of those that are measured.
    pub fn view_if_due(&self, device: u8) -> Option<DriverView> {
        let info = self.ledger.device_info(device)?;
        let is_due = || {
            let made = self.ledger.stats().created[Kind::Context];
            made < CONTEXTS_MEASURED || made.is_power_of_two()
        };
        (is_nvidias(&info) || !info.pci_address.is_empty() && is_due()).then(|| self.driver_view(device))?
    }

    /// Estimates what a context costs from the views before and after its creation.
    pub fn note_context_cost(&self, device: u8, before: Option<DriverView>) {
        let after = if before.is_some() { self.driver_view(device) } else { self.view_if_due(device) };
        let Some((before, after)) = before.zip(after) else { return };
        let own = after.process_bytes.map(|bytes| (bytes, before.process_bytes.unwrap_or(0)));
        let grown =
            own.or(after.used_bytes.zip(before.used_bytes)).and_then(|(after, before)| after.checked_sub(before));
        self.ledger.set_driver_view(device, &DriverView { context_cost_bytes: grown, ..DriverView::default() });
    }
}
