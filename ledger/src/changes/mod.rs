//! How a change gets its locks: by the fast path, by the general path, or later from the backlog.

mod backlog;
mod change;
mod fast_path;
mod submit;

pub use change::Change;
