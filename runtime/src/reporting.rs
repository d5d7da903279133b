//! Reports that are made inside the process, on request and at exit.

use clmem_ledger::{Attachment, Kind, Stats};
use clmem_os::process::{at_exit, replace_exit_status};
use clmem_os::stderr;
use clmem_os::thread::without_io_signals;
use clmem_report::settings::Settings;
use clmem_report::{self as report, Ending, Report};

use crate::boundary::guarded_heavy;
use crate::copies;
use crate::process::{self, FrontEnd, Process};

/// The report as of now.
pub fn report() -> Report {
    let mut report = match process::existing() {
        Some(process) => {
            process.refresh_driver_view();
            process.front_ends().for_each(FrontEnd::before_report);
            process.full_report(Ending::Running)
        }
        None => Report::without_calls(
            Attachment::None,
            report::ProcessInfo { state: "running".to_owned(), ..process::describe() },
        ),
    };
    report.attached = copies::attachment().key().to_owned();
    report
}

/// The library's destructor, which runs only at exit.
pub extern "C" fn on_exit() {
    if !at_exit(after_all_destructors) {
        after_all_destructors(0);
    }
}

/// The report comes last, so that what other exit handlers and destructors release is no leak.
fn after_all_destructors(status: i32) {
    let report = || {
        let process = process::existing()?;
        process.ledger.mark_exited(process.clock.micros());
        if let Some(tracer) = process.tracer {
            process.front_ends().for_each(FrontEnd::before_trace_ends);
            tracer.finish();
        }
        deliver_last_report(process, status & 0xff)
    };
    if let Some(Some(status)) = guarded_heavy(report) {
        replace_exit_status(status);
    }
}

/// Returns the status that a failed gate puts in the place of the program's `status`.
fn deliver_last_report(process: &Process, status: i32) -> Option<u8> {
    let settings = &process.settings;
    // A shell that merely inherited LD_PRELOAD has nothing to say, and must not overwrite a real report.
    let is_wanted = (!settings.quiet || settings.saves_report() || settings.has_gates())
        && process.ledger.attachment() != Attachment::None;
    if is_wanted {
        process.front_ends().for_each(FrontEnd::before_report);
    }
    process.publish_usage();
    // With no live objects and one context, the report may need no symbols.
    let may_name_sites = |stats: Stats| stats.live.sum() > 0 || stats.created[Kind::Context] > 1;
    if process.sharing.is_supervised && may_name_sites(process.ledger.stats()) {
        clmem_os::supervisor::send_exiting();
    }
    let ending = Ending::Exit(status);
    let is_handed_over = process.sharing.hand_over(|| process.full_report(ending));
    if !is_wanted || is_handed_over && !settings.has_own_gates {
        return None;
    }
    // `clmem run` prints and saves the report, which leaves only the lines of failed gates.
    let settings = if is_handed_over { &Settings { quiet: true, report: None, ..settings.clone() } } else { settings };
    let summary = settings.needs_only_a_summary().then(|| {
        report::clean_summary(&process.ledger, process.ledger.snapshot_without_objects(), ending, process.seconds())
    });
    let mut report = summary.flatten().unwrap_or_else(|| process.full_report(ending));
    report.judge(settings);
    stderr::write(&without_io_signals(|| report::deliver(&report, settings, process.sharing.owns_report_name())));
    (status == 0 && report.fails_a_gate()).then_some(report::GATE_STATUS)
}
