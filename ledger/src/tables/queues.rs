//! The commands that the program has enqueued and not waited for.
//!
//! clmem does not see a command complete. It knows that a queue is empty only from a wait that covers all its commands.
//! A queue's *depth* is the number of commands that it was given since the program last waited for anything in its
//! context. Any wait counts, because commands on different queues may depend on each other.
//!
//! Nothing here takes a lock. The program's call keeps its queue or event alive, and threads that share a queue can at
//! worst lose a count.

use super::tallies::Topic;
use super::uses::CommandClass;
use crate::data::{Detail, Key, Kind, Marks, Position};
use crate::storage::{Ledger, OF_TRANSFER, Record};

/// Programs that wait now and then stay far below this depth.
pub const LEAST_BACKLOG: u32 = 4096;

/// The commands that `site` added to queues from `queue_site` that were `LEAST_BACKLOG` deep or more.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    pub queue_site: u32,
    pub site: u32,
    pub commands: u64,
    pub greatest_depth: u64,
}

impl Ledger<'_> {
    #[inline(always)]
    pub(crate) fn add_to_queue(&self, queue: &Record) -> Position {
        let context = self.context_slot(queue.context.get());
        if !queue.is(Kind::Queue) {
            return Position::default();
        }
        if queue.has_commands().get() == 0 && queue.has_commands().swap(1) == 0 {
            context.busy_queues.add_shared(1);
        }
        let (round, latest) = (context.round.get() | 1, queue.detail().position().unwrap_or_default());
        if context.round.get() != round {
            context.round.set(round);
        }
        let position = Position::new(round, if latest.round() == round { latest.depth().saturating_add(1) } else { 1 });
        queue.set_detail(Detail::Position(position));
        position
    }

    /// Gives a new event the position of its command.
    #[inline]
    pub fn set_position(&self, event: Key, position: Position, command: CommandClass) {
        let record = self.peek(event);
        if record.is(Kind::Event) {
            record.set_detail(Detail::Position(position));
            record.use_flags().set(if command == CommandClass::Transfer { OF_TRANSFER } else { 0 });
        }
    }

    /// The key of the object that this one keeps alive. Its handle is 0 if that is its context.
    pub fn parent_of(&self, key: Key) -> Key {
        self.record(self.peek(key).parent.get()).key()
    }

    /// Notes that the program has waited for a queue or an event, or has asked how far it has got.
    #[inline]
    pub fn note_wait(&self, key: Key) {
        let round = &self.context_slot(self.peek(key).context.get()).round;
        if round.get() & 1 == 1 {
            round.add(1);
        }
    }

    /// Notes that every command of a queue has completed.
    pub fn note_finish(&self, queue: Key) {
        self.note_wait(queue);
        self.mark_empty(self.peek(queue));
    }

    /// Notes that the latest command of a queue has completed.
    pub fn note_blocking_command(&self, queue: Key) {
        match self.peek(queue).marks().contains(Marks::OUT_OF_ORDER) {
            true => self.note_wait(queue),
            false => self.note_finish(queue),
        }
    }

    /// Notes that an event's command has completed.
    pub fn note_completion(&self, event: Key) {
        self.note_wait(event);
        let event = self.peek(event);
        let queue = self.record(event.parent.get());
        if queue.detail() == event.detail() && !queue.marks().contains(Marks::OUT_OF_ORDER) {
            self.mark_empty(queue);
        }
    }

    /// Whether the queue may have commands that have not completed.
    pub fn has_commands(&self, queue: Key) -> bool {
        self.has_deferred() || self.peek(queue).has_commands().get() != 0
    }

    /// How many queues in the object's context may have commands that have not completed.
    pub fn busy_queues(&self, key: Key) -> u32 {
        self.context_slot(self.peek(key).context.get()).busy_queues.get()
    }

    fn mark_empty(&self, queue: &Record) {
        if queue.is(Kind::Queue) && queue.has_commands().get() != 0 && queue.has_commands().swap(0) != 0 {
            self.context_slot(queue.context.get()).busy_queues.add_shared(u32::MAX);
        }
    }

    /// Whether the record's memory may outlive its release: a queued command, a sub-buffer or a map may hold it.
    #[inline(always)]
    pub(crate) fn may_linger(&self, record: &Record) -> bool {
        let is_busy = self.context_slot(record.context.get()).busy_queues.get() != 0;
        (is_busy || record.holds.get() != 0 || record.marks().contains(Marks::UNFINISHED)) && record.bytes.get() != 0
    }

    pub fn add_backlog(&self, queue: Key, site: u32, depth: u32) {
        let values = self.tally(&[Topic::Backlog as u32, self.peek(queue).site.get(), site].map(u64::from));
        values[0].add_shared(1);
        values[1].raise_to(depth.into());
    }

    pub(crate) fn backlogs(&self) -> Vec<Backlog> {
        let rows = self.tallies_of(Topic::Backlog);
        rows.map(|([queue_site, site], [commands, greatest_depth])| Backlog {
            queue_site,
            site,
            commands,
            greatest_depth,
        })
        .collect()
    }
}
