//! The report's `reuse` section, made from the layer's counters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Misses;
use crate::settings::{REUSE_CONTEXTS, REUSE_PROGRAMS};
use crate::words::{counted, listed, printable, saving};

/// What `--reuse` did for the program. docs/reuse.md describes the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reuse {
    pub contexts: bool,
    pub programs: bool,
    pub contexts_created: u64,
    pub contexts_reused: u64,
    pub contexts_replaced: u64,
    pub contexts_not_shared: Vec<Misses>,
    pub builds_compiled: u64,
    pub builds_from_memory: u64,
    pub builds_from_disk: u64,
    pub builds_done_later: u64,
    pub builds_not_served: Vec<Misses>,
    pub seconds_saved: f64,
}

impl Reuse {
    pub(super) fn from_counters(counters: &BTreeMap<String, i64>) -> Reuse {
        let count = |name: &str| counters.get(name).map_or(0, |&value| value.max(0) as u64);
        let reasons = |start: &str| {
            let row = |name: &String| Some(Misses { reason: name.strip_prefix(start)?.to_owned(), count: count(name) });
            counters.keys().filter_map(row).collect()
        };
        Reuse {
            contexts: count("reuse.on") & u64::from(REUSE_CONTEXTS) != 0,
            programs: count("reuse.on") & u64::from(REUSE_PROGRAMS) != 0,
            contexts_created: count("reuse.contexts.created"),
            contexts_reused: count("reuse.contexts.reused"),
            contexts_replaced: count("reuse.contexts.replaced"),
            contexts_not_shared: reasons("reuse.contexts.normal."),
            builds_compiled: count("reuse.programs.compiled"),
            builds_from_memory: count("reuse.programs.memory"),
            builds_from_disk: count("reuse.programs.disk"),
            builds_done_later: count("reuse.programs.built_later"),
            builds_not_served: reasons("reuse.programs.normal."),
            seconds_saved: count("reuse.saved_ns") as f64 / 1e9,
        }
    }

    /// Nothing unless reuse is on or has done something.
    pub(super) fn lines(&self, run_seconds: f64) -> Vec<String> {
        if *self == Reuse::default() {
            return Vec::new();
        }
        let builds = self.builds_from_memory.saturating_add(self.builds_from_disk);
        let from_disk =
            if self.builds_from_disk > 0 { format!(" ({} from disk)", self.builds_from_disk) } else { String::new() };
        let parts = [
            (self.contexts_reused, counted(self.contexts_reused, "context")),
            (builds, counted(builds, "build") + &from_disk),
        ];
        let parts: Vec<_> = parts.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text).collect();
        let title = if self.contexts || self.programs { "reuse" } else { "reuse (now off)" };
        let mut lines = vec![match parts.is_empty() {
            true => format!("{title}: nothing reused"),
            false => format!("{title}: {} reused, saving {}", listed(&parts), saving(self.seconds_saved, run_seconds)),
        }];
        for (heading, rows) in
            [("contexts not shared", &self.contexts_not_shared), ("built normally", &self.builds_not_served)]
        {
            let reasons: Vec<_> = rows.iter().map(|row| format!("{} {}", row.count, printable(&row.reason))).collect();
            if !reasons.is_empty() {
                lines.push(format!("  {heading}: {}", reasons.join(", ")));
            }
        }
        if self.contexts_replaced > 0 {
            lines
                .push(format!("  {} replaced after a fault on the device", counted(self.contexts_replaced, "context")));
        }
        lines
    }
}
