//! Facts about a snapshot that more than one kind of finding needs. Nothing here makes a finding.
//!
//! `Evidence` is the snapshot with its sites resolved, and every other file starts from it.

pub mod advice;
pub mod call_leaks;
pub mod call_piles;
mod calls;
pub mod contexts;
mod evidence;
pub mod failures;
pub mod groups;
pub mod handles;
pub mod holders;
pub mod idle;
pub mod keepers;
pub mod lines;
pub mod lingering;
pub mod piles;
pub mod rates;
pub mod retains;
pub mod savings;
pub mod views;

pub use evidence::{Evidence, POOLABLE_BYTES, label_of, read_symbols, state_of};
