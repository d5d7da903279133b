//! Answers a build from the cache.
//!
//! The host keeps its own program object, which the driver never builds. A hidden *backing program* supplies the kernels
//! and the binaries, and a recording answers the queries. Any other use first has the host's program built for real.

use std::ffi::CStr;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use clmem_ledger::{Kind, Marks};
use clmem_manager::raw::{self, BuildOrigin, ProgramCode};
use clmem_report::settings::REUSE_PROGRAMS;
use foldhash::fast::FixedState;
use opencl_sys::*;

use super::callbacks::Due;
use super::plan::Plan;
use super::recorder::{Recorder, is_nonzero};
use super::recording::Question;
use super::state::Reuse;
use crate::call::Call;
use crate::cl::{BuildRequest, Device, Driver, Program, Reply, Subject};
use crate::objects::CachedProgram;

/// These are parts of the names of extension functions that take a built program, and would get the unbuilt one.
const NEED_A_REAL_BUILD: [&str; 4] = ["GlobalVariable", "DeviceFunctionPointer", "HostPipe", "ProfileData"];
const BUILD_FAILED: &str = "build-failed";

impl Reuse {
    pub(super) fn build(&self, call: Call, program: Program, build: &BuildRequest) -> Option<Plan> {
        if let Some(cached) = self.cached(program) {
            self.count("reuse.programs.normal.rebuild");
            return self.before_another_build(&cached);
        }
        let callback = build.callback;
        let is_valid = program != Program::NULL && build.devices.is_consistent() && callback.is_consistent();
        if !is_valid || !self.process.switches.reuses(REUSE_PROGRAMS) {
            return None;
        }
        if let Err(reason) = self.answer_from_cache(call.driver(), program, build) {
            self.count(&format!("reuse.programs.normal.{reason}"));
            return None;
        }
        let plan = Plan::answer(CL_SUCCESS);
        let call_back = move |_| vec![Due::new(move || callback.call(program))];
        Some(if callback.function().is_some() { plan.then(call_back) } else { plan })
    }

    pub(super) fn compile(&self, program: Program) -> Option<Plan> {
        if self.process.switches.reuses(REUSE_PROGRAMS) {
            self.count("reuse.programs.normal.compile-and-link");
        }
        self.before_another_build(&*self.cached(program)?)
    }

    pub(super) fn link(&self, inputs: &[Program]) -> Option<Plan> {
        let cached = inputs.iter().filter_map(|&input| self.cached(input));
        cached.filter(|cached| cached.kernels() == 0).for_each(|cached| self.build_for_real(&cached));
        None
    }

    /// A program that has kernels cannot be built or compiled (OpenCL 3.0, clBuildProgram).
    fn before_another_build(&self, cached: &CachedProgram) -> Option<Plan> {
        if cached.kernels() > 0 && !self.driver_rebuilds_under_kernels(cached) {
            return Some(Plan::answer(CL_INVALID_OPERATION));
        }
        self.build_for_real(cached);
        None
    }

