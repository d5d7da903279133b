//! Reads the journal when it cannot be replayed in place, because a thread is paused or the process is gone.
//!
//! The reader replays it on a private copy of the ledger, with the same code that the writer uses. Unless it wants
//! every object, it copies only the records that the changes can reach, so the cost does not grow with the objects
//! alive.

use std::ops::Range;

use super::snapshot::{Coverage, Snapshot};
use crate::changes::Change;
use crate::data::{HALF_REPLAYED, JOURNAL_NOTE, JOURNAL_UNREAD, Kind};
use crate::storage::{Ledger, PrivateMemory, WaitBudget};

/// The journal as a reader found it. A change that is finished later belongs to a call that overlaps the reading.
#[derive(Default)]
struct Survey {
    tickets: Range<u64>,
    /// The tickets whose changes were unfinished or being replayed, in rising order.
    skipped: Vec<u64>,
    new_objects: usize,
    changes_counts: bool,
    is_half_replayed: bool,
}

impl Ledger<'_> {
    /// A snapshot that includes what waits in the journal. It may stop early once `is_wanted` returns false.
    pub(super) fn copy_with_journal(&self, extent: Coverage, is_wanted: impl Fn() -> bool) -> Snapshot {
        let survey = self.survey_journal();
        let mut snapshot = if !survey.changes_counts {
            self.copy(extent)
        } else if let Some(mut snapshot) = self.replay_privately(&survey, extent, is_wanted) {
            snapshot.notes.push(JOURNAL_NOTE.to_owned());
            snapshot
        } else {
            let mut snapshot = self.copy(extent);
            snapshot.caveats.push(JOURNAL_UNREAD.to_owned());
            snapshot
        };
        snapshot.caveats.extend(survey.is_half_replayed.then(|| HALF_REPLAYED.to_owned()));
        snapshot
    }

    fn survey_journal(&self) -> Survey {
        let mut survey = Survey { tickets: self.journal_tickets(), ..Survey::default() };
        for ticket in survey.tickets.clone() {
            match self.waiting(ticket, |_| true) {
                Some(it) if matches!(it.change, Change::Nothing | Change::Command { .. }) => {}
                Some(it) if !it.is_reached => {
                    survey.changes_counts = true;
                    survey.new_objects +=
                        usize::from(matches!(it.change, Change::Create { .. } | Change::TakePart { .. }));
                }
                other => {
                    survey.is_half_replayed |= other.is_some();
                    survey.skipped.push(ticket);
                }
            }
        }
        survey
    }

    /// Returns `None` if there is no memory for the copy.
    fn replay_privately(&self, survey: &Survey, extent: Coverage, is_wanted: impl Fn() -> bool) -> Option<Snapshot> {
        let changes = || {
            let tickets = survey.tickets.clone().filter(|ticket| survey.skipped.binary_search(ticket).is_err());
            tickets.take_while(|_| is_wanted()).filter_map(|ticket| Some(self.waiting(ticket, |_| true)?.change))
        };
        let mut memory = PrivateMemory::new(self, survey.new_objects)?;
        let copy = self.private_copy(&mut memory)?;
        // Contexts find their sub-devices through lists in the tables.
        let has_sub_devices = self.header.serials[Kind::SubDevice as usize].get() != 0;
        if extent != Coverage::Stats || has_sub_devices {
            copy.copy_tables_from(self);
        }
        if matches!(extent, Coverage::Everything | Coverage::Since(_))
            || has_sub_devices
            || !changes().all(|change| self.copy_reach_of(&change, &copy))
        {
            (1..copy.records_used()).for_each(|index| _ = copy.copy_record_from(self, index));
        }
        for slot in &copy.contexts[..copy.header.contexts_used.get() as usize] {
            copy.copy_record_from(self, slot.record.get());
        }
        let all = copy.lock_all(&mut WaitBudget::default())?;
        changes().for_each(|change| copy.replay(&change, &all));
        Some(copy.copy(extent))
    }

    /// Copies the records that a change names, and their ancestors. Returns false if it may search all the records, as
    /// the end of a block with parts does, or the return of an object whose context is gone.
    fn copy_reach_of(&self, change: &Change, copy: &Ledger) -> bool {
        let copy_family = |mut index: u32| {
            while copy.copy_record_from(self, index) {
                index = copy.record(index).parent.get();
            }
        };
        if let Change::ReleaseParents { parents, .. } = change {
            copy_family(parents.parent);
        }
        let [own, parent] = [change.key(), change.parent()].map(|key| key.and_then(|key| self.find(key)).unwrap_or(0));
        copy_family(own);
        copy_family(parent);
        let has_lost_context = |index: u32| {
            let record = copy.record(index);
            let context = self.context_record(record.context.get());
            !record.is(Kind::Context) && context.serial.get() as u32 != record.context_serial.get()
        };
        let may_search = match change {
            Change::Retain { .. } | Change::UndoRelease { .. } => has_lost_context(own),
            Change::Create { .. } | Change::Release { .. } => {
                copy.record(own).may_have_parts() || has_lost_context(parent)
            }
            _ => false,
        };
        !may_search
    }
}
