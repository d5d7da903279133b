//! `Snapshot`, a plain copy of the ledger that the report works on without any lock.
//!
//! The methods here copy only what has been applied, and `replay.rs` adds the journal. The writer may have been
//! killed in the middle of an update, so no index that is read here is trusted.

use std::collections::BTreeMap;

use crate::data::{
    BuildStats, Counts, HostSample, Object, ProcessInfo, Scope, ScopeSpan, TimelinePoint, Usage, forgotten_scopes_note,
};
use crate::storage::{CONTEXT_GAUGES, CONTEXTS, Ledger, Record, SITE_GAUGES, SITE_NANOS, TOTAL_GAUGE};
use crate::tables::{
    Attachment, Backlog, ContextKeeper, ContextLife, DeviceState, FailedCalls, Followed, Gauge, Incident, Lingering,
    MemoryFailures, PinnedCache, ProgramVariants, RecentAllocation, References, Refills, SiteHistory, Unfinished,
    UnseenUses,
};

/// The figures that need no walk over the objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub live: Counts,
    pub created: Counts,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub attachment: Attachment,
    /// Counting stopped at some point.
    pub unreliable: bool,
    pub exited: bool,
    pub process: ProcessInfo,
    pub stats: Stats,
    pub peak_time: u64,
    /// The peak of live and lingering bytes together. It may be below the peak of `stats`, which then is that peak too.
    pub resident_peak: u64,
    /// See `Ledger::mark_settled`.
    pub settled: u64,
    /// The live objects, in the order of their records.
    pub objects: Vec<Object>,
    /// Devices, contexts, sites and histories are indexed by their numbers, and row 0 stands for "unknown".
    pub devices: Vec<DeviceState>,
    pub contexts: Vec<Gauge>,
    /// Each site's gauge, and the nanoseconds that the driver spent on its calls.
    pub sites: Vec<(Gauge, u64)>,
    pub histories: Vec<SiteHistory>,
    /// How many kernels have been launched, and the round of the latest launch. `Lives` describes rounds.
    pub launches: u64,
    pub last_launch: u64,
    pub unseen_uses: UnseenUses,
    /// These are in the order of their rounds.
    pub host_samples: Vec<HostSample>,
    /// The most that each device may hold under `--limit`.
    pub limit: Option<u64>,
    pub context_lives: Vec<ContextLife>,
    pub keepers: Vec<ContextKeeper>,
    pub scopes: Vec<Scope>,
    pub spans: Vec<ScopeSpan>,
    pub builds: Vec<BuildStats>,
    pub incidents: Vec<Incident>,
    /// These are in the order in which they first happened.
    pub references: Vec<References>,
    pub lingering: Vec<Lingering>,
    /// The latest allocations, oldest first.
    pub recent: Vec<RecentAllocation>,
    pub timeline: Vec<TimelinePoint>,
    pub timeline_sites: Vec<Vec<(u32, u64)>>,
    pub counters: BTreeMap<String, i64>,
    pub caveats: Vec<String>,
    /// A note tells of lost detail. Unlike a caveat, it leaves the counts exact and the report complete.
    pub notes: Vec<String>,
    pub failures: MemoryFailures,
    pub failed_calls: Vec<FailedCalls>,
    pub unfinished: Vec<Unfinished>,
    pub backlogs: Vec<Backlog>,
    pub refills: Vec<Refills>,
    pub pinned_caches: Vec<PinnedCache>,
    pub variants: Vec<ProgramVariants>,
    pub usage: Option<Usage>,
    pub followed: Followed,
}

/// How much of a `Snapshot` is filled in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    Stats,
    /// Everything but the objects.
    Totals,
    Everything,
    /// For a test suite, which takes thousands. It has no rows of scopes and no sites in the timeline, and only the spans and
    /// points that began at this microsecond or later.
    Since(u64),
}

