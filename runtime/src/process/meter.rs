//! Reads this process's figure on a device around the rare calls that can change it. `books.rs` attributes the changes.
//!
//! A reading takes about 35 µs on NVIDIA, and milliseconds while other processes keep the driver busy. So most readings
//! stop once they have had their share of the run. Those that can find gigabytes never do, and each kind of those is rare:
//! a context's start and end, growth by an eighth, and a kernel with more private memory than any before.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;

use clmem_ledger::{Api, Cause, DeviceFacts, DriverView, Ledger, Payer};
use clmem_os::stack::with_room;
use clmem_os::thread::Uncancellable;
use foldhash::quality::FixedState;

use super::costs;
use super::driver_view::{UsedCards, is_nvidias, neighbours_of_unlisted, used_on};
use super::meter_state::{DeviceMeter, MeterState, Run, Source};
use super::state::Process;
use crate::books::{BLOCK_BYTES, SiteFacts, Suspect};
use crate::sync::holds_a_lock;

/// The readings may take this long, and besides that a part of the run and a part of the rare calls' own time. A busy
/// driver slows those calls as it does the readings.
const FREE_MICROS: u64 = 15_000;
const PARTS_OF_RUN: u64 = 100;
const PARTS_OF_CALLS: u64 = 20;
/// A reading counts as no more than this many times the one before. One that stalls has waited for a lock of the driver's,
/// for which the program's own call would have waited next.
const MOST_SLOWDOWN: u64 = 4;
/// A run of this many calls is read if there is time, and its end is read in any case.
const LONG_RUN: i64 = 64;
/// While one site allocates, it is read after each time that the live bytes have grown by this much and by a 32nd.
const LEAST_GROWTH: u64 = 16 << 20;

/// A measured call that is in progress. Pass it to `Process::end_measuring`, even if the call fails.
pub struct Measuring {
    meter: &'static DeviceMeter,
    device: u8,
    number: u64,
    /// The figure was read just before the call, and no other measured call was in progress.
    has_own_window: bool,
    start_micros: u64,
}

/// The call ends even if the host's callback throws an exception.
impl Drop for Measuring {
    fn drop(&mut self) {
        self.meter.calls.end();
    }
}

impl SiteFacts for Ledger<'_> {
    fn live_objects(&self, site: u32) -> u64 {
        self.live_objects_from(site)
    }

    fn is_stream_ordered(&self, site: u32) -> bool {
        self.site_api(site) == Api::Cuda && self.site_stack(site).0.ends_with("Async")
    }
}

impl Process {
    #[inline(always)]
    pub fn is_metering(&self) -> bool {
        self.meter.is_on.load(Relaxed)
    }

    fn device_meter(&self, device: u8) -> Option<&DeviceMeter> {
        let slot = &self.meter.devices[usize::from(device)];
        let start = || {
            let info = self.ledger.device_info(device)?;
            Some(slot.get_or_init(|| Box::new(DeviceMeter { info, ..DeviceMeter::default() })))
        };
        slot.get().or_else(start).filter(|it| is_nvidias(&it.info) || !it.info.pci_address.is_empty())
    }

    /// `shares` is how many times the usual time the readings may have taken so far.
    fn can_afford(&self, shares: u64) -> bool {
        let earned = self.clock.micros() / PARTS_OF_RUN + self.meter.call_micros.load(Relaxed) / PARTS_OF_CALLS;
        let allowed = shares * (FREE_MICROS + earned);
        self.meter.spent_micros.load(Relaxed) < allowed && !holds_a_lock()
    }

    /// Allocations and first launches must not use up the time for the calls that are both rarer and dearer.
    fn is_worth_a_window(&self, cause: Cause, info: &DeviceFacts) -> bool {
        matches!(cause, Cause::Context | Cause::Limit) && is_nvidias(info)
            || self.can_afford(if cause == Cause::Kernel { 1 } else { 2 })
    }

    /// Call it before a rare call. `site` is only for streams, queues and graphs, which programs make by the thousand.
    pub fn begin_measuring(&'static self, device: u8, cause: Cause, site: Option<u32>) -> Option<Measuring> {
        self.begin_window(device, cause, site, &|| 0)
    }

    /// Whether no kernel with this `Ledger::code_of` has been launched lately. Only such a one can make the driver take more.
    pub fn is_new_code(&self, code: [u64; 4]) -> bool {
        let hash = FixedState::default().hash_one(code);
        self.meter.launched[hash as usize % self.meter.launched.len()].swap(hash, Relaxed) != hash
    }

    /// Call it before a kernel's first launch. `private_bytes` is asked only if there is no time for every reading.
    pub fn begin_measuring_launch(&'static self, device: u8, private_bytes: &dyn Fn() -> u32) -> Option<Measuring> {
        self.begin_window(device, Cause::Kernel, None, private_bytes)
    }

