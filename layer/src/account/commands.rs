//! Queues, command buffers and commands. A command's event keeps its queue alive.

use clmem_ledger::{self as ledger, Creation, Kind};

use super::creation::record;
use super::references::retain;
use crate::call::Call;
use crate::cl::{Action, Command, CommandBuffer, Context, Event, Out, Outcome, Queue, QueueOptions, Transfer};

pub fn queue_created(call: Call, context: Context, options: QueueOptions, outcome: Outcome) {
    let Some(queue) = outcome.object() else { return };
    // A second request for the default device queue retains the first.
    let is_held = || call.ledger().lookup(Kind::Queue, queue.raw).is_some_and(|known| known.refs > 0);
    if options.asks_for_default_queue() && is_held() {
        retain(call, queue);
    } else {
        record(call, Creation::new(Kind::Queue, queue.raw, Some(context.any().pair())));
    }
}

#[inline(always)]
pub fn kind_of(command: &Command) -> ledger::Command {
    match command {
        Command::Launch(_) | Command::NativeLaunch => ledger::Command::Launch,
        Command::Transfer(Transfer { action: Action::Read, .. }) => ledger::Command::Read,
        _ => ledger::Command::Other,
    }
}

#[inline(always)]
pub fn enqueued(call: Call, queue: Queue, event: Out<Event>, command: ledger::Command, outcome: Outcome) {
    if let Some(event) = outcome.written(event).and_then(Event::non_null) {
        record(call, Creation::new(Kind::Event, event.raw(), Some(queue.any().pair())));
    }
    if outcome.is_success() {
        call.ledger().note_command(queue.raw(), command);
    }
}

pub fn buffer_created(call: Call, queues: &[Queue], outcome: Outcome) {
    if let Some(buffer) = outcome.object() {
        record(call, Creation::new(Kind::CommandBuffer, buffer.raw, queues.first().map(|queue| queue.any().pair())));
    }
}

/// This call need not name a queue.
pub fn buffer_enqueued(call: Call, buffer: CommandBuffer, event: Out<Event>, outcome: Outcome) {
    if let Some(made) = outcome.written(event).and_then(Event::non_null) {
        enqueued(call, call.driver().queue_of(made).unwrap_or(Queue::NULL), event, ledger::Command::Launch, outcome);
    } else if outcome.is_success() {
        // The ledger needs only the context, and the command buffer is in the same one as its queue.
        call.ledger().note_command(buffer.raw(), ledger::Command::Launch);
    }
}
