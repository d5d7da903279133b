//! `clEnqueueSVMFree`. Its allocations count as freed at once, and as lingering until the command has completed.

use clmem_ledger::{Kind, Known, Release, Watch};

use super::destruction::{CANNOT_WATCH, Watchable, note_destruction};
use super::references::{memory_released, release_in_full, undo};
use super::user_events;
use crate::call::Call;
use crate::cl::{Event, Out, Outcome, OwnEvent, Request, Status, Svm};

#[derive(Default)]
pub struct QueuedFree {
    releases: Vec<Release>,
    freed: Vec<(Svm, Known)>,
    watches: Vec<&'static Watch>,
    /// This receives the command's event if the program does not ask for it.
    own_event: OwnEvent,
}

/// Releases all of the allocations or, if one is refused, none.
pub fn begin(
    call: Call,
    allocations: &[Svm],
    event: Out<Event>,
    request: &mut dyn Request,
    watchable: &Watchable,
) -> Result<Box<QueuedFree>, Status> {
    let mut free = Box::<QueuedFree>::default();
    for allocation in allocations {
        let watch = |known: &Known| {
            free.freed.push((*allocation, *known));
            let watch = if watchable.allows_callbacks(known.device) { call.ledger().watch() } else { None };
            let behind = user_events::holding_up(call, Kind::Svm, allocation.raw());
            if let Some((number, watch)) = watch {
                call.ledger().set_watch(Kind::Svm, allocation.raw(), number, behind.unwrap_or_default());
                free.watches.push(watch);
            } else if behind.is_some() {
                call.ledger().add_note(CANNOT_WATCH);
            }
        };
        let release = release_in_full(call, allocation.any(), watch).inspect_err(|_| free.undo(call, allocations))?;
        free.releases.push(release);
    }
    if !free.watches.is_empty() {
        free.own_event.stand_in_for(event).inspect(|&replacement| request.replace(replacement));
    }
    Ok(free)
}

impl QueuedFree {
    fn undo(&self, call: Call, allocations: &[Svm]) {
        self.watches.iter().for_each(|watch| call.ledger().note_destruction(watch));
        allocations.iter().zip(&self.releases).for_each(|(allocation, &release)| undo(call, allocation.any(), release));
    }

    pub fn finish(&self, call: Call, allocations: &[Svm], event: Out<Event>, outcome: Outcome) {
        if !outcome.is_success() {
            return self.undo(call, allocations);
        }
        self.freed.iter().for_each(|(allocation, known)| _ = memory_released(call, allocation.any(), known));
        let own = self.own_event.take(call.driver());
        let event = outcome.written(event).or(own.as_deref().copied());
        for &watch in &self.watches {
            if event.is_none_or(|event| call.driver().on_completion(event, || note_destruction(watch)).is_err()) {
                call.ledger().note_destruction(watch);
            }
        }
    }
}
