//! What the ledger knows of one handle, for the hooks that must decide at once.

use super::Ledger;
use super::changes::Change;
use super::layout::{Marks, Record};
use super::objects::{Edit, Holder};
use crate::Kind;

const MOST_ATTEMPTS: u32 = 4;

/// How far an answer about a handle can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// No change was waiting.
    Exact,
    /// The references are right, but an object that has none may be dead although it is called alive.
    Foreseen,
    /// There may also be fewer references than it says.
    Doubtful,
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
    pub certainty: Certainty,
}

impl Known {
    pub(super) fn references(&mut self, holder: Holder) -> &mut u32 {
        match holder {
            Holder::Program => &mut self.refs,
            Holder::Manager => &mut self.kept,
        }
    }
}

impl Record {
    pub(super) fn known(&self) -> Option<Known> {
        Some(Known {
            kind: Kind::from_code(self.kind.get())?,
            serial: self.serial.get(),
            alive: self.alive.get() != 0,
            refs: self.refs.get(),
            kept: self.kept.get(),
            bytes: self.bytes.get(),
            detail: self.detail.get(),
            marks: Marks(self.marks.get()),
            device: self.device.get(),
            site: self.site.get(),
            release_site: self.release_site.get(),
            certainty: Certainty::Exact,
        })
    }
}

impl Ledger<'_> {
    pub fn lookup(&self, kind: Kind, handle: u64) -> Option<Known> {
        self.identify(handle).filter(|known| known.kind.handle_type() == kind.handle_type())
    }

    /// Like `lookup`, for a handle of any type.
    pub fn identify(&self, handle: u64) -> Option<Known> {
        loop {
            let shards = if self.has_backlog() { 0 } else { 1 << self.record(self.find(handle)?).home() };
            if let Some(held) = self.lock_to_read(shards) {
                match self.find_held(handle, &held) {
                    Ok(found) => return found?.1.known(),
                    Err(_) => continue,
                }
            }
            for attempt in 1..=MOST_ATTEMPTS {
                let tickets = self.backlog_tickets();
                let known = self.foresee(handle, tickets.clone());
                if self.is_past_round(tickets.start) {
                    break;
                }
                // A replay that has moved on may have settled the doubt.
                let is_doubtful = known.is_some_and(|known| known.certainty == Certainty::Doubtful);
                if !is_doubtful || self.backlog_tickets().start == tickets.start || attempt == MOST_ATTEMPTS {
                    return known;
                }
            }
        }
    }

    /// What will be known once these changes are replayed. In doubt the object is alive and has the reference, because
    /// a caller may refuse a call on one that has not.
    #[cold]
    fn foresee(&self, handle: u64, tickets: std::ops::Range<u64>) -> Option<Known> {
        let record = self.find(handle).map(|index| self.record(index));
        let mut known = record.and_then(|record| record.known().filter(|_| record.handle.acquire() == handle));
        let (mut refs, mut kept, mut marks, mut is_retained) = (0_i64, 0_i64, Marks::NONE, false);
        let mut certainty = Certainty::Foreseen;
        for ticket in self.tickets_about(handle, tickets.clone()) {
            let Some(waiting) = self.waiting(ticket, |other| other == handle && handle != 0) else { continue };
            let (holder, change) = match waiting.change {
                Change::Create { new, serial, .. } => {
                    let parent = new.parent.and_then(|(_, parent)| self.foresee(parent, tickets.start..ticket));
                    known = Some(Known {
                        kind: new.kind,
                        serial,
                        alive: true,
                        refs: u32::from(new.holder == Holder::Program),
                        kept: u32::from(new.holder == Holder::Manager),
                        bytes: new.bytes,
                        detail: new.detail,
                        marks: new.marks,
                        device: parent.map_or(new.device, |parent| parent.device),
                        site: new.site,
                        release_site: 0,
                        certainty: Certainty::Foreseen,
                    });
                    break;
                }
                Change::Retain { holder, .. } => (holder, 1),
                Change::Release { holder, .. } => (holder, -1),
                // Its release may have been in excess, and then it gives nothing back.
                Change::UndoRelease { holder, .. } => {
                    certainty = Certainty::Doubtful;
                    (holder, 1)
                }
                Change::Edit { edit: Edit::Mark(mark), .. } => {
                    marks = marks.with(mark);
                    continue;
                }
                _ => continue,
            };
            if waiting.is_reached {
                certainty = Certainty::Doubtful;
                if change < 0 {
                    continue;
                }
            }
            is_retained |= change > 0;
            *(if holder == Holder::Program { &mut refs } else { &mut kept }) += change;
        }
        let known = known?;
        let add = |count: u32, change: i64| (i64::from(count) + change).clamp(0, u32::MAX.into()) as u32;
        let (refs, kept) = (add(known.refs, refs), add(known.kept, kept));
        Some(Known {
            refs,
            kept,
            marks: known.marks.with(marks),
            alive: known.alive || is_retained,
            certainty,
            ..known
        })
    }
}
