//! The general path for a release. An object is destroyed when the program, the manager and its children have all let
//! go of it. That can in turn destroy its parent and its context.

use serde::{Deserialize, Serialize};

use crate::data::{Holder, Key, Kind, Marks, Release};
use crate::storage::{Attempt, CONTEXT_GAUGES, HeldShards, Ledger, Record, ShardSet};
use crate::tables::GaugeCells;

/// What a destroyed object was keeping alive, and has yet to let go of. A 0 stands for nothing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Parents {
    pub parent: u32,
    /// The slot of its context, if the object may have been the last thing that kept the context alive.
    pub emptied_context: u32,
}

impl Ledger<'_> {
    pub(crate) fn apply_release(
        &self,
        kind: Kind,
        key: Key,
        holder: Holder,
        site: u32,
        now: u64,
        held: &HeldShards,
    ) -> Attempt<Release> {
        let Some((index, record)) = self.find_typed(kind, key, held)? else { return Ok(Release::Unknown) };
        let references = record.references(holder);
        match references.get() {
            0 => return Ok(Release::Excess),
            1 => {}
            more => {
                references.set(more - 1);
                return Ok(Release::Counted);
            }
        }
        if key.is_part() {
            return self.apply_return(index, holder, site, now, held);
        }
        if record.may_have_parts() {
            held.require_all()?;
        }
        self.require_shards_to_destroy(index, held)?;
        self.add_point_if_due(now, held)?;
        record.release_site.set(site);
        references.set(0);
        if record.is(Kind::Context) && holder == Holder::Program {
            self.mark_context_released(record);
        }
        // Memory that goes back to the manager's pool lives on, but the line that took it is done with it.
        if holder == Holder::Program && record.kept.get() != 0 {
            self.end_life(record, self.cells_of(record).site_counts);
        }
        self.end_parts(index, now);
        let still_lends = record.is_held() && record.may_have_parts();
        if record.bytes.get() != 0 && record.holds.get() != 0 && !still_lends {
            self.begin_pinning(record);
        }
        self.destroy_if_unreferenced(index, now);
        Ok(Release::Counted)
    }

    /// The shards of a record and of its nearest ancestors. This is only a guess, because they are not locked yet.
    pub(crate) fn shards_of_family(&self, index: u32) -> ShardSet {
        let parent = |&index: &u32| Some(self.record(index).parent.get()).filter(|&parent| parent != 0);
        let family = std::iter::successors(Some(index), parent).take(4);
        family.fold(0, |shards, index| shards | 1 << self.record(index).shard_index())
    }

    /// Finds what would be destroyed if this record lost one reference or child, and checks that its shards are held.
    fn require_shards_to_destroy(&self, mut index: u32, held: &HeldShards) -> Attempt {
        let mut deaths = 0;
        // With every shard there is nothing to check, so a circle of parents in a damaged copy is never walked.
        while index != 0 && held.require_all().is_err() {
            let record = self.record(index);
            held.require(record.shard_index())?;
            if record.is(Kind::Context) {
                return held.require_all();
            }
            if [&record.refs, &record.kept, &record.holds].map(|count| u64::from(count.get())).iter().sum::<u64>() > 1 {
                break;
            }
            deaths += 1;
            // A context loses its last reference only while every shard is held, so it cannot do so during this check.
            let slot = record.context.get();
            let members = self.cell(record.shard_index(), CONTEXT_GAUGES + slot as usize).objects.get();
            if slot != 0 && members <= deaths && self.context_record(slot).is_unreferenced() {
                return held.require_all();
            }
            index = record.parent.get();
        }
        Ok(())
    }

    /// The caller holds what `require_shards_to_destroy` asks for.
    pub(crate) fn destroy_if_unreferenced(&self, index: u32, now: u64) {
        let record = self.record(index);
        if !record.is_unreferenced() || !record.is_alive() {
            return;
        }
        if record.is(Kind::Context) {
            return self.destroy_context_if_empty(index, now);
        }
        if record.key().is_part() {
            return self.end_part(index, now);
        }
        let cells = self.cells_of(record);
        self.release_attachments(record, now);
        self.count_dead(index, record, record.kind.get(), cells, None, now);
        self.release_parents(Parents { parent: record.parent.get(), emptied_context: self.leave_context(cells) }, now);
    }

    /// Lets go of the parent and returns 0, if it is in the child's shard and the program still holds it. Any other
    /// parent needs more locks or may be destroyed, so its record is returned for `release_parents`.
    #[inline(always)]
    pub(crate) fn leave_parent(&self, child: &Record) -> u32 {
        let index = child.parent.get();
        if index != 0 {
            let parent = self.record(index);
            if parent.shard.get() == child.shard.get() && parent.refs.get() != 0 {
                parent.holds.set(parent.holds.get().saturating_sub(1));
                return 0;
            }
        }
        index
    }

    /// Takes one member out of its context. Returns the context's slot if it may now have to be destroyed, or else 0.
    #[inline(always)]
    pub(crate) fn leave_context(&self, cells: GaugeCells) -> u32 {
        let (members, slot) = (&cells.context.objects, cells.ids.context);
        members.sub(1);
        // If this and the context's last release missed each other, the context would never be destroyed. They cannot,
        // because both hold this shard's lock.
        if members.get() == 0 && self.context_record(slot).is_unreferenced() { slot } else { 0 }
    }

    /// Gives back the record's reservation against `--limit` and its label, and tells its destructor slot.
    pub(super) fn release_attachments(&self, record: &Record, now: u64) {
        if record.marks().contains(Marks::RESERVED) {
            self.unreserve(record.device.get(), record.bytes.get());
        }
        self.release_label(record.label.get());
        if record.destructor.get() != 0 {
            self.begin_lingering(record, now);
        }
    }

    pub(crate) fn apply_release_of_parents(&self, parents: Parents, now: u64, held: &HeldShards) -> Attempt {
        self.require_shards_to_destroy(parents.parent, held)?;
        if parents.emptied_context != 0 {
            held.require_all()?;
        }
        self.release_parents(parents, now);
        Ok(())
    }

    fn release_parents(&self, parents: Parents, now: u64) {
        if parents.parent != 0 {
            let parent = self.record(parents.parent);
            parent.holds.set(parent.holds.get().saturating_sub(1));
            if parent.is_unreferenced() {
                self.end_pinning(parent);
            }
            self.destroy_if_unreferenced(parents.parent, now);
        }
        if parents.emptied_context != 0 {
            self.destroy_if_unreferenced(self.context_slot(parents.emptied_context).record.get(), now);
        }
    }

    /// Destroys an unreferenced context, unless it still has members. The caller holds every shard.
    #[inline(never)]
    fn destroy_context_if_empty(&self, index: u32, now: u64) {
        let record = self.record(index);
        let slot = record.context.get();
        if slot != 0 {
            if self.members(slot) != 0 {
                return;
            }
            self.end_context_life(record);
            self.free_context_slot(slot);
        }
        self.release_attachments(record, now);
        self.count_dead(index, record, record.kind.get(), self.cells_of(record), None, now);
        for device in self.list_items(record.detail().sub_devices().unwrap_or(0)) {
            self.release_parents(Parents { parent: device.get() as u32, emptied_context: 0 }, now);
        }
    }
}
