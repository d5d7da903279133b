//! What will be known of one object once the journal is replayed.
//!
//! A call that must decide at once cannot afford the copy that `replay.rs` makes. So this follows only the object's own
//! references, site and marks, and says how far that can be trusted. `tests/model/` holds it to the real rules.

use std::ops::Range;

use crate::changes::{Change, Waiting};
use crate::data::{Certainty, Creation, Holder, Key, Kind, Known, Marks};
use crate::objects::Edit;
use crate::storage::Ledger;

/// What to assume of an object whose release is being replayed, and so may or may not be in its record already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    Alive,
    Released,
}

#[derive(Clone, Copy)]
pub struct Prediction {
    pub known: Known,
    /// The serial of its context, or its own if it is one.
    pub context_serial: u32,
    /// For a part, its block.
    block: Option<Key>,
    /// The ticket that makes it, and the latest one that takes its last reference.
    made_at: Option<u64>,
    released_at: Option<u64>,
}

impl Prediction {
    fn new(new: &Creation, serial: u64, parent: Option<Prediction>, ticket: u64) -> Prediction {
        let known = Known {
            kind: new.kind,
            serial,
            alive: true,
            refs: u32::from(new.holder == Holder::Program),
            kept: u32::from(new.holder == Holder::Manager),
            bytes: new.bytes,
            detail: new.detail,
            marks: new.marks,
            device: parent.map_or(new.device, |parent| parent.known.device),
            site: new.site,
            release_site: 0,
            certainty: Certainty::Predicted,
        };
        let context_serial =
            if new.kind == Kind::Context { serial as u32 } else { parent.map_or(0, |it| it.context_serial) };
        Prediction { known, context_serial, block: None, made_at: Some(ticket), released_at: None }
    }

    fn references(&mut self, holder: Holder) -> &mut u32 {
        if holder == Holder::Program { &mut self.known.refs } else { &mut self.known.kept }
    }

    fn follow(&mut self, Waiting { change, is_reached }: Waiting, ticket: u64, doubt: Doubt) {
        let own_type = self.known.kind.handle_type();
        let may_be_counted = is_reached && self.made_at.is_none();
        match change {
            Change::Retain { kind, holder, .. } | Change::UndoRelease { kind, holder, .. }
                if kind.handle_type() == own_type =>
            {
                // The release that is undone may have been in excess, and then nothing is given back.
                if may_be_counted || matches!(change, Change::UndoRelease { .. }) {
                    self.known.certainty = Certainty::Doubtful;
                }
                *self.references(holder) = self.references(holder).saturating_add(1);
                self.known.marks |= Marks::RETAINED;
                self.known.alive = true;
            }
            Change::Release { kind, holder, site, .. } if kind.handle_type() == own_type => {
                if may_be_counted {
                    self.known.certainty = Certainty::Doubtful;
                }
                if *self.references(holder) != 0 && !(may_be_counted && doubt == Doubt::Alive) {
                    *self.references(holder) -= 1;
                    if !self.known.is_held() {
                        (self.known.release_site, self.released_at) = (site, Some(ticket));
                    }
                }
            }
            Change::Edit { kind, edit: Edit::Mark(mark), .. } if kind.handle_type() == own_type => {
                self.known.marks |= mark
            }
            Change::Reassign { kind, site, .. } if kind.handle_type() == own_type => self.known.site = site,
            // These are about a handle of another type, change nothing that is known, or are a take that is refused.
            Change::Retain { .. }
            | Change::UndoRelease { .. }
            | Change::Release { .. }
            | Change::Edit { .. }
            | Change::Reassign { .. }
            | Change::TakePart { .. } => {}
            // A prediction starts from the latest creation, and the others have no key.
            Change::Create { .. }
            | Change::ReleaseParents { .. }
            | Change::Command { .. }
            | Change::Use { .. }
            | Change::ResetPeaks { .. }
            | Change::ReserveWhatIsAlive
            | Change::Nothing => {}
        }
    }
}

impl Ledger<'_> {
    /// Discard the result if `is_past_round` afterwards.
    #[cold]
    pub(super) fn predict(&self, key: Key, tickets: Range<u64>, doubt: Doubt) -> Option<Prediction> {
        // The record is read first, so any change that it includes is found to be reached.
        let mut start = self.as_recorded(key);
        let about_it =
            |ticket| self.waiting(ticket, |handle| handle == key.handle).filter(|it| it.change.key() == Some(key));
        let mut later = Vec::new();
        for ticket in self.tickets_about(key, tickets.clone()) {
            let Some(waiting) = about_it(ticket) else { continue };
            if let Some(made) = self.as_made_by(&waiting.change, tickets.start..ticket, doubt) {
                start = Some(made);
                break;
            }
            later.push(ticket);
        }
        let mut prediction = start?;
        for ticket in later.into_iter().rev() {
            about_it(ticket).into_iter().for_each(|waiting| prediction.follow(waiting, ticket, doubt));
        }
        if let Some(block) = prediction.block.and_then(|block| self.predict(block, tickets, doubt)) {
            // A part ends when its block loses its last reference or is made anew.
            if !block.known.is_held() || block.made_at.max(block.released_at) > prediction.made_at {
                (prediction.known.refs, prediction.known.kept) = (0, 0);
            }
            if block.known.certainty == Certainty::Doubtful {
                prediction.known.certainty = Certainty::Doubtful;
            }
        }
        Some(prediction)
    }

    fn as_recorded(&self, key: Key) -> Option<Prediction> {
        let record = self.record(self.find(key)?);
        let known = Known { certainty: Certainty::Predicted, ..record.known()? };
        let context_serial =
            if known.kind == Kind::Context { known.serial as u32 } else { record.context_serial.get() };
        let block = key.is_part().then(|| self.record(record.parent.get()).key()).filter(|it| !it.is_part());
        record.has_key_unlocked(key).then_some(Prediction {
            known,
            context_serial,
            block,
            made_at: None,
            released_at: None,
        })
    }

    /// The object that `change` makes, if it makes one. `earlier` ends at its ticket.
    fn as_made_by(&self, change: &Change, earlier: Range<u64>, doubt: Doubt) -> Option<Prediction> {
        let ticket = earlier.end;
        let parent = change.parent().and_then(|parent| self.predict(parent, earlier, doubt));
        match *change {
            Change::Create { new, serial, .. } => Some(Prediction::new(&new, serial, parent, ticket)),
            Change::TakePart { part, serial, .. } => {
                let block = parent.filter(|block| part.may_fit_in(&block.known))?.known;
                let made = Prediction::new(&part.creation(block.marks, block.detail), serial, parent, ticket);
                Some(Prediction { block: Some(part.block), ..made })
            }
            _ => None,
        }
    }
}
