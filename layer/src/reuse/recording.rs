//! What a program built from source says about itself, which one made from a binary may have forgotten.
//!
//! The recording is the metadata of a cache entry: a `Usage`, what a kernel adds to its program's reference
//! count, and then the answers. It is searched where it lies, so a hit parses nothing.

use std::ffi::CStr;
use std::ptr::null_mut;

use clmem_manager::raw::{self, Usage, Witness};
use opencl_sys::*;

use super::{Reply, from_manager};
use crate::abi::*;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::routes::Route;

/// Not a query of OpenCL's: the name of the kernel at each place of `clCreateKernelsInProgram`.
pub const KERNEL_AT: u32 = 0;

/// Stands for every index past a kernel's last argument.
pub const NO_SUCH_ARGUMENT: u32 = u32::MAX;

const OF_PROGRAM: [u32; 4] = [
    CL_PROGRAM_NUM_KERNELS,
    CL_PROGRAM_KERNEL_NAMES,
    CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT,
    CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT,
];
const OF_BUILD: [u32; 5] = [
    CL_PROGRAM_BUILD_STATUS,
    CL_PROGRAM_BUILD_OPTIONS,
    CL_PROGRAM_BUILD_LOG,
    CL_PROGRAM_BINARY_TYPE,
    CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE,
];
/// Those that do not depend on the arguments that are set.
const OF_WORK_GROUP: [u32; 3] =
    [CL_KERNEL_COMPILE_WORK_GROUP_SIZE, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, CL_KERNEL_PRIVATE_MEM_SIZE];
const OF_ARGUMENT: [u32; 5] = [
    CL_KERNEL_ARG_ADDRESS_QUALIFIER,
    CL_KERNEL_ARG_ACCESS_QUALIFIER,
    CL_KERNEL_ARG_TYPE_NAME,
    CL_KERNEL_ARG_TYPE_QUALIFIER,
    CL_KERNEL_ARG_NAME,
];

/// A query's name, the place of its device or argument, and its kernel's name if it has one.
#[derive(Clone, Copy, PartialEq)]
pub struct Question<'a>(pub u32, pub u32, pub &'a str);

#[derive(Clone, Copy)]
pub struct Recording<'a>(pub &'a [u8]);

impl<'a> Recording<'a> {
    pub fn references_per_kernel(self) -> u32 {
        self.0.get(1).map_or(0, |&count| count.into())
    }

    pub fn may_have_variables(self) -> bool {
        self.0.first() == Some(&b'P')
    }

    /// Each answer is five words (query, place, status and two lengths), the kernel's name and the value.
    pub fn find(self, wanted: Question) -> Option<(Status, &'a [u8])> {
        let mut rest = self.0.get(2..)?;
        loop {
            let (words, after) = rest.split_first_chunk::<20>()?;
            let [query, place, status, name, value] =
                std::array::from_fn(|at| u32::from_le_bytes(words.as_chunks().0[at]));
            let (name, after) = after.split_at_checked(name as usize)?;
            let (value, after) = after.split_at_checked(value as usize)?;
            if (query, place, name) == (wanted.0, wanted.1, wanted.2.as_bytes()) {
                return Some((status as Status, value));
            }
            rest = after;
        }
    }

    /// `None` if the question was not recorded.
    ///
    /// # Safety
    /// As for `Reply::give`.
    pub(super) unsafe fn replay(self, question: Question, reply: Reply) -> Option<Status> {
        match self.find(question)? {
            // SAFETY: the caller's promise.
            (CL_SUCCESS, value) => Some(unsafe { reply.give(value) }),
            (failure, _) => Some(failure),
        }
    }
}

type Answer = Result<Vec<u8>, Status>;

/// `query` takes the room, the value and the place for its size.
fn ask(query: impl Fn(usize, Pointer, Pointer) -> Status) -> Answer {
    let check = |status| if status == CL_SUCCESS { Ok(()) } else { Err(status) };
    let mut size = 0_usize;
    check(query(0, null_mut(), (&raw mut size).cast()))?;
    let mut value = vec![0_u8; size];
    if size > 0 {
        check(query(size, value.as_mut_ptr().cast(), null_mut()))?;
    }
    Ok(value)
}

/// Asks one `clGet*Info` call, given the arguments that come before the room and the value.
macro_rules! ask {
    ($route:expr, $call:ident { $($name:ident $(: $value:expr)?),* }) => {
        ask(|param_value_size, param_value, param_value_size_ret| {
            let call = arguments::$call { $($name $(: $value)?,)* param_value_size, param_value, param_value_size_ret };
            // SAFETY: the handles are live, and `ask` passes a value with its room.
            unsafe { call.forward($route) }
        })
    };
}

/// # Safety
/// The program is live.
pub unsafe fn program_info(route: &'static Route, program: Program, param_name: u32) -> Answer {
    ask!(route, clGetProgramInfo { program, param_name })
}

/// # Safety
/// The program is live, and has this device.
pub unsafe fn build_info(route: &'static Route, program: Program, device: u64, param_name: u32) -> Answer {
    ask!(route, clGetProgramBuildInfo { program, device: Handle(device), param_name })
}

