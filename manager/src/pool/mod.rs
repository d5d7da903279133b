//! The buffer pool. It has one store of idle buffers (`idle`), with one bound, and two kinds of borrower.
//!
//! Callers of the manager's API acquire and recycle buffers by themselves (`explicit`). For an unmodified program, the
//! layer puts in what the program releases, and takes it out when the program asks for the same again (`released`). A
//! buffer stays with its kind of borrower, because a released one has to have exactly the size and the flags asked for.

mod explicit;
mod idle;
mod released;

pub(crate) use explicit::BufferPool;
pub use idle::{BufferShape, BufferUsers, Readiness};
pub use released::{Released, Taken};
