//! The slots of live contexts, and when each context was made, last used and freed.
//!
//! The report uses these times to tell whether contexts piled up. Their clock is the number of contexts made so far. A
//! context is *idle* if another has been made since its last use. Slot 0 stands for an unknown context.

use super::tallies::Topic;
use crate::data::{Key, Kind, Member};
use crate::storage::{CONTEXT_GAUGES, CONTEXTS, ContextSlot, Ledger, Record};

/// Fewer live contexts than this do not count as a pile, so their ends are not logged.
pub const LEAST_PILE: u64 = 3;

/// One context's life, on the clock of contexts made.
#[derive(Clone, Copy, Debug)]
pub struct ContextLife {
    pub site: u32,
    pub device: u8,
    pub scope: u32,
    pub born: u64,
    /// This is `None` if it has run no command and the program has not released it.
    pub last_used: Option<u64>,
    pub end: ContextEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextEnd {
    /// `slot` is its index in `Snapshot::contexts`.
    Alive { slot: u32 },
    /// `launches` is `Ledger::launches` at that moment.
    Freed { at: u64, launches: u64 },
}

/// Objects that were freed only after their context had become idle, and so had kept it alive until then.
#[derive(Clone, Copy, Debug)]
pub struct ContextKeeper {
    pub context_site: u32,
    pub site: u32,
    pub count: u64,
    pub bytes: u64,
}

impl<'m> Ledger<'m> {
    #[inline(always)]
    pub(crate) fn context_slot(&self, slot: u32) -> &'m ContextSlot {
        &self.contexts[slot as usize % CONTEXTS]
    }

