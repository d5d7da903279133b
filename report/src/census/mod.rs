//! Snapshots of what is alive that can be subtracted from each other, for the MATLAB toolbox and the Python package.
//!
//! `holdings` takes one such census, and `difference` compares two. `watch` takes one after each call of a function, to
//! find what each call leaks. `measurement` judges a single stretch, such as a test.

mod difference;
mod floor;
mod holdings;
mod measurement;
mod outcome;
mod stretch;
mod watch;
mod watch_text;

pub use difference::difference;
pub use holdings::Census;
pub use measurement::{Allowance, Measurement};
pub use watch::Watch;