    /// The program's source or IL, and whether it is IL.
    fn code_of(&self, driver: Driver, program: Program) -> Result<(Vec<u8>, bool), &'static str> {
        let ask = |name| driver.bytes(Subject::Program(program), name).unwrap_or_default();
        let mut source = ask(CL_PROGRAM_SOURCE);
        source.pop_if(|end| *end == 0);
        if !source.is_empty() {
            return Ok((source, false));
        }
        match ask(CL_PROGRAM_IL) {
            il if il.len() <= 1 => Err("no-source"),
            _ if self.specializes.load(SeqCst) => Err("specialization-constant"),
            il => Ok((il, true)),
        }
    }

    /// The program's devices, if this is its first build and covers them all.
    fn devices_of(&self, driver: Driver, program: Program, asked: &[Device]) -> Result<Vec<Device>, &'static str> {
        let devices = driver.devices_of_program(program);
        if devices.is_empty() || !asked.is_empty() && asked != devices {
            return Err("some-devices");
        }
        // The ledger is asked first, because Oclgrind's binary type is uninitialised memory before a build.
        let known = self.process.ledger.lookup(Kind::Program, program.key()).filter(|known| known.alive);
        let is_from_binary = known.map(|known| known.marks.contains(Marks::FROM_BINARY));
        for &device in &devices {
            let ask = |name| driver.bytes(Subject::Build(program, device), name);
            if ask(CL_PROGRAM_BUILD_STATUS).as_deref() != Ok(&CL_BUILD_NONE.to_ne_bytes()) {
                return Err("rebuild");
            } else if is_from_binary.unwrap_or_else(|| is_nonzero(&ask(CL_PROGRAM_BINARY_TYPE))) {
                return Err("no-source");
            } else if driver.is_sub_device(device) {
                return Err("sub-device");
            }
        }
        Ok(devices)
    }

    /// Gives the program a backing program, or returns the reason for a normal build.
    fn answer_from_cache(&self, driver: Driver, program: Program, build: &BuildRequest) -> Result<(), &'static str> {
        if self.needs_real_builds.load(SeqCst) {
            return Err("extension");
        }
        let (code, is_il) = self.code_of(driver, program)?;
        let devices = self.devices_of(driver, program, &build.devices)?;
        let context = driver.context_of(program).ok_or("no-source")?;
        if self.has_direct_callbacks.load(SeqCst) && self.shared.serial_of(context).is_none() {
            return Err("error-callback");
        }
        let options = build.options.get();
        let request = raw::ProgramRequest {
            context,
            input: if is_il { ProgramCode::Il(&code) } else { ProgramCode::Source(&code) },
            options,
            recorder: Some(&Recorder { driver, devices: &devices, options: options.unwrap_or_default(), is_il }),
        };
        let note = |backing: &Arc<_>| self.shared.note_backing_program(context, backing);
        // The program needs the driver's own log of a failure, so a backing program would only double the time.
        let identity = FixedState::default().hash_one((&code, options));
        if self.failed_builds.with(|failed| failed.contains(&identity)) {
            return Err(BUILD_FAILED);
        }
        let (backing, origin) = self.manager()?.backing_program(&request, &devices, note).inspect_err(|&reason| {
            if reason == BUILD_FAILED {
                self.failed_builds.with(|failed| failed.insert(identity));
            }
        })?;
        let held = driver.retain(program).map_err(|_| "no-source")?;
        let (counter, saved) = match origin {
            BuildOrigin::Memory(saved) => ("reuse.programs.memory", saved),
            BuildOrigin::Disk(saved) => ("reuse.programs.disk", saved),
            BuildOrigin::Compiler => ("reuse.programs.compiled", Duration::ZERO),
        };
        self.count(counter);
        self.count_saving(saved);
        let (options, (kernels_made, kernels_released)) = (options.map(CStr::to_owned), Default::default());
        let cached =
            Arc::new(CachedProgram { program: held, backing, devices, options, kernels_made, kernels_released });
        // Another thread's entry is dropped after the lock, because that calls the driver.
        let _rival = self.objects.programs.cached.with(|all| all.insert(program, cached));
        Ok(())
    }

    pub(super) fn release_program(&'static self, program: Program) -> Option<Plan> {
        let cached = self.cached(program)?;
        // A release too many must not take the reference that the kernels rely on.
        let plan = if cached.references() == 0 { Plan::answer(CL_SUCCESS) } else { Plan::forward() };
        Some(plan.then(move |_| {
            self.forget_if_unused(&cached);
            self.due_destructors()
        }))
    }

    pub(super) fn query_program(&self, program: Program, name: u32, reply: Reply) -> Option<Plan> {
        let cached = self.cached(program)?;
        let status = match name {
            CL_PROGRAM_CONTEXT | CL_PROGRAM_NUM_DEVICES | CL_PROGRAM_DEVICES | CL_PROGRAM_SOURCE | CL_PROGRAM_IL => {
                return None;
            }
            CL_PROGRAM_REFERENCE_COUNT => {
                let of_kernels = cached.kernels() as u32 * cached.recording().references_per_kernel();
                Some(reply.give(&(cached.references() + of_kernels).to_ne_bytes()))
            }
            CL_PROGRAM_BINARY_SIZES | CL_PROGRAM_BINARIES => {
                self.manager().ok()?.prepare_binaries(&cached.backing);
                None
            }
            _ => cached.recording().replay(Question(name, 0, ""), reply),
        };
        Some(status.map_or(Plan::forward_with(cached.redirection()), Plan::answer))
    }

    pub(super) fn query_build(&self, program: Program, device: Device, name: u32, reply: Reply) -> Option<Plan> {
        let cached = self.cached(program)?;
        let status =
            cached.place_of(device).and_then(|place| cached.recording().replay(Question(name, place, ""), reply));
        Some(status.map_or(Plan::forward_with(cached.redirection()), Plan::answer))
    }

    /// Once the program has an extension function that needs a real build, every program gets one.
    pub(super) fn look_up(&'static self, name: &str) -> Option<Plan> {
        NEED_A_REAL_BUILD.iter().find(|part| name.contains(*part))?;
        Some(Plan::forward().on_success(|outcome| {
            if outcome.address() != 0 && !self.needs_real_builds.swap(true, SeqCst) {
                let all: Vec<_> = self.objects.programs.cached.with(|all| all.values().cloned().collect());
                all.iter().for_each(|cached| self.build_for_real(cached));
            }
        }))
    }
}
