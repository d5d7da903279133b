//! Finds the allocation that holds an address. Traces, `--usage`, pools and mappings of virtual memory all use this.

mod index;
mod ranges;

pub use index::{AddressIndex, Allocated, Lent, LentPiece};