    #[inline(never)]
    fn begin_window(
        &'static self,
        device: u8,
        cause: Cause,
        site: Option<u32>,
        private_bytes: &dyn Fn() -> u32,
    ) -> Option<Measuring> {
        with_room(|| {
            let meter = self.device_meter(device).filter(|_| cause == Cause::Context || self.is_metering())?;
            if cause == Cause::Context {
                meter.most_private_bytes.store(0, Relaxed);
            }
            let needs_more = |bytes| meter.most_private_bytes.fetch_max(bytes, Relaxed) < bytes;
            let is_worth_it = self.is_worth_a_window(cause, &meter.info) || needs_more(private_bytes());
            let (number, is_alone) = meter.calls.begin();
            let measuring =
                |has_own_window| Measuring { meter, device, number, has_own_window, start_micros: self.clock.micros() };
            let Some(mut state) = meter.state.try_lock().ok().filter(|_| is_alone) else {
                return Some(measuring(false));
            };
            let ends_long_run = state.run.is_some_and(|run| run.calls >= LONG_RUN);
            let goes_on = |run: &&mut Run| {
                let is_next = Some(run.payer) == site.map(|site| Payer::new(cause, site)) && run.last + 1 == number;
                is_next && (run.calls < LONG_RUN || !is_worth_it)
            };
            if let Some(run) = state.run.as_mut().filter(goes_on) {
                (run.calls, run.last) = (run.calls + 1, number);
            } else if is_worth_it || ends_long_run {
                // NVML does not list a process that has nothing on the card.
                let is_read = self.end_window(device, meter, &mut state, number - 1, None);
                return Some(measuring(is_read || state.books.figure == 0));
            }
            Some(measuring(false))
        })
    }

    /// Like `begin_measuring`, after the first context has been made on a device that was not known before.
    pub fn begin_measuring_from_nothing(&'static self, device: u8, before: &UsedCards) -> Option<Measuring> {
        let meter = self.device_meter(device).filter(|it| is_nvidias(&it.info) && before.includes(&it.info))?;
        // In a container, the other API may have used the card already.
        let state = meter.state.try_lock().ok().filter(|state| state.books.figure == 0);
        if let Some((used, mut state)) = before.of(&meter.info).zip(state) {
            state.source = Source::Device { others: used.cast_signed(), drift: 0 };
        }
        let (number, _) = meter.calls.begin();
        Some(Measuring { meter, device, number, has_own_window: number == 1, start_micros: self.clock.micros() })
    }

    /// Call it once the ledger has what the call made. `blame` is asked only if the call has taken memory.
    #[inline(never)]
    pub fn end_measuring(&self, measuring: Measuring, blame: &dyn Fn() -> Option<Payer>) {
        let Measuring { meter, device, number, has_own_window, start_micros } = measuring;
        self.meter.call_micros.fetch_add(self.clock.micros().saturating_sub(start_micros), Relaxed);
        if has_own_window && let Ok(mut state) = meter.state.try_lock() {
            let suspect = || (meter.calls.begun() == number).then(blame)?;
            with_room(|| self.end_window(device, meter, &mut state, number, Some(&suspect)));
        }
        drop(measuring);
        self.warn_if_piling();
    }

    /// `end_measuring` for a stream, a queue or a graph.
    pub fn end_measuring_one_of_many(&self, measuring: Measuring, payer: Payer) {
        let Measuring { meter, number, has_own_window, .. } = measuring;
        self.end_measuring(measuring, &|| Some(payer));
        if has_own_window && let Ok(mut state) = meter.state.try_lock() {
            let most_each = BLOCK_BYTES.max(state.books.latest_charge());
            state.run = Some(Run { payer, calls: 0, most_each, last: number });
        }
    }

    /// Call it when the site of a new object may have reached a new peak.
    #[inline(never)]
    pub(super) fn note_allocation(&self, site: u32) {
        let (meter, live) = (&self.meter, self.ledger.entered_live_bytes().unwrap_or(0));
        meter.expects_first_uses.store(true, Relaxed);
        if live >= meter.bytes_overdue.load(Relaxed) && !holds_a_lock() {
            meter.bytes_overdue.store(live.saturating_add((4 * LEAST_GROWTH).max(live / 8)), Relaxed);
            meter.owes_a_reading.store(true, Relaxed);
            self.read_figures();
        } else if meter.last_site.swap(site, Relaxed) != site || live >= meter.bytes_due.load(Relaxed) {
            meter.bytes_due.store(live.saturating_add(LEAST_GROWTH.max(live / 32)), Relaxed);
            self.read_figures_if(false);
        }
    }

    /// Call it after an OpenCL wait.
    #[inline(always)]
    pub fn note_wait(&self) {
        if self.meter.expects_first_uses.load(Relaxed) {
            self.meter.expects_first_uses.store(false, Relaxed);
            self.read_figures_if(self.meter.owes_a_reading.swap(false, Relaxed));
        }
    }

