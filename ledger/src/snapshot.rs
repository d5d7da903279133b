//! A plain copy of the ledger, for the report to work on at leisure.
//!
//! The writer may have been killed in mid-update, so no index read here is trusted.

use std::collections::BTreeMap;

use super::layout::*;
use super::lock::{Patience, pause};
use super::notes::*;
use super::preview::HALF_REPLAYED;
use super::{ContextLife, Failures, Keeper, Ledger, SiteHistory};
use crate::{Counts, Kind};
use crate::{DeviceInfo, DriverView, Process, TimelinePoint};

const MOST_ATTEMPTS: u32 = 64;
const UNSTEADY: &str = "incomplete: other threads kept changing the ledger while it was read";

/// The figures that need no walk over the objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub live: Counts,
    pub created: Counts,
}

#[derive(Clone, Copy, Debug)]
pub struct Object {
    pub record: u32,
    pub kind: Kind,
    pub serial: u64,
    pub handle: u64,
    pub bytes: u64,
    pub detail: u64,
    pub born: u64,
    pub refs: u32,
    pub kept: u32,
    /// The parent's record.
    pub parent: u32,
    /// The context's slot.
    pub context: u32,
    pub site: u32,
    pub scope: u32,
    pub label: u32,
    pub device: u8,
    pub marks: Marks,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub bytes_at_peak: u64,
    pub objects: u64,
    pub brief: u64,
}

/// An object that the program has let go and the driver has not destroyed.
#[derive(Clone, Copy, Debug)]
pub struct Lingering {
    pub kind: Kind,
    pub serial: u64,
    pub bytes: u64,
    pub site: u32,
    pub device: u8,
    pub released_at: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub kind: Kind,
    pub serial: u64,
    pub bytes: u64,
    pub site: u32,
    pub time: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub misuse: Misuse,
    pub kind: Kind,
    pub first_serial: u64,
    pub count: u64,
    pub created_at: u32,
    pub released_at: u32,
    pub used_at: u32,
}

/// The retains or releases that one site made on the contexts from another.
#[derive(Clone, Copy, Debug)]
pub struct ContextReferences {
    pub created_at: u32,
    pub site: u32,
    pub is_release: bool,
    pub count: u64,
    /// The part of `count` that came only when the context had become idle.
    pub late: u64,
}

#[derive(Clone, Debug)]
pub struct DeviceState {
    pub info: DeviceInfo,
    pub gauge: Gauge,
    pub driver: DriverView,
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
    /// In the order of their records.
    pub objects: Vec<Object>,
    /// Each of these three is indexed by its number, and starts with a row for "unknown".
    pub devices: Vec<DeviceState>,
    pub contexts: Vec<Gauge>,
    /// With the nanoseconds that the driver spent.
    pub sites: Vec<(Gauge, u64)>,
    /// By site, as above.
    pub histories: Vec<SiteHistory>,
    /// See `Ledger::work`.
    pub work: u64,
    pub context_lives: Vec<ContextLife>,
    pub keepers: Vec<Keeper>,
    pub scopes: Vec<crate::Scope>,
    pub spans: Vec<crate::ScopeSpan>,
    pub builds: Vec<crate::BuildStats>,
    pub incidents: Vec<Incident>,
    /// In the order in which they first happened.
    pub references: Vec<ContextReferences>,
    pub lingering: Vec<Lingering>,
    /// Oldest first.
    pub recent: Vec<Allocation>,
    pub timeline: Vec<TimelinePoint>,
    pub counters: BTreeMap<String, i64>,
    pub caveats: Vec<String>,
    /// Details that had to give way. Unlike a caveat, a note leaves the counts exact and the report complete.
    pub notes: Vec<String>,
    pub failures: Failures,
}

impl Record {
    pub(super) fn object(&self, index: u32) -> Option<Object> {
        Some(Object {
            record: index,
            kind: Kind::from_code(self.kind.get())?,
            serial: self.serial.get(),
            handle: self.handle.get(),
            bytes: self.bytes.get(),
            detail: self.detail.get(),
            born: self.born.get(),
            refs: self.refs.get(),
            kept: self.kept.get(),
            parent: self.parent.get(),
            context: self.context.get(),
            site: self.site.get(),
            scope: self.scope.get(),
            label: self.label.get(),
            device: self.device.get(),
            marks: Marks(self.marks.get()),
        })
    }
}

