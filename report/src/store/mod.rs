//! Writes reports to files, and reads them back. docs/formats.md describes the format.

mod load;
mod save;

pub use load::{LoadError, MAX_REPORT_BYTES, Stored, load, load_any, parse};
pub use save::{deliver, report_path, tagged};
