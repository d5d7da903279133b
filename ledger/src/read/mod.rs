//! Reading the ledger, from its own process or from another.

mod consistent;
mod lookup;
mod preview;
mod snapshot;

pub use lookup::Contents;
pub use snapshot::{Snapshot, Stats};
