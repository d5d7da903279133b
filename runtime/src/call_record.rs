//! One call's way through the tracer. `enter` writes what a crash should leave behind, and `leave` adds the outcome.
//!
//! A front end supplies only what is particular to its API: the arguments, the result, and what was allocated or freed.

use clmem_ledger::Holder;
use clmem_report::spool::OpenCall;

use crate::process::Process;
use crate::trace::{Line, MemoryChanges, Sink, Tracer};

/// A call that has been entered.
pub struct CallRecord {
    process: &'static Process,
    tracer: &'static Tracer,
    /// The line, the call's start, and the place in the spool that holds the line while the call is in progress.
    open: Option<(Line, u64, OpenCall)>,
    has_nvtx_range: bool,
}

impl CallRecord {
    /// There is no record unless there is a tracer, and it can take a call now.
    ///
    /// `nvtx_bytes` gives the payload of the call's NVTX range, if it is to have one. `describe` is called if a trace is
    /// being written, and adds the call's arguments to its line.
    pub fn enter(
        process: &'static Process,
        name: &str,
        by: Holder,
        nvtx_bytes: impl FnOnce() -> Option<u64>,
        describe: impl FnOnce(&Sink, &mut Line),
    ) -> Option<CallRecord> {
        let tracer = process.tracer.filter(|tracer| tracer.admits_call())?;
        let _uncancellable = tracer.hold_cancellation();
        let has_nvtx_range = tracer.has_nvtx && nvtx_bytes().map(|bytes| tracer.push_nvtx_range(name, bytes)).is_some();
        let open = tracer.sink().map(|sink| {
            let mut line = sink.head_of_call(name);
            if by == Holder::Manager {
                line.key("by").word("manager");
            }
            let head = line.0.len();
            describe(sink, &mut line);
            let (start, slot) = sink.enter(&mut line, head);
            (line, start, slot)
        });
        Some(CallRecord { process, tracer, open, has_nvtx_range })
    }

    /// `describe` is called if the call has a line, and adds its results to that. `site` is the call's.
    ///
    /// Returns whether a line was written.
    pub fn leave(
        self,
        status: i32,
        is_refused: bool,
        site: impl FnOnce() -> u32,
        changes: impl FnOnce() -> MemoryChanges,
        describe: impl FnOnce(&Sink, &mut Line),
    ) -> bool {
        let CallRecord { process, tracer, open, has_nvtx_range } = self;
        // If the program has forked within the call, this is the child, and the locks are the parent's.
        if process.switches.is_stopped() {
            return false;
        }
        let open = tracer.sink().zip(open).map(|(sink, open)| (sink, sink.now(), open));
        let (has_line, _uncancellable) = (open.is_some(), tracer.hold_cancellation());
        if has_nvtx_range {
            tracer.pop_nvtx_range();
        }
        let changes = Some(changes()).filter(|changes| !changes.all.is_empty());
        let changes = changes.map(|changes| (changes, process.ledger.total_live_bytes()));
        if let Some((sink, end, (mut line, start, slot))) = open {
            line.key("duration").number(end - start).key("status").number(status);
            if is_refused {
                line.key("refused").raw("true");
            }
            describe(sink, &mut line);
            changes.iter().for_each(|(changes, live_bytes)| changes.write(&mut line, *live_bytes));
            sink.complete(&mut line, Some(slot), end);
        }
        if let Some((log, (changes, live_bytes))) = tracer.log.as_ref().zip(changes) {
            log.tell(&changes, live_bytes, &process.site_summary(site()));
        }
        has_line
    }
}

/// Writes `site`. Native sites are left out, because naming them would mean reading the program's debug information
/// while it runs.
pub fn write_script_site(line: &mut Line, process: &Process, site: impl FnOnce() -> u32) {
    if let Some(site) = process.has_seen_python().then(site).filter(|&site| process.ledger.is_in_script(site)) {
        line.key("site").text(&process.site_summary(site));
    }
}
