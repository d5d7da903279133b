//! What lies where in the ledger's memory.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

pub use super::fields::{Byte, Half, Word};
use crate::Kind;
use crate::trend::MAX_STEPS;

/// Threads are spread over shards, each with its own lock, records and counters.
pub const SHARDS: usize = 16;
pub const DEVICES: usize = 256;
pub const CONTEXTS: usize = 1 << 16;
pub const SITES: usize = 1 << 15;
pub const SCOPES: usize = 1 << 14;
pub const LABELS: usize = 1 << 16;
pub const LABEL_PIECES: usize = 8;
pub const WATCHES: usize = 1 << 14;
pub const POINTS: usize = 1024;
pub const SPANS: usize = 512;
pub const BUCKETS: usize = 1 << 19;
pub const RECENT: usize = 8;
pub const RECORD_CHUNK: u32 = 64;
pub const BACKLOG_CHAINS: usize = 1 << 12;
pub const BACKLOG_WORDS: usize = 11;
pub const FIXED_BYTES: usize = 232 << 20;
const KINDS: usize = Kind::ALL.len();

// A gauge follows the live and peak bytes of one thing. These are the first of each family.
pub const TOTAL_GAUGE: usize = 0;
pub const DEVICE_GAUGES: usize = 1;
pub const CONTEXT_GAUGES: usize = DEVICE_GAUGES + DEVICES;
pub const SITE_GAUGES: usize = CONTEXT_GAUGES + CONTEXTS;
pub const SCOPE_GAUGES: usize = SITE_GAUGES + SITES;
pub const GAUGES: usize = SCOPE_GAUGES + SCOPES;

// A site's counters in its pool. The last is a set of 256 bits.
pub const SITE_NANOS: usize = 0;
pub const SITE_IS_MANAGED: usize = 1;
pub const SITE_IS_UNSHAREABLE: usize = 2;
pub const SITE_LAST_WORK: usize = 3;
pub const SITE_RELEASED_IN_TIME: usize = 4;
pub const SITE_VARIETY: usize = 5;
pub const SITE_VALUES: usize = SITE_VARIETY + 4;

macro_rules! shared_structs {
    ($($item:item)*) => {$(
        #[derive(FromBytes, IntoBytes, KnownLayout)]
        #[repr(C)]
        $item
    )*};
}

