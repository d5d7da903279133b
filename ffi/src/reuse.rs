//! The switch for reuse.

use clmem_layer::managed;
use clmem_report::settings::{REUSE_BUFFERS, REUSE_CONTEXTS, REUSE_PROGRAMS};

use crate::errors::{CLMEM_ERROR_ARGUMENT, Error, process};

/// For clmem_reuse: requests for a context share a persistent one, each under a handle of its own.
pub const CLMEM_REUSE_CONTEXTS: u32 = 1;
/// For clmem_reuse: a build is served from the program cache.
pub const CLMEM_REUSE_PROGRAMS: u32 = 2;
/// For clmem_reuse: a buffer comes from the pool if an equal one has been released. It then has that one's old bytes.
pub const CLMEM_REUSE_BUFFERS: u32 = 4;

const _: () = assert!(
    CLMEM_REUSE_CONTEXTS == REUSE_CONTEXTS
        && CLMEM_REUSE_PROGRAMS == REUSE_PROGRAMS
        && CLMEM_REUSE_BUFFERS == REUSE_BUFFERS
);

exports! {
    /// Serves the process's own OpenCL calls from the manager, attaching first if need be. `what` is a sum of
    /// CLMEM_REUSE_*; 0 switches it off. What is kept stays until clmem_purge.
    fn clmem_reuse(what: u32) -> i32 {
        if what & !(CLMEM_REUSE_CONTEXTS | CLMEM_REUSE_PROGRAMS | CLMEM_REUSE_BUFFERS) != 0 {
            let message = format!("cannot reuse {what}: add up CONTEXTS (1), PROGRAMS (2) and BUFFERS (4), or pass 0 for none");
            return Err(Error::new(CLMEM_ERROR_ARGUMENT, message));
        }
        if what != 0 {
            managed::existing()?;
            crate::library::start();
        }
        process()?.set_reuse(what);
        Ok(())
    }
}