    /// Reads the figures if that is needed, or if there is time.
    #[inline(never)]
    pub fn read_figures_if(&self, is_needed: bool) {
        if self.is_metering() && is_needed && !holds_a_lock() {
            self.read_figures();
        } else if self.is_metering() {
            self.read_if_there_is_time();
        }
    }

    /// Call it after a context that could not be measured.
    pub fn start_metering(&self) {
        if !self.is_metering() {
            self.read_if_there_is_time();
        }
    }

    fn read_if_there_is_time(&self) {
        if self.can_afford(1) {
            self.read_devices(|meter| meter.calls.have_ended());
        }
    }

    /// Call it before a report, and at exit. What a measured call that is in progress has taken so far stays unexplained.
    pub(crate) fn read_figures(&self) {
        self.read_devices(|_| true);
    }

    fn read_devices(&self, is_meant: fn(&&DeviceMeter) -> bool) {
        with_room(|| {
            for device in self.ledger.device_numbers() {
                let meter = self.device_meter(device).filter(is_meant);
                if let Some((meter, mut state)) = meter.and_then(|it| Some((it, it.state.try_lock().ok()?))) {
                    self.end_window(device, meter, &mut state, meter.calls.begun(), None);
                    // A call that goes on is in the next window too.
                    state.read_after = state.read_after.saturating_sub((!meter.calls.have_ended()).into());
                }
            }
        });
    }

    /// `last` is the number of the latest measured call in the window, and `suspect` is given if the window is that call's
    /// own. False if the driver gives no figure.
    fn end_window(
        &self,
        device: u8,
        meter: &DeviceMeter,
        state: &mut MeterState,
        last: u64,
        suspect: Option<&dyn Fn() -> Option<Payer>>,
    ) -> bool {
        let _uncancellable = Uncancellable::begin();
        let (ledger, run) = (&self.ledger, state.run.take().filter(|run| run.last == last && run.calls > 0));
        // The first reading may load NVML, which is not the meter's cost.
        let start = self.is_metering().then(|| self.clock.micros());
        let figure = self.figure_of(device, &meter.info, state);
        let read_at = self.clock.micros();
        if let Some(figure) = figure {
            let version = ledger.memory_version(device);
            let may_differ = std::mem::replace(&mut state.memory_version, version) != version
                || state.books.holdings.values().any(|it| it.untouched_bytes > 0);
            let holdings = may_differ.then(|| ledger.holdings(device, is_nvidias(&meter.info)));
            let of_run = run.map(|Run { payer, calls, most_each, .. }| Suspect {
                payer,
                most_bytes: calls.saturating_mul(most_each),
            });
            let before = state.books.figure;
            let has_calls = std::mem::replace(&mut state.read_after, last) < last;
            state.books.has_other_causes = has_calls || matches!(state.source, Source::Device { .. });
            // A release is in the ledger before the driver has freed anything. If it is another thread's, then more is left to
            // explain than the figure has risen.
            let most_bytes = figure.saturating_sub(before).cast_signed();
            let of_call = || Some(Suspect { payer: suspect?()?, most_bytes });
            state.books.settle(figure, holdings, ledger, || of_run.or_else(of_call));
            if let Source::Device { others, drift } = &mut state.source {
                let stray = state.books.write_off();
                *others += stray;
                if before.max(state.books.figure) > 0 {
                    *drift = drift.saturating_add(stray.unsigned_abs());
                    // Once others have been seen, the rows from that time may be theirs.
                    let neighbours = state.card.as_ref().map(neighbours_of_unlisted).filter(|&count| count > 0);
                    let view = DriverView { drift_bytes: Some(*drift), neighbours, ..DriverView::default() };
                    ledger.set_driver_view(device, &view);
                }
            }
            let change = state.books.figure.wrapping_sub(before);
            ledger.note_figure(self.meter.figures.fetch_add(change, Relaxed).wrapping_add(change));
            costs::publish(ledger, device, state);
            self.meter.is_on.store(true, Relaxed);
        }
        if let Some(took) = start.map(|start| read_at.saturating_sub(start)) {
            let most = state.reading_micros.replace(took).map_or(0, |before| MOST_SLOWDOWN * before);
            self.meter.spent_micros.fetch_add(took.min(most) + self.clock.micros().saturating_sub(read_at), Relaxed);
        }
        figure.is_some()
    }

    fn figure_of(&self, device: u8, info: &DeviceFacts, state: &mut MeterState) -> Option<u64> {
        if let Some(own) = self.own_figure(info, &mut state.card) {
            state.source = Source::Process;
            return Some(own);
        }
        match state.source {
            Source::Process => (!self.ledger.has_context_on(device)).then_some(0),
            Source::Device { others, .. } => Some(used_on(state.card.as_ref()?)?.saturating_add_signed(-others)),
            Source::Unknown => {
                state.source = Source::Device { others: used_on(state.card.as_ref()?)?.cast_signed(), drift: 0 };
                None
            }
        }
    }
}
