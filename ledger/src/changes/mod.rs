//! How a change gets its locks: by the fast path, by the general path, or later from the journal.

mod change;
mod fast_path;
mod journal;
mod submit;

pub use change::Change;
pub use journal::Waiting;
