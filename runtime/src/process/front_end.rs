//! What the runtime asks of the code that follows one API.

/// A front end gives one of these to `Process::add_front_end` before it counts its first call.
pub trait FrontEnd: Sync {
    /// A limit has been set, or counting has stopped. The child of a fork calls this too, so it must take no lock.
    fn close_fast_paths(&self) {}

    /// This runs in the child of a fork, so it must take no lock and allocate nothing.
    fn forget_in_child(&self) {}

    /// Brings those of the ledger's counters up to date that are too costly to keep so.
    fn before_report(&self) {}

    /// The program has ended, and the trace is about to.
    fn before_trace_ends(&self) {}
}
