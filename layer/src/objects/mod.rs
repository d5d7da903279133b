//! What the stages know about objects beyond what the ledger counts. The ledger alone says what is alive.
//!
//! These tables stay empty unless an option needs them. Their locks are taken in this order: kernels, programs, memory.

mod kernels;
mod memory;
mod programs;
mod trust;

pub use kernels::{Argument, Description, Kernels, Parameter};
pub use memory::{Block, Memory, Name};
pub use programs::{CachedProgram, Programs, Recipe};
pub use trust::{Reclaimed, Trust};

#[derive(Default)]
pub struct Objects {
    pub kernels: Kernels,
    pub programs: Programs,
    pub memory: Memory,
    pub trust: Trust,
    pub reclaimed: Reclaimed,
}
