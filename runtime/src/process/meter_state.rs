//! What `meter.rs` keeps.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use clmem_ledger::{Cost, DeviceFacts, Payer};
use once_cell::race::OnceBox;
use smart_default::SmartDefault;

use crate::books::Books;

#[derive(SmartDefault)]
pub(super) struct Meter {
    #[default([const { OnceBox::new() }; _])]
    pub devices: [OnceBox<DeviceMeter>; 1 << u8::BITS],
    /// Some device has given a figure. Until then, frequent calls do nothing for the meter.
    pub is_on: AtomicBool,
    /// Memory has been requested since the last wait, and may have been allocated by a command since.
    pub expects_first_uses: AtomicBool,
    /// The time of the readings, and that of the rare calls.
    pub spent_micros: AtomicU64,
    pub call_micros: AtomicU64,
    /// The sum of the devices' latest figures.
    pub figures: AtomicU64,
    /// The site of the allocation that was last read after, and the live bytes at which to read again.
    pub last_site: AtomicU32,
    pub bytes_due: AtomicU64,
    /// From these live bytes on, the figure is read even if there is no time. Then so it is after the next wait.
    pub bytes_overdue: AtomicU64,
    pub owes_a_reading: AtomicBool,
    /// Hashes of the code that has been launched.
    #[default([const { AtomicU64::new(0) }; _])]
    pub launched: [AtomicU64; 256],
}

#[derive(Default)]
pub(super) struct DeviceMeter {
    pub info: DeviceFacts,
    pub calls: Calls,
    /// Of the kernels in the latest context that were asked about it.
    pub most_private_bytes: AtomicU32,
    /// No thread ever waits for this. One that finds it taken leaves its call unmeasured.
    pub state: Mutex<MeterState>,
}

/// How many measured calls have begun, above how many of those have not ended. One word keeps the two in step.
#[derive(Default)]
pub(super) struct Calls(AtomicU64);

impl Calls {
    const BEGUN: u64 = 1 << 24;

    /// Returns the call's number, and whether no other is in progress.
    pub fn begin(&self) -> (u64, bool) {
        let before = self.0.fetch_add(Calls::BEGUN + 1, SeqCst);
        (before / Calls::BEGUN + 1, before.is_multiple_of(Calls::BEGUN))
    }

    pub fn end(&self) {
        self.0.fetch_sub(1, SeqCst);
    }

    pub fn begun(&self) -> u64 {
        self.0.load(SeqCst) / Calls::BEGUN
    }

    pub fn have_ended(&self) -> bool {
        self.0.load(SeqCst).is_multiple_of(Calls::BEGUN)
    }
}

#[derive(Default)]
pub(super) struct MeterState {
    pub card: Option<nvml_wrapper::Device<'static>>,
    pub books: Books,
    pub memory_version: (u64, u64),
    pub highest: u64,
    pub source: Source,
    /// What the ledger has.
    pub costs: BTreeMap<Payer, Cost>,
    pub run: Option<Run>,
    /// `Calls::begun` at the latest reading, and how long that took.
    pub read_after: u64,
    pub reading_micros: Option<u64>,
}

/// Where a device's figure comes from. NVML does not list a process before its first context, nor in most containers.
#[derive(Clone, Copy, Default)]
pub(super) enum Source {
    #[default]
    Unknown,
    Process,
    /// The whole device's figure, less `others`. Each change with no known cause goes to those, and adds to the `drift`.
    Device {
        others: i64,
        drift: u64,
    },
}

/// Equal calls in a row, of which all but the first share one window.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub payer: Payer,
    pub calls: i64,
    /// No more than this is charged for each: what the first took, or a block.
    pub most_each: i64,
    /// `Calls::begun` at the last of them.
    pub last: u64,
}
