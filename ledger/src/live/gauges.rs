//! Exact live and peak bytes without a shared counter.
//!
//! Each lane has an allowance in each gauge, and a gauge's allowances never add up to more than its
//! peak. An allocation within the lane's allowance therefore cannot be a new peak, and touches only
//! that lane. Any other stops all lanes, and finds the true sum.

use super::Ledger;
use super::layout::*;
use super::lock::Held;
use crate::Kind;

/// The gauges that one object's bytes go to.
#[derive(Clone, Copy)]
pub struct Account {
    pub device: u8,
    pub context: u32,
    pub site: u32,
    pub scope: u32,
}

impl Account {
    #[inline]
    pub fn of(record: &Record) -> Account {
        Account {
            device: record.device.get(),
            context: record.context.get(),
            site: record.site.get(),
            scope: record.scope.get(),
        }
    }
}

impl<'m> Ledger<'m> {
    #[inline]
    pub(super) fn cell(&self, lane: usize, gauge: usize) -> &'m Cell {
        &self.cells[lane * GAUGES + gauge]
    }

    #[inline(always)]
    fn each_gauge(&self, account: Account, mut visit: impl FnMut(usize)) {
        visit(TOTAL_GAUGE);
        visit(DEVICE_GAUGES + usize::from(account.device));
        visit(CONTEXT_GAUGES + account.context as usize);
        visit(SITE_GAUGES + account.site as usize);
        for scope in self.scope_and_ancestors(account.scope) {
            visit(SCOPE_GAUGES + scope as usize);
        }
    }

    /// Locks what an allocation needs, which is one lane unless it may set a peak.
    #[inline]
    pub(super) fn lock_for_charge(&self, lane: usize, account: Account, bytes: u64, now: u64) -> Held<'m> {
        let held = self.lock(lane);
        let mut fits = true;
        self.each_gauge(account, |gauge| {
            let cell = self.cell(lane, gauge);
            fits &= cell.bytes.get().wrapping_add(bytes) <= cell.allowance.get();
        });
        if fits {
            return held;
        }
        drop(held);
        self.lock_and_allow(lane, account, bytes, now)
    }

    #[inline(never)]
    fn lock_and_allow(&self, lane: usize, account: Account, bytes: u64, now: u64) -> Held<'m> {
        let all = self.lock_all();
        let old_peak = self.peaks[TOTAL_GAUGE].get();
        self.each_gauge(account, |gauge| self.allow(&all, lane, gauge, bytes));
        if self.peaks[TOTAL_GAUGE].get() > old_peak {
            // The charge that follows belongs to the new peak, so its cells must not remember less.
            self.header.peak_epoch.add(1);
            self.header.peak_time.set(now);
            self.each_gauge(account, |gauge| {
                let cell = self.cell(lane, gauge);
                cell.at_peak.set(cell.bytes.get().wrapping_add(bytes));
                cell.epoch.set(self.header.peak_epoch.get());
            });
        }
        all
    }

    fn allow(&self, all: &Held, lane: usize, gauge: usize, bytes: u64) {
        let own = self.cell(lane, gauge);
        let needed = own.bytes.get().wrapping_add(bytes);
        if needed <= own.allowance.get() {
            return;
        }
        own.allowance.set(needed);
        let allowed = || all.lanes().fold(0, |sum: u64, at| sum.saturating_add(self.cell(at, gauge).allowance.get()));
        if allowed() > self.peaks[gauge].get() {
            all.lanes().filter(|&other| other != lane).for_each(|other| self.withdraw_allowance(other, gauge));
            self.peaks[gauge].set(self.peaks[gauge].get().max(allowed()));
        }
    }

    fn withdraw_allowance(&self, lane: usize, gauge: usize) {
        let cell = self.cell(lane, gauge);
        cell.allowance.set(cell.bytes.get());
    }

    /// Adds `change`, which wraps for a release. The caller holds the lane.
    #[inline]
    pub(super) fn charge(&self, lane: usize, account: Account, change: u64) {
        let epoch = self.header.peak_epoch.get();
        self.each_gauge(account, |gauge| {
            let cell = self.cell(lane, gauge);
            if cell.epoch.get() != epoch {
                cell.at_peak.set(cell.bytes.get());
                cell.epoch.set(epoch);
            }
            cell.bytes.add(change);
        });
        let high = &self.lanes[lane].high;
        high.set(high.get().max(self.cell(lane, TOTAL_GAUGE).bytes.get()));
    }

    pub(super) fn sum(&self, gauge: usize, field: impl Fn(&Cell) -> u64) -> u64 {
        self.active_lanes().fold(0, |sum, lane| sum.saturating_add(field(self.cell(lane, gauge))))
    }

    /// How many live objects a context has, whoever holds them.
    pub fn members_of(&self, context: u64) -> u64 {
        let slot = self.lock_handle(Kind::Context, context).map_or(0, |(_, record, _held)| record.context.get());
        let _all = self.lock_all();
        self.sum(CONTEXT_GAUGES + slot as usize, |cell| cell.objects.get())
    }

    pub(super) fn live_bytes(&self, gauge: usize) -> u64 {
        self.sum(gauge, |cell| cell.bytes.get())
    }

    /// What a gauge held when the total was at its peak.
    pub(super) fn bytes_at_peak(&self, gauge: usize) -> u64 {
        let epoch = self.header.peak_epoch.get();
        self.sum(gauge, |cell| if cell.epoch.get() == epoch { cell.at_peak.get() } else { cell.bytes.get() })
    }

    pub(super) fn reset_gauge(&self, all: &Held, gauge: usize) {
        all.lanes().for_each(|lane| self.withdraw_allowance(lane, gauge));
        self.peaks[gauge].set(self.live_bytes(gauge));
    }

    /// Makes every peak start again from what is live now.
    pub fn reset_peaks(&self, now: u64) {
        let all = self.lock_all();
        self.add_point(&all, now);
        let families = [
            (DEVICE_GAUGES, self.header.devices_used.get()),
            (CONTEXT_GAUGES, self.header.contexts_used.get()),
            (SITE_GAUGES, self.sites.ids().end),
            (SCOPE_GAUGES, self.scopes.ids().end),
        ];
        self.reset_gauge(&all, TOTAL_GAUGE);
        for (first, used) in families {
            (first..first + used as usize).for_each(|gauge| self.reset_gauge(&all, gauge));
        }
        self.header.peak_epoch.add(1);
        self.header.peak_time.set(now);
    }

    /// Counts `bytes` against a device's limit before the driver is asked, or refuses.
    pub fn reserve(&self, device: u8, bytes: u64, limit: u64) -> bool {
        use std::sync::atomic::Ordering::Relaxed;
        let within = |reserved: u64| reserved.checked_add(bytes).filter(|&sum| sum <= limit);
        self.devices[usize::from(device)].reserved.0.fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    /// Gives back a reservation that did not become an object.
    pub fn unreserve(&self, device: u8, bytes: u64) {
        self.devices[usize::from(device)].reserved.add_shared(bytes.wrapping_neg());
    }
}
