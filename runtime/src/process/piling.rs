//! What is done while objects pile up: samples of the host's memory, and one warning before the device is full.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use clmem_ledger::LEAST_PILE;
use clmem_os::stack::with_room;
use clmem_os::thread::Uncancellable;
use clmem_report::Ending;
use clmem_report::text::{PARTS_FOR_A_WARNING, Warning, are_many_contexts, may_have_a_pile_of};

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
    /// Call it for a new context, which may be on a smaller device, or one too many.
    #[inline(never)]
    pub(super) fn note_context(&self) {
        let devices = self.ledger.device_numbers().count();
        if self.piling.devices.swap(devices, Relaxed) != devices {
            self.piling.look_again();
        }
        let contexts = self.ledger.contexts_at_last_birth();
        if self.may_warn() && contexts >= LEAST_PILE && claim(&self.piling.contexts_due, contexts) {
            let _uncancellable = Uncancellable::begin();
            let has_looked = with_room(|| self.has_many_contexts().then(|| self.look_or_owe()));
            self.piling.contexts_due.store(contexts + has_looked.map_or(1, |()| contexts / 2), Relaxed);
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

    fn may_warn(&self) -> bool {
        !self.settings.quiet && !self.piling.has_warned.load(Relaxed)
    }

    /// Call it when a site may have reached a new peak, or the driver may have taken more.
    #[inline(never)]
    pub(super) fn warn_if_piling(&self) {
        // Counting what waits in the journal takes far more time and stack than a call may.
        let is_due = |live| claim(&self.piling.look_due, self.at_real_cost(live));
        if self.may_warn() && self.ledger.entered_live_bytes().is_some_and(is_due) {
            let _uncancellable = Uncancellable::begin();
            self.piling.look_due.store(with_room(|| self.look_at_bytes()), Relaxed);
        }
    }

    fn at_real_cost(&self, requested: u64) -> u64 {
        requested.max(self.meter.figures.load(Relaxed))
    }

    /// The size of the smallest device, or the limit.
    fn room(&self) -> Option<u64> {
        let sizes = self.ledger.device_numbers().filter_map(|device| self.ledger.device_info(device));
        sizes.map(|it| it.global_bytes).filter(|&size| size > 0).chain(self.switches.limit()).min()
    }

    /// Returns the live bytes at which to look again.
    fn look_at_bytes(&self) -> u64 {
        let Some(room) = self.room() else { return TAKEN };
        let (least, live) = (room / PARTS_FOR_A_WARNING, self.at_real_cost(self.ledger.total_live_bytes()));
        if live < least {
            return least;
        }
        self.look_or_owe();
        live.saturating_add((room / LOOKS_FOR_A_DEVICE).max(live / LOOKS_FOR_A_DEVICE))
    }

    fn has_many_contexts(&self) -> bool {
        let cost =
            self.ledger.device_numbers().filter_map(|device| self.ledger.driver_view(device).context_cost_bytes).max();
        let least = self.room().unwrap_or(u64::MAX) / PARTS_FOR_A_WARNING;
        are_many_contexts(self.ledger.contexts_at_last_birth(), cost, least)
    }

    fn look_or_owe(&self) {
        if self.ledger.is_in_followed_call() {
            self.piling.is_look_owed.store(true, Relaxed);
        } else if let Some(warning) = self.find_warning() {
            clmem_os::stderr::write(&warning.for_terminal());
        }
    }

    /// The warning that fell due in a followed call. A watch has its own answer, so it waits until none is in progress.
    pub fn warning_between_calls(&self) -> Option<String> {
        let is_due = self.piling.is_look_owed.load(Relaxed)
            && self.analysis.watches.with(|(_, open)| open.is_empty())
            && self.piling.is_look_owed.swap(false, Relaxed);
        is_due.then(|| self.find_warning())?.map(|warning| warning.for_prompt())
    }

    fn find_warning(&self) -> Option<Warning> {
        let least = self.room().unwrap_or(u64::MAX) / PARTS_FOR_A_WARNING;
        // Reading symbols takes far longer than these tests.
        let may_have_one = self.has_many_contexts() || may_have_a_pile_of(&self.snapshot(), least);
        let warning = may_have_one.then(|| self.full_report(Ending::Running).warning(least))?;
        warning.filter(|_| !self.piling.has_warned.swap(true, Relaxed))
    }
}
