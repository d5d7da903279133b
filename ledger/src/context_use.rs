//! When each context was made, last used and freed, which shows afterwards whether contexts piled up.
//!
//! The clock is the number of contexts made so far. A context is *idle* if another has been made since its last use.

use super::Ledger;
use super::layout::*;
use super::notes::KEEPER;

/// Fewer contexts than this are no pile, so their ends need no record.
pub const LEAST_PILE: u64 = 3;

/// One context's life, on the clock of contexts made.
#[derive(Clone, Copy, Debug)]
pub struct ContextLife {
    pub site: u32,
    pub device: u8,
    pub scope: u32,
    pub born: u64,
    /// `None` if it has run no command, and the program has not let it go.
    pub last_used: Option<u64>,
    pub end: ContextEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextEnd {
    Alive {
        slot: u32,
    },
    /// `work` is the program's work at that moment.
    Freed {
        at: u64,
        work: u64,
    },
}

/// Objects that were freed only after their context had become idle, and so had kept it alive until then.
#[derive(Clone, Copy, Debug)]
pub struct Keeper {
    pub context_site: u32,
    pub site: u32,
    pub count: u64,
    pub bytes: u64,
}

impl Ledger<'_> {
    /// The caller holds every shard, and has not counted the new context yet.
    pub(super) fn begin_context_life(&self, slot: u32) {
        let header = self.header;
        header.contexts_made.add(1);
        header.contexts_at_last_birth.set(self.counts(|kind| &kind.live).context + 1);
        let slot = &self.contexts[slot as usize % CONTEXTS];
        slot.born.set(header.contexts_made.get());
        slot.last_used.set(header.contexts_made.get());
        slot.has_worked.set(0);
    }

    #[inline(always)]
    pub(super) fn mark_context_used(&self, slot: u32) {
        // Threads share the slot, so it is written only when it changes.
        if self.is_idle(slot) || self.contexts[slot as usize % CONTEXTS].has_worked.get() == 0 {
            let slot = &self.contexts[slot as usize % CONTEXTS];
            // Another thread may have stored a later time since this one read the clock.
            slot.last_used.raise_to(self.header.contexts_made.get());
            slot.has_worked.set(1);
        }
    }

    /// The program has given up its last reference. A context that never ran a command is idle from here on.
    pub(super) fn mark_context_released(&self, context: &Record) {
        let slot = context.context.get();
        if !self.may_be_piled(slot) {
            self.sites.values(context.site.get())[SITE_RELEASED_IN_TIME].add_shared(1);
        }
        if self.contexts[slot as usize % CONTEXTS].has_worked.get() == 0 {
            self.mark_context_used(slot);
        }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self, slot: u32) -> bool {
        self.contexts[slot as usize % CONTEXTS].last_used.get() != self.header.contexts_made.get()
    }

    pub(super) fn may_be_piled(&self, slot: u32) -> bool {
        slot != 0 && self.is_idle(slot) && self.header.contexts_at_last_birth.get() >= LEAST_PILE
    }

    /// For a member of an idle context, when the member dies.
    #[cold]
    #[inline(never)]
    pub(super) fn note_keeper(&self, member: &Record) {
        let slot = member.context.get();
        if self.may_be_piled(slot) {
            let sites = [self.context_record(slot), member].map(|record| u64::from(record.site.get()));
            let values = self.tally(&[KEEPER, sites[0], sites[1]]);
            values[0].add_shared(1);
            values[1].add_shared(member.bytes.get());
        }
    }

    /// The caller holds every shard. When the log is full, the oldest entry gives way.
    pub(super) fn end_context_life(&self, context: &Record) {
        let header = self.header;
        if header.contexts_at_last_birth.get() < LEAST_PILE {
            return;
        }
        let slot = &self.contexts[context.context.get() as usize % CONTEXTS];
        let entry = &self.freed_contexts[header.contexts_logged.get() as usize % CONTEXTS];
        entry.site.set(context.site.get());
        entry.device.set(context.device.get().into());
        entry.scope.set(context.scope.get());
        entry.has_worked.set(slot.has_worked.get());
        entry.born.set(slot.born.get());
        entry.last_used.set(slot.last_used.get());
        entry.freed.set(header.contexts_made.get());
        entry.work.set(self.work());
        header.contexts_logged.add(1);
    }

    pub(super) fn context_lives(&self) -> Vec<ContextLife> {
        let freed = self.freed_contexts.iter().take(self.header.contexts_logged.get() as usize);
        let freed = freed.map(|entry| ContextLife {
            site: entry.site.get(),
            device: entry.device.get() as u8,
            scope: self.scope_if_remembered(entry.scope.get()),
            born: entry.born.get(),
            last_used: (entry.has_worked.get() != 0).then(|| entry.last_used.get()),
            end: ContextEnd::Freed { at: entry.freed.get(), work: entry.work.get() },
        });
        let slots = (0..self.header.contexts_used.get()).zip(self.contexts).filter(|(_, slot)| slot.record.get() != 0);
        let alive = slots.filter_map(|(number, slot)| {
            let context = self.records.get(slot.record.get() as usize)?;
            Some(ContextLife {
                site: context.site.get(),
                device: context.device.get(),
                scope: context.scope.get(),
                born: slot.born.get(),
                last_used: (slot.has_worked.get() != 0).then(|| slot.last_used.get()),
                end: ContextEnd::Alive { slot: number },
            })
        });
        freed.chain(alive).collect()
    }
}
