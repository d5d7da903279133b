//! The trace stage: what `--log`, `--trace`, `--dump-data` and `--nvtx` say of CUDA's calls.

mod calls;
mod launches;
mod names;
mod transfers;

pub use calls::{Arguments, Trace};
