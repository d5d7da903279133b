//! The report's `cache` and `pool` sections, made from the manager's counters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::words::{bytes, counted, saving};

type Counters = BTreeMap<String, i64>;

/// This process's use of the program cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cache {
    /// Programs in memory.
    pub programs: u64,
    /// The whole folder, as of the last report or the exit; null if there was neither.
    pub disk_entries: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub memory_hits: u64,
    pub disk_hits: u64,
    pub misses: Vec<Misses>,
    pub stores: u64,
    pub store_failures: u64,
    pub seconds_saved: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Misses {
    pub reason: String,
    pub count: u64,
}

/// Bytes are those of whole size classes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub in_use_bytes: u64,
    pub pooled_bytes: u64,
    pub hits: u64,
    pub misses: u64,
    pub trims: u64,
}

fn read(counters: &Counters, name: &str) -> Option<u64> {
    counters.get(name).map(|&value| value.max(0) as u64)
}

impl Cache {
    pub(super) fn from_counters(counters: &Counters) -> Cache {
        let count = |name| read(counters, name).unwrap_or(0);
        let miss = |name: &String| {
            let reason = name.strip_prefix("cache.misses.")?.to_owned();
            Some(Misses { reason, count: read(counters, name)? })
        };
        Cache {
            programs: count("cache.programs"),
            disk_entries: read(counters, "cache.disk_entries"),
            disk_bytes: read(counters, "cache.disk_bytes"),
            memory_hits: count("cache.hits.memory"),
            disk_hits: count("cache.hits.disk"),
            misses: counters.keys().filter_map(miss).collect(),
            stores: count("cache.stores"),
            store_failures: count("cache.store_failures"),
            seconds_saved: count("cache.saved_ns") as f64 / 1e9,
        }
    }

    /// Nothing if the cache was not used.
    pub(super) fn lines(&self, run_seconds: f64) -> Vec<String> {
        let hits = self.memory_hits.saturating_add(self.disk_hits);
        if hits == 0 && self.misses.is_empty() {
            return Vec::new();
        }
        let mut line = format!("program cache: {}", counted(hits, "hit"));
        if hits > 0 {
            line += &format!(" ({} from disk), saving {}", self.disk_hits, saving(self.seconds_saved, run_seconds));
        }
        if let (Some(entries), Some(size)) = (self.disk_entries, self.disk_bytes) {
            line += &format!("; {} on disk ({})", counted(entries, "program"), bytes(size));
        }
        let mut lines = vec![line];
        if !self.misses.is_empty() {
            let reasons: Vec<_> = self.misses.iter().map(|miss| format!("{} {}", miss.count, miss.reason)).collect();
            lines.push(format!("  misses: {}", reasons.join(", ")));
        }
        if self.store_failures > 0 {
            let programs = counted(self.store_failures, "program");
            lines.push(format!("  {programs} could not be stored; `clmem cache stats` shows the folder"));
        }
        lines
    }
}

impl Pool {
    pub(super) fn from_counters(counters: &Counters) -> Pool {
        let count = |name| read(counters, name).unwrap_or(0);
        Pool {
            in_use_bytes: count("pool.in_use_bytes"),
            pooled_bytes: count("pool.pooled_bytes"),
            hits: count("pool.hits"),
            misses: count("pool.misses"),
            trims: count("pool.trims"),
        }
    }

    pub(super) fn line(&self) -> Option<String> {
        let requests = self.hits.saturating_add(self.misses);
        let (in_use, pooled) = (bytes(self.in_use_bytes), bytes(self.pooled_bytes));
        let reused = format!("{} of {} reused a buffer", self.hits, counted(requests, "request"));
        (requests > 0).then(|| format!("buffer pool: {in_use} in use, {pooled} pooled; {reused}"))
    }
}
