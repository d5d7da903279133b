//! Queues, command buffers and commands. A command's event keeps its queue alive.

use clmem_ledger::{self as ledger, Creation, Kind, LEAST_BACKLOG, Marks};
use opencl_sys::{CL_QUEUE_ON_DEVICE_DEFAULT, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE};

use super::creation::record;
use super::maps;
use super::references::retain;
use crate::call::Call;
use crate::cl::{Action, Awaited, Command, CommandBuffer, Context, Event, Out, Outcome, Queue, QueueOptions, Transfer};

pub fn queue_created(call: Call, context: Context, options: QueueOptions, outcome: Outcome) {
    let Some(queue) = outcome.object() else { return };
    // A second request for the default device queue retains the first.
    let is_held = || call.ledger().lookup(Kind::Queue, queue.key()).is_some_and(|known| known.refs > 0);
    if options.flags() & CL_QUEUE_ON_DEVICE_DEFAULT != 0 && is_held() {
        retain(call, queue);
    } else {
        let is_in_order = options.flags() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0;
        let marks = if is_in_order { Marks::empty() } else { Marks::OUT_OF_ORDER };
        record(call, Creation { marks, ..Creation::new(Kind::Queue, queue.key(), Some(context.any().pair())) });
    }
}

#[inline(always)]
pub fn kind_of(command: &Command) -> ledger::CommandClass {
    match command {
        Command::Launch(..) | Command::NativeLaunch => ledger::CommandClass::Launch,
        Command::Transfer(_) => ledger::CommandClass::Transfer,
        _ => ledger::CommandClass::Other,
    }
}

#[inline(always)]
pub fn enqueued(call: Call, queue: Queue, event: Out<Event>, command: ledger::CommandClass, outcome: Outcome) {
    if !outcome.is_success() {
        return;
    }
    // The event is entered first, so that its command ends its round.
    let event = outcome.written(event).and_then(Event::non_null);
    event.inspect(|event| _ = record(call, Creation::new(Kind::Event, event.key(), Some(queue.any().pair()))));
    let position = call.ledger().note_command(queue.key(), command);
    event.inspect(|event| call.ledger().set_position(event.key(), position, command));
    if position.depth() >= LEAST_BACKLOG {
        call.out_of_line(move |call| call.ledger().add_backlog(queue.key(), call.site(), position.depth()));
    }
}

#[inline(always)]
pub fn transferred(call: Call, queue: Queue, transfer: &Transfer, outcome: Outcome) {
    if transfer.is_blocking {
        call.ledger().note_blocking_command(queue.key());
        call.ledger().note_lingering_after_wait(queue.key());
    }
    if let (Action::Map { .. }, place) = (transfer.action, transfer.from) {
        call.out_of_line(move |call| maps::mapped(call, queue, place, outcome));
    }
}

#[inline(always)]
pub fn waited(call: Call, awaited: Awaited, outcome: Outcome) {
    match awaited {
        Awaited::Progress(event) => call.ledger().note_wait(event.key()),
        _ if !outcome.is_success() => {}
        Awaited::Queue(queue) => {
            call.ledger().note_finish(queue.key());
            call.ledger().note_lingering_after_wait(queue.key());
        }
        Awaited::Events(events) => events.iter().for_each(|event| call.ledger().note_completion(event.key())),
        Awaited::Nothing => {}
    }
}

pub fn buffer_created(call: Call, queues: &[Queue], outcome: Outcome) {
    if let Some(buffer) = outcome.object() {
        record(call, Creation::new(Kind::CommandBuffer, buffer.key(), queues.first().map(|queue| queue.any().pair())));
    }
}

/// This call need not name a queue.
pub fn buffer_enqueued(call: Call, buffer: CommandBuffer, event: Out<Event>, outcome: Outcome) {
    if let Some(made) = outcome.written(event).and_then(Event::non_null) {
        enqueued(
            call,
            call.driver().queue_of(made).unwrap_or(Queue::NULL),
            event,
            ledger::CommandClass::Launch,
            outcome,
        );
    } else if outcome.is_success() {
        // Without a queue of its own, the call uses the one that the command buffer was made for.
        call.ledger().note_command(call.ledger().parent_of(buffer.key()), ledger::CommandClass::Launch);
    }
}
