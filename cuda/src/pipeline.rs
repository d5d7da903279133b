//! The path of a call: trace, account, driver, and back again.
//!
//! clmem's own work runs inside the panic boundary, and the driver is called outside it. So a call is forwarded once, even
//! if a stage panics.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clmem_ledger::Attachment;
use clmem_os::heap::keep_for_good;
use clmem_os::stack::with_room;
use clmem_runtime::boundary::{guarded, guarded_heavy};
use clmem_runtime::process::{self, Process};
use clmem_runtime::sync::StaticRef;

use crate::account::Account;
use crate::api::{CallId, Driver, Operation, Status};
use crate::call::Call;
use crate::trace::{Arguments, Trace};

struct Pipeline {
    process: &'static Process,
    account: Account,
    /// `None` unless an option asks for a trace, a log or NVTX ranges.
    trace: Option<Trace>,
}

static CURRENT: StaticRef<Pipeline> = StaticRef::empty();
static IS_DRIVER_KEPT: AtomicBool = AtomicBool::new(false);
static HAS_STARTED_LATE: AtomicBool = AtomicBool::new(false);
/// The first caveat about a gap, which holds for the child of a fork too.
static GAP: OnceLock<String> = OnceLock::new();

/// The report gets the caveat only if a CUDA call does reach clmem. Until then, it is a report on OpenCL.
pub fn note_late_start() {
    HAS_STARTED_LATE.store(true, Relaxed);
    existing().inspect(|pipeline| pipeline.tell_of_gaps());
}

/// Call it when the program has been given a function that passes clmem by. That may be all that clmem ever sees.
pub fn note_gap(caveat: &str) {
    let _ = GAP.set(caveat.to_owned());
    existing().inspect(|pipeline| pipeline.tell_of_gaps());
    process::get().inspect(|process| process.note_gap(caveat));
}

fn existing() -> Option<&'static Pipeline> {
    CURRENT.get().filter(|pipeline| !pipeline.process.switches.is_stopped())
}

/// Call it inside the panic boundary, when a call of the program's has arrived. `None` if nothing can be counted.
fn attached_process() -> Option<&'static Process> {
    process::get()
        .filter(|process| !process.switches.is_stopped())
        .inspect(|it| it.ledger.saw_call(Attachment::Preload))
}

#[cold]
fn keep_loaded(driver: &Driver) {
    IS_DRIVER_KEPT.store(guarded_heavy(|| driver.keep_loaded()).unwrap_or(true), Relaxed);
}

/// Makes the pipeline at the first call, and again in the child of a fork.
#[cold]
fn start(driver: &Driver) -> Option<&'static Pipeline> {
    guarded_heavy(|| {
        let process = attached_process()?;
        keep_loaded(driver);
        if CURRENT.get().is_some_and(|inherited| inherited.process.switches.is_stopped()) {
            CURRENT.clear();
        }
        let pipeline = Pipeline { process, account: Account::default(), trace: process.tracer.map(Trace::new) };
        CURRENT.set_if_empty(keep_for_good(Box::new(pipeline)));
        CURRENT.get().inspect(|pipeline| pipeline.tell_of_gaps())
    })?
}

/// `forward` calls the driver. Each stage makes its own `operation`, because the compiler would no longer know the kind of one
/// that has lain in memory during a call.
#[inline(always)]
pub fn run(
    id: CallId,
    driver: &'static Driver,
    operation: impl Fn() -> Operation,
    arguments: Arguments,
    forward: impl Fn() -> Status,
) -> Status {
    let Some(pipeline) = existing().or_else(|| start(driver)) else { return forward() };
    let is_frequent = matches!(
        operation(),
        Operation::Allocate(_) | Operation::Free(..) | Operation::FreeInOrder(..) | Operation::Launch(_)
    );
    match &pipeline.trace {
        // Each of these calls gets a copy of its own, from which the compiler drops whatever is for other calls.
        None if is_frequent => pipeline.run_stages(id, driver, None, operation, arguments, forward),
        _ => pipeline.run_shared_stages(id, driver, &operation(), arguments, &forward),
    }
}

impl Pipeline {
    fn tell_of_gaps(&self) {
        if HAS_STARTED_LATE.load(Relaxed) {
            self.process.ledger.add_caveat(
                "partial: CUDA was in use before clmem attached, so earlier objects, and the calls of libraries that were \
                 using it then, are not counted",
            );
        }
        GAP.get().inspect(|caveat| self.process.ledger.add_caveat(caveat));
        if HAS_STARTED_LATE.load(Relaxed) || GAP.get().is_some() {
            self.account.expect_gaps();
        }
    }

    #[inline(never)]
    fn run_shared_stages(
        &self,
        id: CallId,
        driver: &'static Driver,
        operation: &Operation,
        arguments: Arguments,
        forward: &dyn Fn() -> Status,
    ) -> Status {
        if !IS_DRIVER_KEPT.load(Relaxed) {
            keep_loaded(driver);
        }
        self.run_stages(id, driver, self.trace.as_ref(), || *operation, arguments, forward)
    }

    #[inline(always)]
    fn run_stages(
        &self,
        id: CallId,
        driver: &'static Driver,
        trace: Option<&Trace>,
        operation: impl Fn() -> Operation,
        arguments: Arguments,
        forward: impl Fn() -> Status,
    ) -> Status {
        let call = &Call::new(id, driver, self.process, self.account.has_captured.load(Relaxed));
        let traced = trace.and_then(|trace| guarded(|| with_room(|| trace.enter(call, &operation(), arguments)))?);
        let (status, is_refused) = match guarded(
            #[inline(always)]
            || self.account.before(call, &operation()),
        ) {
            Some(Ok(pending)) => {
                let status = forward();
                guarded(
                    #[inline(always)]
                    || self.account.after(call, &operation(), pending, status),
                );
                (status, false)
            }
            Some(Err(status)) => (status, true),
            None => return forward(),
        };
        if let Some((trace, entry)) = trace.zip(traced) {
            guarded(|| with_room(|| trace.leave(call, &operation(), entry, status, is_refused)));
        }
        status
    }
}
