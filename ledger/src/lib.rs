//! The ledger itself: fixed-size records in one block of memory.
//!
//! The block is usually a shared mapping, so the process, `clmem top` and `clmem run` all read it with
//! this code. It holds only atomics and indices: every bit pattern is valid, and readers trust none.
#![forbid(unsafe_code)]

mod backlog;
mod builds;
mod burial;
mod changes;
mod contents;
mod context_use;
mod creation;
mod failures;
mod fields;
mod frames;
mod gauges;
mod index;
mod intern;
mod kind;
mod labels;
mod layout;
mod lock;
mod lookup;
mod names;
mod notes;
mod objects;
mod preview;
mod records;
mod revival;
mod rows;
mod scopes;
mod shortcuts;
mod snapshot;
#[cfg(test)]
mod tests;
mod timeline;
pub mod trend;
mod watches;
mod work;

use intern::Pool;
use layout::*;
use names::Names;

pub use builds::{Build, BuildOutcome};
pub use contents::Contents;
pub use context_use::{ContextEnd, ContextLife, Keeper, LEAST_PILE};
pub use creation::Creation;
pub use failures::{Failures, PostMortem};
pub use frames::{MAX_FRAMES, ModuleId, StackEnd, pack_frame, unpack_frame};
pub use kind::{Counts, Kind};
pub use layout::Marks;
pub use lookup::{Certainty, Known};
pub use notes::{Attachment, Misuse};
pub use objects::{Holder, Moment, Release};
pub use rows::{BuildStats, DeviceInfo, DriverView, Process, Scope, ScopeSpan, TimelinePoint};
pub use snapshot::*;
pub use watches::Watch;
pub use work::{Command, LEAST_RISES, PastRise, SiteHistory};

/// The records that a ledger has room for, unless address space is short.
pub const DEFAULT_CAPACITY: usize = 8 << 20;

/// The name of the memfd that holds a process's ledger.
pub const MEMFD_NAME: &str = "clmem-ledger";

/// Names the abstract socket on which `clmem run` collects ledgers.
pub const SUPERVISOR_VARIABLE: &str = "CLMEM_RUN_SOCKET";

/// Changes with the layout. The block is never stored, so no migration is needed.
const LAYOUT_MAGIC: u64 = u64::from_le_bytes(*b"clmem\0\0\x06");

/// The backlog has an entry for every second record.
const BYTES_FOR_A_RECORD: usize = size_of::<Record>() + size_of::<BacklogEntry>() / 2;

/// Even in a full ledger a chain of the index has 16 records on average. In a damaged one it may be a circle.
const LONGEST_FOREIGN_SEARCH: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("the ledger is damaged, or comes from another version of libclmem.so")]
pub struct ForeignLedger;

pub struct Ledger<'m> {
    header: &'m Header,
    shards: &'m [Shard; SHARDS],
    peaks: &'m [Word],
    devices: &'m [DeviceSlot],
    contexts: &'m [ContextSlot; CONTEXTS],
    freed_contexts: &'m [FreedContext; CONTEXTS],
    floors: &'m [Floor; SITES],
    last_failure: &'m LastFailure,
    watches: &'m [Watch],
    points: &'m [Point],
    spans: &'m [Span],
    buckets: &'m [Half; BUCKETS],
    /// Key: the call's text, then frames.
    sites: Pool<'m>,
    scopes: Names<'m>,
    scope_details: &'m [ScopeDetails; SCOPES],
    labels: Names<'m>,
    label_lengths: &'m [Half; LABELS],
    label_pieces: &'m [LabelPiece],
    /// Key: the path's text, then the identity's.
    modules: Pool<'m>,
    builds: Pool<'m>,
    tallies: Pool<'m>,
    texts: Pool<'m>,
    /// Apart from `texts`, so that a million different labels cannot crowd out a module's path.
    lasting_labels: Pool<'m>,
    records: &'m [Record],
    backlog: &'m [BacklogEntry],
    /// One more than the latest ticket in each chain, or 0.
    backlog_chains: &'m [Word; BACKLOG_CHAINS],
    /// The most steps that a search of the index takes.
    longest_search: usize,
    /// This process writes the ledger, and does not only read it.
    is_own: bool,
}

