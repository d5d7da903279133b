//! The process's one manager, which the C ABI and reuse share, and the ways to give back what is held.

mod manager;
mod purge;
mod reclaim;
mod routes;

pub(crate) use manager::{count, disk_stats, get, survey_disk};
pub use manager::{existing, recycle};
pub use purge::{PurgeReport, purge};
pub(crate) use reclaim::reclaim;
pub(crate) use routes::start_counting;
