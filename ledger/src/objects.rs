//! Counting an object's references, and editing its record.

use serde::{Deserialize, Serialize};

use super::builds::StoredBuild;
use super::changes::Change;
use super::layout::*;
use super::lock::{Held, NeedsAllShards};
use super::{Ledger, Misuse};
use crate::Kind;

/// Who owns a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    Program,
    Manager,
}

/// The calling thread's shard, and microseconds since the ledger started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moment {
    pub shard: u8,
    pub now: u64,
}

impl Moment {
    #[inline(always)]
    pub(super) fn shard(self) -> usize {
        usize::from(self.shard) % SHARDS
    }
}

/// A change to one record that leaves its references alone.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Edit {
    Mark(Marks),
    Label(u32),
    Build(StoredBuild),
    BinaryBytes(u64),
    ContextReference { site: u32, is_release: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Counted,
    Unknown,
    /// The holder had no reference to give up.
    Excess,
    /// It waits in the backlog, and may turn out to be any of the others.
    Deferred,
}

impl Record {
    #[inline(always)]
    pub(super) fn references(&self, holder: Holder) -> &Half {
        match holder {
            Holder::Program => &self.refs,
            Holder::Manager => &self.kept,
        }
    }

    #[inline(always)]
    pub(super) fn is_unheld(&self) -> bool {
        self.refs.get() == 0 && self.kept.get() == 0 && self.holds.get() == 0
    }

    #[inline(always)]
    pub(super) fn is(&self, kind: Kind) -> bool {
        self.kind.get() == kind as u8
    }

    #[inline(always)]
    pub(super) fn has_type(&self, kind: Kind) -> bool {
        self.is(kind) || Kind::from_code(self.kind.get()).is_some_and(|own| own.handle_type() == kind)
    }

    #[inline(always)]
    pub(super) fn home(&self) -> usize {
        usize::from(self.shard.get()) % SHARDS
    }
}

impl<'m> Ledger<'m> {
    /// A handle's record, dead or alive. It stays the handle's for as long as the shards are held.
    #[inline(always)]
    pub(super) fn find_held(&self, handle: u64, held: &Held) -> Result<Option<(u32, &'m Record)>, NeedsAllShards> {
        let Some(index) = self.find(handle) else { return Ok(None) };
        let record = self.record(index);
        // A record in a shard that is held cannot have been recycled or moved since it was found.
        held.require(record.home())?;
        Ok(Some((index, record)))
    }

    #[inline(always)]
    pub(super) fn find_typed(
        &self,
        kind: Kind,
        handle: u64,
        held: &Held,
    ) -> Result<Option<(u32, &'m Record)>, NeedsAllShards> {
        Ok(self.find_held(handle, held)?.filter(|(_, record)| record.has_type(kind)))
    }

    pub fn mark(&self, kind: Kind, handle: u64, mark: Marks) {
        self.edit(kind, handle, Edit::Mark(mark));
    }

    /// False if the handle is not a live object.
    pub fn set_label(&self, handle: u64, label: &str) -> bool {
        let Some(known) = self.identify(handle).filter(|known| known.alive) else { return false };
        self.edit(known.kind.handle_type(), handle, Edit::Label(self.acquire_label(label)))
    }

    /// False for an unknown handle.
    pub(super) fn edit(&self, kind: Kind, handle: u64, edit: Edit) -> bool {
        self.submit(&Change::Edit { kind, handle, edit }) == Release::Counted
    }

    pub(super) fn apply_edit(
        &self,
        kind: Kind,
        handle: u64,
        edit: Edit,
        held: &Held,
    ) -> Result<Release, NeedsAllShards> {
        let Some((_, record)) = self.find_typed(kind, handle, held)? else {
            if let Edit::Label(label) = edit {
                self.release_label(label);
            }
            return Ok(Release::Unknown);
        };
        match edit {
            Edit::Mark(mark) => record.marks.set(record.marks.get() | mark.0),
            Edit::Label(label) => self.relabel(record, label),
            Edit::Build(build) => self.apply_build(record, build),
            Edit::BinaryBytes(bytes) => self.apply_binary_bytes(record, bytes),
            Edit::ContextReference { site, is_release } => self.apply_context_reference(record, site, is_release),
        }
        Ok(Release::Counted)
    }

    /// Counts a reference that the driver has granted. False for an unknown handle.
    #[inline(always)]
    pub fn retain(&self, kind: Kind, handle: u64, holder: Holder, at: impl FnOnce() -> Moment) -> bool {
        self.retain_directly(kind, handle, holder).is_some() || self.retain_any(kind, handle, holder, at)
    }