impl<'m> Ledger<'m> {
    /// The bytes needed for `capacity` objects. Pages are touched only as they are used.
    pub const fn size_for(capacity: usize) -> usize {
        FIXED_BYTES + capacity * BYTES_FOR_A_RECORD
    }

    /// Starts a ledger in zeroed, page-aligned memory.
    pub fn start(memory: &'m mut [u8]) -> Result<Self, ForeignLedger> {
        let ledger = Self::carve(memory).ok_or(ForeignLedger)?;
        ledger.header.active_shards.set(1);
        // Index 0 means "none" for records, and "unknown" for devices and contexts.
        ledger.header.records_used.set(RECORD_CHUNK);
        ledger.header.devices_used.set(1);
        ledger.header.contexts_used.set(1);
        ledger.header.quarantine.set(1024);
        ledger.header.sample_interval.set(1000);
        ledger.header.work.set(1);
        ledger.header.magic.set(LAYOUT_MAGIC);
        Ok(Ledger { is_own: true, longest_search: ledger.records.len() + (1 << 16), ..ledger })
    }

    /// Reads a ledger that another process wrote, or is still writing.
    pub fn open(memory: &'m mut [u8]) -> Result<Self, ForeignLedger> {
        Self::carve(memory).filter(|ledger| ledger.header.magic.get() == LAYOUT_MAGIC).ok_or(ForeignLedger)
    }

    fn carve(memory: &'m mut [u8]) -> Option<Self> {
        let capacity = memory.len().checked_sub(FIXED_BYTES)? / BYTES_FOR_A_RECORD;
        let (fixed, rest) = memory.split_at_mut(FIXED_BYTES);
        let (records, backlog) = rest.split_at_mut(capacity * size_of::<Record>());
        let mut block = Block(fixed);
        Some(Ledger {
            header: block.one()?,
            shards: block.one()?,
            peaks: block.take(GAUGES)?,
            devices: block.take(DEVICES)?,
            contexts: block.one()?,
            freed_contexts: block.one()?,
            floors: block.one()?,
            last_failure: block.one()?,
            watches: block.take(WATCHES)?,
            points: block.take(POINTS)?,
            spans: block.take(SPANS)?,
            buckets: block.one()?,
            sites: Pool::carve(&mut block, SITES, 1 << 20, SITE_VALUES)?,
            scopes: Names::carve(&mut block, SCOPES, SCOPES, 32)?,
            scope_details: block.one()?,
            labels: Names::carve(&mut block, LABELS, 1024, 31)?,
            label_lengths: block.one()?,
            label_pieces: block.take(LABELS * LABEL_PIECES)?,
            modules: Pool::carve(&mut block, 1 << 14, 1 << 15, 0)?,
            builds: Pool::carve(&mut block, 1 << 16, 1 << 18, 9)?,
            tallies: Pool::carve(&mut block, 1 << 16, 1 << 19, 2)?,
            texts: Pool::carve(&mut block, 1 << 16, 1 << 20, 0)?,
            lasting_labels: Pool::carve(&mut block, 1 << 17, 1 << 20, 0)?,
            records: Block(records).take(capacity)?,
            backlog: Block(backlog).take(backlog::LONGEST_BACKLOG.min(capacity / 2))?,
            backlog_chains: block.one()?,
            longest_search: LONGEST_FOREIGN_SEARCH,
            is_own: false,
        })
    }

    /// Remembers released handles for longer, at the price of memory.
    pub fn lengthen_quarantine(&self) {
        self.header.quarantine.set(1 << 16);
    }
}
