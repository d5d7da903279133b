//! Calls that failed for lack of memory. The first may be one that the program recovers from, so the last is kept too.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use clmem_report::{self as report, Failure, OutOfMemory, Sites};

use crate::linux;
use crate::process::Process;

/// Failures are printed as they happen for this many different sites.
const SITES_PRINTED: usize = 3;
/// A program that retries in a loop must not be slowed down. Past this much time, and this share of the run, a failure is
/// recorded without its holders.
const FREE_TIME: Duration = Duration::from_millis(200);
const SHARE_OF_RUN: f64 = 0.02;

#[derive(Default)]
pub struct PostMortems(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each site as it reads, since a compiler may make several stacks of one line, and what it asked for.
    printed: Vec<(String, Option<u64>)>,
    spent: Duration,
}

impl Process {
    /// Prints the post-mortem at once, because the program may be about to abort.
    pub(crate) fn tell_out_of_memory(&self, failure: &Failure) {
        self.ledger.count_failure();
        let _uncancellable = linux::Uncancellable::begin();
        let sites = self.with_symbols(|symbols| Sites::resolve(&self.ledger, symbols, [failure.site]));
        let request = (sites.summary(failure.site).to_owned(), failure.requested_bytes);
        // No thread waits here. Another is recording a failure of the same moment, and NVML is not called under a lock.
        let Ok(mut state) = self.post_mortems.0.try_lock() else { return };
        let is_new = state.printed.len() < SITES_PRINTED && state.printed.iter().all(|(site, _)| *site != request.0);
        let was_printed = is_new || state.printed.contains(&request);
        let is_affordable = state.spent <= FREE_TIME + Duration::from_secs_f64(SHARE_OF_RUN * failure.seconds);
        let is_first = state.printed.is_empty();
        state.printed.extend(is_new.then_some(request));
        drop(state);

        let started = Instant::now();
        let post_mortem = if is_new || is_affordable {
            self.refresh_driver_view();
            self.with_symbols(|symbols| report::post_mortem(&self.ledger, &self.snapshot(), symbols, failure))
        } else {
            self.with_symbols(|symbols| report::brief_post_mortem(&self.ledger, symbols, failure))
        };
        let post_mortem = OutOfMemory { was_printed, ..post_mortem };
        post_mortem.store(&self.ledger, is_first);
        if is_new {
            linux::write_stderr(&format!("clmem: out of memory? {}\n", post_mortem.message));
        } else if let Ok(mut state) = self.post_mortems.0.try_lock() {
            state.spent += started.elapsed();
        }
    }
}
