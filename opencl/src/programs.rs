//! Making and building programs, their binaries and their kernels.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use opencl_sys::{CL_INVALID_BINARY, CL_PROGRAM_BINARIES, CL_PROGRAM_BINARY_SIZES, CL_SUCCESS};

use crate::driver::{CallError, CallResult, Driver, call, create, invoke, start_of};
use crate::handles::{Context, Device, Kernel, Program};
use crate::queries::Subject;
use crate::references::Owned;

/// Why `link` gave no program that can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkError {
    /// The driver did not begin, perhaps because of the options.
    Refused,
    Failed,
}

impl Driver {
    pub fn program_from_source(self, context: Context, source: &[u8]) -> CallResult<Owned<Program>> {
        // A length of zero would make the driver look for a final NUL, which the slice does not have.
        let source = if source.is_empty() { b"\n" } else { source };
        let (mut start, length) = (source.as_ptr().cast(), source.len());
        create!(self, clCreateProgramWithSource(context.pointer(), 1, &raw mut start, &length))
    }

    pub fn program_from_il(self, context: Context, il: &[u8]) -> CallResult<Owned<Program>> {
        create!(self, clCreateProgramWithIL(context.pointer(), start_of(il), il.len()))
    }

    pub fn program_from_binaries(
        self,
        context: Context,
        devices: &[Device],
        binaries: &[Vec<u8>],
    ) -> CallResult<Owned<Program>> {
        if devices.len() != binaries.len() {
            return Err(CallError { call: "clCreateProgramWithBinary", status: CL_INVALID_BINARY });
        }
        let (lengths, mut starts): (Vec<_>, Vec<_>) = binaries.iter().map(|it| (it.len(), it.as_ptr())).unzip();
        let (context, count, devices) = (context.pointer(), devices.len() as u32, start_of(devices));
        let (lengths, starts) = (lengths.as_ptr(), starts.as_mut_ptr());
        create!(self, clCreateProgramWithBinary(context, count, devices, lengths, starts, null_mut()))
    }

    /// Builds for all of the program's devices if none is given.
    pub fn build(self, program: Program, devices: &[Device], options: Option<&CStr>) -> CallResult {
        let (count, options) = (devices.len() as u32, options.map_or(null(), CStr::as_ptr));
        call!(self, clBuildProgram(program.pointer(), count, start_of(devices), options, None, null_mut()))
    }

    pub fn compile(
        self,
        program: Program,
        devices: &[Device],
        options: &CStr,
        headers: &[(&CStr, Program)],
    ) -> CallResult {
        let (names, headers): (Vec<_>, Vec<_>) = headers.iter().map(|(name, it)| (name.as_ptr(), *it)).unzip();
        let (program, count, devices) = (program.pointer(), devices.len() as u32, start_of(devices));
        let (length, list, names) = (headers.len() as u32, start_of(&headers), start_of(&names));
        call!(self, clCompileProgram(program, count, devices, options.as_ptr(), length, list, names, None, null_mut()))
    }

    pub fn link(
        self,
        context: Context,
        devices: &[Device],
        options: &CStr,
        inputs: &[Program],
    ) -> Result<Owned<Program>, LinkError> {
        let (context, count, devices) = (context.pointer(), devices.len() as u32, start_of(devices));
        let (options, length, list, mut status) = (options.as_ptr(), inputs.len() as u32, start_of(inputs), CL_SUCCESS);
        let made =
            invoke!(self, clLinkProgram(context, count, devices, options, length, list, None, null_mut(), &mut status));
        // A link that fails can still make a program, which has to be released.
        let program = self.own_result("clLinkProgram", made.unwrap_or_default()).map_err(|_| LinkError::Refused)?;
        if status == CL_SUCCESS { Ok(program) } else { Err(LinkError::Failed) }
    }

    /// A binary for each of the program's devices, in the order of `devices_of_program`.
    pub fn binaries(self, program: Program) -> CallResult<Vec<Vec<u8>>> {
        let sizes = self.query_list(Subject::Program(program), CL_PROGRAM_BINARY_SIZES)?;
        let mut all: Vec<_> = sizes.into_iter().map(|size: usize| vec![0_u8; size]).collect();
        let mut starts: Vec<_> = all.iter_mut().map(Vec::as_mut_ptr).collect();
        let (room, starts) = (size_of_val(&starts[..]), starts.as_mut_ptr().cast());
        call!(self, clGetProgramInfo(program.pointer(), CL_PROGRAM_BINARIES, room, starts, null_mut())).map(|()| all)
    }

    pub fn kernel(self, program: Program, name: &CStr) -> CallResult<Owned<Kernel>> {
        create!(self, clCreateKernel(program.pointer(), name.as_ptr()))
    }

    /// All of a program's kernels, of which there are `count`.
    pub fn kernels(self, program: Program, count: usize) -> CallResult<Vec<Owned<Kernel>>> {
        let mut all = vec![Kernel::NULL; count];
        if count > 0 {
            let out = all.as_mut_ptr().cast();
            call!(self, clCreateKernelsInProgram(program.pointer(), count as u32, out, null_mut()))?;
        }
        Ok(all.into_iter().filter_map(Kernel::non_null).map(|kernel| self.adopt(kernel)).collect())
    }
}
