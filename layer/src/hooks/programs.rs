//! Programs, their builds and their kernels.

use std::ffi::CStr;
use std::time::Instant;

use clmem_ledger::Kind;
use clmem_ledger::live::{Build, BuildOutcome, Creation, Marks};
use opencl_sys::*;

use super::{Call, Hook, handles_made};
use crate::abi::*;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::reuse;

/// What a program is made from.
#[derive(Clone, Copy)]
pub enum Code {
    Source(u32, Pointer, Sizes),
    Binaries(u32, Pointer, Sizes),
    Il(Pointer, usize),
    BuiltIn(Text),
}

impl Code {
    /// # Safety
    /// The driver has accepted these arguments, and they outlive the result.
    pub unsafe fn pieces<'a>(self) -> Vec<&'a [u8]> {
        // SAFETY: the caller's promise. A source string without a length ends with a NUL.
        unsafe {
            match self {
                Code::Source(count, pieces, lengths) | Code::Binaries(count, pieces, lengths) => {
                    let lengths = array(lengths, count as usize);
                    let piece = |(at, &start): (usize, &*const u8)| match lengths.get(at).copied().unwrap_or(0) {
                        0 if matches!(self, Code::Source(..)) && !start.is_null() => {
                            CStr::from_ptr(start.cast()).to_bytes()
                        }
                        length => array(start, length),
                    };
                    array(pieces.cast::<*const u8>(), count as usize).iter().enumerate().map(piece).collect()
                }
                Code::Il(start, length) => vec![array(start.cast(), length)],
                Code::BuiltIn(names) => {
                    names.0.as_ref().map(|start| CStr::from_ptr(start).to_bytes()).into_iter().collect()
                }
            }
        }
    }
}

/// The first 8 bytes of the BLAKE3 hash.
pub(super) fn short_hash(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for piece in pieces {
        hasher.update(piece.as_ref());
    }
    u64::from_be_bytes(hasher.finalize().as_bytes().as_chunks().0[0])
}

pub struct CreateProgram(pub Context, pub Code);

impl Hook<Program> for CreateProgram {
    unsafe fn after(&mut self, call: &Call, program: &mut Program, _: Status) {
        if program.0 == 0 {
            return;
        }
        // SAFETY: the call succeeded.
        let pieces = unsafe { self.1.pieces() };
        let is_binary = matches!(self.1, Code::Binaries(..));
        let marks = if is_binary { Marks::FROM_BINARY } else { Marks::NONE };
        call.record(Creation {
            detail: short_hash(&pieces),
            marks,
            ..Creation::new(Kind::Program, program.0, Some(self.0.typed()))
        });
        if is_binary {
            call.ledger().set_binary_bytes(program.0, pieces.iter().map(|binary| binary.len() as u64).sum());
        }
    }
}

pub struct BuildProgram {
    pub(super) program: Program,
    options: Text,
    has_callback: bool,
    started: Option<Instant>,
}

impl BuildProgram {
    pub fn new(program: Program, options: Text, callback: Pointer) -> Self {
        BuildProgram { program, options, has_callback: !callback.is_null(), started: None }
    }

    /// With a callback, success says only that the build has begun.
    ///
    /// # Safety
    /// The program is live.
    unsafe fn outcome_so_far(&self, call: &Call) -> BuildOutcome {
        // SAFETY: the caller's promise; `state` has the size that is asked for.
        let state_on = |&device: &u64| unsafe {
            let mut state = CL_BUILD_NONE;
            let query = arguments::clGetProgramBuildInfo {
                program: self.program,
                device: Handle(device),
                param_name: CL_PROGRAM_BUILD_STATUS,
                param_value_size: size_of_val(&state),
                param_value: (&raw mut state).cast(),
                param_value_size_ret: std::ptr::null_mut(),
            };
            query.forward(call.driver().route());
            state
        };
        // SAFETY: the caller's promise.
        let devices = unsafe { call.driver() }.handles(CallId::clGetProgramInfo, self.program.0, CL_PROGRAM_DEVICES);
        match devices.iter().map(state_on).collect::<Vec<_>>() {
            states if states.contains(&CL_BUILD_ERROR) => BuildOutcome::Failed,
            states if states.contains(&CL_BUILD_IN_PROGRESS) => BuildOutcome::Pending,
            _ => BuildOutcome::Built,
        }
    }
}

