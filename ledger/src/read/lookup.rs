//! Answers about one handle, for callers that must decide at once.
//!
//! If the locks do not come, the answer is predicted from the record and that handle's changes in the journal. It then
//! errs on the safe side: the object is alive, so `--check` refuses no valid call, and a context is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::changes::Change;
use crate::data::{Certainty, Holder, Kind, Known, Marks};
use crate::objects::Edit;
use crate::storage::{Ledger, Record};

const MOST_ATTEMPTS: u32 = 4;
/// This is more objects than a ledger can hold.
const UNKNOWN_MEMBERS: u64 = 1 << 40;

/// The live members of a context, whoever holds them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub programs: u64,
    pub kernels: u64,
    /// Queues, memory, samplers, events and command buffers.
    pub others: u64,
    /// It goes up by one, wrapping round, whenever one of the context's kernels dies.
    pub kernels_ended: u32,
}

impl Ledger<'_> {
    pub fn lookup(&self, kind: Kind, handle: u64) -> Option<Known> {
        self.identify(handle).filter(|known| known.kind.handle_type() == kind.handle_type())
    }

    /// This takes no lock, so the caller's own call must keep the object alive.
    pub fn is_marked(&self, handle: u64, mark: Marks) -> bool {
        self.peek(handle).marks().has(mark)
    }

    /// The buffer that has a view's bytes, or else the object itself. The caller's own call must keep it alive.
    pub fn owner_of_bytes(&self, memory: u64) -> Option<Known> {
        let parent = |record: &&Record| Some(record.parent.get()).filter(|&it| it != 0).map(|it| self.record(it));
        std::iter::successors(Some(self.peek(memory)), parent).take(4).last()?.known().filter(|known| known.alive)
    }

    /// Like `lookup`, for a handle of any type.
    pub fn identify(&self, handle: u64) -> Option<Known> {
        loop {
            let shards = if self.has_deferred() { 0 } else { 1 << self.record(self.find(handle)?).shard_index() };
            if let Some(held) = self.lock_to_read(shards) {
                match self.find_held(handle, &held) {
                    Ok(found) => return found?.1.known(),
                    Err(_) => continue,
                }
            }
            for attempt in 1..=MOST_ATTEMPTS {
                let tickets = self.journal_tickets();
                let known = self.predict(handle, tickets.clone());
                if self.is_past_round(tickets.start) {
                    break;
                }
                // If the replay has moved on meanwhile, another attempt may give a certain answer.
                let is_doubtful = known.is_some_and(|known| known.certainty == Certainty::Doubtful);
                if !is_doubtful || self.journal_tickets().start == tickets.start || attempt == MOST_ATTEMPTS {
                    return known;
                }
            }
        }
    }

    /// What will be known once these changes are replayed. They are read newest first, back to the object's creation.
    #[cold]
    fn predict(&self, handle: u64, tickets: Range<u64>) -> Option<Known> {
        let record = self.find(handle).map(|index| self.record(index));
        let mut known = record.and_then(|record| record.known().filter(|_| record.handle.acquire() == handle));
        let (mut refs, mut kept, mut marks, mut is_retained) = (0_i64, 0_i64, Marks::NONE, false);
        let mut certainty = Certainty::Predicted;
        for ticket in self.tickets_about(handle, tickets.clone()) {
            let Some(waiting) = self.waiting(ticket, |other| other == handle && handle != 0) else { continue };
            let (holder, change) = match waiting.change {
                Change::Create { new, serial, .. } => {
                    let parent = new.parent.and_then(|(_, parent)| self.predict(parent, tickets.start..ticket));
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
                        certainty: Certainty::Predicted,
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
            // The record may include this change already. Counting a release twice could make a live object look dead.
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
        let (marks, alive) = (known.marks.with(marks), known.alive || is_retained);
        Some(Known { refs, kept, marks, alive, certainty, ..known })
    }

    /// How many live objects a context has, whoever holds them.
    pub fn members_of(&self, context: u64) -> u64 {
        let Contents { programs, kernels, others, .. } = self.contents_of(context);
        programs + kernels + others
    }

    /// The kinds and handles of a context's live members, with the changes that still wait in the journal taken into account.
    /// No thread may be working in the context.
    pub fn list_members(&self, context: u64) -> Vec<(Kind, u64)> {
        // The journal is read newest first and before the records, so a change that is replayed meanwhile is in one or both.
        let waiting: Vec<_> = self.journal_tickets().rev().filter_map(|it| self.waiting(it, |_| true)).collect();
        let mut members: BTreeMap<_, _> = self.recorded_members(context).map(|(kind, it)| (it, kind)).collect();
        let mut released = BTreeSet::new();
        for change in waiting.into_iter().rev().map(|it| it.change) {
            match change {
                // Everything so far was in an earlier context with the same handle.
                Change::Create { new, .. } if new.handle == context => members.clear(),
                Change::Create { new, .. } if new.parent == Some((Kind::Context, context)) => {
                    members.insert(new.handle, new.kind);
                    released.remove(&new.handle);
                }
                Change::Create { new, .. } => _ = members.remove(&new.handle),
                Change::Release { handle, .. } => _ = released.insert(handle),
                Change::UndoRelease { handle, .. } => _ = released.remove(&handle),
                _ => {}
            }
        }
        members.into_iter().filter(|(it, _)| !released.contains(it)).map(|(it, kind)| (kind, it)).collect()
    }

    fn recorded_members(&self, context: u64) -> impl Iterator<Item = (Kind, u64)> {
        let slot = self.peek(context).context.get();
        self.records.iter().take(if slot == 0 { 0 } else { self.records_used() as usize }).filter_map(move |it| {
            let (handle, kind) = (it.handle.acquire(), Kind::from_code(it.kind.get())?);
            let is_member = it.is_alive() && it.context.get() == slot && kind != Kind::Context;
            // No lock is held, so the record may have gone to another object while it was read.
            (is_member && it.handle.acquire() == handle).then_some((kind, handle))
        })
    }

    /// If the locks do not come, the answer has a huge number of members, so that nobody takes the context for unused.
    pub fn contents_of(&self, context: u64) -> Contents {
        let Some(all) = self.lock_to_read(0) else {
            return Contents { others: UNKNOWN_MEMBERS, ..Contents::default() };
        };
        let found = self.find_typed(Kind::Context, context, &all).ok().flatten();
        let number = found.map_or(0, |(_, record)| record.context.get());
        let slot = self.context_slot(number);
        let (programs, kernels) = (slot.programs.get(), slot.kernels.get());
        let others = self.members(number).saturating_sub(programs + kernels);
        Contents { programs, kernels, others, kernels_ended: slot.kernels_ended.get() }
    }
}
