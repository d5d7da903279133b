//! The model of clmem: objects, ownership, findings, the report and its renderings.
//!
//! This crate is internal to clmem; its API may change in any release.
#![forbid(unsafe_code)]

mod kind;
pub mod live;
pub mod report;
pub mod settings;
pub mod spool;
pub mod symbols;
pub mod trend;
pub mod words;

pub use kind::{Counts, Kind};
