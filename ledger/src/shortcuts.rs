//! The commonest creations, retains and releases, which touch one shard and never wait.
//!
//! Each gives `None`, having changed nothing, where the general code in `creation` or `objects` is needed. With no
//! rare case in their way they compile to straight code, at about half the cost. The hooks inline a copy without
//! `SCOPED`, which declines an object in a scope and so has no code for scopes.

use super::Ledger;
use super::burial::Bequest;
use super::creation::{Creation, Place};
use super::gauges::Account;
use super::layout::*;
use super::lock::HeldShard;
use super::objects::{Holder, Moment};
use crate::Kind;

impl<'m> Ledger<'m> {
    /// For an object at an address that this shard has had before. Its parent is a context, or belongs to this shard too.
    #[inline(always)]
    pub(super) fn create_directly<const SCOPED: bool>(&self, new: &Creation, at: Moment) -> Option<()> {
        let (parent_kind, parent_handle) = new.parent?;
        if new.scope != 0 && !SCOPED || self.point_is_due(at.now) || self.has_backlog() {
            return None;
        }
        let (parent_index, parent) = self.guess(parent_handle)?;
        let (index, record) = self.guess(new.handle).filter(|_| new.handle != 0)?;
        let _held = self.shards[at.shard()].try_lock()?;

        // The caller's own reference keeps a context as it is, whatever its shard.
        let in_context = parent_kind == Kind::Context;
        let is_parent = parent.handle.acquire() == parent_handle && parent.is(parent_kind);
        if !(is_parent && parent.alive.get() != 0 && (in_context || parent.shard.get() == at.shard)) {
            return None;
        }
        let is_vacant =
            record.handle.acquire() == new.handle && record.shard.get() == at.shard && record.alive.get() == 0;
        let scope = if SCOPED { new.scope } else { 0 };
        let account = Account { device: parent.device.get(), context: parent.context.get(), site: new.site, scope };
        let share = self.share(at.shard.into(), account);
        if !(is_vacant && self.is_within_allowances(share, new.bytes)) {
            return None;
        }

        let serial = parent.serial.get() as u32;
        let mut place = Place { index, record, share, context_serial: serial, parent: 0, parent_serial: 0 };
        if !in_context {
            parent.holds.set(parent.holds.get() + 1);
            let context_serial = self.context_record(account.context).serial.get() as u32;
            place = Place { context_serial, parent: parent_index, parent_serial: serial, ..place };
        }
        self.enter(new, place, self.next_serial(share.shard, new.kind), at.now);
        Some(())
    }

    /// A record on which the holder has a reference, with their number. Record 0 has none.
    #[inline(always)]
    fn lock_referenced(&self, kind: Kind, handle: u64, holder: Holder) -> Option<Referenced<'m>> {
        if self.has_backlog() {
            return None;
        }
        let (index, record) = self.guess(handle)?;
        let held = self.shards[record.home()].try_lock()?;
        let is_it = record.handle.acquire() == handle && record.is(kind);
        let count = record.references(holder).get();
        (is_it && count != 0).then_some(Referenced { index, record, count, held })
    }

    #[inline(always)]
    pub(super) fn retain_directly(&self, kind: Kind, handle: u64, holder: Holder) -> Option<()> {
        let found = self.lock_referenced(kind, handle, holder)?;
        found.record.references(holder).set(found.count.checked_add(1)?);
        Some(())
    }

    /// For a reference that is not the last, or the last of an object with no children, watch or label.
    #[inline(always)]
    pub(super) fn release_directly<const SCOPED: bool>(
        &self,
        kind: Kind,
        handle: u64,
        holder: Holder,
        site: u32,
        now: impl FnOnce() -> u64,
    ) -> Option<()> {
        let Referenced { index, record, count, held } = self.lock_referenced(kind, handle, holder)?;
        if count > 1 {
            record.references(holder).set(count - 1);
            return Some(());
        }
        let ties = record.kept.get() | record.holds.get() | record.watch.get() | record.label.get();
        let is_reserved = Marks(record.marks.get()).has(Marks::RESERVED);
        if kind == Kind::Context || ties | (if SCOPED { 0 } else { record.scope.get() }) != 0 || is_reserved {
            return None;
        }
        let now = Some(now()).filter(|&now| !self.point_is_due(now))?;
        record.refs.set(0);
        record.release_site.set(site);
        let scope = if SCOPED { record.scope.get() } else { 0 };
        let share = self.share(record.home(), Account { scope, ..Account::of(record) });
        self.retire(index, record, kind as u8, share, now);
        let bequest = Bequest { parent: self.leave_parent(record), emptied_context: self.leave_context(share) };
        drop(held);
        if bequest.parent | bequest.emptied_context != 0 {
            self.settle(bequest, now);
        }
        Some(())
    }
}

struct Referenced<'m> {
    index: u32,
    record: &'m Record,
    count: u32,
    held: HeldShard<'m>,
}
