//! Exact live and peak bytes, without a counter that all threads share.
//!
//! A gauge follows the bytes of one thing: the total, a device, a context, a site or a scope. Each shard has a cell in
//! each gauge, with an allowance, and a gauge's allowances never add up to more than its peak. An allocation that fits
//! in its shard's allowance therefore cannot be a new peak, and touches only that shard. Any other allocation locks all
//! shards and finds the true sum.

use crate::data::{Counts, Kind, Moment};
use crate::storage::{
    Attempt, CONTEXT_GAUGES, CONTEXTS, DEVICE_GAUGES, GaugeCell, HeldShards, Ledger, Record, SCOPE_GAUGES, SCOPES,
    SHARDS, SITE_GAUGES, SITES, Shard, ShardKind, SiteCounts, TOTAL_GAUGE, Word,
};

/// Scopes never nest this deep. The limit ends the walk in a damaged ledger, where parents may form a circle.
const MOST_ANCESTORS: usize = 256;

/// One gauge in a snapshot, summed over all shards.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub bytes_at_peak: u64,
    /// For a context: its live members. For a site or a scope: the objects ever created.
    pub objects: u64,
    /// For a site: the objects that lived under a second.
    pub brief: u64,
}

/// The gauges that one object's bytes go to.
#[derive(Clone, Copy)]
pub struct GaugeIds {
    pub device: u8,
    pub context: u32,
    pub site: u32,
    pub scope: u32,
}

impl GaugeIds {
    #[inline(always)]
    pub fn of(record: &Record) -> GaugeIds {
        GaugeIds {
            device: record.device.get(),
            context: record.context.get(),
            site: record.site.get(),
            scope: record.scope.get(),
        }
    }

    /// The indices of its gauges, other than those of its scopes.
    #[inline(always)]
    fn gauges(self) -> [usize; 4] {
        // The remainders never change a valid number. They let the compiler drop its bounds checks.
        let (context, site) = (self.context as usize % CONTEXTS, self.site as usize % SITES);
        [TOTAL_GAUGE, DEVICE_GAUGES + usize::from(self.device), CONTEXT_GAUGES + context, SITE_GAUGES + site]
    }
}

#[inline(always)]
pub fn scope_gauge(scope: u32) -> usize {
    SCOPE_GAUGES + scope as usize % SCOPES
}

impl GaugeCell {
    #[inline(always)]
    fn has_room_for(&self, bytes: u64) -> bool {
        self.bytes.get().wrapping_add(bytes) <= self.allowance.get()
    }

    /// Before the first change since the total's latest peak, this saves what the cell held at that peak.
    #[inline(always)]
    fn remember_and_add(&self, epoch: u64, change: u64) {
        if self.epoch.get() != epoch {
            self.at_peak.set(self.bytes.get());
            self.epoch.set(epoch);
        }
        self.bytes.add(change);
    }
}

/// One shard's cells for one object.
#[derive(Clone, Copy)]
pub struct GaugeCells<'m> {
    pub ids: GaugeIds,
    pub shard: &'m Shard,
    device: &'m GaugeCell,
    pub context: &'m GaugeCell,
    pub site: &'m GaugeCell,
    pub site_counts: &'m SiteCounts,
}

