//! The report as text. `summary` has `Report::to_text`, and the other files have its parts.

mod counters;
mod notes;
mod summary;
mod tables;

pub use notes::{harmless_lines, site_notes, suppression_lines, with_stacks};
