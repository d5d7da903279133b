//! Building, compiling and linking. Their callback may use or release the program at any time, on any thread, and
//! a link's callback can be given the new program before the call returns.

use std::any::Any;
use std::sync::{Once, OnceLock};
use std::time::Instant;

use clmem_ledger::Kind;
use clmem_ledger::{Build, BuildOutcome, Creation, Marks};
use opencl_sys::*;

use super::programs::short_hash;
use super::{Call, Hook};
use crate::abi::*;
use crate::boundary::sheltered;
use crate::dispatch::{CallId, arguments};
use crate::driver::Driver;
use crate::process::{self, Process};
use crate::reuse;
use crate::routes::Route;

/// Stands between the driver and the program's callback.
struct Relay {
    callback: usize,
    user_data: usize,
    route: &'static Route,
    /// Asked for in the callback, the only time at which the program is sure to exist.
    outcome: OnceLock<BuildOutcome>,
    expected: Option<Expected>,
}

/// A program that a link is about to make. Whichever hears of it first enters it: the callback or the call's return.
struct Expected {
    process: &'static Process,
    object: Creation,
    entered: Once,
}

impl Expected {
    fn enter(&self, handle: u64) {
        // The child of a fork has another ledger.
        if handle != 0 && process::existing().is_some_and(|now| std::ptr::eq(now, self.process)) {
            let object = Creation { handle, ..self.object };
            self.entered.call_once_force(|_| self.process.ledger.create(&object, self.process.moment()));
        }
    }
}

unsafe extern "C-unwind" fn finished(program: Program, relay: &'static Relay) {
    type Callback = unsafe extern "C-unwind" fn(Program, Pointer);
    sheltered(|| {
        relay.expected.iter().for_each(|expected| expected.enter(program.0));
        // PoCL calls back even for a handle that it has refused.
        let known = process::existing().and_then(|process| process.ledger.lookup(Kind::Program, program.0));
        if known.is_some_and(|known| known.alive) {
            // SAFETY: the driver keeps a program for its callback.
            let _ = relay.outcome.set(unsafe { ask_outcome(Driver::beneath(relay.route), program) });
        }
    });
    // SAFETY: these are the callback and the data that the program passed.
    unsafe { std::mem::transmute::<usize, Callback>(relay.callback)(program, relay.user_data as Pointer) }
}

/// # Safety
/// The program is live.
unsafe fn ask_outcome(driver: Driver, program: Program) -> BuildOutcome {
    let has_failed = |&device: &u64| {
        // SAFETY: the caller's promise.
        let status = unsafe { reuse::build_info(driver.route(), program, device, CL_PROGRAM_BUILD_STATUS) };
        status.as_deref() == Ok(&CL_BUILD_ERROR.to_ne_bytes())
    };
    let devices = driver.handles(CallId::clGetProgramInfo, program.0, CL_PROGRAM_DEVICES);
    if devices.iter().any(has_failed) { BuildOutcome::Failed } else { BuildOutcome::Built }
}

pub struct BuildProgram {
    program: Program,
    options: Text,
    callback: Pointer,
    user_data: Pointer,
    relay: Option<&'static Relay>,
    started: Option<Instant>,
}

impl BuildProgram {
    pub fn new(program: Program, options: Text, callback: Pointer, user_data: Pointer) -> Self {
        BuildProgram { program, options, callback, user_data, relay: None, started: None }
    }

    fn begin(&mut self, call: &Call, expected: impl FnOnce() -> Option<Expected>) {
        if !self.callback.is_null() {
            // Never freed: nothing says when a driver has called back for the last time.
            self.relay = Some(crate::linux::keep_for_good(Box::new(Relay {
                callback: self.callback.expose_provenance(),
                user_data: self.user_data.expose_provenance(),
                route: call.route,
                outcome: OnceLock::new(),
                expected: expected(),
            })));
        }
        self.started = Some(Instant::now());
    }
}

impl Hook<Status> for BuildProgram {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        if !self.callback.is_null() {
            call.ledger().mark(Kind::Program, self.program.0, Marks::MAY_RETURN);
        }
        self.begin(call, || None);
        Ok(())
    }

    fn amend(&self, _: &Call, given: &mut dyn Any) {
        let Some(relay) = self.relay else { return };
        let ours = (finished as Pointer, std::ptr::from_ref(relay).cast_mut().cast());
        if let Some(call) = given.downcast_mut::<arguments::clBuildProgram>() {
            (call.callback, call.user_data) = ours;
        } else if let Some(call) = given.downcast_mut::<arguments::clCompileProgram>() {
            (call.callback, call.user_data) = ours;
        } else if let Some(call) = given.downcast_mut::<arguments::clLinkProgram>() {
            (call.callback, call.user_data) = ours;
        }
    }

    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        if reuse::is_building_twin() {
            return;
        }
        let nanos = self.started.map_or(0, |started| started.elapsed().as_nanos() as u64);
        let outcome = match status {
            // With a callback, success says only that the build has begun.
            CL_SUCCESS => {
                self.relay.map_or(BuildOutcome::Built, |relay| *relay.outcome.get().unwrap_or(&BuildOutcome::Pending))
            }
            CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE => BuildOutcome::Failed,
            CL_INVALID_BUILD_OPTIONS | CL_INVALID_COMPILER_OPTIONS | CL_INVALID_BINARY => BuildOutcome::Failed,
            // A bad argument: no build took place.
            _ => return,
        };
        // SAFETY: null or a C string.
        let options = unsafe { self.options.read() };
        call.ledger().add_build(self.program.0, &Build { options: &options, outcome, nanos, site: call.site() });
    }
}

pub struct LinkProgram {
    context: Context,
    count: u32,
    inputs: List<Program>,
    build: BuildProgram,
    hash: u64,
}

impl LinkProgram {
    pub fn new(
        context: Context,
        count: u32,
        inputs: List<Program>,
        options: Text,
        callback: Pointer,
        user_data: Pointer,
    ) -> Self {
        LinkProgram {
            context,
            count,
            inputs,
            build: BuildProgram::new(Handle(0), options, callback, user_data),
            hash: 0,
        }
    }

    fn object(&self, handle: u64) -> Creation {
        Creation { detail: self.hash, ..Creation::new(Kind::Program, handle, Some(self.context.typed())) }
    }
}

impl Hook<Program> for LinkProgram {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        let hash_of = |input: &Program| {
            call.ledger().lookup(Kind::Program, input.0).map_or(0, |known| known.detail).to_le_bytes()
        };
        // SAFETY: the list has `count` entries.
        self.hash = short_hash(unsafe { array(self.inputs.0, self.count as usize) }.iter().map(hash_of));
        let object = self.object(0);
        self.build.begin(call, || {
            let (site, scope, holder) = (call.site(), call.process.thread().scope.get(), call.holder());
            let object = Creation { site, scope, holder, ..object };
            Some(Expected { process: call.process, object, entered: Once::new() })
        });
        Ok(())
    }

    fn amend(&self, call: &Call, arguments: &mut dyn Any) {
        self.build.amend(call, arguments);
    }

    /// A link that failed can still return a program, which holds the log and needs a release.
    unsafe fn after(&mut self, call: &Call, program: &mut Program, status: Status) {
        if program.0 == 0 {
            return;
        }
        match self.build.relay.and_then(|relay| relay.expected.as_ref()) {
            Some(expected) => expected.enter(program.0),
            None => _ = call.record(self.object(program.0)),
        }
        self.build.program = *program;
        // SAFETY: the caller's promise.
        unsafe { self.build.after(call, &mut { status }, status) };
    }
}
