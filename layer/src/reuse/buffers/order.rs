//! Which commands may still use a released buffer.
//!
//! Any command that was in any queue of its context is taken to use it. That needs no knowledge of kernels' arguments, and
//! holds however a command reaches the memory. The buffer is lent only once they have all completed, so the pool never
//! has to put the program's commands in order.

use std::sync::Arc;

use foldhash::HashMap;

use super::progress::{Commands, Progress, UsableQueue};
use crate::cl::{Context, Event, Queue};

pub struct FollowedQueue {
    pub context: Context,
    pub progress: Arc<Progress>,
    /// It is `None` for a queue whose release clmem would not see.
    pub usable: Option<Arc<UsableQueue>>,
    pub is_in_order: bool,
    /// It is in its context's `active`.
    pub is_active: bool,
    /// The event of a recent command, and the commands that have completed once that has.
    pub latest_event: Option<(Event, u64)>,
}

#[derive(Default)]
pub struct FollowedContext {
    /// The ledger's serial, because drivers reuse a context's address.
    serial: u64,
    /// This changes when clmem loses track of some commands. Buffers from before then are not kept.
    pub epoch: u64,
    pub usable_queues: u32,
    /// The queues that may be busy. A library's cache can hold thousands that are not.
    active: Vec<Queue>,
}

/// No queue in here is dropped with a reference of clmem's, so none calls the driver under the lock.
#[derive(Default)]
pub struct Order {
    contexts: HashMap<Context, FollowedContext>,
    queues: HashMap<Queue, FollowedQueue>,
    epochs: u64,
}

impl Order {
    pub fn context(&self, context: Context) -> Option<&FollowedContext> {
        self.contexts.get(&context)
    }

    pub fn context_or_new(&mut self, context: Context, serial: u64) -> &mut FollowedContext {
        if self.context(context).is_some_and(|known| known.serial != serial) {
            self.forget_context(context);
        }
        self.contexts.entry(context).or_insert_with(|| {
            self.epochs += 1;
            FollowedContext { serial, epoch: self.epochs, ..FollowedContext::default() }
        })
    }

    pub fn forget_context(&mut self, context: Context) {
        if self.contexts.remove(&context).is_some() {
            self.queues.retain(|_, queue| queue.context != context);
        }
    }

    pub fn queue(&self, queue: Queue) -> Option<&FollowedQueue> {
        self.queues.get(&queue)
    }

    pub fn note_event(&mut self, queue: Queue, event: Event, proves: u64) {
        self.queues.get_mut(&queue).into_iter().for_each(|queue| queue.latest_event = Some((event, proves)));
    }

    pub fn add_queue(&mut self, queue: Queue, serial: u64, new: FollowedQueue) {
        self.context_or_new(new.context, serial);
        if !self.queues.contains_key(&queue) {
            self.context_or_new(new.context, serial).usable_queues += u32::from(new.usable.is_some());
            self.queues.insert(queue, new);
        }
    }

    /// Call it before the command is counted in the queue's progress, under the same lock.
    pub fn activate(&mut self, queue: Queue) -> Option<&FollowedQueue> {
        let followed = self.queues.get_mut(&queue)?;
        if !std::mem::replace(&mut followed.is_active, true) {
            self.contexts.get_mut(&followed.context)?.active.push(queue);
        }
        Some(followed)
    }

    /// If the queue has commands left, the buffers that are alive in its context now are never kept.
    pub fn remove_queue(&mut self, queue: Queue) -> Option<FollowedQueue> {
        let removed = self.queues.remove(&queue)?;
        if let Some(context) = self.contexts.get_mut(&removed.context) {
            context.usable_queues -= u32::from(removed.usable.is_some());
            context.active.retain(|&other| other != queue);
            if !removed.progress.is_idle() {
                self.epochs += 1;
                context.epoch = self.epochs;
            }
        }
        Some(removed)
    }

    /// What each busy queue of a context has been given so far.
    pub fn commands_in(&mut self, context: Context) -> Vec<(Commands, Option<Arc<UsableQueue>>)> {
        let mut busy = Vec::new();
        let Some(FollowedContext { active, .. }) = self.contexts.get_mut(&context) else { return busy };
        active.retain(|queue| {
            let Some(FollowedQueue { progress, usable, is_active, .. }) = self.queues.get_mut(queue) else {
                return false;
            };
            *is_active = !progress.is_idle();
            if *is_active {
                let commands = Commands { progress: progress.clone(), latest: progress.latest(), marker: None };
                busy.push((commands, usable.clone()));
            }
            *is_active
        });
        busy
    }
}
