//! Follows the program's commands and waits, and the ends of its queues and contexts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use clmem_manager::raw::Readiness;
use opencl_sys::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROPERTIES};

use super::order::{FollowedQueue, Order};
use super::progress::{Progress, UsableQueue};
use super::state::Buffers;
use crate::call::Call;
use crate::cl::{Context, Event, Out, Queue, Subject};

/// How long the release of a queue waits to learn that its commands have completed, as they often have.
const LAST_LOOK: Duration = Duration::from_micros(100);

/// A call that is enqueuing a command or waiting for a queue.
pub struct InProgress {
    pub progress: Arc<Progress>,
    pub is_command: bool,
    /// If the call succeeds, every command up to this one has completed.
    pub proves: u64,
    /// Where the command puts its event, with its queue and what the event's completion proves.
    pub event: Option<(Out<Event>, Queue, u64)>,
}

impl Buffers {
    /// `completes` means that the call returns only once its command has completed.
    pub(super) fn begin_command(
        &self,
        call: Call,
        queue: Queue,
        event: Out<Event>,
        completes: bool,
    ) -> Option<InProgress> {
        let begin = || {
            self.order.with(|order| {
                let FollowedQueue { progress, is_in_order, .. } = order.activate(queue)?;
                let (earlier, number) = (progress.enqueued(), progress.begin_call());
                let its_end_proves = if *is_in_order && earlier + 1 == number { number } else { 0 };
                let (proves, event) =
                    (if completes { its_end_proves } else { 0 }, Some((event, queue, its_end_proves)));
                Some(InProgress { progress: progress.clone(), is_command: true, proves, event })
            })
        };
        begin().or_else(|| self.add_queue(call, queue, self.is_held(queue)).and_then(|()| begin()))
    }

    pub(super) fn begin_finish(&self, queue: Queue) -> Option<InProgress> {
        let progress = self.order.with(|order| Some(order.queue(queue)?.progress.clone()))?;
        Some(InProgress { proves: progress.enqueued(), progress, is_command: false, event: None })
    }

    /// Call it once the program has waited for an event.
    pub(super) fn note_completion(&self, call: Call, event: Event) -> Option<()> {
        let queue = call.driver().queue_of(event)?;
        self.order.with(|order| {
            let followed = order.queue(queue)?;
            followed.latest_event.filter(|it| it.0 == event).map(|(_, proves)| followed.progress.complete(proves))
        })
    }

    /// `None` if the queue is invalid, or lies in a context that clmem has not seen, where no buffer is pooled.
    #[cold]
    fn add_queue(&self, call: Call, queue: Queue, is_held: bool) -> Option<()> {
        let driver = call.driver();
        let context = driver.context_of_queue(queue.non_null()?)?;
        let serial = call.ledger().lookup(context.any().kind, context.key())?.serial;
        let flags: Option<u64> = driver.number(Subject::Queue(queue), CL_QUEUE_PROPERTIES);
        let is_in_order = flags.is_some_and(|flags| flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0);
        let progress = Arc::new(Progress::default());
        let usable = is_held.then(|| UsableQueue::new(queue, driver, progress.clone()));
        let new = FollowedQueue { context, progress, usable, is_in_order, is_active: false, latest_event: None };
        self.order.with(|order| order.add_queue(queue, serial, new));
        Some(())
    }

    /// Call it before the driver sees a release.
    pub(super) fn release_queue(&self, queue: Queue) {
        if self.is_held(queue) {
            return;
        }
        let usable = self.order.with(|order| order.queue(queue)?.usable.clone());
        let busy = usable.filter(|usable| self.may_mark() && !usable.progress.is_idle());
        if let Some(marker) = busy.and_then(|usable| usable.marker()) {
            let start = Instant::now();
            while matches!(marker.readiness(), Readiness::Busy) && start.elapsed() < LAST_LOOK {
                std::thread::yield_now();
            }
        }
        self.forget_queue(queue);
    }

    pub(super) fn note_new_queue(&self, call: Call, queue: Queue) {
        // A queue whose release clmem could not see may have had this address.
        if self.order.with(|order| order.queue(queue).is_some_and(|old| old.usable.is_none())) {
            self.forget_queue(queue);
        }
        self.add_queue(call, queue, true);
    }

    fn forget_queue(&self, queue: Queue) {
        let Some(removed) = self.order.with(|order| order.remove_queue(queue)) else { return };
        removed.progress.close();
        removed.usable.into_iter().for_each(UsableQueue::let_go);
        self.release_context(removed.context);
    }

    /// Empties the pool of a context that nobody can work in any more. Call it before the driver sees the release, so that
    /// the context ends in the program's own call, as it would without the pool.
    pub(super) fn release_context(&self, context: Context) {
        let forget_if_over = |order: &mut Order| {
            let is_over = order.context(context).is_none_or(|known| known.usable_queues == 0);
            is_over.then(|| order.forget_context(context))
        };
        if !self.is_held(context) && self.order.with(forget_if_over).is_some() {
            self.pool().inspect(|pool| pool.free_in(context));
        }
    }
}
