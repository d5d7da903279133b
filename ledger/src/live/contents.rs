//! What is alive in one context, without a walk over the records.

use super::Ledger;
use super::layout::*;
use crate::Kind;

/// The live members of a context, whoever holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents {
    pub programs: u64,
    pub kernels: u64,
    /// Queues, memory, samplers, events and command buffers.
    pub others: u64,
}

impl Ledger<'_> {
    /// Notes a member's birth or death, under the lock of its lane.
    #[inline(always)]
    pub(super) fn count_code(&self, context: u32, kind: u8, change: i64) {
        let slot = || &self.contexts[context as usize % CONTEXTS];
        if kind == Kind::Program as u8 {
            slot().programs.add_shared(change as u64);
        } else if kind == Kind::Kernel as u8 {
            slot().kernels.add_shared(change as u64);
        }
    }

    pub fn contents_of(&self, context: u64) -> Contents {
        let slot = self.lock_handle(Kind::Context, context).map_or(0, |(_, record, _held)| record.context.get());
        let _all = self.lock_all();
        let members = self.sum(CONTEXT_GAUGES + slot as usize, |cell| cell.objects.get());
        let slot = &self.contexts[slot as usize % CONTEXTS];
        let (programs, kernels) = (slot.programs.get(), slot.kernels.get());
        Contents { programs, kernels, others: members.saturating_sub(programs + kernels) }
    }
}