    /// For the unknown context this is record 0, which stays blank.
    #[inline(always)]
    pub(crate) fn context_record(&self, slot: u32) -> &'m Record {
        self.record(self.context_slot(slot).record.get())
    }

    /// This takes no lock.
    pub fn has_context_on(&self, device: u8) -> bool {
        let mut records = (1..self.header.contexts_used.get().min(CONTEXTS as u32)).map(|it| self.context_record(it));
        records.any(|record| record.is_alive() && record.device.get() == device)
    }

    /// How many contexts were alive when the latest was made, itself included.
    pub fn contexts_at_last_birth(&self) -> u64 {
        self.header.contexts_at_last_birth.get()
    }

    /// The number of live objects in a context.
    pub(crate) fn members(&self, slot: u32) -> u64 {
        self.sum(CONTEXT_GAUGES + slot as usize % CONTEXTS, |cell| cell.objects.get())
    }

    /// Returns slot 0 if none is left. The caller holds every shard.
    pub(crate) fn take_context_slot(&self, record: u32) -> u32 {
        let header = self.header;
        let slot = match header.free_context.get() {
            0 if header.contexts_used.get() as usize == CONTEXTS => return 0,
            0 => header.contexts_used.add_shared(1),
            free => {
                header.free_context.set(self.context_slot(free).next_free.get());
                free
            }
        };
        self.context_slot(slot).record.set(record);
        self.reset_gauge(CONTEXT_GAUGES + slot as usize);
        slot
    }

    /// The caller holds every shard.
    pub(crate) fn free_context_slot(&self, slot: u32) {
        self.context_slot(slot).record.set(0);
        self.context_slot(slot).next_free.set(self.header.free_context.get());
        self.header.free_context.set(slot);
    }

    /// The caller holds every shard, and has not counted the new context yet.
    pub(crate) fn begin_context_life(&self, slot: u32) {
        let (header, slot) = (self.header, self.context_slot(slot));
        header.contexts_made.add(1);
        header.contexts_at_last_birth.set(self.counts(|kind| &kind.live).context.saturating_add(1));
        slot.born.set(header.contexts_made.get());
        slot.last_used.set(header.contexts_made.get());
        slot.has_worked.set(0);
        slot.busy_queues.set(0);
    }

    /// Logs a freed context, over the oldest entry if the log is full. The caller holds every shard.
    pub(crate) fn end_context_life(&self, context: &Record) {
        let header = self.header;
        if header.contexts_at_last_birth.get() < LEAST_PILE {
            return;
        }
        let slot = self.context_slot(context.context.get());
        let entry = &self.freed_contexts[header.contexts_logged.get() as usize % CONTEXTS];
        entry.site.set(context.site.get());
        entry.device.set(context.device.get().into());
        entry.scope.set(context.scope.get());
        entry.has_worked.set(slot.has_worked.get() as u32);
        entry.born.set(slot.born.get());
        entry.last_used.set(slot.last_used.get());
        entry.freed.set(header.contexts_made.get());
        entry.launches.set(header.launches.get());
        header.contexts_logged.add(1);
    }

    #[inline(always)]
    pub(crate) fn mark_context_used(&self, slot: u32) {
        // Writing on every command would make threads fight over the cache line, so it is written only when it changes.
        if self.is_idle(slot) || self.context_slot(slot).has_worked.get() == 0 {
            let slot = self.context_slot(slot);
            // Another thread may have stored a later time since this one read the clock.
            slot.last_used.raise_to(self.header.contexts_made.get());
            slot.has_worked.set(1);
        }
    }

    /// Notes the program's last release. For a context that never ran a command, this counts as its last use.
    pub(crate) fn mark_context_released(&self, context: &Record) {
        let slot = context.context.get();
        if self.context_slot(slot).has_worked.get() == 0 {
            self.mark_context_used(slot);
        }
    }

    #[inline(always)]
    pub(crate) fn is_idle(&self, slot: u32) -> bool {
        self.context_slot(slot).last_used.get() != self.header.contexts_made.get()
    }

    pub(crate) fn may_be_piled(&self, slot: u32) -> bool {
        slot != 0 && self.is_idle(slot) && self.header.contexts_at_last_birth.get() >= LEAST_PILE
    }

    /// Notes the death of a member of an idle context.
    #[cold]
    #[inline(never)]
    pub(crate) fn note_keeper(&self, member: &Record) {
        let slot = member.context.get();
        if self.may_be_piled(slot) {
            let sites = [self.context_record(slot), member].map(|record| u64::from(record.site.get()));
            let values = self.tally(&[Topic::ContextKeeper as u64, sites[0], sites[1]]);
            values[0].add_shared(1);
            values[1].add_shared(member.bytes.get());
        }
    }

    pub(crate) fn keepers(&self) -> Vec<ContextKeeper> {
        let keeper = |([context_site, site], [count, bytes]): ([u32; 2], [u64; 2])| ContextKeeper {
            context_site,
            site,
            count,
            bytes,
        };
        self.tallies_of(Topic::ContextKeeper).map(keeper).collect()
    }

    /// The object with its context, if both are alive. This takes no lock.
    pub fn member(&self, kind: Kind, key: Key) -> Option<Member> {
        let record = self.peek(key);
        let (own_kind, context) = (Kind::from_code(record.kind.get())?, self.context_record(record.context.get()));
        let (site, context_serial, context_site) = (record.site.get(), context.serial.get(), context.site.get());
        let is_known = record.has_type(kind) && record.is_alive() && context.is_alive();
        is_known.then_some(Member { kind: own_kind, site, context_serial, context_site })
    }

    pub(crate) fn context_lives(&self) -> Vec<ContextLife> {
        let freed = self.freed_contexts.iter().take(self.header.contexts_logged.get() as usize);
        let freed = freed.map(|entry| ContextLife {
            site: entry.site.get(),
            device: entry.device.get() as u8,
            scope: self.scope_if_remembered(entry.scope.get()),
            born: entry.born.get(),
            last_used: (entry.has_worked.get() != 0).then(|| entry.last_used.get()),
            end: ContextEnd::Freed { at: entry.freed.get(), launches: entry.launches.get() },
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
