//! Everything that the ledger keeps besides the objects. Each file writes and reads one topic.

mod builds;
mod contexts;
mod devices;
mod failures;
mod gauges;
mod growth;
mod labels;
mod process;
mod scopes;
mod sites;
mod tallies;
mod timeline;
mod watches;

pub use builds::{Build, BuildOutcome, StoredBuild};
pub use contexts::{ContextEnd, ContextLife, ContextReferences, Keeper, LEAST_PILE};
pub use devices::DeviceState;
pub use failures::{Allocation, Failures, PostMortem};
pub use gauges::{Account, Cells, Gauge};
pub use growth::{Command, LEAST_RISES, PastRise, SiteHistory};
pub use process::Attachment;
pub use tallies::{Incident, Misuse};
pub use watches::Lingering;
