//! The report: its JSON model, how it is made from a ledger, and how it is shown, saved and read.

mod assemble;
mod findings;
mod load;
mod managed;
mod model;
mod post_mortem;
mod ranks;
mod save;
mod sites;
mod text;

pub use assemble::{Ending, assemble};
pub use load::{LoadError, MAX_DEPTH, MAX_REPORT_BYTES, load, parse};
pub use managed::{Cache, Misses, Pool};
pub use model::*;
pub use post_mortem::{Failure, post_mortem};
pub use save::{deliver, report_path};
pub use sites::{Sites, describe_stack};
