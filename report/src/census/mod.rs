//! Snapshots of what is alive that can be subtracted from each other, for the MATLAB toolbox.
//!
//! `holdings` takes one such census. `watch` takes one after each call of a function, to find what each call leaks.

mod holdings;
mod outcome;
mod watch;
mod watch_text;

pub use holdings::Census;
pub use watch::Watch;
