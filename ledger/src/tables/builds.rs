//! Program builds. Those with the same source, options and device share one entry of `Ledger::builds`.

use serde::{Deserialize, Serialize};

use super::tallies::Topic;
use crate::data::{BuildStats, Marks, Variation};
use crate::storage::{Ledger, Record};

// The positions of an entry's counters.
const BUILDS: usize = 0;
const FAILURES: usize = 1;
const PENDING: usize = 2;
const NANOS: usize = 3;
const FIRST_NANOS: usize = 4;
const BINARY_BYTES: usize = 5;
const BUILD_SITE: usize = 6;
const FROM_BINARY: usize = 7;
const CONTEXT_SITE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BuildOutcome {
    Built,
    Failed,
    /// The call returned while the driver was still at work.
    Pending,
}

pub struct Build<'a> {
    pub options: &'a str,
    pub outcome: BuildOutcome,
    pub nanos: u64,
    pub site: u32,
}

/// A `Build` that can wait in the journal, because its options are the number of a text.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StoredBuild {
    pub options: u32,
    pub outcome: BuildOutcome,
    pub nanos: u64,
    pub site: u32,
}

/// The different programs from one site that are the same but for some numbers.
#[derive(Clone, Debug)]
pub struct ProgramVariants {
    pub site: u32,
    pub variation: Variation,
    /// Neither of these includes the first program.
    pub count: u64,
    pub nanos: u64,
    /// How many were built while the program still held the first.
    pub beside_first: u64,
}

impl Ledger<'_> {
    pub fn add_variant(&self, site: u32, variation: &Variation, nanos: u64, is_beside_first: bool) {
        let values = self.tally(&[Topic::ProgramVariants as u32, site, self.store_json(variation)].map(u64::from));
        values[0].add_shared(1);
        values[1].add_shared(nanos);
        values[2].add_shared(is_beside_first.into());
    }

    pub(crate) fn variants(&self) -> Vec<ProgramVariants> {
        let row = |([site, variation], [count, nanos, beside_first]): ([u32; 2], [u64; 3])| {
            Some(ProgramVariants { site, variation: self.load_json(variation)?, count, nanos, beside_first })
        };
        self.tallies_of(Topic::ProgramVariants).filter_map(row).collect()
    }

    pub(crate) fn apply_build(&self, record: &Record, build: StoredBuild) {
        let source = record.detail().source_hash().unwrap_or(0);
        let id = self.builds.intern(&[source, u64::from(build.options), u64::from(record.device.get())]);
        record.build.set(id);
        self.note_variety(record.site.get(), id.into());
        let values = self.builds.values(id);
        if values[BUILDS].add_shared(1) == 0 {
            values[FIRST_NANOS].set(build.nanos);
            values[BUILD_SITE].set(u64::from(build.site));
        }
        values[CONTEXT_SITE].set(self.context_record(record.context.get()).site.get().into());
        values[NANOS].add_shared(build.nanos);
        values[FAILURES].add_shared(u64::from(build.outcome == BuildOutcome::Failed));
        values[PENDING].add_shared(u64::from(build.outcome == BuildOutcome::Pending));
        if record.marks().contains(Marks::FROM_BINARY) {
            values[FROM_BINARY].set(1);
            values[BINARY_BYTES].set(u64::from(record.binary_bytes().get()));
        }
    }

    pub(crate) fn apply_binary_bytes(&self, record: &Record, bytes: u64) {
        record.binary_bytes().set(bytes.try_into().unwrap_or(u32::MAX));
        self.builds.values(record.build.get())[BINARY_BYTES].set(bytes);
    }

    pub(crate) fn build_row(&self, id: u32) -> BuildStats {
        let value = |at: usize| self.builds.values(id)[at].get();
        let outcome = match (value(FAILURES), value(PENDING)) {
            (0, 0) => "built",
            (0, _) => "pending",
            _ => "failed",
        };
        BuildStats {
            source_hash: format!("{:016x}", self.builds.key_word(id, 0)),
            options: self.texts.text(self.builds.key_word(id, 1) as u32),
            device: self.builds.key_word(id, 2) as u32,
            from_binary: value(FROM_BINARY) != 0,
            outcome: outcome.to_owned(),
            count: value(BUILDS),
            failures: value(FAILURES),
            seconds: value(NANOS) as f64 / 1e9,
            first_seconds: value(FIRST_NANOS) as f64 / 1e9,
            binary_bytes: Some(value(BINARY_BYTES)).filter(|&bytes| bytes != 0),
            site: value(BUILD_SITE) as u32,
            context_site: value(CONTEXT_SITE) as u32,
        }
    }
}
