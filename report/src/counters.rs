//! Fills in the report's `cache`, `pool` and `reuse` sections from the named counters that the ledger keeps.

use std::collections::BTreeMap;

use crate::model::{CacheFigures, Misses, PoolFigures, ReuseFigures};
use crate::settings::{REUSE_BUFFERS, REUSE_CONTEXTS, REUSE_PROGRAMS};

pub struct NamedCounters<'a>(pub &'a BTreeMap<String, i64>);

impl NamedCounters<'_> {
    fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).map(|&value| value.max(0) as u64)
    }

    fn count(&self, name: &str) -> u64 {
        self.get(name).unwrap_or(0)
    }

    /// One row for each counter whose name is `prefix` followed by a reason.
    fn reasons(&self, prefix: &str) -> Vec<Misses> {
        let row =
            |name: &String| Some(Misses { reason: name.strip_prefix(prefix)?.to_owned(), count: self.count(name) });
        self.0.keys().filter_map(row).collect()
    }

    pub fn cache(&self) -> CacheFigures {
        CacheFigures {
            programs: self.count("cache.programs"),
            disk_entries: self.get("cache.disk_entries"),
            disk_bytes: self.get("cache.disk_bytes"),
            memory_hits: self.count("cache.hits.memory"),
            disk_hits: self.count("cache.hits.disk"),
            misses: self.reasons("cache.misses."),
            stores: self.count("cache.stores"),
            store_failures: self.count("cache.store_failures"),
            seconds_saved: self.count("cache.saved_ns") as f64 / 1e9,
        }
    }

    pub fn pool(&self) -> PoolFigures {
        PoolFigures {
            in_use_bytes: self.count("pool.in_use_bytes"),
            pooled_bytes: self.count("pool.pooled_bytes"),
            hits: self.count("pool.hits"),
            misses: self.count("pool.misses"),
            trims: self.count("pool.trims"),
            own_peak_bytes: Some(self.count("reuse.own_peak_bytes")).filter(|&bytes| bytes > 0),
        }
    }

    pub fn reuse(&self) -> ReuseFigures {
        ReuseFigures {
            contexts: self.count("reuse.on") & u64::from(REUSE_CONTEXTS) != 0,
            programs: self.count("reuse.on") & u64::from(REUSE_PROGRAMS) != 0,
            buffers: self.count("reuse.on") & u64::from(REUSE_BUFFERS) != 0,
            buffers_reused: self.count("reuse.buffers.reused"),
            buffers_allocated: self.reasons("reuse.buffers.normal."),
            buffers_not_kept: self.reasons("reuse.buffers.freed."),
            contexts_created: self.count("reuse.contexts.created"),
            contexts_reused: self.count("reuse.contexts.reused"),
            contexts_replaced: self.count("reuse.contexts.replaced"),
            contexts_not_shared: self.reasons("reuse.contexts.normal."),
            builds_compiled: self.count("reuse.programs.compiled"),
            builds_from_memory: self.count("reuse.programs.memory"),
            builds_from_disk: self.count("reuse.programs.disk"),
            builds_done_later: self.count("reuse.programs.built_later"),
            builds_not_served: self.reasons("reuse.programs.normal."),
            seconds_saved: self.count("reuse.saved_ns") as f64 / 1e9,
        }
    }
}
