//! `watch`: what each call of a function leaves behind, judged from a census after every call.
//!
//! The verdict is that of `trend`, with the calls as its clock. What the first call adds is set-up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clmem_ledger::trend::{Rise, Sample, SiteProgress, Staircase, Trend};
use clmem_ledger::{Kind, Ledger, Snapshot};

use super::holdings::{Census, Holding};
use super::outcome::{Checkpoint, HoldingChange, WatchResult, WatchVerdict};
use super::watch_text;
use crate::analysis::Evidence;
use crate::symbols::Symbols;

/// The user has said where each call ends, so two rises are evidence enough.
const LEAST_RISES: u64 = 2;

/// One row of the census over all the calls.
struct RowHistory {
    latest: Holding,
    /// The count, bytes and references before the first call, and after the latest.
    before: [u64; 3],
    now: [u64; 3],
    objects: Staircase,
    references: Staircase,
    /// The count and the bytes when the latest call returned, before the garbage was collected.
    on_return: [u64; 2],
    /// What the collections after the calls have freed in all, apart from that after the first call.
    collected: [u64; 2],
}

pub struct Watch {
    rows: BTreeMap<String, RowHistory>,
    calls: u64,
    /// The figures before the first call, after it, and after the latest call.
    checkpoints: [Checkpoint; 3],
    /// The time of the first call, and of all the others.
    seconds: [f64; 2],
    has_collector: bool,
}

fn amounts(row: &Holding) -> [u64; 3] {
    [row.count, row.bytes, row.references]
}

impl Checkpoint {
    fn of(ledger: &Ledger, snapshot: &Snapshot, census: &Census) -> Checkpoint {
        let allocated = snapshot.histories.iter().map(|history| history.allocated_bytes);
        Checkpoint {
            totals: census.totals.clone(),
            misuses: census.misuses,
            allocated_bytes: allocated.fold(0, u64::wrapping_add),
            launches: ledger.launches(),
        }
    }
}

impl Watch {
    /// `census` is taken from `snapshot`, before the first call.
    pub fn begin(ledger: &Ledger, snapshot: &Snapshot, census: Census) -> Watch {
        let checkpoint = Checkpoint::of(ledger, snapshot, &census);
        let follow = |row: Holding| (row.key.clone(), RowHistory { before: amounts(&row), ..RowHistory::new(row) });
        let rows = census.holdings.into_iter().map(follow).collect();
        let checkpoints = [checkpoint.clone(), checkpoint.clone(), checkpoint];
        Watch { rows, calls: 0, checkpoints, seconds: [0.0; 2], has_collector: false }
    }

    /// `census` is taken when a call has returned, and before the caller collects its garbage.
    pub fn add_return(&mut self, census: Census) {
        self.has_collector = true;
        for row in census.holdings {
            let on_return = [row.count, row.bytes];
            self.history_of(row, self.calls).on_return = on_return;
        }
    }

    /// A row that is new was empty after the `earlier_calls`.
    fn history_of(&mut self, row: Holding, earlier_calls: u64) -> &mut RowHistory {
        self.rows.entry(row.key.clone()).or_insert_with(|| {
            let mut history = RowHistory::new(row);
            if earlier_calls > 0 {
                history.sample(1, self.checkpoints[2].launches);
            }
            history
        })
    }

    /// `census` is taken after a call, which took `seconds`.
    pub fn add_call(&mut self, ledger: &Ledger, snapshot: &Snapshot, census: Census, seconds: f64) {
        self.calls += 1;
        self.seconds[usize::from(self.calls > 1)] += seconds;
        let checkpoint = Checkpoint::of(ledger, snapshot, &census);
        self.rows.values_mut().for_each(|history| history.now = [0; 3]);
        for row in census.holdings {
            let history = self.history_of(row.clone(), self.calls - 1);
            (history.now, history.latest) = (amounts(&row), row);
        }
        for history in self.rows.values_mut() {
            history.sample(self.calls, checkpoint.launches);
            let on_return = std::mem::take(&mut history.on_return);
            if self.calls > 1 {
                history.collected =
                    [0, 1].map(|at| history.collected[at] + on_return[at].saturating_sub(history.now[at]));
            }
        }
        if self.calls == 1 {
            self.checkpoints[1] = checkpoint.clone();
        }
        self.checkpoints[2] = checkpoint;
    }

