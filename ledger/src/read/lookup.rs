//! Answers about one handle, for callers that must decide at once.
//!
//! If the locks do not come, the answer is predicted from the record and that handle's changes in the journal. It then
//! errs on the safe side: the object is alive, so `--check` refuses no valid call, and a context is in use.

use super::prediction::Doubt;
use crate::data::{Certainty, Key, Kind, Known, Marks};
use crate::storage::{Ledger, Record};

const MOST_ATTEMPTS: u32 = 4;

impl Ledger<'_> {
    pub fn lookup(&self, kind: Kind, key: Key) -> Option<Known> {
        self.identify(key).filter(|known| known.kind.handle_type() == kind.handle_type())
    }

    /// This takes no lock, so the caller's own call must keep the object alive.
    pub fn is_marked(&self, key: Key, mark: Marks) -> bool {
        self.peek(key).marks().contains(mark)
    }

    /// Numbers that are the same for kernels of one function and one program. If `by_build`, programs of one context that were
    /// built alike count as one. The caller's own call must keep the kernel alive.
    pub fn code_of(&self, kernel: Key, by_build: bool) -> [u64; 4] {
        let kernel = self.peek(kernel);
        let (program, name) = (self.record(kernel.parent.get()), kernel.detail().kernel_name());
        let unless = |is_named: bool, it: &Record| if is_named { 0 } else { it.serial.get() };
        let which_program = unless(by_build && program.build.get() != 0, program);
        [kernel.context_serial.get().into(), program.function(name), which_program, unless(name.is_some(), kernel)]
    }

    /// The buffer that has a view's bytes, or else the object itself. The caller's own call must keep it alive.
    pub fn owner_of_bytes(&self, memory: Key) -> Option<Known> {
        let parent = |record: &&Record| Some(record.parent.get()).filter(|&it| it != 0).map(|it| self.record(it));
        std::iter::successors(Some(self.peek(memory)), parent).take(4).last()?.known().filter(|known| known.alive)
    }

    /// Like `lookup`, for a handle of any type.
    pub fn identify(&self, key: Key) -> Option<Known> {
        loop {
            let shards = if self.has_deferred() { 0 } else { 1 << self.record(self.find(key)?).shard_index() };
            if let Some(held) = self.lock_to_read(shards) {
                match self.find_held(key, &held) {
                    Ok(found) => return found?.1.known(),
                    Err(_) => continue,
                }
            }
            for attempt in 1..=MOST_ATTEMPTS {
                let tickets = self.journal_tickets();
                let known = self.predict(key, tickets.clone(), Doubt::Alive).map(|it| it.known);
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
}