impl<'m> Ledger<'m> {
    #[inline(always)]
    pub(crate) fn cell(&self, shard: usize, gauge: usize) -> &'m GaugeCell {
        &self.shards[shard % SHARDS].cells[gauge]
    }

    #[inline(always)]
    pub(crate) fn cells(&self, shard: usize, ids: GaugeIds) -> GaugeCells<'m> {
        let (shard, [_, device, context, site]) = (&self.shards[shard % SHARDS], ids.gauges());
        let (device, context, site) = (&shard.cells[device], &shard.cells[context], &shard.cells[site]);
        GaugeCells { ids, shard, device, context, site, site_counts: &shard.sites[ids.site as usize % SITES] }
    }

    /// The cells that a record is counted in.
    #[inline(always)]
    pub(crate) fn cells_of(&self, record: &Record) -> GaugeCells<'m> {
        self.cells(record.shard_index(), GaugeIds::of(record))
    }

    #[inline(always)]
    pub(crate) fn scope_and_ancestors(&self, scope: u32) -> impl Iterator<Item = u32> {
        let inside = |scope: u32| if scope != 0 { Some(scope) } else { None };
        let parent = move |&scope: &u32| inside(self.scope_details[scope as usize % SCOPES].parent.acquire());
        std::iter::successors(inside(scope), parent).take(MOST_ANCESTORS)
    }

    #[inline(always)]
    pub(crate) fn each_scope_cell(&self, cells: GaugeCells, mut visit: impl FnMut(&GaugeCell)) {
        // The loop is not inlined, so that a program without scopes does not pay for it.
        #[inline(never)]
        fn walk(ledger: &Ledger, shard: &Shard, scope: u32, visit: &mut dyn FnMut(&GaugeCell)) {
            ledger.scope_and_ancestors(scope).for_each(|scope| visit(&shard.cells[scope_gauge(scope)]));
        }
        if cells.ids.scope != 0 {
            walk(self, cells.shard, cells.ids.scope, &mut visit);
        }
    }

    fn all_gauges(&self, ids: GaugeIds) -> impl Iterator<Item = usize> {
        ids.gauges().into_iter().chain(self.scope_and_ancestors(ids.scope).map(scope_gauge))
    }

    /// Whether the shard can take `bytes` with no chance of a new peak. The caller holds the shard.
    #[inline(always)]
    pub(crate) fn is_within_allowances(&self, cells: GaugeCells, bytes: u64) -> bool {
        let mut has_room = cells.shard.cells[TOTAL_GAUGE].has_room_for(bytes)
            && cells.device.has_room_for(bytes)
            && cells.context.has_room_for(bytes)
            && cells.site.has_room_for(bytes);
        self.each_scope_cell(cells, |cell| has_room &= cell.has_room_for(bytes));
        has_room
    }

    /// Guesses, without a lock, whether `bytes` could make a new peak of the total.
    #[inline(always)]
    pub(crate) fn may_set_peak(&self, at: Moment, bytes: u64) -> bool {
        !self.cell(at.shard_index(), TOTAL_GAUGE).has_room_for(bytes)
    }

    /// Makes room for `bytes` in each of these gauges, which may set new peaks. The caller holds every shard.
    #[inline(never)]
    pub(crate) fn raise_allowances(&self, shard: usize, ids: GaugeIds, bytes: u64, now: u64) {
        let old_peak = self.peaks[TOTAL_GAUGE].get();
        self.all_gauges(ids).for_each(|gauge| self.allow(shard, gauge, bytes));
        if self.peaks[TOTAL_GAUGE].get() > old_peak {
            // The bytes are charged only after this, but belong to the new peak. So they are added to `at_peak` here.
            self.header.peak_epoch.add(1);
            self.header.peak_time.set(now);
            self.all_gauges(ids).for_each(|gauge| {
                let cell = self.cell(shard, gauge);
                cell.at_peak.set(cell.bytes.get().wrapping_add(bytes));
                cell.epoch.set(self.header.peak_epoch.get());
            });
        }
    }

    /// Gives a shard room for `bytes` out of the other shards' unused allowance, or else by raising the peak.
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
        // Taking more than is needed would make busy threads take allowance back and forth, locking all shards each
        // time. This way they soon all hold their bytes at once, which raises the peak far enough for all of them.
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
    pub(crate) fn charge(&self, cells: GaugeCells, bytes: u64) {
        self.add_bytes(cells, bytes);
        cells.shard.high.set(cells.shard.high.get().max(cells.shard.cells[TOTAL_GAUGE].bytes.get()));
    }

    /// The caller holds the shard.
    #[inline(always)]
    pub(crate) fn discharge(&self, cells: GaugeCells, bytes: u64) {
        self.add_bytes(cells, bytes.wrapping_neg());
    }

    #[inline(always)]
    fn add_bytes(&self, cells: GaugeCells, change: u64) {
        cells.shard.cells[TOTAL_GAUGE].bytes.add(change);
        cells.device.bytes.add(change);
        cells.context.bytes.add(change);
        self.add_to_site_and_scopes(cells, change);
    }

    #[inline(always)]
    fn add_to_site_and_scopes(&self, cells: GaugeCells, change: u64) {
        let epoch = self.header.peak_epoch.get();
        cells.site.remember_and_add(epoch, change);
        self.each_scope_cell(cells, move |cell| cell.remember_and_add(epoch, change));
    }

    /// Whether `move_bytes` has no chance of a new peak in the site or the scopes of `to`. The caller holds the shard.
    #[inline(always)]
    pub(crate) fn can_move_within_allowances(&self, from: GaugeCells, to: GaugeCells, bytes: u64) -> bool {
        // A gauge that has the bytes both before and after needs no room.
        (to.site.has_room_for(bytes) || from.ids.site == to.ids.site)
            && (to.ids.scope == 0 || self.scopes_have_room(to.shard, from.ids.scope, to.ids.scope, bytes))
    }

    #[inline(never)]
    fn scopes_have_room(&self, shard: &Shard, from: u32, to: u32, bytes: u64) -> bool {
        let has_them = |scope: u32| self.scope_and_ancestors(from).any(|other| other == scope);
        self.scope_and_ancestors(to).all(|scope| shard.cells[scope_gauge(scope)].has_room_for(bytes) || has_them(scope))
    }

    /// Makes room for `move_bytes`. That needs every shard only if it may set a new peak of a site or a scope.
    #[inline(always)]
    pub(crate) fn make_room_to_move(
        &self,
        shard: usize,
        from: GaugeCells,
        to: GaugeCells,
        bytes: u64,
        held: &HeldShards,
    ) -> Attempt {
        if !self.can_move_within_allowances(from, to, bytes) {
            held.require_all()?;
            self.raise_allowances_to_move(shard, from.ids, to.ids, bytes);
        }
        Ok(())
    }

    /// The caller holds every shard.
    #[inline(never)]
    pub(crate) fn raise_allowances_to_move(&self, shard: usize, from: GaugeIds, to: GaugeIds, bytes: u64) {
        let gains = |gauge: &usize| self.all_gauges(from).all(|other| other != *gauge);
        self.all_gauges(to).filter(gains).for_each(|gauge| self.allow(shard, gauge, bytes));
    }

    /// Moves bytes to another site and scope. It does not touch the total, the device or the context, so no reader can
    /// see those move. The caller holds the shard, and the bytes are within its allowances.
    #[inline(always)]
    pub(crate) fn move_bytes(&self, from: GaugeCells, to: GaugeCells, bytes: u64) {
        self.add_to_site_and_scopes(from, bytes.wrapping_neg());
        self.add_to_site_and_scopes(to, bytes);
    }

    pub(crate) fn sum(&self, gauge: usize, field: impl Fn(&GaugeCell) -> u64) -> u64 {
        self.active_shards().fold(0, |sum, shard| sum.saturating_add(field(self.cell(shard, gauge))))
    }

    pub(crate) fn live_bytes(&self, gauge: usize) -> u64 {
        self.sum(gauge, |cell| cell.bytes.get())
    }

    pub(crate) fn is_at_peak(&self) -> bool {
        self.live_bytes(TOTAL_GAUGE) == self.peaks[TOTAL_GAUGE].get()
    }

    /// What a gauge held when the total was at its peak.
    pub(crate) fn bytes_at_peak(&self, gauge: usize) -> u64 {
        let epoch = self.header.peak_epoch.get();
        self.sum(gauge, |cell| if cell.epoch.get() == epoch { cell.at_peak.get() } else { cell.bytes.get() })
    }

    pub(crate) fn reset_gauge(&self, gauge: usize) {
        self.active_shards().map(|shard| self.cell(shard, gauge)).for_each(|cell| cell.allowance.set(cell.bytes.get()));
        self.peaks[gauge].set(self.live_bytes(gauge));
    }

    /// This takes no lock, so the gauge must hold nothing, and nobody must be able to charge it.
    pub(crate) fn clear_gauge(&self, gauge: usize) {
        for cell in self.active_shards().map(|shard| self.cell(shard, gauge)) {
            [&cell.allowance, &cell.objects, &cell.at_peak].iter().for_each(|field| field.set(0));
        }
        self.peaks[gauge].set(0);
    }

    /// Makes every peak start again from what is live now. The caller holds every shard.
    pub(crate) fn reset_all_gauges(&self, now: u64) {
        let groups = [
            (TOTAL_GAUGE, 1),
            (DEVICE_GAUGES, self.header.devices_used.get()),
            (CONTEXT_GAUGES, self.header.contexts_used.get()),
            (SITE_GAUGES, self.sites.ids().end),
        ];
        for (first, used) in groups {
            (first..first + used as usize).for_each(|gauge| self.reset_gauge(gauge));
        }
        self.scopes.used_slots().for_each(|slot| self.reset_gauge(SCOPE_GAUGES + slot));
        self.header.peak_epoch.add(1);
        self.header.peak_time.set(now);
    }

    pub(crate) fn gauge(&self, gauge: usize) -> Gauge {
        Gauge {
            live_bytes: self.live_bytes(gauge),
            peak_bytes: self.peaks[gauge].get(),
            bytes_at_peak: self.bytes_at_peak(gauge),
            objects: self.sum(gauge, |cell| cell.objects.get()),
            brief: self.sum(gauge, |cell| cell.brief.get()),
        }
    }

    /// When the peak was reached, in microseconds since the ledger started.
    pub fn peak_time(&self) -> u64 {
        self.header.peak_time.get()
    }

    /// Sums one of the counters that each shard has for each kind.
    pub(crate) fn counts(&self, field: impl Fn(&ShardKind) -> &Word) -> Counts {
        let mut counts = Counts::default();
        for shard in self.active_shards() {
            for (&kind, own) in Kind::ALL.iter().zip(&self.shards[shard].kinds) {
                counts[kind] = counts[kind].saturating_add(field(own).get());
            }
        }
        counts
    }
}
