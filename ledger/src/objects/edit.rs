//! Changes to an object that leave its references alone.

use serde::{Deserialize, Serialize};

use crate::data::{Kind, Marks, Release};
use crate::storage::{Attempt, HeldShards, Ledger};
use crate::tables::{GaugeIds, Blocker, StoredBuild};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Edit {
    Mark(Marks),
    Label(u32),
    Build(StoredBuild),
    BinaryBytes(u64),
    Reference { site: u32, is_release: bool },
    Destructor { number: u32, blocker: Blocker },
}

impl Ledger<'_> {
    pub(crate) fn apply_edit(&self, kind: Kind, handle: u64, edit: Edit, held: &HeldShards) -> Attempt<Release> {
        let Some((_, record)) = self.find_typed(kind, handle, held)? else {
            match edit {
                Edit::Label(label) => self.release_label(label),
                Edit::Destructor { number: number @ 1.., .. } => self.forget_destructor(number),
                _ => {}
            }
            return Ok(Release::Unknown);
        };
        match edit {
            Edit::Mark(mark) => record.marks.set(record.marks.get() | mark.0),
            Edit::Label(label) => self.relabel(record, label),
            Edit::Build(build) => self.apply_build(record, build),
            Edit::BinaryBytes(bytes) => self.apply_binary_bytes(record, bytes),
            Edit::Reference { site, is_release } => self.apply_reference(record, site, is_release),
            Edit::Destructor { number, blocker } => self.apply_destructor(record, number, blocker),
        }
        Ok(Release::Counted)
    }

    /// The caller holds every shard.
    pub(crate) fn apply_resize(&self, handle: u64, bytes: u64, now: u64, held: &HeldShards) -> Attempt {
        let found = self.find_typed(Kind::Buffer, handle, held)?;
        let Some((_, record)) = found.filter(|(_, record)| record.is_alive()) else { return Ok(()) };
        let (shard, ids, old) = (record.shard_index(), GaugeIds::of(record), record.bytes.get());
        self.discharge(self.cells(shard, ids), old);
        self.raise_allowances(shard, ids, bytes, now);
        self.charge(self.cells(shard, ids), bytes);
        record.bytes.set(bytes);
        if record.marks().has(Marks::RESERVED) {
            self.unreserve(ids.device, old.wrapping_sub(bytes));
        }
        Ok(())
    }

    /// Moves memory to another site and scope, as if it had just been made there.
    pub(crate) fn apply_reassignment(
        &self,
        kind: Kind,
        handle: u64,
        site: u32,
        scope: u32,
        now: u64,
        held: &HeldShards,
    ) -> Attempt {
        let Some((_, record)) = self.find_typed(kind, handle, held)? else { return Ok(()) };
        record.born.set(now);
        record.followed_calls.set(0);
        self.relabel(record, 0);
        if !record.is_alive() || (record.site.get(), record.scope.get()) == (site, scope) {
            return Ok(());
        }
        held.require_all()?;
        let (shard, bytes) = (record.shard_index(), record.bytes.get());
        let old = self.cells(shard, GaugeIds::of(record));
        self.discharge(old, bytes);
        old.site_counts.live.sub(1);
        self.count_in_scope(old, -1);
        record.site.set(site);
        record.scope.set(scope);
        self.allow_transfer(shard, GaugeIds::of(record), bytes);
        let new = self.cells(shard, GaugeIds::of(record));
        self.sample_site(new, kind);
        self.charge(new, bytes);
        new.site_counts.live.add(1);
        self.count_in_scope(new, 1);
        if self.is_pool_site(site) {
            new.site.objects.add(1);
            if self.is_pool_site(old.ids.site) {
                new.site_counts.allocated_bytes.add(bytes);
            } else if self.is_at_peak() {
                // The pool has just made the block, and may have set the peak with it. Its taker needed it then.
                self.header.peak_epoch.add(1);
            }
        }
        Ok(())
    }
}
