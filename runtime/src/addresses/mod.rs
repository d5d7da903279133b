//! Finds the allocation that holds an address. Uses, traces, pools and mappings of virtual memory all use this.

mod index;
mod ranges;

pub use index::{AddressIndex, Allocated, Lent, LentPiece};
