//! `watch`: what each call of a function leaves behind, judged from a census after every call.
//!
//! The rule is that of `growth`, with the calls as its steps: a function leaks if call after call leaves objects that
//! lie idle and are not given back. What the first call adds is set-up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use clmem_ledger::{Kind, Ledger, Lives, SightingOf, Snapshot};

use super::floor::Floor;
use super::holdings::{Census, Holding};
use super::outcome::{Checkpoint, HoldingChange, WatchResult, WatchVerdict};
use super::watch_text;
use crate::analysis::Evidence;
use crate::analysis::call_piles::LEAST_CALLS;
use crate::analysis::holders::Kept;
use crate::symbols::Symbols;

/// One row of the census over all the calls.
struct RowHistory {
    latest: Holding,
    /// The count, bytes and references before the first call, and after the latest.
    before: [u64; 3],
    now: [u64; 3],
    /// The same three after each call.
    floors: [Floor; 3],
    /// The count and the bytes when the latest call returned, before the garbage was collected.
    on_return: [u64; 2],
    /// What the collections after the calls have freed in all, apart from that after the first call.
    collected: [u64; 2],
}

pub struct Watch {
    rows: BTreeMap<String, RowHistory>,
    calls: u64,
    /// The ledger's round before the first call, and at the end of each.
    start: u64,
    ends: Vec<u64>,
    /// The figures before the first call, after it, and after the latest call.
    checkpoints: [Checkpoint; 3],
    /// The time of the first call, and of all the others.
    seconds: [f64; 2],
    has_collector: bool,
    /// The process's resident bytes when the function last got control, and how far they rose in each later call.
    resident: Option<u64>,
    resident_rises: Vec<i64>,
}

fn amounts(row: &Holding) -> [u64; 3] {
    [row.count, row.bytes, row.references]
}

/// The mean without the largest rise, which is often an allocator's one step.
fn usual_rise(mut rises: Vec<i64>) -> Option<f64> {
    rises.sort_unstable();
    rises.truncate(rises.len().saturating_sub(1).max(1));
    (!rises.is_empty()).then(|| rises.iter().sum::<i64>() as f64 / rises.len() as f64)
}

impl Checkpoint {
    fn of(snapshot: &Snapshot, census: &Census) -> Checkpoint {
        let allocated = snapshot.histories.iter().map(|history| history.allocated_bytes);
        let mut costs = BTreeMap::new();
        for (payer, cost) in snapshot.devices.iter().flat_map(|device| &device.costs) {
            costs.entry(*payer).and_modify(|sum| *sum = cost.latest.saturating_add(*sum)).or_insert(cost.latest);
        }
        Checkpoint {
            costs,
            totals: census.totals.clone(),
            misuses: census.misuses,
            allocated_bytes: allocated.fold(0, u64::wrapping_add),
        }
    }
}

impl Watch {
    /// `census` is taken from `snapshot`, before the first call.
    pub fn begin(ledger: &Ledger, snapshot: &Snapshot, census: Census) -> Watch {
        let checkpoint = Checkpoint::of(snapshot, &census);
        let follow = |row: Holding| (row.key.clone(), RowHistory { before: amounts(&row), ..RowHistory::new(row) });
        let rows = census.holdings.into_iter().map(follow).collect();
        let checkpoints = [checkpoint.clone(), checkpoint.clone(), checkpoint];
        Watch {
            rows,
            calls: 0,
            start: ledger.round(),
            ends: Vec::new(),
            checkpoints,
            seconds: [0.0; 2],
            has_collector: false,
            resident: None,
            resident_rises: Vec::new(),
        }
    }

    /// Call this before a census and `resume` after it, so that the census's own memory is not counted.
    pub fn pause(&mut self, resident: Option<u64>) {
        if let Some((now, before)) = resident.zip(self.resident).filter(|_| self.calls > 0) {
            self.resident_rises.resize(self.calls as usize, 0);
            self.resident_rises[self.calls as usize - 1] += now as i64 - before as i64;
        }
    }

    pub fn resume(&mut self, resident: Option<u64>) {
        self.resident = resident;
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
                history.sample(earlier_calls);
            }
            history
        })
    }

    /// `census` is taken after a call, which took `seconds`.
    pub fn add_call(&mut self, ledger: &Ledger, snapshot: &Snapshot, census: Census, seconds: f64) {
        self.calls += 1;
        self.ends.push(ledger.round());
        self.seconds[usize::from(self.calls > 1)] += seconds;
        let checkpoint = Checkpoint::of(snapshot, &census);
        self.rows.values_mut().for_each(|history| history.now = [0; 3]);
        for row in census.holdings {
            let history = self.history_of(row.clone(), self.calls - 1);
            (history.now, history.latest) = (amounts(&row), row);
        }
        for history in self.rows.values_mut() {
            history.sample(self.calls);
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
            driver_bytes_per_call: (!last.costs.is_empty())
                .then(|| last.costs_since(first).map(|(_, change)| change as f64).sum::<f64>() / later_calls),
            seconds_per_call: self.seconds[1] / later_calls,
            first_call_seconds: self.seconds[0],
            allocated_bytes_per_call: last.allocated_bytes.wrapping_sub(first.allocated_bytes) as f64 / later_calls,
            resident_bytes_per_call: usual_rise(self.resident_rises),
            has_collector: self.has_collector,
            start: self.start,
            ..WatchResult::default()
        };
        self.rows.into_values().for_each(|history| history.judge(ledger, &self.ends, &mut outcome));
        outcome.leaking_calls = outcome.which_calls_leaked.len() as u64;
        for rows in [
            &mut outcome.leaks,
            &mut outcome.leaked_in_all,
            &mut outcome.cached,
            &mut outcome.unclear,
            &mut outcome.setup,
            &mut outcome.collected,
        ] {
            // Contexts come first, because they cost most on a GPU.
            rows.sort_by_key(|it| Reverse((it.row.kind == Kind::Context, it.bytes as u64, (it.count * 1e3) as u64)));
        }
        let kept = [&mut outcome.leaks, &mut outcome.leaked_in_all, &mut outcome.unclear].into_iter().flatten();
        kept.for_each(|it| it.row.find_holder(ledger, SightingOf::Latest));
        for HoldingChange { row, count, .. } in &mut outcome.collected {
            row.holder = Kept::of(ledger, row.sites.iter().copied(), *count as u64, SightingOf::LatestGarbage);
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
        outcome.partial = !evidence.caveats().is_empty();
        outcome.message = watch_text::explain(&evidence, &outcome, &self.checkpoints, name);
        serde_json::to_string(&outcome).unwrap_or_default() + "\n"
    }
}

