//! Exact live and peak bytes without a shared counter.
//!
//! Each shard has an allowance in each gauge, and a gauge's allowances never add up to more than its
//! peak. An allocation within the shard's allowance therefore cannot be a new peak, and touches only
//! that shard. Any other stops all shards, and finds the true sum.

use super::Ledger;
use super::changes::Change;
use super::layout::*;
use super::lock::{Held, NeedsAllShards};
use super::objects::Moment;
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
    #[inline(always)]
    pub fn of(record: &Record) -> Account {
        Account {
            device: record.device.get(),
            context: record.context.get(),
            site: record.site.get(),
            scope: record.scope.get(),
        }
    }

    /// All but those of its scopes.
    #[inline(always)]
    fn gauges(self) -> [usize; 4] {
        [TOTAL_GAUGE, DEVICE_GAUGES + usize::from(self.device), self.context_gauge(), self.site_gauge()]
    }

    // The remainders change nothing. They let the compiler drop its bounds checks.
    #[inline(always)]
    fn context_gauge(self) -> usize {
        CONTEXT_GAUGES + self.context as usize % CONTEXTS
    }

    #[inline(always)]
    fn site_gauge(self) -> usize {
        SITE_GAUGES + self.site as usize % SITES
    }
}

impl Cell {
    #[inline(always)]
    fn has_room_for(&self, bytes: u64) -> bool {
        self.bytes.get().wrapping_add(bytes) <= self.allowance.get()
    }

    /// For sites and scopes, which are asked what they held at the total's peak.
    #[inline(always)]
    fn remember_and_add(&self, epoch: u64, change: u64) {
        if self.epoch.get() != epoch {
            self.at_peak.set(self.bytes.get());
            self.epoch.set(epoch);
        }
        self.bytes.add(change);
    }
}

/// One shard's cells for one account.
#[derive(Clone, Copy)]
pub struct Share<'m> {
    pub account: Account,
    pub shard: &'m Shard,
    device: &'m Cell,
    pub context: &'m Cell,
    pub site: &'m Cell,
    pub site_counts: &'m SiteCounts,
}

impl Share<'_> {
    /// Whether `bytes` are within the allowances, scopes apart. The caller holds the shard.
    #[inline(always)]
    pub fn has_room_for(self, bytes: u64) -> bool {
        self.shard.cells[TOTAL_GAUGE].has_room_for(bytes)
            && self.device.has_room_for(bytes)
            && self.context.has_room_for(bytes)
            && self.site.has_room_for(bytes)
    }
}

