//! Building, compiling and linking.
//!
//! A build's callback may use or release the program at any time, on any thread. A link's callback can even be given the
//! new program before the call returns. So clmem puts a relay in front of the callback.

use std::sync::{Once, OnceLock};
use std::time::Instant;

use clmem_ledger::{Build, BuildOutcome, Creation, Detail, Kind, Marks};
use clmem_os::heap::keep_for_good;
use clmem_runtime::boundary::guarded_heavy;
use clmem_runtime::process::{self, Process};
use opencl_sys::*;

use super::programs::short_hash;
use super::variants::Variants;
use crate::call::Call;
use crate::cl::{BuildRequest, Callback, Driver, Listener, Outcome, Program, Request, Step, Subject};
use crate::muted::is_muted;

pub struct BuildStart {
    /// The program that a link is about to make, unless the relay has it.
    linked: Option<Linked>,
    relay: Option<&'static Relay>,
    time: Instant,
}

struct Relay {
    callback: Callback<Program>,
    driver: Driver,
    /// The driver is asked for this in the callback, which is the only time at which the program is sure to exist.
    outcome: OnceLock<BuildOutcome>,
    linked: Option<Linked>,
}

/// A program that a link is about to make. The callback or the call's return enters it, whichever comes first.
struct Linked {
    process: &'static Process,
    object: Creation,
    entered: Once,
}

impl Linked {
    fn expect(call: Call, step: Step) -> Option<Linked> {
        let Step::Link(context, inputs) = step else { return None };
        let hash_of = |input: &Program| call.ledger().lookup(Kind::Program, input.key())?.detail.source_hash();
        let object = Creation {
            detail: Detail::SourceHash(short_hash(
                inputs.iter().map(|input| hash_of(input).unwrap_or(0).to_le_bytes()),
            )),
            site: call.site(),
            scope: call.process().thread().scope.get(),
            holder: call.holder(),
            ..Creation::new(Kind::Program, Program::NULL.key(), Some(context.any().pair()))
        };
        Some(Linked { process: call.process(), object, entered: Once::new() })
    }

    fn enter(&self, program: Program) {
        // The child of a fork has another ledger.
        if program != Program::NULL && process::existing().is_some_and(|now| std::ptr::eq(now, self.process)) {
            let object = Creation { key: program.key(), ..self.object };
            self.entered.call_once_force(|_| _ = self.process.ledger.create(&object, self.process.moment()));
        }
    }
}

impl Listener<Program> for Relay {
    fn notify(&'static self, program: Program) {
        guarded_heavy(|| {
            self.linked.iter().for_each(|linked| linked.enter(program));
            // PoCL calls back even for a handle that it has refused.
            let known = process::existing().and_then(|process| process.ledger.lookup(Kind::Program, program.key()));
            if known.is_some_and(|known| known.alive) {
                let status = |device| self.driver.number(Subject::Build(program, device), CL_PROGRAM_BUILD_STATUS);
                let has_failed =
                    self.driver.devices_of_program(program).into_iter().any(|on| status(on) == Some(CL_BUILD_ERROR));
                let _ = self.outcome.set(if has_failed { BuildOutcome::Failed } else { BuildOutcome::Built });
            }
        });
        self.callback.call(program);
    }
}

pub fn start(call: Call, build: &BuildRequest, request: &mut dyn Request) -> Box<BuildStart> {
    let linked = Linked::expect(call, build.step);
    if build.callback.function().is_none() {
        return Box::new(BuildStart { linked, relay: None, time: Instant::now() });
    }
    build.step.program().inspect(|program| call.ledger().mark(Kind::Program, program.key(), Marks::MAY_RETURN));
    // The relay is never freed, because nothing says when a driver has called back for the last time.
    let relay = Relay { callback: build.callback, driver: call.driver(), outcome: OnceLock::new(), linked };
    let relay = keep_for_good(Box::new(relay));
    request.replace(build.callback.relayed_to(relay));
    Box::new(BuildStart { linked: None, relay: Some(relay), time: Instant::now() })
}

pub fn finish(call: Call, build: &BuildRequest, started: &BuildStart, outcome: Outcome, variants: &Variants) {
    let nanos = started.time.elapsed().as_nanos() as u64;
    // A link that fails can still return a program, which holds the log and needs a release.
    let Some(program) = build.step.program().or(outcome.made()) else { return };
    started.relay.map_or(&started.linked, |relay| &relay.linked).iter().for_each(|linked| linked.enter(program));
    if is_muted() {
        return;
    }
    let outcome = match (outcome.status, started.relay) {
        (CL_SUCCESS, None) => BuildOutcome::Built,
        // With a callback, success says only that the build has begun.
        (CL_SUCCESS, Some(relay)) => relay.outcome.get().copied().unwrap_or(BuildOutcome::Pending),
        (CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE, _) => BuildOutcome::Failed,
        (CL_INVALID_BUILD_OPTIONS | CL_INVALID_COMPILER_OPTIONS | CL_INVALID_BINARY, _) => BuildOutcome::Failed,
        // An argument was bad, and no build took place.
        _ => return,
    };
    let (options, site) = (&build.options.lossy(), call.site());
    call.ledger().add_build(program.key(), &Build { options, outcome, nanos, site });
    // A callback that has yet to run could free the program while the driver is asked for its source.
    if outcome == BuildOutcome::Built && build.step.program().is_some() {
        variants.note(call, program, options, site, nanos);
    }
}
