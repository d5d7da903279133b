//! Follows the program's commands, waits and user events, and the ends of its queues and contexts.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use clmem_manager::raw::Readiness;
use opencl_sys::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROPERTIES};

use super::order::{CommandsToAwait, QueueOrder};
use super::progress::{Progress, UsableQueue};
use super::state::Buffers;
use crate::call::Call;
use crate::cl::{Context, Queue, Subject};

/// How long the release of a queue waits to learn that its commands have completed, as they often have.
const LAST_LOOK: Duration = Duration::from_micros(100);

/// A call that is enqueuing a command or waiting for a queue.
pub struct InProgress {
    pub progress: Arc<Progress>,
    pub is_command: bool,
    /// If the call succeeds, every command up to this one has completed.
    pub proves: u64,
}

impl Buffers {
    /// `completes` means that the call returns only once its command has completed.
    pub(super) fn begin_command(&self, call: Call, queue: Queue, completes: bool) -> Option<InProgress> {
        let begin = || {
            self.with_order(|order, _| {
                let (_, context, at) = order.find_queue(queue)?;
                let (awaited, known) = (context.begin_command(at), &context.queues[at]);
                let (earlier, number) = (known.progress.enqueued(), known.progress.begin_call());
                let proves = if completes && known.is_in_order && earlier + 1 == number { number } else { 0 };
                Some((InProgress { progress: known.progress.clone(), is_command: true, proves }, awaited))
            })
        };
        let (command, awaited) =
            begin().or_else(|| self.add_queue(call, queue, self.is_held(queue)).and_then(|()| begin()))?;
        awaited.into_iter().for_each(|awaited| self.make_queue_wait(call, queue, &awaited));
        Some(command)
    }

    pub(super) fn begin_finish(&self, queue: Queue) -> Option<InProgress> {
        self.with_order(|order, _| {
            let (_, context, at) = order.find_queue(queue)?;
            let progress = context.queues[at].progress.clone();
            Some(InProgress { proves: progress.enqueued(), progress, is_command: false })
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
        let new = QueueOrder { queue, progress, usable, is_in_order, awaited: None };
        self.with_order(|order, garbage| order.add_queue(context, serial, new, garbage));
        Some(())
    }

    /// Keeps a queue's next commands from overtaking those that another queue has on buffers which were lent early.
    #[cold]
    fn make_queue_wait(&self, call: Call, queue: Queue, awaited: &CommandsToAwait) {
        let marker = awaited.marker();
        let has_to_wait = marker.is_none_or(|marker| matches!(marker.readiness(), Readiness::Busy));
        if has_to_wait {
            self.flush_all();
        }
        match (marker, &awaited.1) {
            _ if !has_to_wait => {}
            (Some(marker), _) if call.driver().barrier(queue, *marker.event).is_ok() => {}
            (Some(marker), _) => call.driver().wait(*marker.event),
            (None, other) => other.iter().for_each(|other| _ = other.driver.finish(other.queue)),
        }
        self.with_order(|order, garbage| {
            let Some((_, context, at)) = order.find_queue(queue) else { return };
            garbage.push(Box::new(context.queues[at].awaited.replace(awaited.0.clone())));
            context.forget_completed(garbage);
            if has_to_wait {
                context.note_wait_between_queues();
            }
        });
    }

    /// Earlier commands may wait for an event of another queue, which the program has had no reason to flush yet.
    fn flush_all(&self) {
        self.with_order(|order, _| order.busy_queues()).iter().for_each(|busy| _ = busy.driver.flush(busy.queue));
    }

    /// Call it once nothing more is lent early, and before the program can hold commands back.
    pub(super) fn mark_earlier_commands(&self) {
        self.with_order(|order, _| order.earlier_commands()).iter().for_each(|awaited| _ = awaited.marker());
    }

    /// Waits for all earlier commands, because the commands that come from now on cannot all be made to.
    pub(super) fn wait_for_earlier_commands(&self) {
        self.note_hidden_waits();
        for awaited in self.with_order(|order, _| order.earlier_commands()) {
            if let Some(marker) = awaited.marker() {
                self.flush_all();
                marker.event.driver.wait(*marker.event);
                marker.readiness();
            }
        }
    }

    pub(super) fn note_hidden_waits(&self) {
        // A second such call has to wait for the markers too, so this is not skipped if the flag is set.
        self.has_hidden_waits.store(true, SeqCst);
        self.mark_earlier_commands();
    }

    /// Call it before the driver sees a release.
    pub(super) fn release_queue(&self, queue: Queue) {
        if self.is_held(queue) {
            return;
        }
        let found = self.with_order(|order, _| {
            let may_hold_commands = self.may_hold_commands(order);
            let (_, context, at) = order.find_queue(queue)?;
            context.stop_lending_behind(at);
            let busy =
                context.queues[at].usable.clone().filter(|usable| !may_hold_commands && !usable.progress.is_idle());
            Some((context.awaited(), busy))
        });
        let Some((awaited, busy)) = found else { return };
        awaited.into_iter().for_each(|awaited| _ = awaited.marker());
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
        if self.with_order(|order, _| order.find_queue(queue).is_some_and(|(_, it, at)| it.queues[at].usable.is_none()))
        {
            self.forget_queue(queue);
        }
        self.add_queue(call, queue, true);
    }

    /// Some drivers count buffers and markers among the references to a context or a queue.
    pub(super) fn let_go_in(&self, context: Context) {
        self.pool().inspect(|pool| pool.free_in(context));
        self.with_order(|order, garbage| {
            order.context(context).into_iter().for_each(|it| it.forget_completed(garbage))
        });
    }

    fn forget_queue(&self, queue: Queue) {
        let Some((context, removed)) = self.with_order(|order, _| order.remove_queue(queue)) else { return };
        removed.progress.close();
        removed.usable.into_iter().for_each(UsableQueue::let_go);
        self.release_context(context);
    }

    /// Empties the pool of a context that nobody can work in any more. Call it before the driver sees the release, so that
    /// the context ends in the program's own call, as it would without the pool.
    pub(super) fn release_context(&self, context: Context) {
        let is_held = self.is_held(context);
        let (is_over, has_earlier_commands) = self.with_order(|order, garbage| {
            let Some(known) = order.context(context) else { return (!is_held, false) };
            known.forget_completed(garbage);
            (!is_held && !known.has_usable_queue(), known.has_earlier_commands())
        });
        // Through a buffer, the program can reach the context and make another queue.
        if is_over && !(has_earlier_commands && self.objects.loans.has_any_in(context)) {
            self.with_order(|order, garbage| order.forget_context(context, garbage));
        }
        if is_over {
            self.pool().inspect(|pool| pool.free_in(context));
        }
    }
}
