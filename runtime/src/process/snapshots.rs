//! Reading the ledger and the symbols inside the host, which may be short of memory.

use std::path::Path;
use std::sync::{Arc, PoisonError};

use clmem_ledger::{Ledger, Snapshot};
use clmem_os::heap::{RESERVE_BYTES, has_room_for};
use clmem_os::thread::Uncancellable;
use clmem_report::symbols::Symbols;
use clmem_report::{Census, Ending, Report, Sites, Suppressions, assemble};

use super::state::Process;
use crate::sync::lock_briefly;

/// These are generous estimates of what a report needs, for reading debug information and for each live object.
const SYMBOL_BYTES: usize = 256 << 20;
const OBJECT_BYTES: usize = 512;
const NO_ROOM: &str = "incomplete: the process has too little memory left to list its objects; try `clmem run`";

impl Process {
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_by(Ledger::snapshot)
    }

    pub(super) fn snapshot_by(&self, copy: impl FnOnce(&Ledger<'static>) -> Snapshot) -> Snapshot {
        self.publish_usage();
        let needed = (self.ledger.stats().live.sum() as usize).saturating_mul(OBJECT_BYTES);
        if needed > RESERVE_BYTES / 4 && !has_room_for(needed) {
            let mut totals = self.ledger.snapshot_without_objects();
            totals.caveats.push(NO_ROOM.to_owned());
            return Snapshot { unreliable: true, ..totals };
        }
        // After a fault a lock may be stuck.
        if self.switches.is_stopped() { self.ledger.snapshot_unlocked() } else { copy(&self.ledger) }
    }

    pub fn with_symbols<T>(&self, work: impl FnOnce(&mut Symbols) -> T) -> T {
        let work = |symbols: &mut Symbols| {
            if let Some(names) = lock_briefly(&self.analysis.cell_names) {
                symbols.cell_names = Arc::clone(&names);
            }
            work(symbols)
        };
        if !has_room_for(SYMBOL_BYTES) {
            return work(&mut Symbols::without_files());
        }
        // Waiting for the lock could hang an exit, so a second thread does without the cache.
        match self.analysis.symbols.try_lock() {
            Ok(mut symbols) => work(&mut symbols),
            Err(_) => work(&mut Symbols::new(&self.settings.libraries)),
        }
    }

    pub(crate) fn full_report(&self, ending: Ending) -> Report {
        let mut report =
            self.with_symbols(|symbols| assemble(&self.ledger, self.snapshot(), symbols, ending, self.seconds()));
        if let Some(Err(fault)) = self.settings.suppress.as_deref().map(|file| suppress(&mut report, file)) {
            // `clmem run` has read the file itself, and may have had it from a pipe.
            match self.settings.has_gates() && !self.sharing.is_supervised {
                true => report.fail_unreadable_gate("suppress", &fault),
                false => clmem_os::stderr::write(&format!("clmem: suppressing nothing: {fault}\n")),
            }
        }
        report.full_stacks = self.settings.full_stacks;
        report
    }

    pub fn name_cell(&self, file: &str, name: &str) {
        let mut names = self.analysis.cell_names.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::make_mut(&mut names).insert(file.to_owned(), name.to_owned());
    }

    /// The one line that names a site. It is kept, because a trace or a log asks for it at every call.
    pub(crate) fn site_summary(&self, site: u32) -> Arc<str> {
        let known = || lock_briefly(&self.analysis.summaries);
        known().and_then(|known| known.get(&site).cloned()).unwrap_or_else(|| {
            let _uncancellable = Uncancellable::begin();
            let sites = self.with_symbols(|symbols| Sites::resolve(&self.ledger, symbols, [site]));
            let summary: Arc<str> = sites.summary(site).into();
            known().map(|mut known| known.insert(site, summary.clone()));
            summary
        })
    }

    /// Everything that is alive now.
    pub fn census(&self) -> Census {
        self.census_of(&self.snapshot())
    }

    pub(super) fn census_of(&self, snapshot: &Snapshot) -> Census {
        self.with_symbols(|symbols| Census::take(&self.ledger, snapshot, symbols, self.seconds()))
    }
}

/// The file is read for each report, so that an edit takes effect in a host that runs for long.
fn suppress(report: &mut Report, file: &Path) -> Result<(), String> {
    // Opening a pipe could hang the host.
    if file.exists() && !file.is_file() {
        return Err("CLMEM_SUPPRESS, which is not a regular file".to_owned());
    }
    Suppressions::load(file).map(|suppressions| suppressions.apply(report))
}
