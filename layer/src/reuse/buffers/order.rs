//! Which commands may still use a released buffer, and when it can be lent in spite of them.
//!
//! Any command that was in any queue of its context is taken to use it. That needs no knowledge of kernels' arguments, and
//! holds however a command reaches the memory.
//!
//! If all of those commands are in one in-order queue, the buffer can be lent *early*, because its next user's commands
//! come after them there. Should the next command go to another queue, that queue has to wait for those
//! `EarlierCommands`. Such a wait must not cover a command that waits for the host, or it could deadlock. So before the
//! program gets a way to hold commands back, such as a user event, a marker is put behind the earlier commands, and no
//! more are added to them.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use super::progress::{Commands, Marker, Progress, UsableQueue};
use crate::cl::{Context, Event, Queue};

/// After one queue has been made to wait for another, nothing is lent early for this many commands. A program that works
/// on several queues at once would otherwise lose their overlap.
const COMMANDS_AFTER_A_WAIT: u64 = 1024;
const COMMANDS_BETWEEN_MARKERS: u64 = 256;

/// The commands of one queue that may still use buffers which have been lent early.
pub struct EarlierCommands {
    pub progress: Arc<Progress>,
    pub latest: u64,
    /// The first marker that was enqueued behind them. It is `None` if the driver refused.
    pub marker: OnceLock<Option<Marker>>,
}

/// Earlier commands, with their queue unless that has been released. By then they have their marker.
pub struct CommandsToAwait(pub Arc<EarlierCommands>, pub Option<Arc<UsableQueue>>);

impl CommandsToAwait {
    pub fn marker(&self) -> Option<&Marker> {
        let CommandsToAwait(earlier, queue) = self;
        // Threads that race each enqueue a marker. The first to be stored was enqueued before any of them went on.
        if let (None, Some(queue)) = (earlier.marker.get(), queue) {
            let _ = earlier.marker.set(queue.marker());
        }
        earlier.marker.get()?.as_ref()
    }
}

pub struct QueueOrder {
    pub queue: Queue,
    pub progress: Arc<Progress>,
    /// It is `None` for a queue whose release clmem would not see.
    pub usable: Option<Arc<UsableQueue>>,
    pub is_in_order: bool,
    /// The commands that it has been made to wait for.
    pub awaited: Option<Arc<EarlierCommands>>,
}

#[derive(Default)]
pub struct ContextOrder {
    /// The ledger's serial, because drivers reuse a context's address.
    pub serial: u64,
    /// This changes when clmem loses track of some commands. Buffers from before then are not kept.
    pub epoch: u64,
    pub queues: Vec<QueueOrder>,
    earlier: Option<Arc<EarlierCommands>>,
    commands: u64,
    latest_queue: Option<Queue>,
    lends_early_from: u64,
    marks_from: u64,
}

/// What has left the tables. It may hold references, so it is dropped only after the lock has been released.
pub type Garbage = Vec<Box<dyn Send>>;

#[derive(Default)]
pub struct Order {
    contexts: HashMap<Context, ContextOrder>,
    context_of_queue: HashMap<Queue, Context>,
    epochs: u64,
    /// The user events that are being made, and those that have not been set.
    pub user_events_begun: u32,
    pub unset_user_events: HashSet<Event>,
}

impl Order {
    pub fn has_user_events(&self) -> bool {
        self.user_events_begun > 0 || !self.unset_user_events.is_empty()
    }

    pub fn context(&mut self, context: Context) -> Option<&mut ContextOrder> {
        self.contexts.get_mut(&context)
    }

    pub fn context_or_new(&mut self, context: Context, serial: u64, garbage: &mut Garbage) -> &mut ContextOrder {
        if self.context(context).is_some_and(|known| known.serial != serial) {
            self.forget_context(context, garbage);
        }
        self.contexts.entry(context).or_insert_with(|| {
            self.epochs += 1;
            ContextOrder { serial, epoch: self.epochs, ..ContextOrder::default() }
        })
    }

    pub fn forget_context(&mut self, context: Context, garbage: &mut Garbage) {
        if let Some(old) = self.contexts.remove(&context) {
            old.queues.iter().for_each(|queue| _ = self.context_of_queue.remove(&queue.queue));
            garbage.push(Box::new(old));
        }
    }

    pub fn add_queue(&mut self, context: Context, serial: u64, queue: QueueOrder, garbage: &mut Garbage) {
        self.context_or_new(context, serial, garbage);
        if self.context_of_queue.insert(queue.queue, context).is_none() {
            self.context_or_new(context, serial, garbage).queues.push(queue);
        }
    }

    /// The context of a queue, and the queue's place in it.
    pub fn find_queue(&mut self, queue: Queue) -> Option<(Context, &mut ContextOrder, usize)> {
        let context = *self.context_of_queue.get(&queue)?;
        let order = self.contexts.get_mut(&context)?;
        let at = order.queues.iter().position(|known| known.queue == queue)?;
        Some((context, order, at))
    }

