//! Holds the ledger of each process that uses OpenCL under `clmem run`, and makes reports from those ledgers.
//!
//! A ledger is shared memory, and holding it here keeps it alive. So a process gets a report even after SIGKILL.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};

use clmem_os::command::{Message, RunSocket, processes};
use clmem_report::settings::Settings;
use clmem_report::symbols::Symbols;
use clmem_report::{self as report, Ending, MAX_REPORT_BYTES, Report};

use super::traces::Traces;
use crate::ledger_file::LedgerFile;
use crate::output::print_error;

/// Past this many, the ledgers of processes that have gone are turned into reports and closed.
const MAX_OPEN_LEDGERS: usize = 32;

pub struct Collector {
    listener: RunSocket,
    collection: Arc<Mutex<Collection>>,
}

/// Pids here are as this command sees them. In a container, a process itself sees another.
#[derive(Default)]
struct Collection {
    open: Vec<(u32, LedgerFile)>,
    /// The processes whose ledger is private, and whose report has not come yet.
    awaited: Vec<u32>,
    traces: Traces,
    reports: Vec<Report>,
    unreadable: usize,
    symbols: Symbols,
    needs_only_a_summary: bool,
}

impl Collector {
    pub fn start(settings: &Settings) -> io::Result<Collector> {
        let (symbols, needs_only_a_summary) = (Symbols::new(&settings.libraries), settings.needs_only_a_summary());
        let collection = Arc::new(Mutex::new(Collection { symbols, needs_only_a_summary, ..Collection::default() }));
        let shared = Arc::clone(&collection);
        Ok(Collector { listener: RunSocket::start(move |pid, message| receive(&shared, pid, message))?, collection })
    }

    pub fn socket_name(&self) -> &str {
        self.listener.name()
    }

    /// The reports of all that made an OpenCL call, and how many could not be read.
    /// `ending` is how the process `child` ended.
    pub fn finish(mut self, child: u32, ending: Ending) -> (Vec<Report>, usize) {
        self.listener.stop();
        let Ok(mut collection) = self.collection.lock() else { return (Vec::new(), 1) };
        collection.close(|pid| match pid {
            _ if pid == child => Some(ending),
            _ if processes::is_running(pid) => Some(Ending::Running),
            _ => Some(Ending::Gone),
        });
        for pid in &collection.awaited {
            print_error(&format!(
                "clmem: cannot report on process {pid}: it could not share its ledger, and has not run its exit \
                 handlers; raise `ulimit -f` if that is set\n"
            ));
        }
        (std::mem::take(&mut collection.reports), collection.unreadable + collection.awaited.len())
    }
}

fn receive(collection: &Mutex<Collection>, pid: u32, message: Message) {
    let lock = || collection.lock().unwrap_or_else(PoisonError::into_inner);
    match message {
        Message::Ledger(file) => lock().open.push((pid, LedgerFile(file))),
        Message::Trace { spool, file } => lock().traces.add(pid, spool, file),
        Message::PrivateLedger => lock().awaited.push(pid),
        Message::Report(stream) => {
            // A sender can be slow, so the report is read before the lock is taken.
            let Some(report) = read_report(stream) else { return };
            lock().add_report(pid, report);
        }
    }
    let mut collection = lock();
    if collection.open.len() > MAX_OPEN_LEDGERS {
        // The program that `clmem run` started exists until it has been waited for. So its ledger stays open until
        // `finish`, which knows its exit status.
        collection.close(|pid| if processes::exists(pid) { None } else { Some(Ending::Gone) });
    }
}

fn read_report(stream: impl Read) -> Option<Report> {
    let mut json = Vec::new();
    stream.take(MAX_REPORT_BYTES).read_to_end(&mut json).ok()?;
    report::parse(&json).ok()
}

impl Collection {
    fn add_report(&mut self, pid: u32, report: Report) {
        if let Some(at) = self.awaited.iter().position(|&awaited| awaited == pid) {
            self.awaited.remove(at);
        }
        if report.saw_calls {
            self.reports.push(report);
        }
    }

    /// Reports on each ledger for whose pid there is an ending.
    fn close(&mut self, ending_of: impl Fn(u32) -> Option<Ending>) {
        self.traces.finish(&ending_of);
        self.open.retain(|(pid, file)| {
            let Some(ending) = ending_of(*pid) else { return true };
            let summary = self.needs_only_a_summary.then(|| file.clean_summary(ending)).flatten();
            match summary.map_or_else(|| file.report(&mut self.symbols, ending), Ok) {
                Ok(report) if report.saw_calls => self.reports.push(report),
                Ok(_) => {}
                Err(cause) => {
                    self.unreadable += 1;
                    print_error(&format!("clmem: cannot report on one process: {cause}\n"));
                }
            }
            false
        });
    }
}
