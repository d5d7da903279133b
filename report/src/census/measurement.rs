//! The peak of one stretch of a program, such as a test or a notebook's cell, and the objects that it left behind.

use std::cmp::Reverse;
use std::collections::HashSet;

use clmem_ledger::{Kind, Ledger, Object, SightingOf, Snapshot, TimelinePoint};
use serde::Serialize;

use super::holdings::{Holding, holdings};
use super::stretch::{end_point, page_of};
use crate::analysis::Evidence;
use crate::explanation::indented;
use crate::sites::Sites;
use crate::sums::{SaturatingSum, add, largest_sums};
use crate::symbols::Symbols;
use crate::words::{bytes, counted, counted_kinds, printable_lines};

const ROWS_SHOWN: usize = 5;
const PEAK_ROWS: usize = 3;
/// Several stacks may read as one line, so more are looked up than are shown.
const PEAK_SITES: usize = 64;

/// What a measurement may do without failing.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub peak_bytes: Option<u64>,
    pub leaks: bool,
}

pub struct Measurement {
    name: String,
    allowance: Allowance,
    start: TimelinePoint,
    /// What was alive at the start. The site is part of it, because a pool moves its blocks from site to site.
    alive: HashSet<Identity>,
    /// The bytes that each site had ever allocated by then.
    allocated: Vec<u64>,
    /// The same two at the start of the pause, if there is one. What a pause adds is counted as there from the start.
    pause: Option<(HashSet<Identity>, Vec<u64>)>,
}

/// Described in clmem.h, at `clmem_measure_end`. Fields are only ever added.
#[derive(Default, Serialize)]
struct MeasurementResult {
    passed: bool,
    seconds: f64,
    peak_bytes: u64,
    left: Vec<Holding>,
    cached: Vec<Holding>,
    /// The first line of the message, without the name.
    summary: String,
    message: String,
    html: String,
}

type Identity = (Kind, u64, u32);

fn identity(object: &Object) -> Identity {
    (object.kind, object.serial, object.site)
}

fn alive_and_allocated(snapshot: &Snapshot) -> (HashSet<Identity>, Vec<u64>) {
    let allocated = snapshot.histories.iter().map(|history| history.allocated_bytes);
    (snapshot.objects.iter().map(identity).collect(), allocated.collect())
}

impl Measurement {
    pub fn begin(name: &str, allowance: Allowance, snapshot: &Snapshot, now: f64) -> Measurement {
        let (alive, allocated) = alive_and_allocated(snapshot);
        Measurement {
            name: name.to_owned(),
            allowance,
            start: end_point(now, snapshot.stats.live_bytes, snapshot.stats.live.context),
            alive,
            allocated,
            pause: None,
        }
    }

    pub fn start_seconds(&self) -> f64 {
        self.start.seconds
    }

