//! The trace stage: what `--log`, `--trace`, `--dump-data` and `--nvtx` say of OpenCL's calls.
//!
//! Locks are taken in this order: the tables of `objects`, the pending dumps, and last the runtime's.

mod arguments;
mod calls;
mod kernels;
mod memory;
mod pending_dumps;
mod signatures;
mod state;
mod transfers;

pub use state::Trace;
