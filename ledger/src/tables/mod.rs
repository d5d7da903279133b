//! Everything that the ledger keeps besides the objects. Each file writes and reads one topic.

mod builds;
mod contexts;
mod devices;
mod failed_calls;
mod failures;
mod gauges;
mod growth;
mod labels;
mod pools;
mod process;
mod queues;
mod references;
mod scopes;
mod sites;
mod tallies;
mod timeline;
mod unfinished;
mod usage;
mod views;
mod destructors;

pub use builds::{Build, BuildOutcome, StoredBuild, ProgramVariants};
pub use contexts::{ContextEnd, ContextLife, ContextKeeper, LEAST_PILE};
pub use devices::DeviceState;
pub use failed_calls::FailedCalls;
pub use failures::{RecentAllocation, MemoryFailures, PostMortem};
pub use gauges::{GaugeIds, GaugeCells, Gauge};
pub use growth::{CommandClass, LEAST_RISES, PastRise, SiteHistory};
pub use pools::{OWN_POOL, PoolSite};
pub use process::Attachment;
pub use queues::{Backlog, LEAST_BACKLOG, Position};
pub use references::References;
pub use tallies::{Incident, Misuse};
pub use unfinished::{ClosingCall, Opening, Unfinished};
pub use views::Pinning;
pub use destructors::{Blocker, Lingering, MostLingering};
