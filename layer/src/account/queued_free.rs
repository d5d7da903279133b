//! `clEnqueueSVMFree`. Its allocations count as freed at once, and as lingering until the command has completed.

use clmem_ledger::{DestructorSlot, Kind, Known, Release};

use super::destruction::{NO_CALLBACK, SafeCallbacks, note_destruction};
use super::references::{memory_released, release_in_full, undo};
use super::user_events;
use crate::call::Call;
use crate::cl::{Event, Out, Outcome, OwnEvent, Request, Status, Svm};

#[derive(Default)]
pub struct QueuedFree {
    releases: Vec<Release>,
    freed: Vec<(Svm, Known)>,
    slots: Vec<&'static DestructorSlot>,
    /// This receives the command's event if the program does not ask for it.
    own_event: OwnEvent,
}

/// Releases all of the allocations or, if one is refused, none.
pub fn begin(
    call: Call,
    allocations: &[Svm],
    event: Out<Event>,
    request: &mut dyn Request,
    callbacks: &SafeCallbacks,
) -> Result<Box<QueuedFree>, Status> {
    let mut free = Box::<QueuedFree>::default();
    for allocation in allocations {
        call.process().end_parts(allocation.key());
        let take_slot = |known: &Known| {
            free.freed.push((*allocation, *known));
            let slot =
                if callbacks.allows_callbacks(known.device) { call.ledger().take_destructor_slot() } else { None };
            let blocker = user_events::holding_up(call, Kind::Svm, allocation.raw());
            if let Some((number, slot)) = slot {
                call.ledger().set_destructor(Kind::Svm, allocation.key(), number, blocker.unwrap_or_default());
                free.slots.push(slot);
            } else if blocker.is_some() {
                call.ledger().add_note(NO_CALLBACK);
            }
        };
        let release =
            release_in_full(call, allocation.any(), take_slot).inspect_err(|_| free.undo(call, allocations))?;
        free.releases.push(release);
    }
    if !free.slots.is_empty() {
        free.own_event.stand_in_for(event).inspect(|&replacement| request.replace(replacement));
    }
    Ok(free)
}

impl QueuedFree {
    fn undo(&self, call: Call, allocations: &[Svm]) {
        self.slots.iter().for_each(|slot| call.ledger().note_destruction(slot));
        allocations.iter().zip(&self.releases).for_each(|(allocation, &release)| undo(call, allocation.any(), release));
    }

    pub fn finish(&self, call: Call, allocations: &[Svm], event: Out<Event>, outcome: Outcome) {
        if !outcome.is_success() {
            return self.undo(call, allocations);
        }
        self.freed.iter().for_each(|(allocation, known)| _ = memory_released(call, allocation.any(), known));
        let own = self.own_event.take(call.driver());
        let event = outcome.written(event).or(own.as_deref().copied());
        for &slot in &self.slots {
            if event.is_none_or(|event| call.driver().on_completion(event, || note_destruction(slot)).is_err()) {
                call.ledger().note_destruction(slot);
            }
        }
    }
}