    /// If the queue has commands left, the buffers that are alive in its context now are never kept.
    pub fn remove_queue(&mut self, queue: Queue) -> Option<(Context, QueueOrder)> {
        self.epochs += 1;
        let epoch = self.epochs;
        let (context, order, at) = self.find_queue(queue)?;
        let removed = order.queues.swap_remove(at);
        if !removed.progress.is_idle() {
            order.epoch = epoch;
        }
        self.context_of_queue.remove(&queue);
        Some((context, removed))
    }

    pub fn busy_queues(&self) -> Vec<Arc<UsableQueue>> {
        self.contexts.values().flat_map(ContextOrder::commands).filter_map(|(_, queue)| queue).collect()
    }

    pub fn earlier_commands(&self) -> Vec<CommandsToAwait> {
        self.contexts.values().filter_map(ContextOrder::awaited).collect()
    }
}

impl ContextOrder {
    pub fn is_idle(&self) -> bool {
        self.queues.iter().all(|queue| queue.progress.is_idle())
    }

    pub fn has_usable_queue(&self) -> bool {
        self.queues.iter().any(|queue| queue.usable.is_some())
    }

    pub fn has_earlier_commands(&self) -> bool {
        self.earlier.is_some()
    }

    /// What each busy queue has been given so far.
    pub fn commands(&self) -> Vec<(Commands, Option<Arc<UsableQueue>>)> {
        let busy = self.queues.iter().filter(|queue| !queue.progress.is_idle());
        let commands = |queue: &QueueOrder| Commands {
            progress: queue.progress.clone(),
            latest: queue.progress.latest(),
            marker: None,
        };
        busy.map(|queue| (commands(queue), queue.usable.clone())).collect()
    }

    pub fn awaited(&self) -> Option<CommandsToAwait> {
        let earlier = self.earlier.as_ref().filter(|earlier| !earlier.progress.has_completed(earlier.latest))?;
        let queue = self.queues.iter().find(|queue| Arc::ptr_eq(&queue.progress, &earlier.progress));
        Some(CommandsToAwait(earlier.clone(), queue.and_then(|queue| queue.usable.clone())))
    }

    /// Notes that a command is about to go to the queue at `at`. Returns the commands that it has to wait for first.
    pub fn begin_command(&mut self, at: usize) -> Option<CommandsToAwait> {
        let queue = &self.queues[at];
        (self.commands, self.latest_queue) = (self.commands + 1, Some(queue.queue));
        let earlier = self.earlier.as_ref().filter(|earlier| !Arc::ptr_eq(&earlier.progress, &queue.progress))?;
        let is_awaited = queue.awaited.as_ref().is_some_and(|awaited| Arc::ptr_eq(awaited, earlier));
        if is_awaited { None } else { self.awaited() }
    }

    pub fn note_wait_between_queues(&mut self) {
        self.lends_early_from = self.commands + COMMANDS_AFTER_A_WAIT;
    }

    /// True once in every `COMMANDS_BETWEEN_MARKERS` commands.
    pub fn is_time_to_mark(&mut self) -> bool {
        let is_time = self.commands >= self.marks_from;
        if is_time {
            self.marks_from = self.commands + COMMANDS_BETWEEN_MARKERS;
        }
        is_time
    }

    /// Nothing is lent early behind a queue that is about to be released.
    pub fn stop_lending_behind(&mut self, at: usize) {
        self.queues[at].is_in_order = false;
    }

    /// Whether a buffer that only this queue's commands may still use can be lent now. The caller has checked that the host holds none back.
    pub fn may_lend_behind(&self, progress: &Arc<Progress>) -> bool {
        let is_it = |queue: &QueueOrder| {
            let is_current = Some(queue.queue) == self.latest_queue && queue.is_in_order && queue.usable.is_some();
            is_current && Arc::ptr_eq(&queue.progress, progress)
        };
        let is_no_obstacle = |earlier: &Arc<EarlierCommands>| {
            Arc::ptr_eq(&earlier.progress, progress) || earlier.progress.has_completed(earlier.latest)
        };
        self.commands >= self.lends_early_from
            && self.queues.iter().any(is_it)
            && self.earlier.as_ref().is_none_or(is_no_obstacle)
    }

    /// Returns the earlier commands that these replace, for the caller to drop.
    pub fn lend_behind(&mut self, commands: &Commands) -> Option<Arc<EarlierCommands>> {
        let same_queue = self.earlier.as_ref().filter(|earlier| Arc::ptr_eq(&earlier.progress, &commands.progress));
        let latest = commands.latest.max(same_queue.map_or(0, |earlier| earlier.latest));
        self.earlier.replace(Arc::new(EarlierCommands {
            progress: commands.progress.clone(),
            latest,
            marker: OnceLock::new(),
        }))
    }

    /// A marker keeps its queue alive on some drivers, so earlier commands are forgotten once they have completed.
    pub fn forget_completed(&mut self, garbage: &mut Garbage) {
        let has_completed = |earlier: &mut Arc<EarlierCommands>| earlier.progress.has_completed(earlier.latest);
        let all = self.queues.iter_mut().map(|queue| &mut queue.awaited).chain([&mut self.earlier]);
        garbage.extend(
            all.filter_map(|earlier| earlier.take_if(has_completed)).map(|earlier| Box::new(earlier) as Box<dyn Send>),
        );
    }
}
