//! Makes the recording of a backing program that has just been built from source.

use std::ffi::CStr;

use clmem_manager::raw::{self, ProgramSharing};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, SectionKind};
use opencl_sys::*;

use super::recording::{self, KERNEL_AT, NO_SUCH_ARGUMENT, Question, RecordedReply, Recording, append};
use crate::cl::{Device, Driver, Kernel, Program, Subject};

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
/// These do not depend on the arguments that are set.
const OF_WORK_GROUP: [u32; 3] =
    [CL_KERNEL_COMPILE_WORK_GROUP_SIZE, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, CL_KERNEL_PRIVATE_MEM_SIZE];
const OF_ARGUMENT: [u32; 5] = [
    CL_KERNEL_ARG_ADDRESS_QUALIFIER,
    CL_KERNEL_ARG_ACCESS_QUALIFIER,
    CL_KERNEL_ARG_TYPE_NAME,
    CL_KERNEL_ARG_TYPE_QUALIFIER,
    CL_KERNEL_ARG_NAME,
];

pub fn is_nonzero(answer: &RecordedReply) -> bool {
    answer.as_ref().is_ok_and(|value| value.iter().any(|&byte| byte != 0))
}

fn position(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len().max(1)).position(|window| window == part)
}

/// True for PTX that declares nothing in global memory. After `.ptr`, the word only describes a parameter.
fn is_ptx_without_variables(binary: &[u8]) -> bool {
    let words: Vec<_> = binary
        .split(|byte| byte.is_ascii_whitespace() || b"{};".contains(byte))
        .filter(|word| !word.is_empty())
        .collect();
    let declares = |pair: &[&[u8]]| pair[1].starts_with(b".global") && pair[0] != b".ptr";
    words.contains(&&b".target"[..]) && !words.windows(2).any(declares)
}

/// True for an AMD GPU's executable that has nothing for a kernel to write to. The linker adds two writable sections of
/// its own.
fn is_amd_code_without_variables(binary: &[u8]) -> bool {
    let Ok(file) = ElfFile64::<LittleEndian>::parse(binary) else { return false };
    let holds_data = |kind| matches!(kind, SectionKind::Data | SectionKind::UninitializedData);
    let mut data = file.sections().filter(|section| holds_data(section.kind()) && section.size() > 0);
    file.elf_header().e_machine.get(LittleEndian) == object::elf::EM_AMDGPU
        && file.section_by_name(".text").is_some()
        && data.all(|section| matches!(section.name(), Ok(".got" | ".relro_padding")))
}

/// The language standards among the options, such as `CL2.0`.
fn standards(options: &CStr) -> impl Iterator<Item = &[u8]> {
    options.to_bytes().split(u8::is_ascii_whitespace).filter_map(|option| option.strip_prefix(b"-cl-std="))
}

/// Whether the options choose a language that has program-scope variables.
fn allows_variables(options: &CStr) -> bool {
    standards(options).any(|standard| !standard.starts_with(b"CL1"))
}

pub struct Recorder<'a> {
    pub driver: Driver,
    pub devices: &'a [Device],
    pub options: &'a CStr,
    pub is_il: bool,
}

