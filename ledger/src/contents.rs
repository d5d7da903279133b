//! What is alive in one context, without a walk over the records.

use super::Ledger;
use super::layout::*;
use crate::Kind;

/// More objects than a ledger can hold.
const CROWD: u64 = 1 << 40;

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
    /// Notes a member's birth or death, under the lock of its shard.
    #[inline(always)]
    pub(super) fn count_code(&self, context: u32, kind: u8, change: i64) {
        let slot = || &self.contexts[context as usize % CONTEXTS];
        if kind == Kind::Program as u8 {
            slot().programs.add_shared(change as u64);
        } else if kind == Kind::Kernel as u8 {
            slot().kernels.add_shared(change as u64);
            slot().kernels_ended.add_shared((change < 0).into());
        }
    }

    pub(super) fn members(&self, slot: u32) -> u64 {
        self.sum(CONTEXT_GAUGES + slot as usize % CONTEXTS, |cell| cell.objects.get())
    }

    /// How many live objects a context has, whoever holds them.
    pub fn members_of(&self, context: u64) -> u64 {
        let Contents { programs, kernels, others, .. } = self.contents_of(context);
        programs + kernels + others
    }

    /// While a paused thread keeps the answer from being known, the context seems crowded, so nobody takes it for free.
    pub fn contents_of(&self, context: u64) -> Contents {
        let Some(all) = self.lock_to_read(0) else { return Contents { others: CROWD, ..Contents::default() } };
        let found = self.find_typed(Kind::Context, context, &all).ok().flatten();
        let slot = found.map_or(0, |(_, record)| record.context.get());
        let members = self.members(slot);
        let slot = &self.contexts[slot as usize % CONTEXTS];
        let (programs, kernels) = (slot.programs.get(), slot.kernels.get());
        let others = members.saturating_sub(programs + kernels);
        Contents { programs, kernels, others, kernels_ended: slot.kernels_ended.get() }
    }
}