impl Ledger<'_> {
    pub(crate) fn copy_stats(&self) -> Stats {
        Stats {
            live_bytes: self.live_bytes(TOTAL_GAUGE),
            peak_bytes: self.peaks[TOTAL_GAUGE].get(),
            live: self.counts(|kind| &kind.live),
            created: self.counts(|kind| &kind.created),
        }
    }

    pub(super) fn copy(&self, extent: Coverage) -> Snapshot {
        match extent {
            Coverage::Stats => Snapshot { stats: self.copy_stats(), ..Snapshot::default() },
            Coverage::Totals => {
                Snapshot { scopes: self.scope_rows(), timeline_sites: self.timeline_sites(), ..self.copy_totals(0) }
            }
            Coverage::Everything => Snapshot { objects: self.copy_objects(), ..self.copy(Coverage::Totals) },
            Coverage::Since(start) => Snapshot { objects: self.copy_objects(), ..self.copy_totals(start) },
        }
    }

    fn copy_objects(&self) -> Vec<Object> {
        let object = |(index, record): (u32, &Record)| {
            let was_pinned_at_peak = !record.key().is_part() && self.was_pinned_at_peak(record);
            Some(Object { was_pinned_at_peak, bytes: record.whole_bytes(), ..record.object(index, self.round())? })
        };
        let mut objects: Vec<_> = self.live_records().filter_map(object).collect();
        // A writer may be halfway through a take or a return. Working a block's bytes out from the parts that were
        // found shows each byte once all the same.
        for at in 0..objects.len() {
            if objects[at].is_part()
                && let Ok(block) = objects.binary_search_by_key(&objects[at].parent, |object| object.record)
            {
                objects[block].bytes = objects[block].bytes.saturating_sub(objects[at].bytes);
            }
        }
        objects
    }

    /// Copies what `Coverage::Since` does, but for the objects.
    fn copy_totals(&self, start: u64) -> Snapshot {
        let header = self.header;
        let contexts = CONTEXTS.min(header.contexts_used.get() as usize);
        let site = |id: u32| (self.gauge(SITE_GAUGES + id as usize), self.sites.values(id)[SITE_NANOS].get());
        let forgotten = self.scopes.forgotten();
        Snapshot {
            attachment: self.attachment(),
            unreliable: self.is_unreliable(),
            exited: header.exit_time.get() != 0,
            process: self.process(),
            stats: self.copy_stats(),
            settled: header.settled.get(),
            peak_time: header.peak_time.get(),
            devices: (0..self.devices_used()).map(|at| self.device_state(at)).collect(),
            contexts: (0..contexts).map(|slot| self.gauge(CONTEXT_GAUGES + slot)).collect(),
            sites: (0..self.sites.ids().end).map(site).collect(),
            histories: (0..self.sites.ids().end).map(|id| self.site_history(id)).collect(),
            launches: self.launches(),
            last_launch: header.last_launch.get(),
            unseen_uses: self.unseen_uses(),
            host_samples: self.host_samples(),
            limit: header.limit.get().checked_sub(1),
            context_lives: self.context_lives(),
            scopes: Vec::new(),
            notes: self.notes().chain((forgotten > 0).then(|| forgotten_scopes_note(forgotten))).collect(),
            spans: self.scope_spans(start),
            builds: self.builds.ids().map(|id| self.build_row(id)).filter(|build| build.count > 0).collect(),
            lingering: self.lingering(),
            recent: self.recent_allocations(),
            timeline: self.timeline(start),
            timeline_sites: Vec::new(),
            failures: self.failures(),
            resident_peak: header.resident_peak.get(),
            failed_calls: self.failed_calls(),
            unfinished: self.unfinished(),
            backlogs: self.backlogs(),
            refills: self.refills(),
            pinned_caches: self.pinned_caches(),
            variants: self.variants(),
            usage: self.usage(),
            followed: self.followed(),
            keepers: self.keepers(),
            references: self.references(),
            incidents: self.incidents(),
            counters: self.counters(),
            caveats: self.caveats(),
            objects: Vec::new(),
        }
    }
}