impl Recorder<'_> {
    /// A driver may not count every program-scope variable, so a language that can have them is enough for doubt.
    fn may_have_variables(&self, program: Program) -> bool {
        self.is_il || allows_variables(self.options) || self.has_variables_in_ptx(program)
    }

    /// A device that claims to have no such variables counts none. Its compiler may still take them, because they are
    /// optional only in OpenCL C 3.0.
    fn hides_variables(&self) -> bool {
        let most = |device| self.driver.number::<u64>(Subject::Device(device), CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE);
        standards(self.options).any(|standard| !standard.starts_with(b"CL1") && !standard.starts_with(b"CL3"))
            && self.devices.iter().any(|&device| most(device).unwrap_or(0) == 0)
    }

    /// NVIDIA's compiler takes program-scope variables in every standard, and the driver counts none. Its binary
    /// is PTX, which declares them.
    fn has_variables_in_ptx(&self, program: Program) -> bool {
        let is_nvidia = |&device: &Device| self.driver.platform_text(device, CL_PLATFORM_NAME).contains("NVIDIA");
        self.devices.iter().any(is_nvidia) && !self.are_all_binaries(program, is_ptx_without_variables)
    }

    /// AMD's driver gives the size of all that is not code as the size of the variables. That is never zero, because it
    /// includes the file's headers. The binary shows whether there are any.
    fn has_only_constants_on_amd(&self, program: Program) -> bool {
        let is_amd = |&device: &Device| self.driver.platform_text(device, CL_PLATFORM_NAME).starts_with("AMD ");
        self.devices.iter().all(is_amd) && self.are_all_binaries(program, is_amd_code_without_variables)
    }

    fn are_all_binaries(&self, program: Program, test: fn(&[u8]) -> bool) -> bool {
        self.driver.binaries(program).is_ok_and(|all| !all.is_empty() && all.iter().all(|binary| test(binary)))
    }

    /// Takes out what the manager added to the program's options.
    fn without_added_options(&self, mut text: Vec<u8>, built_with: &CStr) -> Vec<u8> {
        let added = built_with.to_bytes().get(self.options.count_bytes()..).unwrap_or_default();
        for extra in [added, added.trim_ascii()] {
            while let Some(start) = position(&text, extra) {
                text.drain(start..start + extra.len());
            }
        }
        text
    }

    /// Returns what each kernel added to the program's reference count, or `None` if they could not be made.
    fn record_kernels(&self, program: Program, out: &mut Vec<u8>) -> Option<u8> {
        let references = || self.driver.number::<u32>(Subject::Program(program), CL_PROGRAM_REFERENCE_COUNT);
        let (count, before) = (self.driver.number(Subject::Program(program), CL_PROGRAM_NUM_KERNELS)?, references()?);
        let kernels = self.driver.kernels(program, count).ok()?;
        let added = references().unwrap_or(0).saturating_sub(before).checked_div(count as u32).unwrap_or(0);
        (0..).zip(kernels).for_each(|(place, kernel)| self.record_kernel(*kernel, place, out));
        Some(added as u8)
    }

    fn record_kernel(&self, kernel: Kernel, place: u32, out: &mut Vec<u8>) {
        let name = self.driver.kernel_name(kernel);
        append(out, Question(KERNEL_AT, place, ""), &Ok(name.clone().into_bytes()));
        let mut record = |subject, place, queries: &[u32]| {
            queries
                .iter()
                .for_each(|&query| append(out, Question(query, place, &name), &self.driver.bytes(subject, query)));
        };
        record(Subject::Kernel(kernel), 0, &[CL_KERNEL_ATTRIBUTES]);
        for (place, &device) in (0..).zip(self.devices) {
            record(Subject::WorkGroup(kernel, device), place, &OF_WORK_GROUP);
        }
        let count = self.driver.number(Subject::Kernel(kernel), CL_KERNEL_NUM_ARGS).unwrap_or(0);
        for index in 0..=count {
            record(
                Subject::Argument(kernel, index),
                if index == count { NO_SUCH_ARGUMENT } else { index },
                &OF_ARGUMENT,
            );
        }
    }
}

impl raw::BuildRecorder for Recorder<'_> {
    fn format(&self) -> &'static str {
        recording::FORMAT
    }

    fn record(&self, program: Program, built_with: &CStr) -> Vec<u8> {
        let (mut out, mut has_variables) = (vec![0, 0], false);
        for query in OF_PROGRAM {
            append(&mut out, Question(query, 0, ""), &self.driver.bytes(Subject::Program(program), query));
        }
        for (place, &device) in (0..).zip(self.devices) {
            for query in OF_BUILD {
                let mut answer = self.driver.bytes(Subject::Build(program, device), query);
                if matches!(query, CL_PROGRAM_BUILD_OPTIONS | CL_PROGRAM_BUILD_LOG) {
                    answer = answer.map(|text| self.without_added_options(text, built_with));
                }
                has_variables |= query == CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE && is_nonzero(&answer);
                append(&mut out, Question(query, place, ""), &answer);
            }
        }
        let has_variables = has_variables && !self.has_only_constants_on_amd(program);
        let per_kernel = self.record_kernels(program, &mut out);
        out[0] = match per_kernel {
            None => recording::KERNELS_REFUSED,
            // Extensions reach such variables through the host's own program, which has not been built.
            Some(_) if has_variables || self.hides_variables() => recording::HAS_VARIABLES,
            Some(_) if self.may_have_variables(program) => recording::MAY_HAVE_VARIABLES,
            Some(_) => recording::SHARED,
        };
        out[1] = per_kernel.unwrap_or(0);
        out
    }

    fn usage(&self, recording: &[u8]) -> ProgramSharing {
        Recording(recording).usage()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_gives_its_variables_away() {
        let kernel =
            ".target sm_90\n.entry k(\n\t.param .u64 .ptr .global .align 4 p\n)\n{ st.global.u32 [%rd1], %r1; }\n";
        assert!(is_ptx_without_variables(kernel.as_bytes()));
        for variable in [".global .align 4 .u32 calls;", ".visible .global .u32 calls;", "{.global.u32 calls;}"] {
            assert!(!is_ptx_without_variables(format!("{kernel}{variable}").as_bytes()), "{variable}");
        }
        assert!(!is_ptx_without_variables(b"\x7fELF"));
    }

    #[test]
    fn amds_code_gives_its_variables_away() {
        let constants = include_bytes!("../../../tests/fixtures/amdgpu/constants.hsaco");
        assert!(is_amd_code_without_variables(constants));
        assert!(!is_amd_code_without_variables(include_bytes!("../../../tests/fixtures/amdgpu/variable.hsaco")));
        assert!(!is_amd_code_without_variables(include_bytes!("../../../tests/fixtures/amdgpu/static.hsaco")));
        assert!(!is_amd_code_without_variables(&constants[..constants.len() / 2]));
    }
}
