//! `Snapshot`, a plain copy of the ledger that the report works on without any lock.
//!
//! The methods here copy only what has been applied, and `consistent.rs` adds the journal. The writer may have been
//! killed in the middle of an update, so no index that is read here is trusted.

use std::collections::BTreeMap;

use crate::data::{BuildStats, Counts, Object, Process, Scope, ScopeSpan, TimelinePoint, forgotten_scopes_note};
use crate::storage::{CONTEXT_GAUGES, CONTEXTS, Ledger, SITE_GAUGES, SITE_NANOS, TOTAL_GAUGE};
use crate::tables::{
    Allocation, Attachment, ContextLife, ContextReferences, DeviceState, Failures, Gauge, Incident, Keeper, Lingering,
    SiteHistory,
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
    pub process: Process,
    pub stats: Stats,
    pub peak_time: u64,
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
    /// See `Ledger::work`.
    pub work: u64,
    pub context_lives: Vec<ContextLife>,
    pub keepers: Vec<Keeper>,
    pub scopes: Vec<Scope>,
    pub spans: Vec<ScopeSpan>,
    pub builds: Vec<BuildStats>,
    pub incidents: Vec<Incident>,
    /// These are in the order in which they first happened.
    pub references: Vec<ContextReferences>,
    pub lingering: Vec<Lingering>,
    /// The latest allocations, oldest first.
    pub recent: Vec<Allocation>,
    pub timeline: Vec<TimelinePoint>,
    pub counters: BTreeMap<String, i64>,
    pub caveats: Vec<String>,
    /// A note tells of lost detail. Unlike a caveat, it leaves the counts exact and the report complete.
    pub notes: Vec<String>,
    pub failures: Failures,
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

    pub(crate) fn copy_all(&self) -> Snapshot {
        let live = (0..self.records_used()).zip(self.records).skip(1).filter(|(_, record)| record.is_alive());
        Snapshot { objects: live.filter_map(|(index, record)| record.object(index)).collect(), ..self.copy_totals() }
    }

    /// Copies everything but the objects.
    pub(crate) fn copy_totals(&self) -> Snapshot {
        let header = self.header;
        let contexts = CONTEXTS.min(header.contexts_used.get() as usize);
        let site = |id: u32| (self.gauge(SITE_GAUGES + id as usize), self.sites.values(id)[SITE_NANOS].get());
        let forgotten = self.scopes.forgotten();
        Snapshot {
            attachment: self.attachment(),
            unreliable: self.is_unreliable(),
            exited: header.exited.get() != 0,
            process: self.process(),
            stats: self.copy_stats(),
            settled: header.settled.get(),
            peak_time: header.peak_time.get(),
            devices: (0..self.devices_used()).map(|at| self.device_state(at)).collect(),
            contexts: (0..contexts).map(|slot| self.gauge(CONTEXT_GAUGES + slot)).collect(),
            sites: (0..self.sites.ids().end).map(site).collect(),
            histories: (0..self.sites.ids().end).map(|id| self.site_history(id)).collect(),
            work: self.work(),
            context_lives: self.context_lives(),
            scopes: self.scope_rows(),
            notes: if forgotten > 0 { vec![forgotten_scopes_note(forgotten)] } else { Vec::new() },
            spans: self.scope_spans(),
            builds: self.builds.ids().map(|id| self.build_row(id)).filter(|build| build.count > 0).collect(),
            lingering: self.lingering(),
            recent: self.recent_allocations(),
            timeline: self.timeline(),
            failures: self.failures(),
            keepers: self.keepers(),
            references: self.context_references(),
            incidents: self.incidents(),
            counters: self.counters(),
            caveats: self.caveats(),
            objects: Vec::new(),
        }
    }
}