    /// The answer as JSON. `name` is the function's. The ledger keeps each leak, so that later reports show it too.
    pub fn finish(self, ledger: &Ledger, snapshot: &Snapshot, symbols: &mut Symbols, name: &str) -> String {
        let later_calls = self.calls.saturating_sub(1).max(1) as f64;
        let [before, first, last] = &self.checkpoints;
        let mut outcome = WatchResult {
            calls: self.calls,
            partial: !snapshot.caveats.is_empty(),
            seconds_per_call: self.seconds[1] / later_calls,
            first_call_seconds: self.seconds[0],
            allocated_bytes_per_call: last.allocated_bytes.wrapping_sub(first.allocated_bytes) as f64 / later_calls,
            has_collector: self.has_collector,
            ..WatchResult::default()
        };
        self.rows.into_values().for_each(|history| history.judge(ledger, &mut outcome));
        for rows in
            [&mut outcome.leaks, &mut outcome.cached, &mut outcome.unclear, &mut outcome.setup, &mut outcome.collected]
        {
            // Contexts come first, because they cost most on a GPU.
            rows.sort_by_key(|it| Reverse((it.row.kind == Kind::Context, it.bytes as u64, (it.count * 1e3) as u64)));
        }
        if !outcome.leaks.is_empty() {
            outcome.verdict = WatchVerdict::Leak;
        } else if !outcome.unclear.is_empty() {
            outcome.verdict = WatchVerdict::Unclear;
        } else if !outcome.collected.is_empty() {
            outcome.verdict = WatchVerdict::Cycles;
        } else if before.totals.created == last.totals.created {
            outcome.verdict = WatchVerdict::Unseen;
        }
        let evidence = Evidence::new(ledger, snapshot, symbols, false, self.seconds[0] + self.seconds[1]);
        outcome.message = watch_text::explain(&evidence, &outcome, &self.checkpoints, name);
        serde_json::to_string(&outcome).unwrap_or_default() + "\n"
    }
}

impl RowHistory {
    fn new(latest: Holding) -> RowHistory {
        let (objects, references) = Default::default();
        RowHistory { latest, before: [0; 3], now: [0; 3], objects, references, on_return: [0; 2], collected: [0; 2] }
    }

    fn sample(&mut self, call: u64, launches: u64) {
        let [objects, bytes, references] = self.now;
        let sample = Sample { work: call, launches, created: call, objects, bytes, objects_of_kind: objects };
        self.objects.add(sample);
        self.references.add(Sample { objects: references, bytes: 0, objects_of_kind: references, ..sample });
    }

    fn judge(self, ledger: &Ledger, outcome: &mut WatchResult) {
        let now = SiteProgress { created: outcome.calls, last_active: outcome.calls, work: outcome.calls };
        let trends = [&self.objects, &self.references].map(|staircase| staircase.judge(now, LEAST_RISES));
        let [objects, references] = trends.map(|trend| if let Trend::Rising(rise) = trend { Some(rise) } else { None });
        let calls_since = |rise: Rise| now.work.saturating_sub(rise.from.sample.work).max(1) as f64;
        let per_call = |rise: Option<Rise>, field: fn(&Sample) -> u64| {
            rise.map_or(0.0, |rise| rise.gain(field) as f64 / calls_since(rise))
        };
        let is_kept = self.latest.state == "kept" || ledger.pool_of(self.latest.site_id).is_some_and(|it| it.is_cache);
        if self.collected[0] > 0 {
            let [count, bytes] = self.collected.map(|sum| sum as f64 / outcome.calls.saturating_sub(1).max(1) as f64);
            outcome.collected.push(HoldingChange { row: self.latest.clone(), count, bytes, references: 0.0 });
        }
        if let Some(rise) = objects.filter(|_| self.latest.state == "held" && !is_kept) {
            ledger.add_watched_rise(self.latest.site_id, rise);
        }
        if objects.or(references).is_some() {
            let (count, bytes) = (per_call(objects, |it| it.objects), per_call(objects, |it| it.bytes));
            let change =
                HoldingChange { row: self.latest, count, bytes, references: per_call(references, |it| it.objects) };
            return if is_kept { outcome.cached.push(change) } else { outcome.leaks.push(change) };
        }
        let [count, bytes, references] = [0, 1, 2].map(|at| self.now[at] as f64 - self.before[at] as f64);
        let change = HoldingChange { row: self.latest, count, bytes, references };
        if trends.contains(&Trend::Unclear) && !is_kept {
            outcome.unclear.push(change);
        } else if count > 0.0 {
            outcome.setup.push(change);
        }
    }
}
