//! What the stages know about objects beyond what the ledger counts. The ledger alone says what is alive.
//!
//! Kernels, programs and memory stay empty unless an option needs them. Their locks are taken in that order, and no other
//! is held together with any.

pub mod arguments;
mod kernels;
mod loans;
mod memory;
mod programs;
mod trust;
mod unfinished;

pub use kernels::{Declaration, Description, Kernels, TracedArgument};
pub use loans::{Loan, Loans};
pub use memory::{MemoryInfo, MemoryObjects};
pub use programs::{CachedProgram, Programs, Recipe};
pub use trust::{Reclaimed, Trust};
pub use unfinished::{Entry, Maps, UserEvent, UserEvents};

#[derive(Default)]
pub struct Objects {
    pub kernels: Kernels,
    pub programs: Programs,
    pub memory: MemoryObjects,
    pub trust: Trust,
    pub reclaimed: Reclaimed,
    pub maps: Maps,
    pub loans: Loans,
    pub user_events: UserEvents,
}