pub fn is_nonzero(answer: &Answer) -> bool {
    answer.as_ref().is_ok_and(|value| value.iter().any(|&byte| byte != 0))
}

fn write(tape: &mut Vec<u8>, Question(query, place, kernel): Question, answer: &Answer) {
    let (status, value) = answer.as_ref().map_or_else(|&status| (status, &[][..]), |value| (CL_SUCCESS, value));
    let words = [query, place, status as u32, kernel.len() as u32, value.len() as u32];
    tape.extend(words.iter().flat_map(|word| word.to_le_bytes()).chain(kernel.bytes()));
    tape.extend_from_slice(value);
}

fn position(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len().max(1)).position(|window| window == part)
}

/// True for PTX that declares nothing in global memory. After `.ptr`, the word only describes a parameter.
fn is_plain_ptx(binary: &[u8]) -> bool {
    let words: Vec<_> = binary
        .split(|byte| byte.is_ascii_whitespace() || b"{};".contains(byte))
        .filter(|word| !word.is_empty())
        .collect();
    let declares = |pair: &[&[u8]]| pair[1].starts_with(b".global") && pair[0] != b".ptr";
    words.contains(&&b".target"[..]) && !words.windows(2).any(declares)
}

/// The language standards among the options, such as `CL2.0`.
fn standards(options: &CStr) -> impl Iterator<Item = &[u8]> {
    options.to_bytes().split(u8::is_ascii_whitespace).filter_map(|option| option.strip_prefix(b"-cl-std="))
}

/// Whether the options choose a language that has program-scope variables.
pub fn allows_variables(options: &CStr) -> bool {
    standards(options).any(|standard| !standard.starts_with(b"CL1"))
}

/// Records a twin that has just been built from source.
pub struct Recorder<'a> {
    pub route: &'static Route,
    pub devices: &'a [u64],
    pub options: &'a CStr,
    pub is_il: bool,
}

impl Recorder<'_> {
    /// A driver may not count every program-scope variable, so a language that can have them is enough for doubt.
    fn may_have_variables(&self) -> bool {
        self.is_il || allows_variables(self.options)
    }

    /// A device that claims to have no such variables counts none, and its compiler may still take them: they are
    /// optional only in OpenCL C 3.0.
    fn hides_variables(&self) -> bool {
        // SAFETY: the twin keeps its devices alive.
        let driver = unsafe { Driver::beneath(self.route) };
        let most =
            |&device: &u64| driver.number::<u64>(CallId::clGetDeviceInfo, device, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE);
        standards(self.options).any(|standard| !standard.starts_with(b"CL1") && !standard.starts_with(b"CL3"))
            && self.devices.iter().any(|device| most(device).unwrap_or(0) == 0)
    }

    /// NVIDIA's compiler takes program-scope variables in every standard, and the driver counts none. Its binary
    /// is PTX, which declares them.
    ///
    /// # Safety
    /// The program is live.
    unsafe fn has_variables_in_ptx(&self, program: Program) -> bool {
        // SAFETY: the caller's promise. Each binary has room for the size that the driver gave.
        unsafe {
            let driver = Driver::beneath(self.route);
            let is_nvidia = |&device: &u64| driver.platform_text(Handle(device), CL_PLATFORM_NAME).contains("NVIDIA");
            if !self.devices.iter().any(is_nvidia) {
                return false;
            }
            let sizes = driver.handles(CallId::clGetProgramInfo, program.0, CL_PROGRAM_BINARY_SIZES);
            let mut binaries: Vec<_> = sizes.iter().map(|&size| vec![0_u8; size as usize]).collect();
            let mut starts: Vec<_> = binaries.iter_mut().map(Vec::as_mut_ptr).collect();
            let query = arguments::clGetProgramInfo {
                program,
                param_name: CL_PROGRAM_BINARIES,
                param_value_size: size_of_val(&starts[..]),
                param_value: starts.as_mut_ptr().cast(),
                param_value_size_ret: null_mut(),
            };
            query.forward(self.route) != CL_SUCCESS
                || binaries.is_empty()
                || !binaries.iter().all(|binary| is_plain_ptx(binary))
        }
    }

    /// Takes out what the manager added to the program's options.
    fn unsalted(&self, mut text: Vec<u8>, built_with: &CStr) -> Vec<u8> {
        let added = built_with.to_bytes().get(self.options.count_bytes()..).unwrap_or_default();
        for salt in [added, added.trim_ascii()] {
            while let Some(start) = position(&text, salt) {
                text.drain(start..start + salt.len());
            }
        }
        text
    }

    /// Returns what each kernel added to the program's reference count, or `None` if they could not be made.
    ///
    /// # Safety
    /// The program is live.
    unsafe fn record_kernels(&self, program: Program, tape: &mut Vec<u8>) -> Option<u8> {
        // SAFETY: the caller's promise. The list has room for `count` kernels, which are released after use.
        unsafe {
            let (route, driver) = (self.route, Driver::beneath(self.route));
            let references = || driver.number::<u32>(CallId::clGetProgramInfo, program.0, CL_PROGRAM_REFERENCE_COUNT);
            let count = driver.number::<u64>(CallId::clGetProgramInfo, program.0, CL_PROGRAM_NUM_KERNELS)?;
            let (mut kernels, before) = (vec![Handle(0); count as usize], references()?);
            let create = arguments::clCreateKernelsInProgram {
                program,
                num_kernels: count as u32,
                kernels: Out(kernels.as_mut_ptr()),
                num_kernels_ret: CountOut(null_mut()),
            };
            (count == 0 || create.forward(route) == CL_SUCCESS).then_some(())?;
            let added = references().unwrap_or(0).saturating_sub(before).checked_div(count).unwrap_or(0);
            for (place, &kernel) in (0..).zip(&kernels) {
                self.record_kernel(kernel, place, tape);
                arguments::clReleaseKernel { kernel }.forward(route);
            }
            Some(added as u8)
        }
    }

    /// # Safety
    /// The kernel is live.
    unsafe fn record_kernel(&self, kernel: Kernel, place: u32, tape: &mut Vec<u8>) {
        // SAFETY: the caller's promise.
        let driver = unsafe { Driver::beneath(self.route) };
        let name = driver.text(CallId::clGetKernelInfo, kernel.0, CL_KERNEL_FUNCTION_NAME);
        write(tape, Question(KERNEL_AT, place, ""), &Ok(name.clone().into_bytes()));
        let attributes = ask!(self.route, clGetKernelInfo { kernel, param_name: CL_KERNEL_ATTRIBUTES });
        write(tape, Question(CL_KERNEL_ATTRIBUTES, 0, &name), &attributes);
        for (place, &device) in (0..).zip(self.devices) {
            for param_name in OF_WORK_GROUP {
                let answer = ask!(self.route, clGetKernelWorkGroupInfo { kernel, device: Handle(device), param_name });
                write(tape, Question(param_name, place, &name), &answer);
            }
        }
        let count = driver.number::<u32>(CallId::clGetKernelInfo, kernel.0, CL_KERNEL_NUM_ARGS).unwrap_or(0);
        for arg_index in 0..=count as u32 {
            let place = if u64::from(arg_index) == count { NO_SUCH_ARGUMENT } else { arg_index };
            for param_name in OF_ARGUMENT {
                let answer = ask!(self.route, clGetKernelArgInfo { kernel, arg_index, param_name });
                write(tape, Question(param_name, place, &name), &answer);
            }
        }
    }
}

