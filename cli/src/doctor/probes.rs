//! The doctor's questions. Each runs in a child process, and answers on standard output.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::process::ExitCode;
use std::ptr::{null, null_mut};

use clmem_manager::DeviceInfo;
use clmem_os::files::path_from_bytes;
use clmem_os::modules::Module;
use clmem_report::words::{bytes, counted};
use libloading::Library;

use crate::output::{CommandResult, print};

/// Starts each line of an answer.
pub const MARK: &str = "clmem-probe: ";
const TEST_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum DoctorProbe {
    Loader,
    Vendor,
    Devices,
    Buffer,
}

type ProbeResult = Result<String, Box<dyn std::error::Error>>;

pub fn answer(probe: DoctorProbe, subject: &Path) -> CommandResult {
    let answer = match probe {
        DoctorProbe::Loader => loader(),
        DoctorProbe::Vendor => vendor(subject),
        DoctorProbe::Devices => devices(),
        DoctorProbe::Buffer => buffer(subject),
    };
    let status = if answer.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let text = answer.unwrap_or_else(|cause| cause.to_string());
    print(&text.lines().map(|line| format!("{MARK}{line}\n")).collect::<String>()).map(|_| status)
}

fn loader() -> ProbeResult {
    let function = clmem_manager::raw::loader()?.clGetPlatformIDs.ok_or("libOpenCL has no clGetPlatformIDs")?;
    let module = Module::containing(function as usize).ok_or("libOpenCL cannot be located")?;
    let path = path_from_bytes(module.name.to_bytes());
    let contents = std::fs::read(path)?;
    let mentions = |text: &str| contents.windows(text.len()).any(|window| window == text.as_bytes());
    let family = if mentions("OCL_ICD_ASSUME_ICD_EXTENSION") { "ocl-icd" } else { "Khronos or a vendor's own" };
    Ok(format!("{} ({family}): has {}layers", path.display(), if mentions("OPENCL_LAYERS") { "" } else { "no " }))
}

/// Does what a loader does with a vendor's library (cl_khr_icd).
fn vendor(name: &Path) -> ProbeResult {
    type LookUp = unsafe extern "C" fn(*const c_char) -> Option<Platforms>;
    type Platforms = unsafe extern "C" fn(u32, *mut c_void, *mut u32) -> i32;
    let mut count = 0;
    // SAFETY: a vendor file names a driver, whose entry points have these types. It is never unloaded.
    let status = unsafe {
        let library = std::mem::ManuallyDrop::new(Library::new(name)?);
        let look_up =
            library.get::<LookUp>(b"clGetExtensionFunctionAddress").map_err(|_| "it is not an OpenCL driver")?;
        let platforms = look_up(c"clIcdGetPlatformIDsKHR".as_ptr())
            .or_else(|| library.get(b"clIcdGetPlatformIDsKHR").ok().map(|symbol| *symbol));
        platforms.ok_or("it is not an installable driver (no cl_khr_icd)")?(0, null_mut(), &raw mut count)
    };
    match (status, count) {
        (0, 1..) => Ok(counted(count.into(), "platform")),
        _ => Err(format!("it loads, but has no platform (status {status}); is its hardware or kernel module missing?")
            .into()),
    }
}

fn devices() -> ProbeResult {
    let line = |DeviceInfo { kind, name, platform, driver_version, memory_bytes, .. }: &DeviceInfo| {
        format!("{kind}: {name} ({platform}, driver {driver_version}), {}\n", bytes(*memory_bytes))
    };
    let lines: String = clmem_manager::devices()?.iter().map(line).collect();
    if lines.is_empty() { Err("none".into()) } else { Ok(lines) }
}

/// Makes a buffer as any program would, and then asks the library whether it counted that.
fn buffer(library: &Path) -> ProbeResult {
    let cl = clmem_manager::raw::loader()?;
    let missing = "the loader lacks a core function";
    let (mut platforms, mut count, mut status) = ([null_mut(); 16], 0, 0);
    // The first fields of clmem_stats_t: how it is attached, and the live bytes.
    let mut stats = [0_u64; 2];
    // SAFETY: each call gets room for what it returns. The objects last until this process ends.
    unsafe {
        cl.clGetPlatformIDs.ok_or(missing)?(platforms.len() as u32, platforms.as_mut_ptr(), &raw mut count);
        let (list, create) = (cl.clGetDeviceIDs.ok_or(missing)?, cl.clCreateContext.ok_or(missing)?);
        let context = platforms.iter().take(count as usize).find_map(|&platform| {
            let mut device = null_mut();
            if list(platform, u64::from(u32::MAX), 1, &raw mut device, null_mut()) != 0 {
                return None;
            }
            Some(create(null(), 1, &raw const device, None, null_mut(), &raw mut status))
                .filter(|context| !context.is_null())
        });
        let context = context.ok_or_else(|| format!("no context could be made (status {status})"))?;
        if cl.clCreateBuffer.ok_or(missing)?(context, 0, TEST_BYTES, null_mut(), &raw mut status).is_null() {
            return Err(format!("no buffer could be made (status {status})").into());
        }
        let library = Library::new(library)?;
        let get_stats = library.get::<unsafe extern "C" fn(*mut u64, u32) -> i32>(b"clmem_stats")?;
        get_stats(stats.as_mut_ptr(), size_of_val(&stats) as u32);
    }
    let [way, live] = stats;
    if live != TEST_BYTES as u64 {
        return Err("not counted".into());
    }
    Ok(format!("counted, {}", if way == 2 { "as a layer" } else { "by interposition" }))
}