impl RowHistory {
    fn new(latest: Holding) -> RowHistory {
        RowHistory {
            latest,
            before: [0; 3],
            now: [0; 3],
            floors: Default::default(),
            on_return: [0; 2],
            collected: [0; 2],
        }
    }

    fn sample(&mut self, call: u64) {
        self.floors.iter_mut().zip(self.now).for_each(|(floor, amount)| floor.add(call, amount));
    }

    /// How many calls raised the row's floor and left an object that is still alive, and how many of those left one that
    /// has not been used in the latest of them.
    fn calls_that_left_objects(&self, ends: &[u64]) -> [usize; 2] {
        let call_of = |round: u64| ends.partition_point(|&end| end < round) as u64 + 1;
        let rises: HashSet<u64> = self.floors[0].rises().collect();
        let left = self.latest.lives.iter().map(|it| &it.1).filter(|it| rises.contains(&call_of(it.first_made)));
        let latest = left.clone().map(|it| it.first_made).max().unwrap_or(0);
        // The latest call has had no time to leave its own objects idle.
        let is_idle = |it: &&Lives| it.last_used < latest || call_of(it.first_made) == call_of(latest);
        let calls = |lives: &mut dyn Iterator<Item = &Lives>| {
            lives.map(|it| call_of(it.first_made)).collect::<HashSet<_>>().len()
        };
        [calls(&mut left.clone()), calls(&mut left.filter(is_idle))]
    }

    /// Adds which calls have leaked this row, and how much in all.
    fn add_totals(&self, ends: &[u64], outcome: &mut WatchResult) {
        let mut leaking: BTreeSet<u64> = self.floors.iter().flat_map(Floor::rises).collect();
        let mut base = self.floors.each_ref().map(Floor::lowest);
        // What the first call added is part of the leak if all calls add to it, or if it has lain idle since.
        let is_idle = |(_, it): &(u32, Lives)| it.last_used <= ends[0];
        if leaking.len() + 1 == ends.len() || base[0] > self.before[0] && self.latest.lives.iter().any(is_idle) {
            leaking.insert(1);
            base = self.before;
        }
        let [count, bytes, references] = [0, 1, 2].map(|at| self.now[at].saturating_sub(base[at]) as f64);
        outcome.leaked_in_all.push(HoldingChange { row: self.latest.clone(), count, bytes, references });
        outcome.which_calls_leaked.extend(leaking);
    }

    fn judge(self, ledger: &Ledger, ends: &[u64], outcome: &mut WatchResult) {
        let calls = outcome.calls;
        let is_kept = self.latest.state == "kept" || ledger.pool_of(self.latest.site_id).is_some_and(|it| it.is_cache);
        if self.collected[0] > 0 {
            let [count, bytes] = self.collected.map(|sum| sum as f64 / calls.saturating_sub(1).max(1) as f64);
            outcome.collected.push(HoldingChange { row: self.latest.clone(), count, bytes, references: 0.0 });
        }
        let rising =
            self.floors.each_ref().map(|floor| floor.rises().count() >= LEAST_CALLS && floor.rose_lately(calls));
        let [leaving, idle] = self.calls_that_left_objects(ends);
        // Only its count shows that a context or a cache grows. So it is with a size, and with references to one object.
        let goes_by_count = is_kept || self.latest.kind == Kind::Context || self.latest.state != "held";
        let has_more_objects = self.floors[0].rises().count() >= LEAST_CALLS;
        let is_leak = match has_more_objects {
            true if goes_by_count => rising[0],
            true => idle >= LEAST_CALLS,
            false => rising[1] || rising[2],
        };
        if is_leak {
            if has_more_objects && !goes_by_count {
                self.latest.sites.iter().for_each(|&site| ledger.mark_watched(site));
            }
            let [count, bytes, references] = self.floors.each_ref().map(|floor| floor.gain_for_a_call(calls));
            if !is_kept {
                self.add_totals(ends, outcome);
            }
            let change = HoldingChange {
                row: self.latest,
                count: if has_more_objects { count } else { 0.0 },
                bytes,
                references,
            };
            return if is_kept { outcome.cached.push(change) } else { outcome.leaks.push(change) };
        }
        let [count, bytes, references] = [0, 1, 2].map(|at| self.now[at] as f64 - self.before[at] as f64);
        let is_in_use = leaving >= LEAST_CALLS && rising[0] && !goes_by_count;
        let change = HoldingChange { row: self.latest, count, bytes, references };
        if is_in_use {
            outcome.unclear.push(change);
            outcome.keeps_using = true;
        } else if !is_kept && self.floors.iter().any(|floor| floor.rose_lately(calls)) {
            outcome.unclear.push(change);
        } else if count > 0.0 && change.row.lives.iter().any(|(_, it)| it.first_made >= outcome.start) {
            // An older object comes to a new row when its state changes.
            outcome.setup.push(change);
        }
    }
}