impl Ledger<'_> {
    pub(super) fn records_used(&self) -> u32 {
        self.header.records_used.get().min(self.records.len() as u32)
    }

    pub(super) fn counts(&self, field: impl Fn(&ShardKind) -> &Word) -> Counts {
        let mut counts = Counts::default();
        for shard in self.active_shards() {
            for (&kind, own) in Kind::ALL.iter().zip(&self.shards[shard].kinds) {
                counts[kind] = counts[kind].saturating_add(field(own).get());
            }
        }
        counts
    }

    /// It suits other processes too. Calls in progress may be half counted.
    pub fn stats(&self) -> Stats {
        if !self.has_backlog() {
            return self.entered_stats();
        }
        let copy = || Snapshot { stats: self.entered_stats(), ..Snapshot::default() };
        let is_entered =
            || !self.has_backlog() || self.is_own && self.catch_up(u64::MAX, &mut Patience::default()).is_some();
        self.read(false, copy, || is_entered().then(copy)).stats
    }

    /// Without the backlog.
    fn entered_stats(&self) -> Stats {
        Stats {
            live_bytes: self.live_bytes(TOTAL_GAUGE),
            peak_bytes: self.peaks[TOTAL_GAUGE].get(),
            live: self.counts(|kind| &kind.live),
            created: self.counts(|kind| &kind.created),
        }
    }

    /// When the peak was reached, in microseconds since the ledger started.
    pub fn peak_time(&self) -> u64 {
        self.header.peak_time.get()
    }

    /// One instant of this process's own ledger. Other threads do not wait for it: they use the backlog meanwhile.
    pub fn snapshot(&self) -> Snapshot {
        self.read(
            true,
            || self.entered(),
            || {
                let _all = self.catch_up_to_read(u64::MAX, &mut Patience::default())?;
                Some(self.entered())
            },
        )
    }

    /// For another process's ledger, or after a fault: it does not write, and waits only briefly for a replay.
    pub fn snapshot_unlocked(&self) -> Snapshot {
        self.read(true, || self.entered(), || (!self.has_backlog()).then(|| self.entered()))
    }

    /// Like `snapshot_unlocked`, in little memory.
    pub fn snapshot_without_objects(&self) -> Snapshot {
        self.read(false, || self.entered_totals(), || (!self.has_backlog()).then(|| self.entered_totals()))
    }

    /// Gives what `directly` gives, or else adds the backlog to a `copy`. The two fit together only if no change is
    /// replayed meanwhile, because that change would be in neither.
    fn read(
        &self,
        with_objects: bool,
        copy: impl Fn() -> Snapshot,
        directly: impl Fn() -> Option<Snapshot>,
    ) -> Snapshot {
        let mut attempts = 0;
        loop {
            if let Some(snapshot) = directly() {
                return snapshot;
            }
            attempts += 1;
            let (start, is_last) = (self.backlog_tickets().start, attempts == MOST_ATTEMPTS);
            // Only a backlog keeps other threads from changing the records, and it may have been emptied by now.
            let has_backlog = self.has_backlog();
            let is_steady = || has_backlog && self.backlog_tickets().start == start;
            if is_last || has_backlog && !self.is_replaying() {
                let mut snapshot = copy();
                self.preview_backlog(&mut snapshot, with_objects, || is_last || is_steady());
                let is_steady = is_steady();
                if is_last || is_steady && !snapshot.caveats.iter().any(|caveat| caveat == HALF_REPLAYED) {
                    snapshot.caveats.extend((!is_steady).then(|| UNSTEADY.to_owned()));
                    return snapshot;
                }
            }
            // Another thread is replaying the backlog, and may only need the processor.
            pause();
        }
    }

    /// All but the backlog.
    fn entered(&self) -> Snapshot {
        Snapshot { objects: self.live_objects(), ..self.entered_totals() }
    }

    fn live_objects(&self) -> Vec<Object> {
        let records = (0..self.records_used()).zip(self.records).skip(1);
        records
            .filter(|(_, record)| record.alive.get() != 0)
            .filter_map(|(index, record)| record.object(index))
            .collect()
    }

    /// All but the objects and the backlog.
    fn entered_totals(&self) -> Snapshot {
        let header = self.header;
        let contexts = CONTEXTS.min(header.contexts_used.get() as usize);
        let site = |id: u32| (self.gauge(SITE_GAUGES + id as usize), self.sites.values(id)[SITE_NANOS].get());
        let mut snapshot = Snapshot {
            attachment: self.attachment(),
            unreliable: header.unreliable.get() != 0,
            exited: header.exited.get() != 0,
            process: self.process(),
            stats: self.entered_stats(),
            settled: header.settled.get(),
            peak_time: header.peak_time.get(),
            devices: (0..self.devices_used()).map(|at| self.device_state(at)).collect(),
            contexts: (0..contexts).map(|slot| self.gauge(CONTEXT_GAUGES + slot)).collect(),
            sites: (0..self.sites.ids().end).map(site).collect(),
            histories: (0..self.sites.ids().end).map(|id| self.site_history(id)).collect(),
            work: self.work(),
            context_lives: self.context_lives(),
            scopes: self.scope_rows(),
            notes: self.note_on_forgotten_scopes().into_iter().collect(),
            spans: self.scope_spans(),
            builds: self.builds.ids().map(|id| self.build_row(id)).filter(|build| build.count > 0).collect(),
            lingering: self.lingering(),
            recent: self.recent_allocations(),
            timeline: self.timeline(),
            failures: self.failures(),
            ..Snapshot::default()
        };
        self.tallies.ids().for_each(|id| self.read_tally(id, &mut snapshot));
        let pools = [(&self.sites, "sites"), (&self.modules, "modules"), (&self.builds, "builds")];
        let pools = pools.into_iter().chain([
            (&self.tallies, "events"),
            (&self.texts, "texts"),
            (&self.lasting_labels, "names"),
        ]);
        for (_, what) in pools.filter(|(pool, _)| pool.overflowed()) {
            snapshot.caveats.push(format!("incomplete: there were too many different {what} to keep them all"));
        }
        snapshot
    }

    pub(super) fn gauge(&self, gauge: usize) -> Gauge {
        Gauge {
            live_bytes: self.live_bytes(gauge),
            peak_bytes: self.peaks[gauge].get(),
            bytes_at_peak: self.bytes_at_peak(gauge),
            objects: self.sum(gauge, |cell| cell.objects.get()),
            brief: self.sum(gauge, |cell| cell.brief.get()),
        }
    }

    fn device_state(&self, at: usize) -> DeviceState {
        let slot = &self.devices[at];
        let [used_bytes, process_bytes, other_processes_bytes, context_cost_bytes] =
            slot.measured.each_ref().map(|word| word.get().checked_sub(1));
        DeviceState {
            info: self.parsed(slot.description.get()).unwrap_or_default(),
            gauge: self.gauge(DEVICE_GAUGES + at),
            driver: DriverView { used_bytes, process_bytes, other_processes_bytes, context_cost_bytes },
        }
    }

    fn recent_allocations(&self) -> Vec<Allocation> {
        let mut recent = Vec::new();
        for shard in &self.shards[self.active_shards()] {
            let end = shard.allocations.get();
            for entry in (end.saturating_sub(RECENT as u64)..end).map(|at| &shard.recent[at as usize % RECENT]) {
                recent.extend(Kind::from_code(entry.kind.get() as u8).map(|kind| Allocation {
                    kind,
                    serial: entry.serial.get(),
                    bytes: entry.bytes.get(),
                    site: entry.site.get(),
                    time: entry.time.get(),
                }));
            }
        }
        recent.sort_by_key(|allocation| allocation.time);
        recent.split_off(recent.len().saturating_sub(RECENT))
    }

    fn read_tally(&self, id: u32, into: &mut Snapshot) {
        let word = |at: usize| self.tallies.key_word(id, at) as u32;
        let values = self.tallies.values(id);
        let count = values[0].get();
        match self.tallies.key_word(id, 0) {
            COUNTER => {
                let sum = into.counters.entry(self.texts.text(word(1))).or_default();
                *sum = sum.wrapping_add(count as i64);
            }
            // Two threads that raced to add one key leave an unused twin.
            _ if count == 0 => {}
            CAVEAT => into.caveats.push(self.texts.text(word(1))),
            MISUSE => into.incidents.extend(Kind::from_code(word(2) as u8).map(|kind| Incident {
                misuse: if word(1) == 0 { Misuse::OverRelease } else { Misuse::UseAfterRelease },
                kind,
                first_serial: values[1].get(),
                count,
                created_at: word(3),
                released_at: word(4),
                used_at: word(5),
            })),
            REFERENCE => {
                into.references.push(ContextReferences {
                    created_at: word(1),
                    site: word(2),
                    is_release: word(3) != 0,
                    count,
                    late: values[1].get(),
                });
            }
            KEEPER => into.keepers.push(Keeper { context_site: word(1), site: word(2), count, bytes: values[1].get() }),
            _ => {}
        }
    }
}
