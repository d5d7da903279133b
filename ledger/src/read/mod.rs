//! Reading the ledger, from its own process or from another.

mod consistent;
mod lookup;
mod members;
mod prediction;
mod replay;
mod snapshot;

pub use snapshot::{Snapshot, Stats};
