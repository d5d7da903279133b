//! When commands used memory, for `--usage`.

mod lifetimes;
mod table;

pub use table::UseTable;
