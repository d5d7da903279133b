//! The post-mortems of the first and the last call that failed for lack of memory.

use super::Ledger;

#[derive(Clone, Debug)]
pub struct PostMortem {
    /// What `Ledger::add_out_of_memory` was given.
    pub text: String,
    /// A later allocation succeeded.
    pub recovered: bool,
}

/// What a snapshot has of the failures.
#[derive(Clone, Debug, Default)]
pub struct Failures {
    pub count: u64,
    pub first: Option<PostMortem>,
    /// `None` unless there was more than one.
    pub last: Option<PostMortem>,
}

impl Ledger<'_> {
    /// Rises with each allocation that succeeds. A program that has allocated since a failure has recovered from it.
    fn progress(&self) -> u64 {
        self.shards[self.active_shards()].iter().fold(0, |sum, shard| sum.wrapping_add(shard.allocations.get()))
    }

    pub fn count_failure(&self) {
        self.header.failures.add_shared(1);
    }

    /// The last post-mortem is written over the one before, so that any number of failures take the same room.
    pub fn add_out_of_memory(&self, post_mortem: &str, is_first: bool) {
        let text = format!("{} {post_mortem}", self.progress());
        let slot = self.last_failure;
        if is_first {
            self.header.out_of_memory.set(self.text(&text));
        } else if text.len() <= slot.text.len() && slot.lock.swap(1) == 0 {
            slot.length.set(0);
            slot.text.iter().zip(text.bytes()).for_each(|(stored, byte)| stored.set(byte));
            slot.length.set(text.len() as u32);
            slot.lock.publish(0);
        }
    }

    pub(super) fn failures(&self) -> Failures {
        let slot = self.last_failure;
        let last: Vec<u8> = slot.text.iter().take(slot.length.get() as usize).map(|byte| byte.get()).collect();
        let parse = |stored: &str| {
            let (progress, text) = stored.split_once(' ')?;
            Some(PostMortem { text: text.to_owned(), recovered: self.progress() > progress.parse().ok()? })
        };
        Failures {
            count: self.header.failures.get(),
            first: parse(&self.texts.text(self.header.out_of_memory.get())),
            last: str::from_utf8(&last).ok().and_then(parse),
        }
    }
}