impl Witness for Recorder<'_> {
    fn format(&self) -> &'static str {
        "twin 2"
    }

    fn record(&self, twin: raw::Handle, built_with: &CStr) -> Vec<u8> {
        let (program, mut tape, mut has_variables) = (from_manager(twin), vec![0, 0], false);
        // SAFETY: the manager holds the twin, which it has built for these devices.
        let per_kernel = unsafe {
            for query in OF_PROGRAM {
                write(&mut tape, Question(query, 0, ""), &program_info(self.route, program, query));
            }
            for (place, &device) in (0..).zip(self.devices) {
                for query in OF_BUILD {
                    let mut answer = build_info(self.route, program, device, query);
                    if matches!(query, CL_PROGRAM_BUILD_OPTIONS | CL_PROGRAM_BUILD_LOG) {
                        answer = answer.map(|text| self.unsalted(text, built_with));
                    }
                    has_variables |= query == CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE && is_nonzero(&answer);
                    write(&mut tape, Question(query, place, ""), &answer);
                }
            }
            self.record_kernels(program, &mut tape)
        };
        tape[0] = match per_kernel {
            None => b'K',
            // Extensions reach such variables through the program's handle, which leads to no twin.
            Some(_) if has_variables || self.hides_variables() => b'V',
            // SAFETY: the manager holds the twin.
            Some(_) if self.may_have_variables() || unsafe { self.has_variables_in_ptx(program) } => b'P',
            Some(_) => b'S',
        };
        tape[1] = per_kernel.unwrap_or(0);
        tape
    }

    fn usage(&self, recording: &[u8]) -> Usage {
        match recording.first() {
            Some(b'S') => Usage::Shared,
            Some(b'P') => Usage::Private,
            Some(b'V') => Usage::Never("program-variables"),
            _ => Usage::Never("kernels-refused"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_gives_its_variables_away() {
        let kernel =
            ".target sm_90\n.entry k(\n\t.param .u64 .ptr .global .align 4 p\n)\n{ st.global.u32 [%rd1], %r1; }\n";
        assert!(is_plain_ptx(kernel.as_bytes()));
        for variable in [".global .align 4 .u32 calls;", ".visible .global .u32 calls;", "{.global.u32 calls;}"] {
            assert!(!is_plain_ptx(format!("{kernel}{variable}").as_bytes()), "{variable}");
        }
        assert!(!is_plain_ptx(b"\x7fELF"));
    }
}
