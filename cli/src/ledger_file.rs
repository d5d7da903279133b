//! Another process's ledger, read without its help and without stalling it.

use std::fs::File;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clmem_ledger::Ledger;
use clmem_os::command::files::map_shared_memory;
use clmem_report::symbols::Symbols;
use clmem_report::{self as report, Ending, Report};

pub struct LedgerFile(pub File);

impl LedgerFile {
    pub fn read<T>(&self, work: impl FnOnce(&Ledger) -> T) -> Result<T, String> {
        let mut memory = map_shared_memory(&self.0).map_err(|error| error.to_string())?;
        Ledger::open(&mut memory).map(|ledger| work(&ledger)).map_err(|error| error.to_string())
    }

    /// `until` is when the process ended, or now. It counts only if the process has not run its exit handlers.
    pub fn report(&self, symbols: &mut Symbols, ending: Ending, until: SystemTime) -> Result<Report, String> {
        self.read(|it| report::assemble(it, it.snapshot_unlocked(), symbols, ending, seconds_of(it, until)))
    }

    /// See `clmem_report::clean_summary`.
    pub fn clean_summary(&self, ending: Ending, until: SystemTime) -> Option<Report> {
        self.read(|it| report::clean_summary(it, it.snapshot_without_objects(), ending, seconds_of(it, until))).ok()?
    }

    /// Makes a later report quick.
    pub fn read_symbols(&self, symbols: &mut Symbols) {
        let _ = self.read(|ledger| {
            let snapshot = ledger.snapshot_without_objects();
            (!report::looks_clean(ledger, &snapshot)).then(|| report::read_symbols(ledger, &snapshot, symbols))
        });
    }

    pub fn started(&self) -> Option<SystemTime> {
        let seconds = self.read(|ledger| ledger.process().started_unix_seconds).ok()?;
        UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
    }
}

fn seconds_of(ledger: &Ledger, until: SystemTime) -> f64 {
    let until = until.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    ledger.exit_seconds().unwrap_or((until - ledger.process().started_unix_seconds).max(0.0))
}