    /// Whether it was made in the stretch.
    pub fn is_new(&self, object: &Object) -> bool {
        !self.alive.contains(&identity(object))
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn set_paused(&mut self, is_paused: bool, snapshot: &Snapshot) {
        if is_paused {
            self.pause.get_or_insert_with(|| alive_and_allocated(snapshot));
        } else if let Some((was_alive, had_allocated)) = self.pause.take() {
            let (alive, allocated) = alive_and_allocated(snapshot);
            self.alive.extend(alive.difference(&was_alive));
            self.allocated.resize(self.allocated.len().max(allocated.len()), 0);
            for (site, (sum, now)) in self.allocated.iter_mut().zip(allocated).enumerate() {
                add(sum, now.saturating_sub(had_allocated.get(site).copied().unwrap_or(0)));
            }
        }
    }

    /// The answer as JSON. `peak_bytes` is the most that the stretch's own objects held at once.
    pub fn finish(
        mut self,
        ledger: &Ledger,
        snapshot: &Snapshot,
        symbols: &mut Symbols,
        peak_bytes: u64,
        now: f64,
    ) -> String {
        self.set_paused(false, snapshot);
        let mut outcome =
            MeasurementResult { seconds: now - self.start.seconds, peak_bytes, ..MeasurementResult::default() };
        let new: Vec<&Object> = snapshot.objects.iter().filter(|it| self.is_new(it)).collect();
        let evidence = Evidence::about(ledger, snapshot, symbols, &new, now);
        let has_old_context =
            |object: &Object| evidence.context_of(object).is_none_or(|it| self.alive.contains(&identity(it)));
        let (cached, left): (Vec<&Object>, _) =
            new.iter().partition(|it| is_cached(&evidence, it, has_old_context(it)));
        (outcome.left, outcome.cached) = (holdings(&evidence, left), holdings(&evidence, cached));
        outcome.left.sort_by_key(|row| Reverse((row.state == "held", row.bytes, row.count)));
        outcome.left.iter_mut().for_each(|row| row.find_holder(ledger, SightingOf::Latest));

        let passed_limit = self.allowance.peak_bytes.filter(|&limit| peak_bytes > limit);
        let has_leaked = !self.allowance.leaks && !outcome.left.is_empty();
        outcome.passed = passed_limit.is_none() && !has_leaked;
        outcome.summary = format!("peak {}", bytes(peak_bytes));
        if let Some(limit) = passed_limit {
            outcome.summary += &format!(", which is more than the {} allowed", bytes(limit));
        }
        if !outcome.left.is_empty() {
            outcome.summary += &format!("; left {} behind", inventory(&outcome.left));
        }

        let mut lines = vec![format!("clmem: {}: {}", self.name, outcome.summary)];
        if passed_limit.is_some() || !has_leaked && peak_bytes > outcome.left.iter().map(|it| it.bytes).saturating_sum()
        {
            lines.extend(self.peak_lines(ledger, snapshot, symbols, peak_bytes));
        }
        lines.extend(left_lines(&evidence, &outcome.left, has_leaked));
        if !outcome.cached.is_empty() {
            lines
                .push(format!("  also left by libraries and pools, for their own use: {}", inventory(&outcome.cached)));
        }
        lines.extend(evidence.caveats().iter().map(|caveat| format!("  this answer is {caveat}")));
        outcome.message = printable_lines(&lines);
        let end = end_point(now, snapshot.stats.live_bytes, snapshot.stats.live.context);
        outcome.html = page_of(&lines, self.start, end, snapshot);
        serde_json::to_string(&outcome).unwrap_or_default()
    }

    /// The ledger knows who held what only at the peak of the whole run. So each line is given with a bound: it cannot
    /// have held more than it allocated in the stretch, nor more than its own peak.
    fn peak_lines(&self, ledger: &Ledger, snapshot: &Snapshot, symbols: &mut Symbols, peak: u64) -> Vec<String> {
        let bound = |site: usize| {
            let before = self.allocated.get(site).copied().unwrap_or(0);
            snapshot.histories[site].allocated_bytes.saturating_sub(before).min(snapshot.sites[site].0.peak_bytes)
        };
        let all = (0..snapshot.histories.len().min(snapshot.sites.len())).map(|site| (site as u32, bound(site)));
        let all = all.filter(|&(site, size)| size > 0 && !ledger.pool_of(site).is_some_and(|it| it.is_cache));
        let largest: Vec<_> = largest_sums(all).take(PEAK_SITES).collect();
        let sites = Sites::resolve(ledger, symbols, largest.iter().map(|it| it.0));
        let rows = largest_sums(largest.iter().map(|&(site, size)| (sites.summary(site), size)));
        rows.take(PEAK_ROWS).map(|(site, size)| format!("  up to {} from {site}", bytes(size.min(peak)))).collect()
    }
}

/// Whether an object is one that clmem, a pool or a library keeps for later, and that the user never got to see. A
/// library builds its kernels at their first use, and notes the latest event of each array. That does no harm, unless it
/// keeps a new context alive.
fn is_cached(evidence: &Evidence, object: &Object, has_old_context: bool) -> bool {
    let is_own = evidence.sites.library(object.site).is_some_and(|library| {
        let is_returned = object.kind == Kind::Event && library.known.is_some_and(|known| known.returns_events);
        !library.was_asked_for
            && !is_returned
            && matches!(object.kind, Kind::Program | Kind::Kernel | Kind::Module | Kind::Event)
    });
    let site = evidence.sites.get(object.site);
    let is_pooled = site.is_pools_cache() || site.keeper.is_some_and(|it| it.most_deferred.is_none());
    // A primary context of CUDA's is there to stay, even if this stretch was the first to need it.
    let context_stays = has_old_context || evidence.context_of(object).is_some_and(|it| evidence.belongs_to_api(it));
    object.refs == 0 && object.kept > 0 || evidence.belongs_to_api(object) || context_stays && (is_own || is_pooled)
}

/// `1 context and 2 buffers (8 MiB)`
fn inventory(rows: &[Holding]) -> String {
    let objects = counted_kinds(rows.iter().map(|row| (row.kind, row.count)));
    match rows.iter().map(|row| row.bytes).saturating_sum() {
        0 => objects,
        size => format!("{objects} ({})", bytes(size)),
    }
}

fn left_lines(evidence: &Evidence, left: &[Holding], with_fix: bool) -> Vec<String> {
    let describe = |row: &Holding| {
        let state = if row.state == "pinned" { ", released but pinned," } else { "" };
        let kept_by = row.holder.as_ref().map(|kept| format!("    {}", kept.line()));
        [format!("  left {}{state} from {}", inventory(std::slice::from_ref(row)), row.site)].into_iter().chain(kept_by)
    };
    let mut lines: Vec<_> = left.iter().take(ROWS_SHOWN).flat_map(describe).collect();
    if let more @ 1.. = left.len().saturating_sub(ROWS_SHOWN) {
        lines.push(format!("  and more from {}", counted(more as u64, "other site")));
    }
    // A context or a queue usually stays because something else does.
    let cause = left.iter().find(|row| row.state == "held" && !matches!(row.kind, Kind::Context | Kind::Queue));
    if let Some(row) = cause.or(left.first()).filter(|_| with_fix) {
        lines.push(format!("  fix: {}", row.advice(evidence, row.site_id, row.count)));
        let of_pools = evidence.sites.get(row.site_id).unseen_pool_advice().filter(|_| row.kind == Kind::Buffer);
        lines.extend(of_pools.map(indented));
    }
    lines
}
