//! What the process says about itself, on request and at exit.

mod environment;
mod report;

pub use environment::environment_json;
pub(crate) use report::at_exit;
pub use report::report;
