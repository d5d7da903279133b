//! A lock-free queue of the changes that could not get their locks. Queue crates use the heap, and this one must be
//! readable by another process after this one has been killed.
//!
//! A *ticket* names a place in the queue, by a round and a position. When the journal has been emptied, a new round
//! begins at position 0, so that only the pages of the longest round are ever touched. Each change is also linked into
//! a chain that a hash of its handle selects, so a lookup reads only about one in 4,096 of the other changes.
//!
//! There is room for one change for every two records, which is usually 4 million. Once an eighth is used, each call
//! sleeps for 0.1 ms. If the journal fills all the same, accounting stops.

use std::ops::Range;

use super::change::Change;
use crate::data::Key;
use crate::storage::{
    JOURNAL_CHAINS, JOURNAL_WORDS, JournalEntry, LONGEST_JOURNAL, Ledger, Word, bucket_number, read_bytes, write_bytes,
};

/// The bits of a ticket that hold its position. The others hold its round.
const POSITION: u64 = LONGEST_JOURNAL as u64;

// An entry's state is the `stamp` of its latest ticket, combined with these bits.
const WRITING: u64 = 1;
const READY: u64 = 2;
/// The replay has come to this ticket.
const REACHED: u64 = 4;

fn stamp(ticket: u64) -> u64 {
    ticket.wrapping_add(1) << 3
}

/// A change as a reader finds it.
pub struct Waiting {
    pub change: Change,
    /// The replay has come to it, so it may be counted already, wholly or in part.
    pub is_reached: bool,
}

impl JournalEntry {
    fn decode(&self) -> Option<Change> {
        let mut bytes = [0; 8 * JOURNAL_WORDS];
        read_bytes(&self.change, &mut bytes);
        postcard::from_bytes(&bytes).ok()
    }
}

impl Ledger<'_> {
    /// While the journal has changes, every new change must queue up behind it, because it may depend on the earlier
    /// ones.
    #[inline(always)]
    pub(crate) fn has_deferred(&self) -> bool {
        self.header.journal_end.acquire() & POSITION != 0
    }

    /// The tickets that have not been replayed.
    pub(crate) fn journal_tickets(&self) -> Range<u64> {
        let (start, end) = (self.header.journal_start.acquire(), self.header.journal_end.acquire());
        let round = end & !POSITION;
        start.max(round)..round + (end & POSITION).min(self.journal.len() as u64)
    }

    /// Whether `ticket` is from before the last time that the journal was emptied.
    pub(crate) fn is_past_round(&self, ticket: u64) -> bool {
        self.header.journal_end.acquire() & !POSITION != ticket & !POSITION
    }

    /// Whether a thread is in the middle of applying the oldest change.
    pub(crate) fn is_replaying(&self) -> bool {
        self.journal_tickets().next().and_then(|ticket| self.waiting(ticket, |_| true)).is_some_and(|it| it.is_reached)
    }

    pub(crate) fn is_journal_long(&self) -> bool {
        (self.header.journal_end.get() & POSITION) as usize > self.journal.len() / 8
    }

    fn journal_entry(&self, ticket: u64) -> &JournalEntry {
        &self.journal[(ticket & POSITION) as usize]
    }

    /// Returns false if the journal is full.
    pub(crate) fn add_to_journal(&self, change: &Change) -> bool {
        let mut buffer = [0; 8 * JOURNAL_WORDS];
        let bytes = postcard::to_slice(change, &mut buffer).expect("every change fits in an entry");
        let next = |end: u64| if ((end & POSITION) as usize) < self.journal.len() { Some(end + 1) } else { None };
        // A writer may be paused here, and the replay must not wait for it. So the replay skips an unfinished entry,
        // and its writer takes a new ticket. `WRITING` keeps later rounds off the entry until that writer has left it.
        while let Ok(ticket) = self.header.journal_end.update(next) {
            let (entry, own) = (self.journal_entry(ticket), stamp(ticket));
            let claim = |state: u64| if state < own && state & WRITING == 0 { Some(own | WRITING) } else { None };
            if entry.state.update(claim).is_err() {
                continue;
            }
            entry.handle.set(change.key().map_or(0, |key| key.handle));
            write_bytes(&entry.change, bytes);
            if change.key().is_none_or(|key| self.add_to_chain(key, ticket))
                && entry.state.compare_exchange(own | WRITING, own | READY).is_ok()
            {
                return true;
            }
            entry.state.add_shared(WRITING.wrapping_neg());
        }
        false
    }

    fn chain(&self, key: Key) -> &Word {
        &self.journal_chains[bucket_number(key) % JOURNAL_CHAINS]
    }

    /// Chains must stay in order, so this fails if a later ticket is there already. The writer then takes a new one.
    fn add_to_chain(&self, key: Key, ticket: u64) -> bool {
        let link = |latest: u64| {
            self.journal_entry(ticket).previous.set(latest);
            if latest <= ticket { Some(ticket + 1) } else { None }
        };
        self.chain(key).update(link).is_ok()
    }

    /// Those of `tickets` that may be about `key`, newest first. Discard the result if `is_past_round` afterwards.
    pub(crate) fn tickets_about(&self, key: Key, tickets: Range<u64>) -> impl Iterator<Item = u64> {
        let Range { start, end } = tickets;
        let follow =
            move |link: &Word, below: u64| link.acquire().checked_sub(1).filter(|it| (start..below).contains(it));
        let previous = move |&ticket: &u64| follow(&self.journal_entry(ticket).previous, ticket);
        let latest = follow(self.chain(key), (start & !POSITION) + self.journal.len() as u64);
        std::iter::successors(latest, previous).filter(move |&ticket| ticket < end)
    }

    /// Gives at most `most` changes to `apply`, oldest first. True if none is left. The caller holds every shard.
    pub(crate) fn drain_journal(&self, most: u64, mut apply: impl FnMut(&Change)) -> bool {
        let tickets = self.journal_tickets();
        let end = tickets.end.min(tickets.start.saturating_add(most));
        for ticket in tickets.start..end {
            let (entry, own) = (self.journal_entry(ticket), stamp(ticket));
            let reach = |state| Some(if state == own | READY { state } else { own | state & WRITING } | REACHED);
            if entry.state.update(reach) == Ok(own | READY) {
                entry.decode().iter().for_each(&mut apply);
            }
            self.header.journal_start.publish(ticket + 1);
        }
        // A new round begins unless changes were added meanwhile. Those come from calls that overlap the caller's, so
        // the caller's own change may go before them.
        let _ = self.header.journal_end.compare_exchange(end, (end | POSITION) + 1);
        end == tickets.end
    }

    /// The change with this ticket, if it is complete and `wants` its handle. It neither waits nor writes.
    #[inline]
    pub(crate) fn waiting(&self, ticket: u64, wants: impl Fn(u64) -> bool) -> Option<Waiting> {
        let entry = self.journal_entry(ticket);
        let is_ready = |state: u64| state & !REACHED == stamp(ticket) | READY;
        if !is_ready(entry.state.acquire()) || !wants(entry.handle.get()) {
            return None;
        }
        let (change, state) = (entry.decode()?, entry.state.acquire());
        if is_ready(state) { Some(Waiting { change, is_reached: state & REACHED != 0 }) } else { None }
    }
}
