//! The post-mortems of the first and the last call that failed for lack of memory.

use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::report::OutOfMemory;

#[derive(Serialize, Deserialize)]
struct Stored {
    post_mortem: OutOfMemory,
    /// See `Ledger::progress`.
    progress: u64,
}

/// What a snapshot has of the failures.
#[derive(Clone, Debug, Default)]
pub struct Failures {
    pub count: u64,
    pub first: Option<OutOfMemory>,
    /// `None` unless there was more than one.
    pub last: Option<OutOfMemory>,
}

impl Ledger<'_> {
    /// Rises with each allocation that succeeds. A program that has allocated since a failure has recovered from it.
    fn progress(&self) -> u64 {
        self.lanes[self.active_lanes()].iter().fold(0, |sum, lane| sum.wrapping_add(lane.allocations.get()))
    }

    pub fn count_failure(&self) {
        self.header.failures.add_shared(1);
    }

    /// The last post-mortem is written over the one before, so that any number of failures take the same room.
    pub fn add_out_of_memory(&self, post_mortem: &OutOfMemory, is_first: bool) {
        let stored = Stored { post_mortem: post_mortem.clone(), progress: self.progress() };
        let json = serde_json::to_string(&stored).unwrap_or_default();
        let slot = self.last_failure;
        if is_first {
            self.header.out_of_memory.set(self.text(&json));
        } else if json.len() <= slot.json.len() && slot.lock.swap(1) == 0 {
            slot.length.set(0);
            slot.json.iter().zip(json.bytes()).for_each(|(stored, byte)| stored.set(byte));
            slot.length.set(json.len() as u32);
            slot.lock.publish(0);
        }
    }

    pub(super) fn failures(&self) -> Failures {
        let slot = self.last_failure;
        let last: Vec<u8> = slot.json.iter().take(slot.length.get() as usize).map(|byte| byte.get()).collect();
        let judge = |stored: Stored| OutOfMemory { recovered: self.progress() > stored.progress, ..stored.post_mortem };
        Failures {
            count: self.header.failures.get(),
            first: self.parsed(self.header.out_of_memory.get()).map(judge),
            last: serde_json::from_slice(&last).ok().map(judge),
        }
    }
}
