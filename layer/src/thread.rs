//! Each thread's own state. It has no destructor, so it can be touched at any point of an exit.

use std::cell::Cell;

pub const MAX_SCOPE_DEPTH: usize = 64;

#[derive(Clone, Copy)]
pub enum Probe {
    Idle,
    /// This thread is asking a loader whether the layer is in its chain.
    Asking,
    Answered(&'static crate::routes::Route),
}

pub struct Thread {
    /// The address of the `Process` that `lane` and the scopes belong to; it changes at a fork.
    pub process: Cell<usize>,
    pub lane: Cell<u8>,
    pub scope: Cell<u32>,
    pub scope_depth: Cell<usize>,
    /// The lowest and highest address of the stack; zeros until first needed.
    pub stack: Cell<(usize, usize)>,
    /// While the thread is on clmem's own stack: the frame that it left behind on the host's.
    pub host_frame: Cell<Option<crate::stack::Registers>>,
    pub probe: Cell<Probe>,
    /// Reuse tells the hooks that a build is not the program's, and that a context is not new.
    pub is_building_twin: Cell<bool>,
    pub shared_context: Cell<u64>,
    /// For each open scope, the scope around it and when it began.
    pub open_scopes: [Cell<(u32, u64)>; MAX_SCOPE_DEPTH],
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            process: Cell::new(0),
            lane: Cell::new(0),
            scope: Cell::new(0),
            scope_depth: Cell::new(0),
            stack: Cell::new((0, 0)),
            host_frame: Cell::new(None),
            probe: Cell::new(Probe::Idle),
            is_building_twin: Cell::new(false),
            shared_context: Cell::new(0),
            open_scopes: [const { Cell::new((0, 0)) }; MAX_SCOPE_DEPTH],
        }
    };
}

#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: the value is never dropped, and the reference cannot leave this thread: `Thread` is not `Sync`.
    THREAD.with(|thread| unsafe { &*std::ptr::from_ref(thread) })
}