impl Hook<Status> for BuildProgram {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        if self.has_callback {
            call.ledger().mark(Kind::Program, self.program.0, Marks::MAY_RETURN);
        }
        self.started = Some(Instant::now());
        Ok(())
    }

    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        if reuse::is_building_twin() {
            return;
        }
        let nanos = self.started.map_or(0, |started| started.elapsed().as_nanos() as u64);
        // The callback may have released the program.
        let is_held = || call.ledger().lookup(Kind::Program, self.program.0).is_some_and(|program| program.refs > 0);
        let outcome = match status {
            // SAFETY: the program still holds a reference.
            CL_SUCCESS if self.has_callback && is_held() => unsafe { self.outcome_so_far(call) },
            CL_SUCCESS => BuildOutcome::Built,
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

/// The program, the query's name, and the size and place of its answer.
pub struct ProgramQuery(pub Program, pub u32, pub usize, pub Pointer);

impl Hook<Status> for ProgramQuery {
    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        let ProgramQuery(program, name, size, answer) = *self;
        if status != CL_SUCCESS || name != CL_PROGRAM_BINARY_SIZES || answer.is_null() {
            return;
        }
        // SAFETY: the driver accepted the program, and wrote a size for each of its devices.
        let bytes: usize = unsafe {
            let devices =
                call.driver().number::<u32>(CallId::clGetProgramInfo, program.0, CL_PROGRAM_NUM_DEVICES).unwrap_or(0);
            (0..(devices as usize).min(size / size_of::<usize>()))
                .map(|at| answer.cast::<usize>().add(at).read_unaligned())
                .sum()
        };
        call.ledger().set_binary_bytes(program.0, bytes as u64);
    }
}

#[inline(always)]
fn record_kernel(call: &Call, kernel: Kernel, program: Program, name: &str) {
    let detail = u64::from(call.ledger().label(name));
    call.record(Creation { detail, ..Creation::new(Kind::Kernel, kernel.0, Some(program.typed())) });
}

/// # Safety
/// The kernel is live.
unsafe fn kernel_name(call: &Call, kernel: Kernel) -> String {
    // SAFETY: the caller's promise.
    unsafe { call.driver() }.text(CallId::clGetKernelInfo, kernel.0, CL_KERNEL_FUNCTION_NAME)
}

pub struct CreateKernel(pub Program, pub Text);

impl Hook<Kernel> for CreateKernel {
    unsafe fn after(&mut self, call: &Call, kernel: &mut Kernel, _: Status) {
        if kernel.0 != 0 {
            // SAFETY: the driver accepted the name.
            record_kernel(call, *kernel, self.0, &unsafe { self.1.read() });
        }
    }
}

pub struct CreateKernels(pub Program, pub u32, pub Out<Kernel>, pub CountOut);

impl Hook<Status> for CreateKernels {
    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        let CreateKernels(program, room, out, count) = *self;
        if status == CL_SUCCESS {
            // SAFETY: the call succeeded, so these kernels are live.
            unsafe {
                handles_made(room, out, count)
                    .iter()
                    .for_each(|&kernel| record_kernel(call, kernel, program, &kernel_name(call, kernel)))
            }
        }
    }
}

pub struct CloneKernel(pub Kernel);

impl Hook<Kernel> for CloneKernel {
    unsafe fn after(&mut self, call: &Call, clone: &mut Kernel, _: Status) {
        if clone.0 == 0 {
            return;
        }
        // SAFETY: the clone is live.
        let (program, name) = unsafe {
            (
                reuse::program_of(*clone)
                    .or_else(|| call.driver().number::<u64>(CallId::clGetKernelInfo, clone.0, CL_KERNEL_PROGRAM)),
                kernel_name(call, *clone),
            )
        };
        record_kernel(call, *clone, Handle(program.unwrap_or(0)), &name);
        if call.is_checked() {
            call.process.checker.copy_arguments(call, self.0, *clone);
        }
    }
}
