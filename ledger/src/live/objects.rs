//! Finding an object, and counting its references.

use super::Ledger;
use super::layout::*;
use super::lock::Held;
use crate::Kind;

/// Who owns a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Program,
    Manager,
}

/// The calling thread's lane, and microseconds since the ledger started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub lane: u8,
    pub now: u64,
}

/// What the ledger knows of a handle.
#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub kind: Kind,
    pub serial: u64,
    pub alive: bool,
    pub refs: u32,
    pub kept: u32,
    pub bytes: u64,
    pub detail: u64,
    pub marks: Marks,
    pub device: u8,
    pub site: u32,
    pub release_site: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Counted,
    Unknown,
    /// The holder had no reference to give up.
    Excess,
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
        usize::from(self.lane.get()) % LANES
    }
}

impl<'m> Ledger<'m> {
    /// Finds and locks a handle's record, dead or alive.
    #[inline(always)]
    pub(super) fn lock_handle(&self, kind: Kind, handle: u64) -> Option<(u32, &'m Record, Held<'m>)> {
        let index = self.find(handle)?;
        let record = self.record(index);
        let held = self.lock(record.home());
        (record.handle.get() == handle && record.has_type(kind)).then_some((index, record, held))
    }

    pub fn lookup(&self, kind: Kind, handle: u64) -> Option<Known> {
        let (_, record, _held) = self.lock_handle(kind.handle_type(), handle)?;
        Some(Known {
            kind: Kind::from_code(record.kind.get())?,
            serial: record.serial.get(),
            alive: record.alive.get() != 0,
            refs: record.refs.get(),
            kept: record.kept.get(),
            bytes: record.bytes.get(),
            detail: record.detail.get(),
            marks: Marks(record.marks.get()),
            device: record.device.get(),
            site: record.site.get(),
            release_site: record.release_site.get(),
        })
    }

    /// Like `lookup`, for a handle of any type.
    pub fn identify(&self, handle: u64) -> Option<Known> {
        self.lookup(Kind::from_code(self.record(self.find(handle)?).kind.get())?, handle)
    }

    pub fn mark(&self, kind: Kind, handle: u64, mark: Marks) {
        if let Some((_, record, _held)) = self.lock_handle(kind, handle) {
            record.marks.set(record.marks.get() | mark.0);
        }
    }

    /// False if the handle is not a live object.
    pub fn set_label(&self, handle: u64, label: &str) -> bool {
        let label = self.label(label);
        let known = self.identify(handle).filter(|known| known.alive);
        let found = known.and_then(|known| self.lock_handle(known.kind.handle_type(), handle));
        found.map(|(_, record, _held)| record.label.set(label)).is_some()
    }

    /// Counts a reference that the driver has granted. False for an unknown handle.
    #[inline(always)]
    pub fn retain(&self, kind: Kind, handle: u64, holder: Holder, at: impl FnOnce() -> Moment) -> bool {
        self.retain_directly(kind, handle, holder).is_some() || self.retain_any(kind, handle, holder, at)
    }

    #[inline(never)]
    fn retain_any(&self, kind: Kind, handle: u64, holder: Holder, at: impl FnOnce() -> Moment) -> bool {
        let Some((index, record, mut held)) = self.lock_handle(kind, handle) else { return false };
        if record.alive.get() == 0 {
            drop(held);
            let at = at();
            let Some(revived) = self.ensure_alive(index, self.lock(record.home()), at) else { return false };
            held = revived;
        }
        let references = record.references(holder);
        references.set(references.get().saturating_add(1));
        drop(held);
        true
    }

    /// Gives up a reference. Call it before the driver does: the address can come back at once.
    ///
    /// `now` is asked only if the object dies, and must not use the ledger.
    #[inline(always)]
    pub fn release(&self, kind: Kind, handle: u64, holder: Holder, site: u32, now: impl Fn() -> u64 + Copy) -> Release {
        match self.release_directly(kind, handle, holder, site, now) {
            Some(()) => Release::Counted,
            None => self.release_any(kind, handle, holder, site, now),
        }
    }

    #[inline(never)]
    fn release_any(&self, kind: Kind, handle: u64, holder: Holder, site: u32, now: impl Fn() -> u64) -> Release {
        let Some((index, record, mut held)) = self.lock_handle(kind, handle) else { return Release::Unknown };
        let references = record.references(holder);
        match references.get() {
            0 => return Release::Excess,
            1 => record.release_site.set(site),
            more => {
                references.set(more - 1);
                return Release::Counted;
            }
        }
        let at = Moment { lane: record.lane.get(), now: now() };
        if self.point_is_due(at.now) {
            // The reference is still counted, so the record stays as it is meanwhile.
            drop(held);
            self.tick(at.now);
            held = self.lock(record.home());
        }
        references.set(references.get().saturating_sub(1));
        if record.is(Kind::Context) && holder == Holder::Program {
            self.mark_context_released(record);
        }
        self.bury_if_unheld(index, record, held, at);
        Release::Counted
    }
}
