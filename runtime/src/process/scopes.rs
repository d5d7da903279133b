//! The calling thread's stack of scopes.

use super::state::Process;
use crate::thread::MAX_SCOPE_DEPTH;
use crate::trace::SpanKind;

impl Process {
    /// `location` is the caller's own idea of where it is, such as a line of an .m file. It may be empty.
    pub fn push_scope(&self, name: &str, location: &str) -> Result<(), String> {
        let thread = self.thread();
        let Some(outer) = thread.outer_scopes.get(thread.scope_depth.get()) else {
            return Err(format!("scopes nest at most {MAX_SCOPE_DEPTH} deep; is a clmem_scope_pop missing?"));
        };
        let scope = self.ledger.enter_scope(thread.scope.get(), name, location);
        outer.set(thread.scope.get());
        thread.scope_starts[thread.scope_depth.get()].set(self.clock.micros());
        // A scope that does not fit still nests, so that its pop ends the right one. The report has a caveat.
        thread.scope.set(scope.unwrap_or(thread.scope.get()));
        thread.scope_depth.set(thread.scope_depth.get() + 1);
        self.tracer.inspect(|tracer| tracer.begin(SpanKind::Scope, name, 0));
        Ok(())
    }

    pub fn pop_scope(&self) -> Result<(), String> {
        let thread = self.thread();
        let depth = thread.scope_depth.get().checked_sub(1).ok_or("no scope is open on this thread")?;
        let (outer, start) = (thread.outer_scopes[depth].get(), thread.scope_starts[depth].get());
        if outer != thread.scope.get() {
            self.ledger.leave_scope(thread.scope.get(), start, self.clock.micros());
        }
        thread.scope.set(outer);
        thread.scope_depth.set(depth);
        // The shared scope may have changed while this one was open.
        self.update_thread(thread);
        self.tracer.inspect(|tracer| tracer.end(0));
        Ok(())
    }

    /// The number of scopes that are open on this thread.
    pub fn scope_depth(&self) -> usize {
        self.thread().scope_depth.get()
    }
}
