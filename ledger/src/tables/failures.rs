//! Calls that failed for lack of memory: the first and the last post-mortem, and the latest allocations.
//!
//! The report crate writes the post-mortems. The ledger stores each as text, prefixed by the count of allocations.

use crate::data::{Creation, Kind};
use crate::storage::{Ledger, RECENT, Shard};

#[derive(Clone, Debug)]
pub struct PostMortem {
    /// What `Ledger::add_out_of_memory` was given.
    pub text: String,
    /// A later allocation succeeded.
    pub recovered: bool,
}

/// What a snapshot has of the failures.
#[derive(Clone, Debug, Default)]
pub struct MemoryFailures {
    pub count: u64,
    pub first: Option<PostMortem>,
    /// `None` unless there was more than one.
    pub last: Option<PostMortem>,
}

#[derive(Clone, Copy, Debug)]
pub struct RecentAllocation {
    pub kind: Kind,
    pub serial: u64,
    pub bytes: u64,
    pub site: u32,
    pub time: u64,
}

impl Shard {
    #[inline(always)]
    pub(crate) fn note_allocation(&self, new: &Creation, serial: u64, now: u64) {
        let count = self.allocations.get();
        self.allocations.set(count.wrapping_add(1));
        let recent = &self.recent[count as usize % RECENT];
        recent.time.set(now);
        recent.serial.set(serial);
        recent.bytes.set(new.bytes);
        recent.site.set(new.site);
        recent.kind.set(new.kind as u32);
    }
}

impl Ledger<'_> {
    /// Counts the allocations that succeeded. A program that has allocated since a failure has recovered from it.
    fn allocations(&self) -> u64 {
        self.each_shard().fold(0, |sum, shard| sum.wrapping_add(shard.allocations.get()))
    }

    pub fn count_failure(&self) {
        self.header.failures.add_shared(1);
    }

    /// The last post-mortem is written over the one before, so that any number of failures take the same room.
    pub fn add_out_of_memory(&self, post_mortem: &str, is_first: bool) {
        let text = format!("{} {post_mortem}", self.allocations());
        if is_first { self.header.out_of_memory.set(self.text(&text)) } else { self.last_failure.write(&text) }
    }

    pub(crate) fn failures(&self) -> MemoryFailures {
        let parse = |stored: &str| {
            let (allocations, text) = stored.split_once(' ')?;
            Some(PostMortem { text: text.to_owned(), recovered: self.allocations() > allocations.parse().ok()? })
        };
        MemoryFailures {
            count: self.header.failures.get(),
            first: parse(&self.texts.text(self.header.out_of_memory.get())),
            last: self.last_failure.read().and_then(|last| parse(&last)),
        }
    }

    pub(crate) fn recent_allocations(&self) -> Vec<RecentAllocation> {
        let mut recent = Vec::new();
        for shard in self.each_shard() {
            let end = shard.allocations.get();
            for entry in (end.saturating_sub(RECENT as u64)..end).map(|at| &shard.recent[at as usize % RECENT]) {
                recent.extend(Kind::from_code(entry.kind.get() as u8).map(|kind| RecentAllocation {
                    kind,
                    serial: entry.serial.get(),
                    bytes: entry.bytes.get(),
                    site: entry.site.get(),
                    time: entry.time.get(),
                }));
            }
        }
        recent.sort_by_key(|allocation| allocation.time);
        recent.split_off(recent.len().saturating_sub(RECENT))
    }
}
