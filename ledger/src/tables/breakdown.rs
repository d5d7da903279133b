//! What makes up this process's figure on a device.

use std::collections::BTreeMap;

use super::tallies::Topic;
use crate::data::{Api, Detail, Kind, Marks, Traits};
use crate::storage::Ledger;

macro_rules! causes {
    ($($(#[$doc:meta])* $variant:ident $key:literal,)*) => {
        /// Why a device holds some bytes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Cause { $($(#[$doc])* $variant,)* }

        impl Cause {
            pub const ALL: &[Cause] = &[$(Cause::$variant,)*];

            /// Its name in JSON.
            pub fn key(self) -> &'static str {
                match self { $(Cause::$variant => $key,)* }
            }
        }
    };
}

causes! {
    Requested "requested",
    /// Requested memory that the driver has not allocated yet. These bytes are negative.
    Untouched "untouched",
    Rounding "rounding",
    /// What a stream-ordered pool keeps.
    Pool "pool",
    Context "context",
    Queue "queue",
    Stream "stream",
    Program "program",
    Module "module",
    /// A kernel's first launch.
    Kernel "kernel",
    Graph "graph",
    Limit "limit",
    /// What is left of the figure. It is negative if something has gone unseen.
    Unexplained "unexplained",
}

/// What bytes are charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Payer {
    pub cause: Cause,
    pub site: u32,
    /// The site of the objects with which the memory goes: a program's for its build, and a context's for a launch.
    pub owner: u32,
    /// For a kernel: the number of its name's text, and its private bytes for each work item.
    pub kernel: (u32, u32),
}

impl Payer {
    pub fn new(cause: Cause, site: u32) -> Payer {
        Payer { cause, site, owner: site, kernel: (0, 0) }
    }
}

/// A payer's bytes at three moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// When the process's figure was highest.
    pub at_highest: i64,
    /// At the latest reading, and the most at any. These two are kept only for memory that nothing requested.
    pub latest: i64,
    pub most: i64,
}

/// The memory from one site that is alive on a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub bytes: u64,
    /// The part of `bytes` that no command has used.
    pub untouched_bytes: u64,
    /// How many objects make up the rest.
    pub touched: u64,
    /// What those lack of whole blocks, or for a small one its own size.
    pub slack_bytes: u64,
}

impl Holding {
    /// A driver hands out memory in blocks of at most this size.
    pub const BLOCK_BYTES: u64 = 2 << 20;

    pub fn touched_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.untouched_bytes)
    }
}

impl Ledger<'_> {
    /// By site. `is_lazy` says that the driver allocates OpenCL's memory at its first use. This takes no lock.
    pub fn holdings(&self, device: u8, is_lazy: bool) -> BTreeMap<u32, Holding> {
        let mut holdings = BTreeMap::<u32, Holding>::new();
        for (_, record) in self.live_records().filter(|(_, it)| it.whole_bytes() != 0 && it.device.get() == device) {
            let (bytes, marks, key) = (record.whole_bytes(), record.marks(), record.key());
            if key.is_part() || marks.contains(Marks::HOST) || record.detail() == Detail::Unlimited {
                continue;
            }
            let is_unused = || {
                let traits = record.life(self.round()).traits;
                traits.is_empty() || traits == Traits::WRITTEN && marks.contains(Marks::WITH_CONTENTS)
            };
            let holding = holdings.entry(record.site.get()).or_default();
            holding.bytes = holding.bytes.saturating_add(bytes);
            if is_lazy && key.api == Api::OpenCl && !record.is(Kind::Svm) && is_unused() {
                holding.untouched_bytes = holding.untouched_bytes.saturating_add(bytes);
            } else {
                holding.touched += 1;
                holding.slack_bytes += bytes.min(bytes.wrapping_neg() % Holding::BLOCK_BYTES);
            }
        }
        holdings
    }

    /// While this stays the same, `holdings` changes only by first uses.
    pub fn memory_version(&self, device: u8) -> (u64, u64) {
        let created = self.copy_stats().created;
        let kinds = [Kind::Buffer, Kind::Image, Kind::Pipe, Kind::Svm, Kind::Array];
        (self.device_live_bytes(device), kinds.iter().map(|&kind| created[kind]).fold(0, u64::wrapping_add))
    }

    pub fn set_cost(&self, device: u8, Payer { cause, site, owner, kernel }: Payer, cost: Cost) {
        let key = [Topic::Breakdown as u32, device.into(), cause as u32, site, owner, kernel.0, kernel.1];
        // A tally whose first counter is 0 counts as unused.
        for (word, value) in self.tally(&key.map(u64::from)).iter().zip([1, cost.at_highest, cost.latest, cost.most]) {
            word.set(value.cast_unsigned());
        }
    }

    pub(crate) fn costs(&self, device: usize) -> Vec<(Payer, Cost)> {
        let row = |([on, cause, site, owner, name, private], counters): ([u32; 6], [u64; 4])| {
            let payer = Payer { cause: *Cause::ALL.get(cause as usize)?, site, owner, kernel: (name, private) };
            let [_, at_highest, latest, most] = counters.map(u64::cast_signed);
            (on as usize == device).then_some((payer, Cost { at_highest, latest, most }))
        };
        self.tallies_of(Topic::Breakdown).filter_map(row).collect()
    }

    /// Notes a reading of the process's figure, summed over its devices, for the timeline.
    pub fn note_figure(&self, bytes: u64) {
        self.header.highest_figure.raise_to(bytes);
    }

    pub fn kernel_name(&self, payer: &Payer) -> String {
        self.texts.text(payer.kernel.0)
    }
}
