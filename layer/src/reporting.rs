//! Reports made inside the process: on request, and at exit.

use std::path::Path;

use clmem_ledger::Kind;
use clmem_ledger::{Attachment, Snapshot};
use clmem_report::settings::Settings;
use clmem_report::symbols::Symbols;
use clmem_report::{self as report, Ending, Report, Suppressions};

use crate::process::{self, Process};
use crate::{attach, linux, managed};

/// Generous estimates of what a report needs: for reading debug information, and for each live object.
const SYMBOL_BYTES: usize = 256 << 20;
const OBJECT_BYTES: usize = 512;
const NO_ROOM: &str = "incomplete: the process has too little memory left to list its objects; try `clmem run`";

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

/// Everything that is alive now.
pub fn census(process: &Process) -> report::Census {
    let snapshot = process.snapshot();
    process.with_symbols(|symbols| report::Census::take(&process.ledger, &snapshot, symbols, process.seconds()))
}

/// How calls reach clmem, or will once the program makes one.
pub fn attachment() -> Attachment {
    match process::existing().map(|process| process.ledger.attachment()) {
        None | Some(Attachment::None) if attach::is_interposing() => Attachment::Preload,
        seen => seen.unwrap_or(Attachment::None),
    }
}

/// Runs after every other exit handler and destructor, so that what they release is no leak.
/// Returns the status that a failed gate puts in the place of the program's `status`.
pub(crate) fn at_exit(status: i32) -> Option<u8> {
    let process = process::existing()?;
    process.ledger.mark_exited();
    process.tracer.iter().for_each(|tracer| tracer.finish());
    let settings = &process.settings;
    let is_wanted = !settings.quiet || settings.report.is_some() || settings.has_gates();
    if is_wanted && process.ledger.attachment() != Attachment::None {
        managed::survey_disk();
    }
    let ending = Ending::Exit(status);
    let is_handed_over = process.is_supervised
        && (!process.memory.is_private() || linux::send_report_to_supervisor(&process.report(ending)));
    // A shell that merely inherited LD_PRELOAD has nothing to say, and must not overwrite a real report.
    if !is_wanted || is_handed_over || process.ledger.attachment() == Attachment::None {
        return None;
    }
    let mut report = process.clean_summary(ending).unwrap_or_else(|| process.report(ending));
    report.judge(settings);
    let message = linux::without_io_signals(|| report::deliver(&report, settings, process.report_claim.is_some()));
    linux::write_stderr(&message);
    (status == 0 && report.fails_a_gate()).then_some(report::GATE_STATUS)
}

/// The file is read for each report, so that an edit takes effect in a long session.
fn suppress(report: &mut Report, file: &Path) {
    // Opening a pipe could hang the host.
    let loaded = match file.exists() && !file.is_file() {
        true => Err("CLMEM_SUPPRESS is not a regular file".to_owned()),
        false => Suppressions::load(file),
    };
    match loaded {
        Ok(suppressions) => suppressions.apply(report),
        Err(cause) => linux::write_stderr(&format!("clmem: suppressing nothing: {cause}\n")),
    }
}

impl Process {
    pub(crate) fn snapshot(&self) -> Snapshot {
        let live = self.ledger.stats().live;
        let needed = Kind::ALL.iter().map(|&kind| live[kind] as usize).sum::<usize>().saturating_mul(OBJECT_BYTES);
        if needed > linux::RESERVE_BYTES / 4 && !linux::has_room_for(needed) {
            let mut totals = self.ledger.snapshot_without_objects();
            totals.caveats.push(NO_ROOM.to_owned());
            return Snapshot { unreliable: true, ..totals };
        }
        // After a fault a lock may be stuck.
        if self.is_stopped() { self.ledger.snapshot_unlocked() } else { self.ledger.snapshot() }
    }

    pub(crate) fn with_symbols<T>(&self, work: impl FnOnce(&mut Symbols) -> T) -> T {
        if !linux::has_room_for(SYMBOL_BYTES) {
            return work(&mut Symbols::without_files());
        }
        // Waiting could hang an exit; a second reporter does without the cache.
        match self.symbols.try_lock() {
            Ok(mut symbols) => work(&mut symbols),
            Err(_) => work(&mut Symbols::new(&self.settings.libraries)),
        }
    }

    fn report(&self, ending: Ending) -> Report {
        let mut report = self
            .with_symbols(|symbols| report::assemble(&self.ledger, self.snapshot(), symbols, ending, self.seconds()));
        self.settings.suppress.iter().for_each(|file| suppress(&mut report, file));
        report.full_stacks = self.settings.full_stacks;
        report
    }

    /// A clean program's summary names no site, so it need not wait for debug information to be read.
    fn clean_summary(&self, ending: Ending) -> Option<Report> {
        let Settings { report, suppress, max_peak, .. } = &self.settings;
        if report.is_some() || suppress.is_some() || max_peak.is_some() || self.ledger.stats().live.sum() > 0 {
            return None;
        }
        let snapshot = self.snapshot();
        // Contexts from different stacks may be one pile, which only their lines show.
        let may_have_piles = !snapshot.context_lives.is_empty();
        let report = report::assemble(&self.ledger, snapshot, &mut Symbols::without_files(), ending, self.seconds());
        (report.findings.is_empty() && !may_have_piles && !report.explains_peak()).then_some(report)
    }
}
