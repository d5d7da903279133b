//! Reports made inside the process: on request, after a failed allocation, and at exit.

use std::sync::atomic::Ordering;

use clmem_ledger::live::{Attachment, Snapshot};
use clmem_ledger::report::{self, Ending, Failure, Report};
use clmem_ledger::symbols::Symbols;

use crate::process::{self, Process};
use crate::{attach, linux, managed};

/// The report as of now.
pub fn report() -> Report {
    let mut report = match process::existing() {
        Some(process) => {
            process.refresh_driver_view();
            managed::survey_disk();
            process.report(Ending::Running)
        }
        None => Report::without_calls(
            Attachment::None,
            report::Process { state: "running".to_owned(), ..process::describe() },
        ),
    };
    report.attached = attachment().key().to_owned();
    report
}

/// How calls reach clmem, or will once the program makes one.
pub fn attachment() -> Attachment {
    match process::existing().map(|process| process.ledger.attachment()) {
        None | Some(Attachment::None) if attach::is_interposing() => Attachment::Preload,
        seen => seen.unwrap_or(Attachment::None),
    }
}

/// Runs after every other exit handler and destructor, so that what they release is no leak.
pub(crate) fn at_exit() {
    let Some(process) = process::existing() else { return };
    process.ledger.mark_exited();
    let settings = &process.settings;
    let is_wanted = !settings.quiet || settings.report.is_some();
    if is_wanted && process.ledger.attachment() != Attachment::None {
        managed::survey_disk();
    }
    // A shell that merely inherited LD_PRELOAD has nothing to say, and must not overwrite a real report.
    if is_wanted && !process.is_supervised && process.ledger.attachment() != Attachment::None {
        let report = process.report(Ending::Gone);
        let message = linux::without_io_signals(|| report::deliver(&report, settings, process.report_claim.is_some()));
        linux::write_stderr(&message);
    }
}

impl Process {
    pub(crate) fn snapshot(&self) -> Snapshot {
        // After a fault a lock may be stuck.
        if self.is_stopped() { self.ledger.snapshot_unlocked() } else { self.ledger.snapshot() }
    }

    pub(crate) fn with_symbols<T>(&self, work: impl FnOnce(&mut Symbols) -> T) -> T {
        // Waiting could hang an exit; a second reporter does without the cache.
        match self.symbols.try_lock() {
            Ok(mut symbols) => work(&mut symbols),
            Err(_) => work(&mut Symbols::default()),
        }
    }

    fn report(&self, ending: Ending) -> Report {
        self.with_symbols(|symbols| report::assemble(&self.ledger, self.snapshot(), symbols, ending, self.seconds()))
    }

    /// Prints the post-mortem of the first failure at once: the program may be about to abort.
    pub(crate) fn tell_out_of_memory(&self, failure: impl FnOnce() -> Failure<'static>) {
        if self.told_out_of_memory.swap(true, Ordering::Relaxed) {
            return;
        }
        let failure = failure();
        self.refresh_driver_view();
        let post_mortem =
            self.with_symbols(|symbols| report::post_mortem(&self.ledger, &self.snapshot(), symbols, &failure));
        self.ledger.set_out_of_memory(&post_mortem);
        linux::write_stderr(&format!("clmem: out of memory? {}\n", post_mortem.message));
    }
}
