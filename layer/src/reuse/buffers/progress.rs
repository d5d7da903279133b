//! How far one queue has got. Its commands are numbered from 1, in the order in which their calls began.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use clmem_manager::raw::Readiness;
use opencl_sys::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS};

use crate::cl::{Driver, Event, Owned, Queue, Subject};

#[derive(Default)]
pub struct Progress {
    /// The number of calls that have begun to enqueue a command, and of those that have returned.
    begun: AtomicU64,
    returned: AtomicU64,
    /// Every command up to this one has completed.
    completed: AtomicU64,
    /// The queue has been released, so clmem will see no more waits for it.
    is_closed: AtomicBool,
}

impl Progress {
    pub fn begin_call(&self) -> u64 {
        self.begun.fetch_add(1, SeqCst) + 1
    }

    pub fn end_call(&self) {
        self.returned.fetch_add(1, SeqCst);
    }

    pub fn latest(&self) -> u64 {
        self.begun.load(SeqCst)
    }

    /// The latest command that a wait or a marker is sure to cover if it begins now. While another thread is in the middle
    /// of an enqueue, the numbers need not be in the queue's order, and the answer is 0.
    pub fn enqueued(&self) -> u64 {
        let returned = self.returned.load(SeqCst);
        if self.latest() == returned { returned } else { 0 }
    }

    pub fn complete(&self, command: u64) {
        self.completed.fetch_max(command, SeqCst);
    }

    pub fn has_completed(&self, command: u64) -> bool {
        self.completed.load(SeqCst) >= command
    }

    pub fn is_idle(&self) -> bool {
        self.has_completed(self.latest())
    }

    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }
}

/// A queue that clmem may use for as long as it has this. clmem holds no reference of its own, which the program could
/// see, except for the moment in which the program releases a queue that another thread of clmem's is using.
pub struct UsableQueue {
    pub queue: Queue,
    pub driver: Driver,
    pub progress: Arc<Progress>,
    reference: OnceLock<Option<Owned<Queue>>>,
}

impl UsableQueue {
    pub fn new(queue: Queue, driver: Driver, progress: Arc<Progress>) -> Arc<UsableQueue> {
        Arc::new(UsableQueue { queue, driver, progress, reference: OnceLock::new() })
    }

    /// Call it before the program's last release, once no table has the queue any more.
    pub fn let_go(self: Arc<Self>) {
        if Arc::strong_count(&self) > 1 {
            let _ = self.reference.set(self.driver.retain(self.queue).ok());
        }
    }

    pub fn marker(&self) -> Option<Marker> {
        let covers = self.progress.enqueued();
        let event = self.driver.flushed_marker(self.queue).ok()?;
        Some(Marker { event, covers, progress: self.progress.clone() })
    }
}

/// An event that completes after all that was in its queue. Never drop it under a lock.
pub struct Marker {
    pub event: Owned<Event>,
    covers: u64,
    progress: Arc<Progress>,
}

impl Marker {
    /// Asks the driver, and notes how far the queue has got.
    pub fn readiness(&self) -> Readiness {
        match self.event.driver.number(Subject::Event(*self.event), CL_EVENT_COMMAND_EXECUTION_STATUS) {
            Some(CL_COMPLETE) => {
                self.progress.complete(self.covers);
                Readiness::Ready
            }
            Some(1..) => Readiness::Busy,
            _ => Readiness::Unknown,
        }
    }
}

/// The commands that one queue had been given when a buffer was released. Any of them may use the buffer.
pub struct Commands {
    pub progress: Arc<Progress>,
    pub latest: u64,
    pub marker: Option<Marker>,
}

impl Commands {
    pub fn readiness(&self) -> Readiness {
        match &self.marker {
            _ if self.progress.has_completed(self.latest) => Readiness::Ready,
            // A marker covers every command whose call had returned, and the program released the buffer after those.
            Some(marker) => marker.readiness(),
            None if self.progress.is_closed.load(SeqCst) => Readiness::Unknown,
            None => Readiness::Busy,
        }
    }
}
