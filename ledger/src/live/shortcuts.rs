//! The commonest creations, retains and releases, which touch one lane and never wait.
//!
//! Each gives `None`, having changed nothing, where the general code in `creation` or `objects` is needed. With no rare case
//! in their way they compile to straight code, at about half the cost.

use std::sync::atomic::Ordering::Acquire;

use super::Ledger;
use super::burial::Bequest;
use super::creation::{Creation, Place};
use super::gauges::Account;
use super::layout::*;
use super::lock::Held;
use super::objects::{Holder, Moment};
use crate::Kind;

impl<'m> Ledger<'m> {
    /// For a member of a context, outside any scope, at an address that this lane has had before.
    #[inline(always)]
    pub(super) fn create_directly(&self, new: &Creation, at: Moment) -> Option<()> {
        let Some((Kind::Context, context_handle)) = new.parent else { return None };
        (new.scope == 0 && !self.point_is_due(at.now)).then_some(())?;
        // The caller's own reference keeps the context as it is.
        let (_, context) = self.guess(context_handle)?;
        let is_it = context.handle.0.load(Acquire) == context_handle && context.is(Kind::Context);
        (is_it && context.alive.get() != 0).then_some(())?;
        let account =
            Account { device: context.device.get(), context: context.context.get(), site: new.site, scope: 0 };

        let (index, record) = self.guess(new.handle).filter(|_| new.handle != 0)?;
        let share = self.share(at.lane.into(), account);
        let held = self.try_lock(share.lane)?;
        let is_vacant =
            record.handle.0.load(Acquire) == new.handle && record.lane.get() == at.lane && record.alive.get() == 0;
        (is_vacant && share.has_room_for(new.bytes)).then_some(())?;
        let context_serial = context.serial.get() as u32;
        self.enter(new, Place { index, record, share, context_serial, parent: 0, parent_serial: 0 }, &held, at.now);
        Some(())
    }

    /// A record on which the holder has a reference, with their number. Record 0 has none.
    #[inline(always)]
    fn lock_referenced(&self, kind: Kind, handle: u64, holder: Holder) -> Option<Referenced<'m>> {
        let (index, record) = self.guess(handle)?;
        let held = self.try_lock(&self.lanes[record.home()])?;
        let is_it = record.handle.0.load(Acquire) == handle && record.is(kind);
        let count = record.references(holder).get();
        (is_it && count != 0).then_some(Referenced { index, record, count, held })
    }

    #[inline(always)]
    pub(super) fn retain_directly(&self, kind: Kind, handle: u64, holder: Holder) -> Option<()> {
        let found = self.lock_referenced(kind, handle, holder)?;
        found.record.references(holder).set(found.count.checked_add(1)?);
        Some(())
    }

    /// For a reference that is not the last, or the last of an object that keeps only its context alive.
    #[inline(always)]
    pub(super) fn release_directly(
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
        let ties = record.kept.get() | record.holds.get() | record.parent.get() | record.watch.get();
        let is_reserved = Marks(record.marks.get()).has(Marks::RESERVED);
        (kind != Kind::Context && ties | record.scope.get() == 0 && !is_reserved).then_some(())?;
        let now = Some(now()).filter(|&now| !self.point_is_due(now))?;
        record.refs.set(0);
        record.release_site.set(site);
        let share = self.share(record.home(), Account { scope: 0, ..Account::of(record) });
        self.retire(index, record, kind as u8, share, now);
        let emptied_context = self.leave_context(share);
        drop(held);
        if emptied_context != 0 {
            self.settle(Bequest { parent: 0, emptied_context }, Moment { lane: record.lane.get(), now });
        }
        Some(())
    }
}

struct Referenced<'m> {
    index: u32,
    record: &'m Record,
    count: u32,
    held: Held<'m>,
}
