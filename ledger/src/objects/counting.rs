//! Adds an object to every count when it becomes alive, and takes it out of them when it dies.
//!
//! Both the fast path and the general path end here, so they count alike.

use crate::data::{Creation, Holder, Kind};
use crate::storage::{FOLLOWED_CALLS, Ledger, Record};
use crate::tables::GaugeCells;

/// An object that lives for less time than this counts as brief.
const BRIEF_MICROS: u64 = 1_000_000;

/// Where an object goes: its record, its gauges, and its context and parent as `Record` stores them.
#[derive(Clone, Copy)]
pub struct Placement<'m> {
    pub index: u32,
    pub record: &'m Record,
    pub cells: GaugeCells<'m>,
    pub context_serial: u32,
    pub parent: u32,
    pub parent_serial: u32,
    /// For a part, its parent. The part's bytes come out of that, and not from the driver.
    pub block: Option<&'m Record>,
}

impl Ledger<'_> {
    /// Fills in the record of a new object and counts it. The caller holds the locks that `count_alive` needs.
    #[inline(always)]
    pub(crate) fn init_record(&self, new: &Creation, place: Placement, serial: u64, now: u64) {
        let Placement { index, record, cells, context_serial, parent, parent_serial, .. } = place;
        let (own, ids) = (cells.shard, cells.ids);
        record.kind.set(new.kind as u8);
        record.serial.set(serial);
        record.bytes.set(new.bytes);
        record.block_bytes.set(0);
        record.set_detail(new.detail);
        record.born.set(now);
        record.refs.set(u32::from(new.holder == Holder::Program));
        record.kept.set(u32::from(new.holder == Holder::Manager));
        record.holds.set(0);
        record.parent.set(parent);
        record.parent_serial.set(parent_serial);
        record.device.set(ids.device);
        self.set_context(index, record, ids.context);
        record.context_serial.set(context_serial);
        record.site.set(new.site);
        record.release_site.set(0);
        record.scope.set(ids.scope);
        record.label.set(0);
        record.build.set(0);
        record.binary_bytes().set(0);
        record.use_flags().set(0);
        let is_followed = cells.site.objects.get() < self.header.followed_objects.get();
        record.followed_calls.set(if is_followed { FOLLOWED_CALLS } else { 0 });
        record.destructor.set(new.destructor);
        record.set_marks(new.marks);
        self.begin_life(record, cells, new.kind, new.bytes);
        self.count_alive(place, new.kind, new.bytes);
        cells.site.objects.add(1);
        if !new.is_new() {
            return;
        }
        own.kinds[new.kind as usize].created.add(1);
        self.each_scope_cell(cells, |cell| cell.objects.add(1));
        if new.bytes != 0 {
            cells.site_counts.allocated_bytes.add(new.bytes);
            own.note_allocation(new, serial, now);
        }
        if new.kind == Kind::Kernel {
            self.note_variety(new.site, self.record(parent).function(new.detail.kernel_name()));
        } else if new.kind == Kind::Module {
            // Code in an unknown format has no hash, and is never taken for the same as any other.
            self.note_variety(new.site, new.detail.source_hash().unwrap_or(serial));
        }
    }

    /// Counts a new or resurrected object as alive. The caller holds its shard, or every shard for a context.
    #[inline(always)]
    pub(crate) fn count_alive(&self, place: Placement, kind: Kind, bytes: u64) {
        let Placement { index, record, cells, .. } = place;
        if kind == Kind::Context {
            self.set_context(index, record, self.take_context_slot(index));
            self.begin_context_life(record.context.get());
        } else {
            cells.context.objects.add(1);
        }
        if let Some(block) = place.block {
            block.block_bytes.set(block.whole_bytes());
            block.bytes.publish(block.bytes.get().wrapping_sub(bytes));
            self.move_bytes(self.cells_of(block), cells, bytes);
        } else if bytes != 0 {
            self.charge(cells, bytes);
        }
        cells.shard.kinds[kind as usize].live.add(1);
        cells.site_counts.live.add(1);
        self.count_in_scope(cells, 1);
        record.alive.set(1);
    }

    /// Counts an object as dead, and puts its record in quarantine. The caller holds its shard.
    /// A part's bytes go back into its `block`, whose allowances must have room for them.
    #[inline(always)]
    pub(crate) fn count_dead(
        &self,
        index: u32,
        record: &Record,
        kind: u8,
        cells: GaugeCells,
        block: Option<&Record>,
        now: u64,
    ) {
        let (bytes, own) = (record.bytes.get(), cells.shard);
        record.alive.set(0);
        self.end_life(record, cells.site_counts);
        own.kinds[usize::from(kind)].live.sub(1);
        cells.site_counts.live.sub(1);
        if kind != Kind::Context as u8 && block.is_none() && self.is_idle(cells.ids.context) {
            self.note_keeper(record);
        }
        if bytes != 0 {
            if let Some(block) = block {
                self.move_bytes(cells, self.cells_of(block), bytes);
                block.bytes.add(bytes);
            } else {
                self.discharge(cells, bytes);
            }
            if now < record.born.get().saturating_add(BRIEF_MICROS) {
                cells.site.brief.add(1);
            }
        }
        self.quarantine(own, index, record);
        self.count_in_scope(cells, -1);
    }
}
