//! Writes the JSON of a trace.

mod line;
mod scalars;

pub use line::Line;
pub use scalars::Numeric;