impl<'m> Ledger<'m> {
    #[inline(always)]
    pub(super) fn cell(&self, shard: usize, gauge: usize) -> &'m Cell {
        &self.shards[shard % SHARDS].cells[gauge]
    }

    #[inline(always)]
    pub(super) fn share(&self, shard: usize, account: Account) -> Share<'m> {
        let (shard, [_, device, context, site]) = (&self.shards[shard % SHARDS], account.gauges());
        let (device, context, site) = (&shard.cells[device], &shard.cells[context], &shard.cells[site]);
        Share { account, shard, device, context, site, site_counts: &shard.sites[account.site as usize % SITES] }
    }

    #[inline(always)]
    pub(super) fn each_scope_cell(&self, share: Share, mut visit: impl FnMut(&Cell)) {
        // Apart, so that a program without scopes does not pay for the loop.
        #[inline(never)]
        fn walk(ledger: &Ledger, shard: &Shard, scope: u32, visit: &mut dyn FnMut(&Cell)) {
            ledger
                .scope_and_ancestors(scope)
                .for_each(|scope| visit(&shard.cells[SCOPE_GAUGES + scope as usize % SCOPES]));
        }
        if share.account.scope != 0 {
            walk(self, share.shard, share.account.scope, &mut visit);
        }
    }

    fn all_gauges(&self, account: Account) -> impl Iterator<Item = usize> {
        account
            .gauges()
            .into_iter()
            .chain(self.scope_and_ancestors(account.scope).map(|scope| SCOPE_GAUGES + scope as usize % SCOPES))
    }

    /// Whether the shard can take `bytes` with no chance of a new peak. The caller holds the shard.
    #[inline(always)]
    pub(super) fn is_within_allowances(&self, share: Share, bytes: u64) -> bool {
        let mut has_room = share.has_room_for(bytes);
        self.each_scope_cell(share, |cell| has_room &= cell.has_room_for(bytes));
        has_room
    }

    /// A guess, made without the shard.
    #[inline(always)]
    pub(super) fn may_set_peak(&self, at: Moment, bytes: u64) -> bool {
        !self.cell(at.shard(), TOTAL_GAUGE).has_room_for(bytes)
    }

    /// Makes room for the charge that follows. The caller holds every shard.
    #[inline(never)]
    pub(super) fn raise_allowances(&self, shard: usize, account: Account, bytes: u64, now: u64) {
        let old_peak = self.peaks[TOTAL_GAUGE].get();
        self.all_gauges(account).for_each(|gauge| self.allow(shard, gauge, bytes));
        if self.peaks[TOTAL_GAUGE].get() > old_peak {
            // The charge that follows belongs to the new peak, so its cells must not remember less.
            self.header.peak_epoch.add(1);
            self.header.peak_time.set(now);
            self.all_gauges(account).for_each(|gauge| {
                let cell = self.cell(shard, gauge);
                cell.at_peak.set(cell.bytes.get().wrapping_add(bytes));
                cell.epoch.set(self.header.peak_epoch.get());
            });
        }
    }

    fn allow(&self, shard: usize, gauge: usize, bytes: u64) {
        let own = self.cell(shard, gauge);
        let needed = own.bytes.get().wrapping_add(bytes);
        if needed <= own.allowance.get() {
            return;
        }
        own.allowance.set(needed);
        let shards = self.active_shards();
        let add = |sum: u64, at| sum.saturating_add(self.cell(at, gauge).allowance.get());
        let mut allowed = shards.clone().fold(0, add);
        // No more is taken than is needed. Then busy threads soon all hold their share at once, which raises
        // the peak and ends the trading.
        let mut others = (shard + 1..shards.end).chain(0..shard);
        while let Some(other) = others.next().filter(|_| allowed > self.peaks[gauge].get()) {
            let cell = self.cell(other, gauge);
            let taken = cell.allowance.get().saturating_sub(cell.bytes.get()).min(allowed - self.peaks[gauge].get());
            cell.allowance.sub(taken);
            allowed -= taken;
        }
        self.peaks[gauge].set(self.peaks[gauge].get().max(allowed));
    }

    /// The caller holds the shard, and the bytes are within its allowances.
    #[inline(always)]
    pub(super) fn charge(&self, share: Share, bytes: u64) {
        self.add_bytes(share, bytes);
        share.shard.high.set(share.shard.high.get().max(share.shard.cells[TOTAL_GAUGE].bytes.get()));
    }

    /// The caller holds the shard.
    #[inline(always)]
    pub(super) fn discharge(&self, share: Share, bytes: u64) {
        self.add_bytes(share, bytes.wrapping_neg());
    }

    #[inline(always)]
    fn add_bytes(&self, share: Share, change: u64) {
        let epoch = self.header.peak_epoch.get();
        share.shard.cells[TOTAL_GAUGE].bytes.add(change);
        share.device.bytes.add(change);
        share.context.bytes.add(change);
        share.site.remember_and_add(epoch, change);
        self.each_scope_cell(share, move |cell| cell.remember_and_add(epoch, change));
    }

    /// Has a buffer that the pool lends count as its borrower's, and not as that of whoever had it before.
    pub fn reassign_buffer(&self, handle: u64, site: u32, scope: u32, now: u64) {
        self.submit(&Change::Reassign { handle, site, scope, now });
    }

    pub(super) fn apply_reassignment(
        &self,
        handle: u64,
        site: u32,
        scope: u32,
        now: u64,
        held: &Held,
    ) -> Result<(), NeedsAllShards> {
        let Some((_, record)) = self.find_typed(Kind::Buffer, handle, held)? else { return Ok(()) };
        record.born.set(now);
        self.relabel(record, 0);
        if record.alive.get() == 0 || (record.site.get(), record.scope.get()) == (site, scope) {
            return Ok(());
        }
        held.require_all()?;
        let (shard, bytes) = (usize::from(record.shard.get()), record.bytes.get());
        let old = self.share(shard, Account::of(record));
        self.discharge(old, bytes);
        old.site_counts.live.sub(1);
        self.count_in_scope(old, -1);
        record.site.set(site);
        record.scope.set(scope);
        self.all_gauges(Account::of(record)).for_each(|gauge| self.allow(shard, gauge, bytes));
        let new = self.share(shard, Account::of(record));
        self.sample_site(new, Kind::Buffer);
        self.charge(new, bytes);
        new.site_counts.live.add(1);
        self.count_in_scope(new, 1);
        Ok(())
    }

    pub(super) fn sum(&self, gauge: usize, field: impl Fn(&Cell) -> u64) -> u64 {
        self.active_shards().fold(0, |sum, shard| sum.saturating_add(field(self.cell(shard, gauge))))
    }

    pub(super) fn live_bytes(&self, gauge: usize) -> u64 {
        self.sum(gauge, |cell| cell.bytes.get())
    }

    /// What a gauge held when the total was at its peak.
    pub(super) fn bytes_at_peak(&self, gauge: usize) -> u64 {
        let epoch = self.header.peak_epoch.get();
        self.sum(gauge, |cell| if cell.epoch.get() == epoch { cell.at_peak.get() } else { cell.bytes.get() })
    }

    pub(super) fn reset_gauge(&self, gauge: usize) {
        self.active_shards().map(|shard| self.cell(shard, gauge)).for_each(|cell| cell.allowance.set(cell.bytes.get()));
        self.peaks[gauge].set(self.live_bytes(gauge));
    }

    /// For a gauge that holds nothing and cannot be charged, so that no lock is needed.
    pub(super) fn clear_gauge(&self, gauge: usize) {
        for cell in self.active_shards().map(|shard| self.cell(shard, gauge)) {
            [&cell.allowance, &cell.objects, &cell.at_peak].iter().for_each(|field| field.set(0));
        }
        self.peaks[gauge].set(0);
    }

    /// Makes every peak start again from what is live now.
    pub fn reset_peaks(&self, now: u64) {
        self.submit(&Change::ResetPeaks { now });
    }

    /// The caller holds every shard.
    pub(super) fn apply_reset_of_peaks(&self, now: u64) {
        self.add_point(now);
        let families = [
            (DEVICE_GAUGES, self.header.devices_used.get()),
            (CONTEXT_GAUGES, self.header.contexts_used.get()),
            (SITE_GAUGES, self.sites.ids().end),
        ];
        self.reset_gauge(TOTAL_GAUGE);
        for (first, used) in families {
            (first..first + used as usize).for_each(|gauge| self.reset_gauge(gauge));
        }
        self.scopes.used_slots().for_each(|slot| self.reset_gauge(SCOPE_GAUGES + slot));
        self.header.peak_epoch.add(1);
        self.header.peak_time.set(now);
    }

    /// Counts `bytes` against a device's limit before the driver is asked, or refuses.
    pub fn reserve(&self, device: u8, bytes: u64, limit: u64) -> bool {
        let reserve_within = |limit: u64| {
            let within = |reserved: u64| reserved.checked_add(bytes).filter(|&sum| sum <= limit);
            self.devices[usize::from(device)].reserved.update(within).is_ok()
        };
        let may_free = |ticket| {
            let waiting = self.waiting(ticket, |_| true);
            waiting.is_some_and(|it| matches!(it.change, Change::Release { .. } | Change::Settle { .. }))
        };
        if !self.has_backlog() || limit == u64::MAX {
            return reserve_within(limit);
        }
        // Releases in the backlog have not given their bytes back yet. In doubt the program gets its memory.
        let is_in_doubt = || self.lock_to_read(0).is_none() && self.backlog_tickets().any(may_free);
        reserve_within(limit) || reserve_within(if is_in_doubt() { u64::MAX } else { limit })
    }

    /// For a limit that is set while the program runs: what is alive already counts against it too.
    pub fn reserve_what_is_alive(&self) {
        self.submit(&Change::ReserveWhatIsAlive);
    }

    /// The caller holds every shard. If the walk takes long, other threads use the backlog meanwhile.
    pub(super) fn apply_reservation_of_what_is_alive(&self) {
        for record in self.records.iter().take(self.records_used() as usize).filter(|record| record.alive.get() != 0) {
            let marks = Marks(record.marks.get());
            if record.bytes.get() != 0 && !marks.has(Marks::RESERVED) {
                record.marks.set(marks.with(Marks::RESERVED).0);
                self.reserve(record.device.get(), record.bytes.get(), u64::MAX);
            }
        }
    }

    /// Gives back a reservation that did not become an object.
    pub fn unreserve(&self, device: u8, bytes: u64) {
        self.devices[usize::from(device)].reserved.add_shared(bytes.wrapping_neg());
    }
}
