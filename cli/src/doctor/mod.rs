//! `clmem doctor`: what this machine has, and which way of attaching works on it.

#[allow(unsafe_code)]
mod probes;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clmem_manager::{Config, DiskCache};
use clmem_report::words::{bytes, counted, printable};

use crate::output::{CommandResult, print};
use crate::{library, register};
use probes::DoctorProbe;

#[derive(clap::Args)]
pub struct DoctorOptions {
    // Each question is put in a process of its own, because a broken driver can crash it.
    #[arg(long, hide = true)]
    probe: Option<DoctorProbe>,
    #[arg(hide = true, requires = "probe")]
    subject: Option<PathBuf>,
}

pub fn run(options: &DoctorOptions) -> CommandResult {
    if let Some(probe) = options.probe {
        return probes::answer(probe, options.subject.as_deref().unwrap_or(Path::new("")));
    }
    let loader = ask(DoctorProbe::Loader, Path::new(""), &[]);
    print(&format!("Loader\n  {}\n", text_of(&loader)))?;
    let is_registered = show_vendors()?;
    let devices = ask(DoctorProbe::Devices, Path::new(""), &[]);
    let rows: String = text_of(&devices).lines().map(|line| format!("  {line}\n")).collect();
    print(&format!("\nDevices\n{rows}"))?;
    print(&format!("\nCache\n  {}\n", cache()))?;

    let advice = match (loader, devices, library::find()) {
        (Err(_), ..) => Err("Install an OpenCL loader first: sudo apt install ocl-icd-libopencl1".to_owned()),
        (_, Err(_), _) => {
            Err("Install a driver first, such as PoCL for the CPU: sudo apt install pocl-opencl-icd".to_owned())
        }
        (.., Err(cause)) => Err(cause),
        (.., Ok(library)) => prove_attachment(&library, is_registered)?,
    };
    print(&format!("\n{}\n", text_of(&advice)))?;
    Ok(if advice.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The text of an answer, whether it is good or bad.
fn text_of(answer: &Result<String, String>) -> &str {
    answer.as_ref().unwrap_or_else(|cause| cause)
}

/// Runs a probe in a child process that has these further `variables`. An error says why the probe failed.
fn ask(probe: DoctorProbe, subject: &Path, variables: &[(&str, OsString)]) -> Result<String, String> {
    let mut command = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
    command.args(["doctor", "--probe", &format!("{probe:?}").to_lowercase(), "--"]).stdin(Stdio::null());
    if !subject.as_os_str().is_empty() {
        command.arg(subject);
    }
    // The user's settings are for the user's program: a probe must not write its report, or fail its gate.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CLMEM_")) {
        command.env_remove(name);
    }
    command.env("CLMEM_QUIET", "1").env_remove("OCL_ICD_LAYERS").envs(variables.iter().cloned());
    let output = command.output().map_err(|error| error.to_string())?;
    let answer = String::from_utf8_lossy(&output.stdout);
    // Drivers print things of their own.
    let answer: Vec<_> =
        answer.lines().filter_map(|line| line.split_once(probes::MARK)).map(|(_, line)| printable(line)).collect();
    match output.status.signal() {
        Some(signal) => Err(format!("crashed with signal {signal}")),
        None if output.status.success() => Ok(answer.join("\n")),
        None => Err(answer.join("\n")),
    }
}

/// Checks and prints each vendor file, and returns whether clmem is registered in one.
fn show_vendors() -> Result<bool, String> {
    let folder = register::vendors_dir();
    print(&format!("\nVendor files in {}\n", folder.display()))?;
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = files.filter(|file| file.extension().is_some_and(|ending| ending == "icd")).collect();
    files.sort();
    let mut is_registered = false;
    for file in &files {
        let text = std::fs::read_to_string(file);
        let verdict = match text.as_deref().map(|text| text.split('\n').next().unwrap_or_default()) {
            Err(error) => format!("cannot be read: {error}"),
            Ok("") => "is empty; it should name a driver's library".to_owned(),
            Ok(name) if name.trim() != name => {
                format!("{name:?} has a stray space or a Windows line ending, which loaders take as part of the name")
            }
            Ok(name) if register::names_clmem(name) && Path::new(name).exists() => {
                is_registered = true;
                format!("{name}: clmem's registration")
            }
            Ok(name) => match ask(DoctorProbe::Vendor, Path::new(name), &[]) {
                Ok(platforms) => format!("{name}: {platforms}"),
                Err(cause) => format!("{name}: fails: {cause}"),
            },
        };
        let line = format!("{}: {verdict}", file.file_name().unwrap_or_default().display());
        print(&format!("  {}\n", printable(&line)))?;
    }
    if files.is_empty() {
        print("  none\n")?;
    }
    for variable in ["OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"] {
        if let Some(value) = std::env::var_os(variable).filter(|value| Path::new(value) != folder) {
            print(&format!("  {variable} is set to {}, which changes what the loader opens\n", value.display()))?;
        }
    }
    Ok(is_registered)
}

fn cache() -> String {
    match Config::from_env().map(|config| DiskCache::new(&config)) {
        Err(error) => error.to_string(),
        Ok(None) => "none: set CLMEM_CACHE_DIR, XDG_CACHE_HOME or HOME".to_owned(),
        Ok(Some(cache)) => {
            let entries = cache.list();
            let size = bytes(entries.iter().map(|entry| entry.bytes).sum());
            format!("{} ({}, {size})", cache.folder().display(), counted(entries.len() as u64, "program"))
        }
    }
}

/// Makes a buffer under each way of attaching. The inner result is the closing advice.
fn prove_attachment(library: &Path, is_registered: bool) -> Result<Result<String, String>, String> {
    print(&format!("\nAttachment of {}, tried by making a buffer\n", library.display()))?;
    let try_way = |way: &str, variables: Result<Vec<(&str, OsString)>, String>| {
        let verdict = variables.and_then(|variables| ask(DoctorProbe::Buffer, library, &variables));
        print(&format!("  {way}: {}\n", text_of(&verdict))).map(|_| verdict.is_ok())
    };
    let try_variable = |name: &'static str, value: OsString| try_way(name, Ok(vec![(name, value)]));
    let has_layers = try_variable("OPENCL_LAYERS", library.into())?;
    let old_variable_works = is_registered && try_variable("OCL_ICD_LAYERS", library::NAME.into())?;
    if has_layers && !is_registered {
        print("  OCL_ICD_LAYERS: needs `clmem register` first\n")?;
    }
    if !try_way("clmem run", library::attaching_variables(library))? {
        return Ok(Err("clmem cannot attach on this machine; the lines above say why.".to_owned()));
    }
    let by_hand = match (old_variable_works, has_layers) {
        (true, _) => "OCL_ICD_LAYERS=libclmem.so".to_owned(),
        (_, true) => format!("OPENCL_LAYERS={}", library::quoted(library)),
        _ => format!("LD_PRELOAD={}", library::quoted(library)),
    };
    Ok(Ok(format!("On this machine, use either of:\n  {by_hand} PROGRAM\n  clmem run -- PROGRAM")))
}
