//! Everything that the ledger keeps besides the objects. Each file writes and reads one topic.

mod builds;
mod contexts;
mod destructors;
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

pub use builds::{Build, BuildOutcome, ProgramVariants, StoredBuild};
pub use contexts::{ContextEnd, ContextKeeper, ContextLife, LEAST_PILE};
pub use destructors::{Blocker, Lingering, MostLingering};
pub use devices::DeviceState;
pub use failed_calls::FailedCalls;
pub use failures::{MemoryFailures, PostMortem, RecentAllocation};
pub use gauges::{Gauge, GaugeCells, GaugeIds};
pub use growth::{CommandClass, LEAST_RISES, PastRise, SiteHistory};
pub use pools::{OWN_POOL, PoolSite};
pub use process::Attachment;
pub use queues::{Backlog, LEAST_BACKLOG};
pub use references::References;
pub use tallies::{Incident, Misuse};
pub use unfinished::{ClosingCall, Opening, Unfinished};
pub use views::Pinning;
