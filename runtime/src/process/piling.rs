//! What is done while objects pile up: samples of the host's memory, and one warning before the device is full.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use clmem_os::stack::with_room;
use clmem_os::thread::Uncancellable;
use clmem_report::Ending;
use clmem_report::text::{PARTS_FOR_A_WARNING, may_have_a_pile_of};

use super::state::Process;
use crate::sync::holds_a_lock;

/// A sample takes some 10 µs. They are at least this far apart, and a 32nd of the run.
const LEAST_SAMPLE_MICROS: u64 = 10_000;
/// Below a pile that is worth a warning, the ledger is looked at once for each this part of the device that fills.
const LOOKS_FOR_A_DEVICE: u64 = 16;
/// The thread that stores this does the work, and the others go on.
const TAKEN: u64 = u64::MAX;

#[inline]
fn claim(due: &AtomicU64, now: u64) -> bool {
    let at = due.load(Relaxed);
    now >= at && !holds_a_lock() && due.compare_exchange(at, TAKEN, Relaxed, Relaxed).is_ok()
}

impl Process {
    /// Call it for a new context, which may be on a smaller device.
    #[inline(never)]
    pub(super) fn note_devices(&self) {
        let devices = self.ledger.device_numbers().count();
        if self.piling.devices.swap(devices, Relaxed) != devices {
            self.piling.look_again();
        }
    }

    /// Call it for a new object without bytes. Only the host's memory shows what those cost.
    #[inline]
    pub(super) fn sample_host_if_due(&self, now: u64) {
        if claim(&self.piling.sample_due, now) {
            self.sample_host(now);
        }
    }

    #[cold]
    fn sample_host(&self, now: u64) {
        let _uncancellable = Uncancellable::begin();
        if let Some(bytes) = with_room(clmem_os::process::resident_bytes) {
            self.ledger.add_host_sample(bytes);
            self.piling.sample_due.store(now + LEAST_SAMPLE_MICROS.max(now / 32), Relaxed);
        }
    }

    /// Call it when a site may have reached a new peak.
    #[inline(never)]
    pub(super) fn warn_if_piling(&self) {
        let is_wanted = !self.settings.quiet && !self.piling.has_warned.load(Relaxed);
        // Counting what waits in the journal takes far more time and stack than a call may.
        if is_wanted && self.ledger.entered_live_bytes().is_some_and(|live| claim(&self.piling.look_due, live)) {
            let _uncancellable = Uncancellable::begin();
            self.piling.look_due.store(with_room(|| self.look_for_a_pile()), Relaxed);
        }
    }

    /// Returns the live bytes at which to look again.
    fn look_for_a_pile(&self) -> u64 {
        let sizes = self.ledger.device_numbers().filter_map(|device| self.ledger.device_info(device));
        let sizes = sizes.map(|it| it.global_bytes).filter(|&size| size > 0).chain(self.switches.limit());
        let Some(room) = sizes.min() else { return TAKEN };
        let (least, live) = (room / PARTS_FOR_A_WARNING, self.ledger.total_live_bytes());
        if live < least {
            return least;
        }
        // Reading symbols takes far longer than this test.
        if may_have_a_pile_of(&self.snapshot(), least)
            && let Some(warning) = self.full_report(Ending::Running).warning(least)
            && !self.piling.has_warned.swap(true, Relaxed)
        {
            clmem_os::stderr::write(&warning);
        }
        live.saturating_add((room / LOOKS_FOR_A_DEVICE).max(live / LOOKS_FOR_A_DEVICE))
    }
}