shared_structs! {
    pub struct Header {
        pub magic: Word,
        /// The next ticket of the backlog to give out.
        pub backlog_end: Word,
        /// Counts the times that the total reached a new peak.
        pub peak_epoch: Word,
        pub peak_time: Word,
        /// The driver has had time for whatever was released before this.
        pub settled: Word,
        pub next_sample: Word,
        pub sample_interval: Word,
        pub sample_start: Word,
        pub contexts_made: Word,
        /// How many contexts were alive just after the latest was made.
        pub contexts_at_last_birth: Word,
        pub active_shards: Half,
        pub quarantine: Half,
        pub points_used: Half,
        pub devices_used: Half,
        pub contexts_used: Half,
        pub free_context: Half,
        pub process: Half,
        pub out_of_memory: Half,
        pub attachment: Half,
        pub exited: Half,
        pub unreliable: Half,
        _even: Half,
        // What follows changes often, so it lies apart from what every call reads.
        _apart: [Word; 16],
        /// Launches and reads, and how many of them were reads.
        pub work: Word,
        pub reads: Word,
        _apart_too: [Word; 8],
        /// The next ticket to replay, and what that was when a call last waited in vain.
        pub backlog_start: Word,
        pub backlog_stuck_at: Word,
        pub work_at_unload: Word,
        pub contexts_logged: Word,
        pub failures: Word,
        pub serials: [Word; KINDS],
        pub spans_used: Word,
        pub threads: Word,
        pub watch_cursor: Word,
        pub records_used: Half,
        _pad: Half,
    }

    pub struct Shard {
        pub lock: Half,
        /// The first of the records that are ready for use. They are chained as the dead ones are.
        pub free_head: Half,
        pub dead_head: Half,
        pub dead_tail: Half,
        pub dead_count: Word,
        /// The most bytes that this shard held since the last timeline point.
        pub high: Word,
        pub allocations: Word,
        pub kinds: [ShardKind; KINDS],
        pub recent: [Recent; RECENT],
        pub cells: [Cell; GAUGES],
        pub sites: [SiteCounts; SITES],
        /// The live objects that were made directly in each scope.
        pub scope_members: [Half; SCOPES],
    }

    /// One shard's share of a site's objects, and what it noted when the site last began a round of work.
    pub struct SiteCounts {
        pub live: Word,
        pub allocated_bytes: Word,
        pub work: Word,
        pub launches: Word,
        pub sampled_level: Word,
        /// One more than the code of the kind, or 0.
        pub kind: Half,
        pub scope: Half,
        pub context_site: Half,
        pub has_floor: Half,
    }

    /// A `trend::Step`.
    pub struct StoredStep(pub [Word; 7]);

    /// A site's `trend::Staircase`, and its `PastRise`.
    pub struct Floor {
        pub lock: Half,
        pub used: Half,
        pub longest_life: Word,
        pub steps: [StoredStep; MAX_STEPS],
        pub past_rise: [StoredStep; 2],
        pub was_watched: Word,
    }

    pub struct ShardKind {
        pub live: Word,
        pub created: Word,
        pub last_serial: Word,
        pub serials_left: Word,
    }

    pub struct Recent {
        pub time: Word,
        pub serial: Word,
        pub bytes: Word,
        pub site: Half,
        pub kind: Half,
    }

    /// One shard's share of one gauge.
    pub struct Cell {
        pub bytes: Word,
        /// What this shard may hold without any chance of a new peak.
        pub allowance: Word,
        /// For a context: its live members. For a site or a scope: the objects ever created.
        pub objects: Word,
        /// For a site: the objects that lived under a second.
        pub brief: Word,
        /// `bytes` at the total's peak, valid while `epoch` is the header's.
        pub at_peak: Word,
        pub epoch: Word,
    }

    pub struct DeviceSlot {
        pub handle: Word,
        /// Bytes counted against `--limit`.
        pub reserved: Word,
        /// The driver's view: used, this process, other processes, the cost of a context. 0 is unknown.
        pub measured: [Word; 4],
        pub description: Half,
        _pad: Half,
    }

    pub struct ContextSlot {
        pub record: Half,
        pub next_free: Half,
        /// How many of its live members are programs, and how many are kernels.
        pub programs: Word,
        pub kernels: Word,
        /// These three are explained in `context_use`.
        pub born: Word,
        pub last_used: Word,
        pub has_worked: Half,
        /// How many kernels have died in this slot's contexts. It wraps round.
        pub kernels_ended: Half,
    }

    pub struct FreedContext {
        pub site: Half,
        pub device: Half,
        pub scope: Half,
        pub has_worked: Half,
        pub born: Word,
        pub last_used: Word,
        pub freed: Word,
        pub work: Word,
    }

    pub struct LastFailure {
        pub lock: Half,
        pub length: Half,
        pub text: [Byte; 1 << 16],
    }

    pub struct BacklogEntry {
        pub state: Word,
        pub handle: Word,
        /// One more than the previous ticket in its chain, or 0.
        pub previous: Word,
        pub change: [Word; BACKLOG_WORDS],
    }

    pub struct Point {
        pub time: Word,
        pub bytes: Word,
        pub high: Word,
        pub contexts: Word,
    }

    pub struct NameSlot {
        pub users: Half,
        pub generation: Half,
        /// These two are on the clock of the names that the table has made.
        pub made: Word,
        pub last_used: Word,
    }

    pub struct LabelPiece(pub [Word; 4]);

    pub struct ScopeDetails {
        pub entered: Word,
        pub left: Word,
        pub parent: Half,
        /// These two are labels.
        pub name: Half,
        pub location: Half,
        _pad: Half,
    }

    pub struct Span {
        pub scope: Word,
        pub start: Word,
        pub end: Word,
    }

    /// One object, or the memory of one. It is written under the lock of `shard`, which changes only while it is unused.
    pub struct Record {
        /// Zero unless the index leads here.
        pub handle: Word,
        pub serial: Word,
        pub bytes: Word,
        /// A program's source hash, a kernel's name, or the list of a context's sub-devices.
        pub detail: Word,
        pub born: Word,
        /// References held by the program, by the manager, and by live children.
        pub refs: Half,
        pub kept: Half,
        pub holds: Half,
        /// What this object keeps alive, other than its context.
        pub parent: Half,
        pub parent_serial: Half,
        /// The context's slot; for a context, its own.
        pub context: Half,
        pub context_serial: Half,
        pub site: Half,
        pub release_site: Half,
        pub scope: Half,
        pub label: Half,
        pub watch: Half,
        /// For a program: its latest build, and the size of its binaries if known.
        pub build: Half,
        pub binary_bytes: Half,
        pub next_in_bucket: Half,
        pub next_dead: Half,
        pub kind: Byte,
        pub shard: Byte,
        pub device: Byte,
        pub marks: Byte,
        pub alive: Byte,
        pub in_quarantine: Byte,
        _pad: [Byte; 2],
    }
}

/// Facts about an object, one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(pub(super) u8);

impl Marks {
    pub const NONE: Marks = Marks(0);
    /// Its bytes are host memory.
    pub const HOST: Marks = Marks(1);
    /// Its bytes count against `--limit`.
    pub const RESERVED: Marks = Marks(2);
    /// The driver may hand it to the program again after its last release, so that a later use proves nothing.
    pub const MAY_RETURN: Marks = Marks(4);
    /// A program that was made from binaries.
    pub const FROM_BINARY: Marks = Marks(8);
    /// The latest of its releases that waited in the backlog had no reference to give up.
    pub(super) const LATE_EXCESS: Marks = Marks(16);

    #[inline]
    pub fn has(self, mark: Marks) -> bool {
        self.0 & mark.0 != 0
    }

    #[inline]
    pub fn with(self, mark: Marks) -> Marks {
        Marks(self.0 | mark.0)
    }

    pub(super) fn with_only_if(self, mark: Marks, is_set: bool) -> Marks {
        if is_set { self.with(mark) } else { Marks(self.0 & !mark.0) }
    }
}

/// The part of the memory that has not been given out yet.
pub struct Block<'m>(pub &'m mut [u8]);

impl<'m> Block<'m> {
    pub fn one<T: FromBytes + IntoBytes + KnownLayout>(&mut self) -> Option<&'m T> {
        self.take(1)?.first()
    }

    pub fn take<T: FromBytes + IntoBytes + KnownLayout>(&mut self, count: usize) -> Option<&'m [T]> {
        let rest = std::mem::take(&mut self.0);
        let length = count * size_of::<T>();
        // Whole cache lines, so that neighbouring tables share none.
        let (table, rest) = rest.split_at_mut_checked(length.next_multiple_of(128).min(rest.len()))?;
        self.0 = rest;
        Some(<[T]>::mut_from_bytes(table.get_mut(..length)?).ok()?)
    }
}
