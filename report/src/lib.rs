//! The report: its JSON model, how it is made from a ledger, and how it is shown, saved and read.
//!
//! This crate is internal to clmem; its API may change in any release.
#![forbid(unsafe_code)]

mod assemble;
mod findings;
mod gates;
pub mod html;
mod libraries;
mod load;
mod managed;
mod model;
mod names;
mod post_mortem;
mod ranks;
mod reuse;
mod save;
pub mod settings;
mod sites;
pub mod spool;
mod suppress;
pub mod symbols;
mod tables;
mod telling;
mod text;
pub mod words;

pub use assemble::{Ending, assemble};
pub use findings::{Census, KINDS as FINDING_KINDS, Watch, one_for_each_cause, what_piles_up};
pub use gates::GATE_STATUS;
pub use load::{LoadError, MAX_DEPTH, MAX_REPORT_BYTES, Stored, load, load_any, parse};
pub use managed::{Cache, Misses, Pool};
pub use model::*;
pub use post_mortem::{Failure, brief_post_mortem, post_mortem};
pub use ranks::this_process;
pub use reuse::Reuse;
pub use save::{deliver, report_path, tagged};
pub use sites::{Library, Renamed, Sites};
pub use suppress::{Suppressions, suppression_lines};
pub use telling::{harmless_lines, site_notes, with_stacks};