    #[inline(never)]
    fn retain_any(&self, kind: Kind, handle: u64, holder: Holder, at: impl FnOnce() -> Moment) -> bool {
        self.submit(&Change::Retain { kind, handle, holder, now: at().now }) == Release::Counted
    }

    pub(super) fn apply_retain(
        &self,
        kind: Kind,
        handle: u64,
        holder: Holder,
        now: u64,
        held: &Held,
    ) -> Result<Release, NeedsAllShards> {
        let Some((index, record)) = self.find_typed(kind, handle, held)? else { return Ok(Release::Unknown) };
        if record.alive.get() == 0 {
            held.require_all()?;
            self.revive(index, now);
        }
        let references = record.references(holder);
        references.set(references.get().saturating_add(1));
        Ok(Release::Counted)
    }

    /// Gives up a reference. Call it before the driver does: the address can come back at once.
    ///
    /// `now` must not use the ledger. A caller that may refuse an excess release gives its `site`: without one, a release
    /// that has to wait is always `Deferred`, and an excess is only noted when it is replayed.
    #[inline(always)]
    pub fn release(&self, kind: Kind, handle: u64, holder: Holder, site: u32, now: impl Fn() -> u64 + Copy) -> Release {
        match self.release_directly::<false>(kind, handle, holder, site, now) {
            Some(()) => Release::Counted,
            None => self.release_any(kind, handle, holder, site, now),
        }
    }

    #[inline(never)]
    fn release_any(&self, kind: Kind, handle: u64, holder: Holder, site: u32, now: impl Fn() -> u64) -> Release {
        let now = now();
        if self.release_directly::<true>(kind, handle, holder, site, || now).is_some() {
            return Release::Counted;
        }
        let change = Change::Release { kind, handle, holder, site, now };
        self.try_now(&change).unwrap_or_else(|| {
            if site != 0 {
                match self.lookup(kind, handle).map(|mut known| *known.references(holder)) {
                    None => return Release::Unknown,
                    Some(0) => return Release::Excess,
                    Some(_) => {}
                }
            }
            self.defer(&change);
            Release::Deferred
        })
    }

    pub(super) fn apply_release(
        &self,
        kind: Kind,
        handle: u64,
        holder: Holder,
        site: u32,
        now: u64,
        held: &Held,
    ) -> Result<Release, NeedsAllShards> {
        let Some((index, record)) = self.find_typed(kind, handle, held)? else { return Ok(Release::Unknown) };
        let references = record.references(holder);
        match references.get() {
            0 => return Ok(Release::Excess),
            1 => {}
            more => {
                references.set(more - 1);
                return Ok(Release::Counted);
            }
        }
        self.require_shards_for_burial(index, held)?;
        self.tick(now, held)?;
        record.release_site.set(site);
        references.set(0);
        if record.is(Kind::Context) && holder == Holder::Program {
            self.mark_context_released(record);
        }
        self.bury_if_unheld(index, now);
        Ok(Release::Counted)
    }

    /// Takes back a `Deferred` release that the driver has refused.
    #[cold]
    pub fn undo_deferred_release(&self, kind: Kind, handle: u64, holder: Holder, now: u64) {
        self.submit(&Change::UndoRelease { kind, handle, holder, now });
    }

    /// A release that was in excess took no reference, so there is none to give back.
    pub(super) fn apply_undoing(
        &self,
        kind: Kind,
        handle: u64,
        holder: Holder,
        now: u64,
        held: &Held,
    ) -> Result<Release, NeedsAllShards> {
        match self.find_typed(kind, handle, held)? {
            Some((_, record)) if Marks(record.marks.get()).has(Marks::LATE_EXCESS) => Ok(Release::Excess),
            _ => self.apply_retain(kind, handle, holder, now, held),
        }
    }

    /// For a release from the backlog, whose caller has gone. A dead record may be that of an earlier object at the same
    /// address, which only the caller could have ruled out.
    pub(super) fn note_late_release(&self, kind: Kind, handle: u64, site: u32, is_excess: bool) {
        let record = self.find(handle).map(|index| self.record(index));
        let Some(record) = record.filter(|record| record.has_type(kind)) else { return };
        record.marks.set(Marks(record.marks.get()).with_only_if(Marks::LATE_EXCESS, is_excess).0);
        if let Some(known) = record.known().filter(|known| is_excess && known.alive) {
            self.add_misuse(Misuse::OverRelease, &known, site);
        }
    }
}
